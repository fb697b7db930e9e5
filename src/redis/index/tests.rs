//! The index against a model of Redis whose notifications and answers arrive late.

use std::collections::VecDeque;

use super::*;
use crate::rules::Encoding;

fn index_of(templates: &[&str], max_bytes: usize) -> KeyIndex {
    let layouts = templates.iter().map(|template| Rc::new(KeyLayout::model(template, Encoding::Utf8)));
    KeyIndex::new(Rc::new(layouts.collect()), max_bytes)
}

fn layout(template: &str) -> KeyLayout {
    KeyLayout::model(template, Encoding::Utf8)
}

fn check_until_done(index: &mut KeyIndex, redis: &BTreeSet<Vec<u8>>) {
    for _ in 0..200 {
        let keys = index.begin_check(200);
        index.end_check(keys.into_iter().filter(|(_, key)| !redis.contains(key)));
    }
}

#[test]
fn it_never_lacks_a_key_and_sheds_those_that_are_gone() {
    let pages = layout("p:{id}:*");
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut index = index_of(&["p:{id}:*"], usize::MAX);
        index.begin_filling();
        index.end_filling();
        let mut redis = BTreeSet::<Vec<u8>>::new();
        // `None` is a flush.
        let mut notifications = VecDeque::<Option<Vec<u8>>>::new();
        let mut absent_keys = None::<Vec<KeyInDb>>;
        for step in 0..=300 {
            let key = format!("p:{}:{}", rng.u8(..2), rng.u8(..2)).into_bytes();
            let delivered = match rng.u8(..20) {
                _ if step == 300 => notifications.len(),
                0..8 => {
                    let is_changed =
                        if rng.bool() { redis.remove(&key) } else { redis.replace(key.clone()).is_none() };
                    notifications.extend(is_changed.then_some(Some(key)));
                    0
                }
                8 => {
                    redis.clear();
                    notifications.push_back(None);
                    0
                }
                9..15 => {
                    match absent_keys.take() {
                        Some(keys) => index.end_check(keys),
                        None => {
                            let asked = index.begin_check(2).into_iter();
                            absent_keys = Some(asked.filter(|(_, key)| !redis.contains(key)).collect());
                        }
                    }
                    0
                }
                _ => rng.usize(..=notifications.len()),
            };
            for notification in notifications.drain(..delivered) {
                match notification {
                    Some(key) => index.notified(&key),
                    None => index.flushed(),
                }
            }
            for key in redis.iter().filter(|_| notifications.is_empty()) {
                let mut members = index.table(pages.id).unwrap().members(pages.group([&key[2..3]]));
                assert!(members.any(|member| member == key), "seed {seed} lacks {}", key.escape_ascii());
            }
        }
        index.end_check(absent_keys.unwrap_or_default());
        check_until_done(&mut index, &redis);
        assert_eq!(
            (index.entries(), index.bytes()),
            (redis.len(), redis.len() * (5 + ENTRY_BYTES)),
            "seed {seed}"
        );
    }
}

#[test]
fn a_flood_of_notifications_is_shed_too() {
    let mut index = index_of(&["p:{id}:*"], usize::MAX);
    index.begin_filling();
    (0..MAX_UNCHECKED + 100).for_each(|id| index.notified(format!("p:{id}:").as_bytes()));
    assert_eq!(index.unchecked.len(), MAX_UNCHECKED);
    check_until_done(&mut index, &[b"p:7:".to_vec()].into());
    assert_eq!(index.entries(), 1);
}

#[test]
fn folded_keys_take_no_entries() {
    let mut index = index_of(&["u:{name}"], usize::MAX);
    index.begin_filling();
    ["u:bob", "u:иван", "u:Bob"].iter().for_each(|key| index.add(0, key.as_bytes()));
    index.add(1, b"u:Ann");
    index.end_filling();
    assert_eq!(index.table(layout("u:{name}").id).unwrap().folded_cases(), [Case::Lower]);
    assert_eq!(index.entries(), 1);
}

#[test]
fn past_its_memory_it_drops_a_pattern_and_keeps_the_spellings() {
    let mut index = index_of(&["p:{id}:*", "u:{name}"], 10_000);
    index.begin_filling();
    (0..100).for_each(|id| index.add(0, format!("u:Bob{id}").as_bytes()));
    (0..100).for_each(|id| index.add(0, format!("p:{id}:").as_bytes()));
    index.end_filling();
    assert_eq!(Vec::from_iter(index.lacking().iter().map(|layout| layout.id)), [layout("p:{id}:*").id]);
    assert_eq!(index.entries(), 100);
}

//! The keys that are invalidated most often, estimated from a few keys of each batch.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

use crate::change::{Keys, Op};
use crate::rules::readable;

const SAMPLES_PER_BATCH: usize = 16;
/// When this many keys are known, the rarer half is forgotten.
const CAPACITY: usize = 1024;
/// Of a longer key, only this many bytes from its two ends are kept.
const HEAD_BYTES: usize = 140;
const TAIL_BYTES: usize = 60;

/// Estimates which keys are invalidated most often, in bounded memory, for the status page.
#[derive(Default)]
pub struct HotKeys {
    /// The counts of the current period, and of the one before it, by a hash of the whole key.
    periods: [HashMap<u64, KeyCount>; 2],
    hasher: RandomState,
}

/// How often a key was invalidated, by estimate.
struct KeyCount {
    times: u64,
    key: Excerpt,
    /// A hash field or a stream item. Empty if there is none.
    part: Excerpt,
}

/// A key, or the two ends of a long one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Excerpt {
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The number of bytes between the two.
    left_out: usize,
}

impl Excerpt {
    fn of(key: &[u8]) -> Self {
        if key.len() <= HEAD_BYTES + TAIL_BYTES {
            return Self { head: key.into(), tail: Vec::new(), left_out: 0 };
        }
        // A character of UTF-8 has up to three continuation bytes.
        let starts_character = |place: &usize| key[*place] & 0xc0 != 0x80;
        let (end, start) = (HEAD_BYTES, key.len() - TAIL_BYTES);
        let end = (end - 3..=end).rfind(starts_character).unwrap_or(end);
        let start = (start..=start + 3).find(starts_character).unwrap_or(start);
        Self { head: key[..end].into(), tail: key[start..].into(), left_out: start - end }
    }

    fn for_page(&self) -> Value {
        json!({ "head": readable(&self.head), "left_out": self.left_out, "tail": readable(&self.tail) })
    }
}

impl HotKeys {
    /// Counts a few keys of a batch, each standing for those that were skipped.
    pub fn sample(&mut self, op: Op, keys: &Keys) {
        let (counts, stride) = (&mut self.periods[0], keys.len().div_ceil(SAMPLES_PER_BATCH).max(1));
        // With a fixed start, the stride could always pick the same one of each row's keys.
        for entry in keys.iter().skip(fastrand::usize(..stride)).step_by(stride) {
            let (key, part) = op.key_and_part(entry).unwrap_or((entry, None));
            let hash = self.hasher.hash_one((key, part));
            if let Some(count) = counts.get_mut(&hash) {
                count.times += stride as u64;
                continue;
            }
            if counts.len() >= CAPACITY {
                let mut all = Vec::from_iter(counts.drain());
                all.select_nth_unstable_by_key(CAPACITY / 2, |(_, count)| Reverse(count.times));
                counts.extend(all.into_iter().take(CAPACITY / 2));
            }
            // The first sighting counts as 1, not as a stride, or every sampled key would look hot.
            let (key, part) = (Excerpt::of(key), Excerpt::of(part.unwrap_or_default()));
            counts.insert(hash, KeyCount { times: 1, key, part });
        }
    }

    /// Starts a new period, and forgets the one before the last.
    pub fn begin_period(&mut self) {
        self.periods.swap(0, 1);
        self.periods[0].clear();
    }

    /// The `most` keys with the highest counts over both periods, as JSON for the page.
    pub fn hottest(&self, most: usize) -> Vec<Value> {
        let mut both = HashMap::new();
        for (hash, KeyCount { times, key, part }) in self.periods.iter().flatten() {
            both.entry(*hash).or_insert((0, key, part)).0 += times;
        }
        let mut both = Vec::from_iter(both);
        both.sort_unstable_by_key(|&(hash, (times, key, part))| (Reverse(times), key, part, hash));
        let show = |(hash, (times, key, part)): (u64, (u64, &Excerpt, &Excerpt))| json!({ "id": format!("{hash:x}"), "key": key.for_page(), "part": part.for_page(), "times": times });
        both.into_iter().take(most).map(show).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_of_a_flood_and_fades() {
        fastrand::seed(1);
        let mut hot = HotKeys::default();
        for batch in 0..400 {
            let key = |id: u32| if id.is_multiple_of(20) { "hot".into() } else { format!("{batch}:{id}") };
            hot.sample(Op::UNLINK, &(0..640).map(key).collect());
            assert!(hot.periods[0].len() <= CAPACITY);
        }
        hot.begin_period();
        let [first, second] = &hot.hottest(2)[..] else { panic!("two keys were asked for") };
        assert_eq!((&first["key"]["head"], &second["times"]), (&json!("hot"), &json!(1)));
        assert!((9000..17_000).contains(&first["times"].as_u64().unwrap()), "{first} of 12,800");
        hot.begin_period();
        assert!(hot.hottest(1).is_empty());
    }

    #[test]
    fn keys_are_shown_as_text() {
        let mut hot = HotKeys::default();
        hot.sample(
            Op::Delete(crate::targets::named("hash").unwrap()),
            &Keys::from_iter([Keys::pair(b"\xac\0\n", "'é\u{202e}".as_bytes())]),
        );
        let shown = &hot.hottest(9)[0];
        assert_eq!([&shown["key"]["head"], &shown["part"]["head"]], [r"\xac\0\n", r"'é\u{202e}"]);
    }

    #[test]
    fn long_keys_are_cut_between_characters_and_counted_apart() {
        for padding in ["", "a", "aa", "aaa"] {
            let (mut hot, side) = (HotKeys::default(), "😀".repeat(100));
            let keys = [1, 2].map(|middle| format!("{padding}{side}{middle}{side}{padding}"));
            hot.sample(Op::UNLINK, &Keys::from_iter(&keys));
            let [first, _] = &hot.hottest(9)[..] else { panic!("there are two keys") };
            let [head, tail] = ["head", "tail"].map(|end| first["key"][end].as_str().unwrap());
            assert!(keys[0].starts_with(head) && keys[0].ends_with(tail), "{first}");
            assert_eq!(first["key"]["left_out"], keys[0].len() - head.len() - tail.len());
        }
    }
}

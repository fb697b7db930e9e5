//! The keys that are invalidated most often, estimated from a few keys of each batch.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::{Value, json};

use crate::change::{Keys, Op};
use crate::rules::readable;

const SAMPLES_PER_BATCH: usize = 16;
/// When this many keys are known, the rarer half is forgotten.
const CAPACITY: usize = 1024;
/// Keys are told apart by this many bytes.
const KEY_BYTES: usize = 200;

/// Estimates which keys are invalidated most often, in bounded memory, for the status page.
#[derive(Default)]
pub struct HotKeys {
    /// The counts of the current period, and of the one before it.
    periods: [HashMap<Vec<u8>, KeyCount>; 2],
}

/// How often a key was invalidated, by estimate.
struct KeyCount {
    times: u64,
    /// Whether the entry is a key with a hash field or a stream item.
    is_pair: bool,
}

impl HotKeys {
    /// Counts a few keys of a batch, each standing for those that were skipped.
    pub fn sample(&mut self, op: Op, keys: &Keys) {
        let (counts, stride) = (&mut self.periods[0], keys.len().div_ceil(SAMPLES_PER_BATCH).max(1));
        // With a fixed start, the stride could always pick the same one of each row's keys.
        for key in keys.iter().skip(fastrand::usize(..stride)).step_by(stride) {
            let key = if matches!(op, Op::Refresh { .. }) { Keys::split_pair(key).0 } else { key };
            let key = &key[..key.len().min(KEY_BYTES)];
            if let Some(count) = counts.get_mut(key) {
                count.times += stride as u64;
                continue;
            }
            if counts.len() >= CAPACITY {
                let mut all = Vec::from_iter(counts.drain());
                all.select_nth_unstable_by_key(CAPACITY / 2, |(_, count)| Reverse(count.times));
                counts.extend(all.into_iter().take(CAPACITY / 2));
            }
            // The first sighting counts as 1, not as a stride, or every sampled key would look hot.
            counts.insert(
                key.to_vec(),
                KeyCount { times: 1, is_pair: matches!(op, Op::Delete(kind) if kind.part.is_some()) },
            );
        }
    }

    /// Starts a new period, and forgets the one before the last.
    pub fn begin_period(&mut self) {
        self.periods.swap(0, 1);
        self.periods[0].clear();
    }

    /// The `most` keys with the highest counts over both periods, as JSON for the page.
    pub fn hottest(&self, most: usize) -> Vec<Value> {
        let mut both = HashMap::<_, u64>::new();
        for (key, count) in self.periods.iter().flatten() {
            *both.entry((&key[..], count.is_pair)).or_default() += count.times;
        }
        let mut both = Vec::from_iter(both);
        both.sort_unstable_by_key(|&(key, times)| (Reverse(times), key));
        let show = |((entry, is_pair), times)| {
            let (key, part) = if is_pair { Keys::split_pair(entry) } else { (entry, &[][..]) };
            json!({ "key": readable(key), "part": readable(part), "times": times })
        };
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
        assert_eq!((&first["key"], &second["times"]), (&json!("hot"), &json!(1)));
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
        assert_eq!(hot.hottest(9), [json!({ "key": r"\xac\0\n", "part": r"'é\u{202e}", "times": 1 })]);
    }
}

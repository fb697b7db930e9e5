//! Loads values from outside the daemon, which may be replacing or deleting the same keys.
//!
//! A value is stored only if its key has not changed, and within the delay of when it was read. So the
//! second round of any change that it missed comes after it.

use std::time::Duration;

use super::{Error, Failures, KEYS_PER_LOAD, KEYS_PER_READ, Values, distinct, key_of};
use crate::change::Keys;
use crate::mysql;
use crate::redis::{self, StoreResult, Write};

/// The least time that a value gets to be loaded and stored. With less, none could be.
const MIN_LIMIT: Duration = Duration::from_millis(100);
const MAX_LIMIT: Duration = Duration::from_secs(5);
/// A batch whose values take no more than this is followed by a larger one.
const SMALL_BATCH_BYTES: usize = 1 << 20;
/// How often a single key is tried when its value reaches Redis too late.
const MAX_TRIES: usize = 3;

/// What became of the keys that were loaded in bulk.
#[derive(Debug, Default)]
pub struct Filled {
    pub stored: u64,
    /// Keys for which the query gives no value.
    pub empty: u64,
    /// Keys that someone else wrote or deleted meanwhile.
    pub changed: u64,
    pub failures: Failures,
}

impl Values<'_> {
    pub async fn fill(&self, entries: &Keys, filled: &mut Filled) -> Result<(), Error> {
        // Any rule may give these keys too.
        let limit = self.rules.shortest_delay().clamp(MIN_LIMIT, MAX_LIMIT);
        let (mut open, mut most, mut tries) = (distinct(entries), KEYS_PER_READ, 0);
        while !open.is_empty() {
            let mut batch = open.split_off(open.len().saturating_sub(most));
            let before = self.cache.get_all(batch.iter().map(|entry| key_of(entry))).await?;
            let deadline = self.cache.deadline(limit).await?;
            let values = self.mysql.with(async |session| self.load(session, &batch, MAX_LIMIT).await).await?;
            let are_small =
                values.iter().flatten().flatten().map(Vec::len).sum::<usize>() <= SMALL_BATCH_BYTES;
            let may_grow = are_small && values.len() == batch.len() && most >= KEYS_PER_READ;
            open.extend(batch.drain(values.len()..));

            let (mut written, mut writes, mut empty) = (Vec::new(), Vec::new(), Keys::default());
            for ((&entry, value), before) in batch.iter().zip(&values).zip(&before) {
                let Ok(Some(value)) = value else {
                    match value {
                        Err(why) => filled.failures.add(entry, why),
                        Ok(_) => empty.push(key_of(entry)),
                    }
                    continue;
                };
                written.push(entry);
                writes.push(Write { key: key_of(entry), value, expected: Some(before.as_deref()) });
            }
            let stored = self.cache.store(&writes, self.source.ttl, &deadline).await?;
            for (entry, stored) in written.into_iter().zip(&stored) {
                match stored {
                    StoreResult::Yes => filled.stored += 1,
                    StoreResult::Changed => filled.changed += 1,
                    StoreResult::Late => open.push(entry),
                    StoreResult::Refused(why) => return Err(redis::Error::Refused(why.clone()).into()),
                }
            }
            self.cache.unlink(&empty).await?.refusal.map_or(Ok(()), |why| Err(redis::Error::Refused(why)))?;
            filled.empty += empty.len() as u64;

            let was_late = stored.contains(&StoreResult::Late);
            (most, tries) = match was_late {
                true => (most.min(KEYS_PER_READ).div_ceil(4), tries + usize::from(most == 1)),
                false => (if may_grow { KEYS_PER_LOAD } else { most.min(KEYS_PER_READ) }, 0),
            };
            if tries == MAX_TRIES {
                let limit = humantime::format_duration(limit);
                return Err(mysql::Error::Failed(format!(
                    "a value takes more than {limit} to load, so a change could overtake it; \
                     make the query quicker, or the shortest `delay` longer"
                ))
                .into());
            }
        }
        Ok(())
    }
}

//! What a kind of target works with during a sweep: paced scans and deletes, and their tally.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::Instant;
use unstale_client::Pace;

use crate::change::{Keys, Outline, Round, TargetKind};
use crate::redis::{Cache, Cursor, Deleted, Error, describe_refusal};
use crate::rules::Matcher;

/// Each second's deletes are spread over this many commands.
const STEPS_PER_SECOND: u32 = 50;
/// Looking for keys takes one part in this many of Redis's time, but for a short burst.
const SEARCH_SHARE: u32 = 3;
const SEARCH_BURST: Duration = Duration::from_millis(300);

/// Limits the load that all sweeps together put on Redis.
pub struct SweepPace {
    keys_per_second: u32,
    deletes: Pace,
    searches: Pace,
}

impl SweepPace {
    pub fn new(keys_per_second: NonZeroU32) -> Self {
        Self {
            keys_per_second: keys_per_second.get(),
            deletes: Pace::new(Duration::from_secs(1) / STEPS_PER_SECOND),
            searches: Pace::new(SEARCH_BURST),
        }
    }

    /// Times a search, and then rests for long enough to leave Redis most of its time.
    pub async fn search<T>(&self, search: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let found = search.await;
        // A call that was held up is no measure of its cost.
        self.searches.book(started.elapsed().min(SEARCH_BURST) * SEARCH_SHARE).await;
        found
    }
}

/// A key that a sweep has found.
pub struct SweptKey<'a> {
    pub key: Vec<u8>,
    /// What its stale parts can look like. Empty unless the kind has a part that narrows sweeps.
    pub parts: BTreeSet<&'a Outline>,
}

/// The result of one pass of a sweep.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub deleted: u64,
    /// Why Redis refused a key, if it did.
    pub refusal: Option<String>,
}

/// One pass of a sweep over one Redis database.
pub struct SweepPass<'a> {
    pub cache: &'a Cache,
    pub round: Round,
    pub pace: &'a SweepPace,
    /// Counts the entries that are sent to be deleted.
    pub progress: &'a ProgressBar,
    /// Is told how many keys each step has removed.
    pub on_removed: &'a dyn Fn(u64),
    pub tally: Tally,
}

impl SweepPass<'_> {
    /// The cursor's next entries, or `None` once it is finished.
    pub(super) async fn next_page(&self, cursor: &mut Cursor) -> Result<Option<Vec<Vec<u8>>>, Error> {
        self.pace.search(cursor.next(self.cache)).await
    }

    /// Deletes whole keys, without noting them as keys that rows have given.
    pub async fn unlink(&mut self, keys: &[Vec<u8>]) -> Result<(), Error> {
        let cache = self.cache;
        self.in_steps(keys, async |step| cache.unlink(step).await).await
    }

    /// Invalidates entries as if rows had given them.
    pub(super) async fn delete(&mut self, kind: TargetKind, entries: &[Vec<u8>]) -> Result<(), Error> {
        let (cache, round) = (self.cache, self.round);
        self.in_steps(entries, async |step| super::delete(kind, cache, step, round).await).await
    }

    /// Marks the pass as incomplete, so that it is tried again.
    pub(super) fn note_refusal(&mut self, key: &[u8], why: &str) {
        self.tally.refusal.get_or_insert_with(|| describe_refusal(key, why));
    }

    async fn in_steps(
        &mut self,
        entries: &[Vec<u8>],
        delete: impl AsyncFn(&Keys) -> Result<Deleted, Error>,
    ) -> Result<(), Error> {
        let rate = self.pace.keys_per_second;
        for step in entries.chunks(rate.div_ceil(STEPS_PER_SECOND) as usize) {
            self.pace.deletes.book(Duration::from_secs(step.len() as u64) / rate).await;
            let deleted = delete(&Keys::from_iter(step)).await?;
            self.tally.deleted += deleted.found;
            (self.on_removed)(deleted.found);
            self.tally.refusal = self.tally.refusal.take().or(deleted.refusal);
            self.progress.inc(step.len() as u64);
        }
        Ok(())
    }
}

/// Builds a matcher for labelled outlines. If they are too complex, the sweep counts as refused.
pub fn compile<'a, T: Ord>(
    outlines: impl IntoIterator<Item = (&'a Outline, T)>,
) -> Result<Matcher<T>, Error> {
    Matcher::new(outlines).map_err(|error| Error::Refused(format!("the templates are too complex: {error}")))
}

//! Remembers the keys whose local copies a sweep has cleared, for the sweep's second round.
//!
//! A slow reader can put a stale value into its local cache and leave nothing in Redis. The second round's
//! search would not find that key again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::change::{Round, TargetKind};
use crate::redis::Error;
use crate::rules::Rules;
use crate::targets::{self, SweepPass, SweptKey};

/// For each kind and database. Further keys get only what the second round's search finds.
const MAX_REMEMBERED: usize = 200_000;

/// The swept keys that are to be announced once more, by Redis database and kind.
pub(super) struct LocalCopies(BTreeMap<(u32, TargetKind), Remembered>);

struct Remembered {
    /// The shortest of the rules' delays, so that each second round finds its keys due.
    delay: Duration,
    swept_at: RefCell<BTreeMap<Vec<u8>, Instant>>,
}

impl LocalCopies {
    pub fn new(rules: &Rules) -> Self {
        let mut all = BTreeMap::new();
        for rule in &rules.rules {
            for target in rule.targets.iter().filter(|target| targets::clears_local_copies(target.kind)) {
                let new = Remembered { delay: rule.route.delay, swept_at: RefCell::default() };
                let remembered = all.entry((rule.route.db, target.kind)).or_insert(new);
                remembered.delay = remembered.delay.min(rule.route.delay);
            }
        }
        Self(all)
    }

    /// Notes keys that the pass has found, and is about to sweep.
    pub fn note(&self, pass: &SweepPass, kind: TargetKind, keys: &[SweptKey]) {
        let Some(Remembered { delay, swept_at }) = self.0.get(&(pass.cache.db_number(), kind)) else {
            return;
        };
        let mut swept_at = swept_at.borrow_mut();
        for SweptKey { key, .. } in keys {
            match pass.round {
                Round::First if swept_at.len() < MAX_REMEMBERED => {
                    swept_at.insert(key.clone(), Instant::now());
                }
                Round::Second if swept_at.get(key).is_some_and(|at| at.elapsed() >= *delay) => {
                    swept_at.remove(key);
                }
                _ => {}
            }
        }
    }

    /// Sweeps the keys again whose delay is over, and which no later pass has found.
    pub async fn repeat_due(&self, pass: &mut SweepPass<'_>) -> Result<(), Error> {
        let db = pass.cache.db_number();
        for (&(_, kind), Remembered { delay, swept_at }) in self.0.iter().filter(|((own, _), _)| *own == db) {
            let now = Instant::now();
            let is_due = |at: &Instant| now.duration_since(*at) >= *delay;
            let due = |(key, at): (&Vec<u8>, &Instant)| {
                is_due(at).then(|| SweptKey { key: key.clone(), parts: [].into() })
            };
            let keys = Vec::from_iter(swept_at.borrow().iter().filter_map(due));
            if !keys.is_empty() {
                targets::sweep(kind, pass, keys).await?;
            }
            if pass.tally.refusal.is_none() {
                swept_at.borrow_mut().retain(|_, at| !is_due(at));
            }
        }
        Ok(())
    }
}

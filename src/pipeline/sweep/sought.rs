//! What a sweep looks for, by Redis database and by rule.

use std::collections::{BTreeMap, BTreeSet};

use crate::change::{Outline, Removal, RuleId, Stale, Sweep};
use crate::rules::Bindings;

/// Keys of one shape, and what a sweep would do with them.
pub type Sought = (Outline, Removal);

/// The sweeps of one database share a pass.
pub fn sweeps_by_db(stale: Stale) -> BTreeMap<u32, Sweep> {
    let mut by_db = BTreeMap::<_, Sweep>::new();
    stale.jobs.into_iter().for_each(|job| by_db.entry(job.route.db).or_default().merge(job.sweep));
    by_db
}

/// What a sweep looks for, each with the rules that ask for it.
pub fn sought_by(sweep: &Sweep, bindings: &Bindings) -> BTreeMap<Sought, BTreeSet<RuleId>> {
    let mut sought = BTreeMap::<_, BTreeSet<_>>::new();
    for (&rule, reach) in &sweep.rules {
        for pattern in bindings.patterns(&Sweep { rules: [(rule, reach.clone())].into(), ..Sweep::default() })
        {
            sought.entry((pattern.key, pattern.removal)).or_default().insert(rule);
        }
    }
    sought
}

//! From a key in Redis back to its `value` target, and to its row.

use std::collections::{BTreeMap, HashSet};

use crate::change::Route;
use crate::pipeline::sweep::compile;
use crate::redis;
use crate::rules::{Bindings, BoundValue, Finder, Matcher, sketch};

/// Finds the target that a key in one Redis database belongs to, and its row if the key identifies that.
pub struct Finders<'a> {
    /// `None` for a target without a `value`, whose keys may fit the template of one with.
    targets: Vec<Option<(&'a BoundValue, Option<Finder<'a>>)>>,
    /// How much of a key each template spells out, and its place.
    matcher: Matcher<(usize, usize)>,
}

impl<'a> Finders<'a> {
    /// One for each Redis database that has some of the values. `all` has the bindings of every rule.
    pub fn of(
        values: impl Iterator<Item = &'a BoundValue>,
        all: &Bindings,
    ) -> Result<BTreeMap<u32, Self>, redis::Error> {
        // Shards of one table mostly have the same keys.
        let mut by_db = BTreeMap::<_, BTreeMap<_, _>>::new();
        for value in values {
            by_db.entry(value.route.db).or_default().entry(value.outline()).or_insert(Some(value));
        }
        let prefixes: HashSet<_> =
            by_db.values().flat_map(BTreeMap::keys).map(|own| own.prefix.clone()).collect();
        for (db, outline) in all.tables().iter().flat_map(|table| table.other_keys()) {
            if let Some(targets) = by_db.get_mut(&db)
                && (0..=outline.prefix.len()).any(|length| prefixes.contains(&outline.prefix[..length]))
            {
                targets.entry(outline).or_insert(None);
            }
        }
        let finders = by_db.into_iter().map(|(db, targets)| {
            let spelled = |outline| sketch(outline).into_iter().filter(|byte| *byte != b'*').count();
            let matcher = compile(
                targets.keys().zip(0..).map(|(outline, place)| (outline, (spelled(outline), place))),
            )?;
            let targets = targets.into_values().map(|value| value.map(|value| (value, value.finder())));
            Ok((db, Self { matcher, targets: targets.collect() }))
        });
        finders.collect()
    }

    pub fn common_prefix(&self) -> &[u8] {
        self.matcher.common_prefix()
    }

    /// The key's target, and its entry unless only the table can give that. Of two templates that fit,
    /// the one that spells out more wins.
    pub fn find(&self, key: &[u8]) -> Option<(Route, Option<Vec<u8>>)> {
        let (value, finder) = self.targets[self.matcher.matches(key).max()?.1].as_ref()?;
        Some((value.route, finder.as_ref().and_then(|finder| value.entry_of(finder, key))))
    }
}

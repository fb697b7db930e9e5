//! Chooses where the rows of a branch get the values of a key from.
//!
//! A lookup runs after the change, when other rows of the join may have changed too. So all lookups of a
//! branch lead towards one root, and join nothing off that path. If a row on the path has changed, the lookup
//! misses it, but that row's own change then covers the key, by a shorter path. Two lookups that faced each
//! other could both miss.

use std::collections::BTreeMap;

use super::branch::Branch;
use super::equalities::EqualColumns;
use super::schema::{ColumnRef, Occurrence};
use crate::change::TableName;

/// What a step by a [fixed](EqualColumns::is_fixed) value costs, where any other costs 1.
const COST_OF_FIXED: usize = 100;

/// How a changed row gets the values of its keys.
#[derive(Debug)]
pub(super) struct Path<'a> {
    /// The row's own occurrence, then those that its lookup joins.
    pub occurrences: Vec<usize>,
    /// The column that supplies each parameter. The other parameters are holes.
    pub sources: BTreeMap<&'a str, ColumnRef>,
}

/// The occurrences of a branch, and the equalities that join them.
pub(super) struct JoinGraph<'a> {
    pub branch: &'a Branch<'a>,
    pub occurrences: &'a [Occurrence],
    pub equalities: Vec<EqualColumns<'a>>,
}

impl JoinGraph<'_> {
    /// A path for each occurrence that needs a rule, to the root that leaves the fewest holes.
    pub fn paths<'n>(&self, parameters: &'n [String]) -> Vec<Path<'n>> {
        let paths_by = |steps: BTreeMap<usize, usize>| {
            Vec::from_iter(
                self.branch.needing_rules.iter().map(|&start| self.path(start, &steps, parameters)),
            )
        };
        let cost = |paths: &Vec<Path>| {
            let sum = |of: &dyn Fn(&Path) -> usize| paths.iter().map(of).sum::<usize>();
            (
                sum(&|path| usize::from(path.sources.is_empty())),
                sum(&|path| parameters.len() - path.sources.len()),
                sum(&|path| path.occurrences.len()),
            )
        };
        let supplies = |root: &usize| parameters.iter().any(|name| self.source(*root, name).is_some());
        let roots = self.branch.occurrences.iter().copied().filter(supplies);
        roots
            .map(|root| paths_by(self.steps_to(root)))
            .min_by_key(cost)
            .unwrap_or_else(|| paths_by(BTreeMap::new()))
    }

    /// A column of the occurrence that has the parameter's value, as keys spell it.
    pub fn source(&self, occurrence: usize, parameter: &str) -> Option<ColumnRef> {
        let tied = self.equalities.iter().filter(|set| set.has_parameter(parameter));
        tied.flat_map(|set| set.of(occurrence))
            .find(|column| column.within(self.occurrences).has_one_spelling())
    }

    /// For each occurrence that is joined to the root, the next one on the cheapest way there.
    fn steps_to(&self, root: usize) -> BTreeMap<usize, usize> {
        let (mut steps, mut reached) = (BTreeMap::new(), vec![root]);
        let (mut from, mut distance, mut offers) = (root, 0, BTreeMap::<usize, (usize, usize)>::new());
        loop {
            for set in self.equalities.iter().filter(|set| set.of(from).next().is_some()) {
                let offer = (distance + if set.is_fixed() { COST_OF_FIXED } else { 1 }, from);
                for column in set.columns.iter().filter(|column| !reached.contains(&column.occurrence)) {
                    offers
                        .entry(column.occurrence)
                        .and_modify(|best| *best = offer.min(*best))
                        .or_insert(offer);
                }
            }
            let Some((&next, &(cost, towards))) = offers.iter().min_by_key(|(_, offer)| **offer) else {
                return steps;
            };
            offers.remove(&next);
            steps.insert(next, towards);
            reached.push(next);
            (from, distance) = (next, cost);
        }
    }

    /// Follows the steps only as far as they add a value.
    fn path<'n>(&self, start: usize, steps: &BTreeMap<usize, usize>, parameters: &'n [String]) -> Path<'n> {
        let can_join = |next: &usize| can_join(&self.occurrences[start].name, &self.occurrences[*next].name);
        let mut occurrences =
            Vec::from_iter(std::iter::successors(Some(start), |at| steps.get(at).copied().filter(can_join)));
        let (mut sources, mut length) = (BTreeMap::new(), 1);
        for name in parameters {
            let mut found =
                occurrences.iter().enumerate().filter_map(|(step, &at)| Some((step, self.source(at, name)?)));
            if let Some((step, column)) = found.next() {
                sources.insert(name.as_str(), column);
                length = length.max(step + 1);
            }
        }
        occurrences.truncate(length);
        Path { occurrences, sources }
    }
}

pub(super) fn has_wildcard(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Whether a change to the first table says which one table the second name stands for.
fn can_join(changed: &TableName, other: &TableName) -> bool {
    !has_wildcard(&other.table) && (!has_wildcard(&other.db) || other.db == changed.db)
}

//! Applies the rules for stamps to the rows of one table.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::plan::{Source, StampRule};
use super::{FollowedQueries, FollowedQuery, lookup};
use crate::change::{Change, Column, ColumnKind, Row, Stale, TableName, Value};
use crate::rules::condition::BoundCondition;
use crate::rules::render::Slots;
use crate::rules::{Bindings, Cascade};
use crate::sql::literal;

/// The rules of all followed queries for one table, fitted to its columns.
#[derive(Debug, Default)]
pub struct TableStamps {
    rules: Vec<BoundStampRule>,
    /// The queries with a rule that does not fit the table, as while a replay is before a schema change.
    misfits: Vec<Rc<FollowedQuery>>,
    /// For each slot of a row, the column's place in the table.
    wanted: Vec<usize>,
}

#[derive(Debug)]
struct BoundStampRule {
    query: Rc<FollowedQuery>,
    /// Its place in the query's plan.
    place: usize,
    when: Vec<BoundCondition>,
    ignored: BTreeSet<usize>,
    /// The slots of the parts that the row supplies.
    parts: Vec<usize>,
    /// The slots and types of its lookup's parameters.
    parameters: Vec<(usize, ColumnKind)>,
}

impl TableStamps {
    /// Adds the columns that it needs to `wanted`, which has the column of each slot of a row.
    pub fn new(bindings: &Bindings, table: &TableName, columns: &[Column], wanted: &mut Vec<usize>) -> Self {
        let mut stamps = Self::default();
        let Some(followed) = bindings.followed.as_deref() else { return stamps };
        let mut slots = Slots { table, columns, wanted: std::mem::take(wanted) };
        stamps.bind(followed, bindings, &mut slots);
        wanted.clone_from(&slots.wanted);
        Self { wanted: slots.wanted, ..stamps }
    }

    fn bind(&mut self, followed: &FollowedQueries, bindings: &Bindings, slots: &mut Slots) {
        let table = slots.table.to_lowercase();
        for query in followed.reading(|read| *read == table) {
            for place in (0..query.plan.rules.len()).filter(|&place| query.plan.rules[place].table == table) {
                match BoundStampRule::new(&query, place, bindings, slots) {
                    Some(rule) => self.rules.push(rule),
                    None => self.misfits.push(query.clone()),
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.misfits.is_empty()
    }

    /// Adds the stamps that the change deletes.
    pub fn apply(&self, change: &Change, stale: &mut Stale) {
        self.misfits.iter().for_each(|query| query.revoke(stale));
        for rule in &self.rules {
            if change
                .touched
                .is_some_and(|touched| touched.iter().all(|column| rule.ignored.contains(column)))
            {
                continue;
            }
            let holds_for = |row: &&Row| rule.when.iter().all(|condition| condition.holds_for(row));
            let old = Some(change.row).filter(holds_for);
            let is_other =
                |new: &&Row| old.is_none_or(|old| rule.slots().any(|slot| old.get(slot) != new.get(slot)));
            for row in old.into_iter().chain(change.updated.filter(holds_for).filter(is_other)) {
                rule.add(row, stale);
            }
        }
    }

    /// Adds the stamps of the rows that a foreign key changed.
    pub fn cascade(&self, cascade: &Cascade, stale: &mut Stale) {
        self.misfits.iter().for_each(|query| query.revoke(stale));
        for values in [&cascade.before].into_iter().chain(&cascade.after) {
            let mut row = Row::default();
            row.reset(self.wanted.len());
            for (slot, wanted) in self.wanted.iter().enumerate() {
                values
                    .iter()
                    .filter(|(column, _)| column == wanted)
                    .for_each(|(_, value)| row.set(slot, *value));
            }
            self.rules.iter().for_each(|rule| rule.add(&row, stale));
        }
    }
}

impl BoundStampRule {
    fn new(query: &Rc<FollowedQuery>, place: usize, bindings: &Bindings, slots: &mut Slots) -> Option<Self> {
        let StampRule { when, ignore_columns, lookup, parts, .. } = &query.plan.rules[place];
        let condition = |condition| {
            let mut bound = BoundCondition::new(condition, slots).ok()?;
            let column = &slots.columns[slots.wanted[bound.slot]];
            // Without its collation, a condition might spare a row that the query finds.
            if let Some(name) = column.collation.as_ref().filter(|name| !name.ends_with("_bin")) {
                bound.use_collation(bindings.collations.borrow().get(name)?.clone());
            }
            Some(bound)
        };
        let when = when.iter().filter_map(condition).collect();
        let ignored = ignore_columns.iter().filter_map(|name| slots.find(name).ok()).collect();
        let mut slot_of = |name: &String| {
            let column = slots.find(name).ok()?;
            Some((slots.slot_of(column), slots.columns[column].kind.clone()))
        };
        let own = parts
            .iter()
            .filter_map(|(source, _)| if let Source::Row(name) = source { Some(name) } else { None });
        let parts = own.map(|name| Some(slot_of(name)?.0)).collect::<Option<_>>()?;
        let parameters =
            lookup.iter().flat_map(|(query, _)| query.parameters()).map(slot_of).collect::<Option<_>>()?;
        let mut rule = Self { query: query.clone(), place, when, ignored, parts, parameters };
        // A change to a value that names a stamp leaves the old stamp behind, so it always counts.
        rule.ignored = &rule.ignored - &rule.slots().map(|slot| slots.wanted[slot]).collect();
        Some(rule)
    }

    fn slots(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().copied().chain(self.parameters.iter().map(|(slot, _)| *slot))
    }

    fn add(&self, row: &Row, stale: &mut Stale) {
        let (rule, values) =
            (&self.query.plan.rules[self.place], self.parts.iter().map(|&slot| row.get(slot)));
        if rule.lookup.is_none() {
            self.query.delete_stamp(rule, values, stale);
        } else if self.slots().any(|slot| row.get(slot) == Value::Null) {
            // The row joins no other.
        } else if self.slots().any(|slot| row.get(slot) == Value::Unknown) {
            self.query.revoke(stale);
        } else {
            let literals = self.parameters.iter().map(|(slot, kind)| literal(row.get(*slot), kind));
            lookup::queue(&self.query, self.place, literals, values.filter_map(Value::known), stale);
        }
    }
}

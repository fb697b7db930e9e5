//! Keeps the rules that are derived from queries in step with the tables and views that those read.
//!
//! [`Catalog::trace_sources`] finds the tables behind each query. Whenever some of those have been read,
//! [`Catalog::derive_again`] derives the query's rules from their columns.

mod columns;
mod derive;
mod trace;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::{Catalog, Table};
use crate::change::{RuleId, TableName};
use crate::config::PipelineConfig;
use crate::rules::{Derivation, DerivedRule, Owner, QuerySource, Rules, TablePattern, TableRules, View};
use crate::sql::Impact;

/// A rule's `query`, or one of its `value` queries, and what has been derived from it.
pub struct DerivedQuery {
    pub rule: RuleId,
    /// The target whose `value` it is, unless it is the rule's `query`.
    pub target: Option<usize>,
    /// The error is why it can't be parsed.
    source: Result<QuerySource, String>,
    /// The names in it and in the views behind it, each with the views that it stands for.
    names: BTreeMap<TableName, Vec<View>>,
    /// Why those may not be all that it reads.
    pub hidden: Option<String>,
    /// Whether it has been traced since it was last derived from.
    is_outdated: bool,
    pub outcome: Outcome,
    /// Whether it is a rule's `query` whose first table this source seems to lack, and may lack.
    pub(super) is_for_other_sources: bool,
}

/// How far a derivation has got.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    NotTried,
    /// A table is locked, and has never been read.
    Waiting,
    Failed(String),
    Derived(Derivation),
}

impl DerivedQuery {
    pub fn derivation(&self) -> Option<&Derivation> {
        if let Outcome::Derived(derivation) = &self.outcome { Some(derivation) } else { None }
    }

    /// The tables and views that it reads.
    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.names.keys()
    }

    /// Where it was written.
    pub fn place<'a>(&self, config: &'a PipelineConfig) -> &'a str {
        let places = &config.places[&Owner::Rule(self.rule)];
        self.target.map_or(&places.table, |target| &places.targets[target])
    }

    /// Whether it has this name, and that surely stands for no view.
    fn is_no_view(&self, name: &TableName) -> bool {
        self.hidden.is_none() && self.names.get(name).is_some_and(Vec::is_empty)
    }

    /// Whether it is a rule's `query`, and that rule has no effect but to be swept.
    fn is_unapplied(&self) -> bool {
        self.target.is_none() && self.derivation().is_none()
    }
}

/// The queries of all rules, and which of them each table is read by.
#[derive(Default)]
pub(super) struct DerivedQueries {
    all: Vec<DerivedQuery>,
    /// Places in `all`, by [`Catalog::key`].
    by_name: HashMap<TableName, BTreeSet<usize>>,
    by_wildcard: BTreeMap<TableName, (TablePattern, BTreeSet<usize>)>,
    /// Whether the server itself has a function, by its name.
    functions: HashMap<String, bool>,
    /// The rules whose derivation has changed, and that have not been swept since.
    changed: BTreeSet<RuleId>,
}

impl DerivedQueries {
    pub fn new(rules: &Rules, default_database: Option<&str>) -> Self {
        let of_rule = |(rule, written)| {
            QuerySource::all_of(written, rules, default_database).into_iter().map(move |(target, source)| {
                DerivedQuery {
                    rule,
                    target,
                    source,
                    names: BTreeMap::new(),
                    hidden: None,
                    is_outdated: true,
                    outcome: Outcome::NotTried,
                    is_for_other_sources: false,
                }
            })
        };
        Self { all: rules.iter().flat_map(of_rule).collect(), ..Self::default() }
    }
}

impl Catalog {
    pub fn derived_queries(&self) -> &[DerivedQuery] {
        &self.derived.all
    }

    /// The places in [`Self::derived_queries`] of those that name this table or view, even through views.
    pub(in crate::pipeline) fn readers_of(&self, name: &TableName) -> BTreeSet<usize> {
        let wildcards = self
            .derived
            .by_wildcard
            .values()
            .filter(|(pattern, _)| pattern.matches(name, self.ignores_case()));
        let named = self.derived.by_name.get(&self.key(name));
        named.into_iter().chain(wildcards.map(|(_, places)| places)).flatten().copied().collect()
    }

    /// The same, for those that name anything in this database.
    pub(in crate::pipeline) fn readers_of_database(&self, db: &str) -> BTreeSet<usize> {
        let is_within = |name| TablePattern::from_name(name).matches_db(db, self.ignores_case());
        self.places_of(|query| query.names.keys().any(is_within))
    }

    fn places_of<'a>(&'a self, is_chosen: impl Fn(&'a DerivedQuery) -> bool) -> BTreeSet<usize> {
        (0..self.derived.all.len()).filter(|&place| is_chosen(&self.derived.all[place])).collect()
    }

    /// The rules with a query that reads the table.
    pub(super) fn rules_reading(&self, name: &TableName) -> BTreeSet<RuleId> {
        self.readers_of(name).into_iter().map(|place| self.derived.all[place].rule).collect()
    }

    /// The rules whose results can differ after this change to the table's columns, though its rows are the same.
    pub(in crate::pipeline) fn rules_reshaped_by(&self, name: &TableName, impact: &Impact) -> Vec<RuleId> {
        let is_reshaped = |derivation: &Derivation| {
            let is_own =
                |table: &TableName| TablePattern::from_name(table).matches(name, self.ignores_case());
            let reads = |column: &str, in_own_table: bool| {
                let mut tables = derivation.reads.iter().filter(|(table, _)| !in_own_table || is_own(table));
                tables.any(|(_, columns)| columns.contains(&column.to_lowercase()))
            };
            let may_have_star = |table: &Rc<Table>| {
                let visible = (0..table.columns.len()).filter(|place| !table.invisible.contains(place));
                let added = impact.added.iter().map(String::as_str);
                visible
                    .map(|place| table.columns[place].name.as_str())
                    .chain(added)
                    .all(|column| reads(column, true))
            };
            // A name that this table gives up may pass to a column of another.
            impact.renamed.iter().any(|column| reads(column, false))
                || impact.added.iter().any(|column| reads(column, true))
                || impact.moves_columns && self.get(name).is_some_and(may_have_star)
        };
        let readers = self.readers_of(name).into_iter().map(|place| &self.derived.all[place]);
        readers.filter(|query| query.derivation().is_some_and(is_reshaped)).map(|query| query.rule).collect()
    }

    /// The rules that have been derived anew with another result, since this was last called.
    pub(in crate::pipeline) fn take_rederived(&mut self) -> BTreeSet<RuleId> {
        std::mem::take(&mut self.derived.changed)
    }

    /// The table's rules from the query at this place.
    pub(super) fn derived_for(
        &self,
        place: usize,
        name: &TableName,
    ) -> impl Iterator<Item = &Rc<DerivedRule>> {
        let rules = self.derived.all[place].derivation().into_iter().flat_map(|derivation| &derivation.rules);
        rules.filter(|derived| derived.rule.table.matches(name, self.ignores_case()))
    }

    /// Adds what is derived for this table from the chosen rules.
    pub(super) fn bind_derived(&self, table: &mut TableRules, is_chosen: impl Fn(Owner) -> bool) {
        let name = table.table.clone();
        let readers = self.readers_of(&name).into_iter().map(|place| (place, &self.derived.all[place]));
        for (place, query) in readers.filter(|(_, query)| is_chosen(Owner::Rule(query.rule))) {
            let written = &self.rules.rules[query.rule];
            if query.is_unapplied() && !query.is_for_other_sources {
                table.add_underived(query.rule, written);
            }
            for derived in self.derived_for(place, &name) {
                table.add_derived(query.rule, written, derived);
            }
        }
    }

    /// The rules whose `query` can't be derived from, each with the reason. It is `None` under a lock.
    pub(in crate::pipeline) fn underived_rules(&self) -> impl Iterator<Item = (RuleId, Option<&str>)> {
        self.derived.all.iter().filter(|query| query.is_unapplied()).map(|query| {
            (query.rule, if let Outcome::Failed(why) = &query.outcome { Some(why.as_str()) } else { None })
        })
    }

    /// The queries that may be derivable by now, though no schema change was logged, as after a `GRANT`.
    pub(super) fn queries_to_retry(&self) -> BTreeSet<usize> {
        let idle = self.idle_owners();
        self.places_of(|query| {
            query.is_unapplied()
                && query.outcome != Outcome::Waiting
                && !idle.contains(&Owner::Rule(query.rule))
        })
    }
}

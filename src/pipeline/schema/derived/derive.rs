//! Derives the rules of the queries whose tables have just been read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::super::Catalog;
use super::{DerivedQuery, Outcome, columns};
use crate::change::{RuleId, TableName, TemplateId};
use crate::mysql::{Obstacle, TableSchema};
use crate::rules::{Derivation, Named, Schema, TablePattern, TypedColumn, suggest};

/// The columns of the tables that each name stands for, or what keeps a derivation from going on.
type Columns = HashMap<TableName, Result<Option<Rc<[TypedColumn]>>, Option<String>>>;

impl Catalog {
    /// Derives from the queries that read one of the `asked` names, or have been traced anew. `fresh` has the
    /// definitions that are about to enter the catalog. Returns the other tables whose rules are now outdated.
    pub(in crate::pipeline::schema) fn derive_again(
        &mut self,
        asked: &BTreeSet<TableName>,
        fresh: &[(TableName, TableSchema)],
    ) -> Vec<TableName> {
        let mut places = self.places_of(|query| query.is_outdated);
        places.extend(asked.iter().flat_map(|name| self.readers_of(name)));
        if places.is_empty() {
            return Vec::new();
        }
        let known = self.tables.iter().map(|(key, entry)| (key, &**entry.table));
        let tables = BTreeMap::from_iter(known.chain(fresh.iter().map(|(key, schema)| (key, schema))));
        let mut columns = Columns::new();
        let outcomes = places.into_iter().map(|place| {
            let query = &self.derived.all[place];
            (place, self.derive(query, &tables, &mut columns), self.is_for_other_sources(query, &tables))
        });

        let (mut renewed, mut rules) = (BTreeSet::new(), BTreeSet::<RuleId>::new());
        for (place, outcome, is_for_other_sources) in Vec::from_iter(outcomes) {
            let query = &mut self.derived.all[place];
            let has_other_effect = match (&query.outcome, &outcome) {
                // An earlier connection may have missed changes.
                (Outcome::NotTried, Outcome::Derived(_)) => {
                    query.target.is_none() && self.bindings.is_unlogged(query.rule)
                }
                (Outcome::Derived(old), Outcome::Derived(new)) => !old.has_same_effect(new),
                (_, new) => matches!(new, Outcome::Derived(_)),
            };
            self.derived.changed.extend(has_other_effect.then_some(query.rule));
            if std::mem::take(&mut query.is_outdated)
                || query.outcome != outcome
                || query.is_for_other_sources != is_for_other_sources
            {
                renewed.insert(place);
                rules.insert(query.rule);
            }
            (query.outcome, query.is_for_other_sources) = (outcome, is_for_other_sources);
            if let Some(digest) = query.derivation().map(Derivation::digest_of_reads) {
                let targets = 0..self.rules.rules[query.rule].targets.len();
                for target in targets.filter(|target| query.target.is_none_or(|only| only == *target)) {
                    self.bindings.set_reads(TemplateId { rule: query.rule, target }, digest);
                }
            }
        }
        let others = self
            .tables
            .iter()
            .filter(|(key, _)| !renewed.is_empty() && fresh.iter().all(|(read, _)| read != *key));
        let outdated = others.filter(|(key, entry)| {
            !self.readers_of(key).is_disjoint(&renewed)
                || !entry.table.rules.derived_owners().is_disjoint(&rules)
        });
        outdated.map(|(key, _)| key.clone()).collect()
    }

    fn is_for_other_sources(
        &self,
        query: &DerivedQuery,
        tables: &BTreeMap<&TableName, &TableSchema>,
    ) -> bool {
        let rule = &self.rules.rules[query.rule];
        let mut names = tables.keys().copied().chain(self.obstacles.keys());
        rule.may_lack_table
            && query.target.is_none()
            && query.is_no_view(&rule.table.as_name())
            && !names.any(|name| rule.table.matches(name, self.ignores_case()))
    }

    fn derive(
        &self,
        query: &DerivedQuery,
        tables: &BTreeMap<&TableName, &TableSchema>,
        columns: &mut Columns,
    ) -> Outcome {
        let source = match (&query.source, &query.hidden) {
            (Err(why), _) => return Outcome::Failed(why.clone()),
            (_, Some(why)) if query.target.is_none() => return Outcome::Failed(why.clone()),
            // The tables of a `value` that can be seen are better than none.
            (Ok(source), _) => source,
        };
        let mut schema = Schema::new();
        for (name, views) in &query.names {
            let columns = match columns.entry(name.clone()).or_insert_with(|| self.columns_of(name, tables)) {
                Ok(None) if views.is_empty() => {
                    return Outcome::Failed(query.hidden.clone().unwrap_or_else(|| missing(name)));
                }
                Ok(columns) => columns.clone(),
                Err(Some(why)) => return Outcome::Failed(why.clone()),
                Err(None) => return Outcome::Waiting,
            };
            schema.insert(name.clone(), Named { columns, views: views.clone() });
        }
        let lookups = self.bindings.lookups.borrow();
        let lookup_columns =
            lookups.get(&query.rule).and_then(|found| found.as_deref().ok()).unwrap_or_default();
        Derivation::new(&self.rules.rules[query.rule], source, &schema, lookup_columns)
            .map_or_else(|why| Outcome::Failed(format!("in the query: {why}")), Outcome::Derived)
    }

    /// The error is why a table can't be followed, or `None` if it is only locked.
    fn columns_of(
        &self,
        name: &TableName,
        tables: &BTreeMap<&TableName, &TableSchema>,
    ) -> Result<Option<Rc<[TypedColumn]>>, Option<String>> {
        let pattern = TablePattern::from_name(name);
        let matches = |key: &TableName| pattern.matches(key, self.ignores_case());
        let found = match pattern.has_wildcard() {
            true => Vec::from_iter(tables.iter().filter(|(key, _)| matches(key)).map(|(_, table)| *table)),
            false => Vec::from_iter(tables.get(&self.key(name)).copied()),
        };
        for (key, obstacle) in self.obstacles.iter().filter(|(key, _)| matches(key)) {
            match obstacle {
                Obstacle::Locked if found.is_empty() => return Err(None),
                Obstacle::Unreadable(why) => {
                    return Err(Some(format!(
                        "the definition of {:?} can't be read: {why}",
                        key.to_string()
                    )));
                }
                Obstacle::Locked | Obstacle::View => {}
            }
        }
        let mut merges = tables.values().filter(|table| table.is_merge);
        if let Some(merge) =
            merges.find(|merge| matches(merge.name()) || merge.details.members.iter().any(matches))
        {
            return Err(Some(super::super::faults::merge_fault(merge.name())));
        }
        Ok(columns::of_tables(&found))
    }
}

impl DerivedQuery {
    /// Adds a suggestion to the reason why a derivation failed, if that is a missing table.
    pub fn with_suggestion(&self, why: &str, known: &[(TableName, bool)]) -> String {
        match self.names.keys().find(|name| missing(name) == why) {
            Some(name) => format!(
                "{why}; {}",
                suggest(&name.to_string(), known.iter().map(|(name, _)| name.to_string()))
            ),
            None => why.to_owned(),
        }
    }
}

fn missing(name: &TableName) -> String {
    format!("there is no table `{}` that this account can SELECT from", TablePattern::from_name(name))
}

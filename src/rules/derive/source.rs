//! The queries of a rule that rules are derived from: its `query`, or the `value` of one of its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::formula::{Fact, Formula};
use super::resolve::Resolved;
use super::schema::{ColumnRef, Occurrence, Schema};
use crate::change::{Column, NamePart, TableName};
use crate::rules::lookup_overlap::literal_text;
use crate::rules::{Rule, Rules, TablePattern, Target};
use crate::sql::Select;

/// A rule's `query` and `database`.
#[derive(Clone, Debug, PartialEq)]
pub struct Queries {
    /// With those of the keys' `value` queries.
    pub selects: Vec<Rc<Select>>,
    pub database: Option<String>,
}

impl Queries {
    /// Equal for queries that are the same, however they are spaced and ordered.
    pub fn normalized(&self) -> (Option<&str>, BTreeSet<Vec<String>>) {
        (self.database.as_deref(), self.selects.iter().map(|select| select.normalized()).collect())
    }
}

/// The queries behind some of a rule's keys.
#[derive(Clone, Debug)]
pub struct QuerySource {
    pub selects: Vec<Rc<Select>>,
    /// For the names that have no database.
    pub database: Option<String>,
    /// In a rule with a `table`, the place in `keys` of the target whose `value` this is.
    pub value_of: Option<usize>,
    /// For a `value` in a rule with a lookup, the tables whose own rules load the same keys. Deleting the
    /// keys there would undo that.
    pub(super) loaded_by: Vec<TablePattern>,
}

impl QuerySource {
    /// The rule's `query`, or each of its `value` queries, which may fail to parse. Those are run in the
    /// `default_database`.
    pub fn all_of(
        rule: &Rule,
        all: &Rules,
        default_database: Option<&str>,
    ) -> Vec<(Option<usize>, Result<Self, String>)> {
        if let Some(Queries { selects, database }) = rule.query.clone() {
            return vec![(None, Ok(Self { selects, database, value_of: None, loaded_by: Vec::new() }))];
        }
        let own = rule.table.as_name();
        let as_pattern = |part| match part {
            NamePart::Db => own.db.clone(),
            NamePart::Table => own.table.clone(),
            NamePart::Wildcard(_) => "*".to_owned(),
        };
        let values = rule.queries().filter(|(target, _)| target.is_some()).map(|(value_of, query)| {
            let select = query.with_name_parts(as_pattern).with_named_parameters().parse();
            let database = default_database.map(str::to_owned);
            let target = value_of.filter(|_| rule.lookup.is_some()).map(|place| &rule.targets[place]);
            let loaded_by = target.map(|target| tables_loading(target, all)).unwrap_or_default();
            (
                value_of,
                select.map(|select| Self { selects: vec![Rc::new(select)], database, value_of, loaded_by }),
            )
        });
        values.collect()
    }

    /// The parameters that the targets need, each list with the places of the targets that need just those.
    pub(super) fn targets_by_parameters(&self, rule: &Rule) -> BTreeMap<Vec<String>, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, target) in rule.targets.iter().enumerate() {
            if self.value_of.is_none_or(|only| only == place) {
                let names = BTreeSet::from_iter(key_parameters(target).chain(value_parameters(target)));
                groups.entry(Vec::from_iter(names)).or_default().push(place);
            }
        }
        groups
    }

    /// The columns whose values a `value` query gets as its parameters. Those of the lookup come first.
    pub(super) fn parameter_columns(
        &self,
        rule: &Rule,
        schema: &Schema,
        of_lookup: &[Column],
    ) -> Vec<Column> {
        let own = self.own_table(rule, schema).into_iter().flat_map(|table| table.columns.to_vec());
        of_lookup.iter().cloned().chain(own.map(|typed| typed.column)).collect()
    }

    /// The table of the rule whose `value` this is.
    fn own_table(&self, rule: &Rule, schema: &Schema) -> Option<Occurrence> {
        let name: TableName = self.value_of.map(|_| rule.table.as_name())?;
        Some(Occurrence { columns: schema.get(&name)?.columns.clone()?, name })
    }

    /// Where a `value` uses columns that its key lacks, it is stored only while a row of the rule's table has
    /// them all. That row then leads from the query's tables to the key.
    pub(super) fn join_own_row(&self, rule: &Rule, schema: &Schema, query: &mut Resolved) {
        let Some((place, table)) = self.value_of.zip(self.own_table(rule, schema)) else { return };
        let target = &rule.targets[place];
        if rule.lookup.is_some()
            || value_parameters(target).all(|name| key_parameters(target).any(|own| own == name))
        {
            return;
        }
        let occurrence = query.occurrences.len();
        let ties = key_parameters(target).chain(value_parameters(target)).filter_map(|name| {
            let place = table.columns.iter().position(|typed| typed.column.is_named(&name))?;
            Some(Formula::Fact(Fact::Tied(ColumnRef { occurrence, place }, name)))
        });
        let own_row = Formula::all(ties.chain([Formula::Link(occurrence)]));
        for formula in &mut query.formulas {
            *formula = Formula::all([formula.clone(), own_row.clone()]);
        }
        query.occurrences.push(table);
    }
}

/// The tables of the rules that have a `value` for keys like the target's.
fn tables_loading(target: &Target, all: &Rules) -> Vec<TablePattern> {
    let is_alike = |other: &Target| other.has_value() && literal_text(other) == literal_text(target);
    let rules = all.rules.iter().filter(|rule| rule.query.is_none() && rule.targets.iter().any(is_alike));
    rules.map(|rule| rule.table.clone()).collect()
}

/// The names in the target's templates, in lower case.
pub(super) fn key_parameters(target: &Target) -> impl Iterator<Item = String> {
    target.templates().into_iter().flat_map(|(_, template)| template.columns()).map(str::to_lowercase)
}

/// The parameters of its `value` query, in lower case.
pub(super) fn value_parameters(target: &Target) -> impl Iterator<Item = String> {
    target.value.iter().flat_map(|value| value.query.parameters()).map(|name| name.to_lowercase())
}

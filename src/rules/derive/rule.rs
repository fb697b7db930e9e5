//! Writes the rule for one occurrence of a table in one branch.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::formula::{Fact, Given, Test};
use super::lookup::{Lookup, lookup};
use super::parameters::{Hole, Parameters};
use super::paths::{JoinGraph, Path};
use super::resolve::Resolved;
use super::schema::{ColumnRef, TypedColumn};
use super::source::{QuerySource, key_parameters, value_parameters};
use super::template::{Fill, rewritten};
use crate::change::{Column, TableName};
use crate::rules::{Condition, Rule, TablePattern, Target};
use crate::sql::Query;

/// An ordinary rule for one table, which does a part of what a rule with a query has to do.
#[derive(Clone, Debug, PartialEq)]
pub struct DerivedRule {
    /// Its targets have the places that they have in the written rule, and no `value`.
    pub rule: Rule,
    /// The places of the targets that it is for. The others are left as they were written.
    pub targets: Vec<usize>,
    /// The columns of its lookup's result.
    pub found: Vec<Column>,
    /// The tables of its lookup, each with the columns by which its rows are found.
    pub searched: Vec<(TableName, Vec<String>)>,
    /// The places of those that were written with a `value`.
    pub(in crate::rules) with_value: Vec<usize>,
    /// The targets that get a new value, by their places.
    pub(in crate::rules) refreshes: BTreeMap<usize, Refresh>,
    /// By the parameters' names in lower case.
    pub(super) fills: BTreeMap<String, Fill>,
    /// The columns behind the fills that are no holes.
    sources: BTreeMap<String, TypedColumn>,
    /// For tracked reads: it matters only where these parameters are NULL.
    pub(in crate::rules) null_parameters: BTreeSet<String>,
}

/// How a derived rule asks for a key's `value` to be loaded.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::rules) struct Refresh {
    pub query: Query,
    /// The columns that stand for the query's parameters, and then for the key's.
    pub columns: Vec<String>,
    /// The table of the written rule, if it has one. That rule then checks the key before a value is stored.
    pub table: Option<TableName>,
}

impl DerivedRule {
    /// The parameters that are holes, each with the reason.
    pub fn holes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fills.iter().filter_map(|(name, fill)| match fill {
            Fill::Hole { why, .. } => Some((name.as_str(), why.as_str())),
            Fill::Column(_) => None,
        })
    }

    /// The other parameters, each with the name of its column in the row or the lookup's result, and its type.
    pub(in crate::rules) fn supplied(&self) -> impl Iterator<Item = (&str, &str, &TypedColumn)> {
        self.sources
            .iter()
            .filter_map(|(name, typed)| Some((name.as_str(), self.fills[name].column()?, typed)))
    }

    /// Whether it has parameters, and each change that it is for deletes their every value.
    pub fn deletes_everything(&self) -> bool {
        !self.fills.is_empty()
            && self.fills.values().all(|fill| matches!(fill, Fill::Hole { is_whole: true, .. }))
    }

    /// Tells it from the other rules that are derived from the same one, for as long as it has the same effect.
    pub(in crate::rules) fn id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let columns = Vec::from_iter(self.fills.values().map(Fill::column));
        (
            self.rule.table.as_name(),
            &self.targets,
            &self.rule.lookup,
            columns,
            format!("{:?}", self.rule.when),
        )
            .hash(&mut hasher);
        hasher.finish()
    }

    pub(super) fn has_same_effect(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// Whether it deletes all that the other does, for changes that the other does not ignore.
    fn covers(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.rule, &other.rule);
        (&own.table, &self.targets) == (&theirs.table, &other.targets)
            && (own.lookup.is_none() || own.lookup == theirs.lookup)
            && own.when.iter().all(|condition| theirs.when.iter().any(|given| condition.follows_from(given)))
            && self.fills.values().zip(other.fills.values()).all(|(own, theirs)| own.covers(theirs))
            && self.null_parameters.is_subset(&other.null_parameters)
            && (!own.exact_spelling || theirs.exact_spelling)
    }

    fn ignores_no_more_than(&self, other: &Self) -> bool {
        self.rule.ignore_columns.iter().all(|name| other.rule.ignore_columns.contains(name))
    }
}

/// Leaves out the rules that others make needless, and merges those that differ only in what they ignore.
pub(super) fn without_repeats(rules: Vec<DerivedRule>) -> Vec<DerivedRule> {
    let mut kept = Vec::<DerivedRule>::new();
    for rule in rules {
        if let Some(same) = kept.iter_mut().find(|other| other.covers(&rule) && rule.covers(other)) {
            same.rule.ignore_columns.retain(|name| rule.rule.ignore_columns.contains(name));
        } else if !kept.iter().any(|other| other.covers(&rule) && other.ignores_no_more_than(&rule)) {
            kept.retain(|other| !(rule.covers(other) && rule.ignores_no_more_than(other)));
            kept.push(rule);
        }
    }
    kept
}

/// Whether an entry of `ignore_columns`, such as `views` or `posts.views`, names this column.
pub(super) fn names_column(entry: &str, table: &TableName, column: &Column) -> bool {
    let is_qualified =
        |(own, name): (&str, &str)| own.eq_ignore_ascii_case(&table.table) && column.is_named(name);
    column.is_named(entry) || entry.split_once('.').is_some_and(is_qualified)
}

/// Writes the rules for one query of a written rule.
pub(super) struct Writer<'a> {
    pub rule: &'a Rule,
    pub source: &'a QuerySource,
    pub query: &'a Resolved,
    pub parameters: &'a Parameters,
}

impl Writer<'_> {
    /// `names` are the parameters that the targets need. `None` if a written rule does the same already.
    pub fn write(
        &self,
        graph: &JoinGraph,
        path: &Path,
        names: &[String],
        targets: &[usize],
    ) -> Option<DerivedRule> {
        let own = path.occurrences[0];
        let is_loaded = self.source.loaded_by.iter().any(|table| self.is_of(own, table));
        if is_loaded || self.is_row_of_written_rule(graph, own, names) {
            return None;
        }
        let (query, found, searched) = match lookup(graph, path) {
            Some(Lookup { query, found, searched }) => (Some(query), found, searched),
            None => Default::default(),
        };
        let fill = |name: &String| match path.sources.get(name.as_str()) {
            Some(source) => Fill::Column(found.get(source).unwrap_or(self.column(*source)).name.clone()),
            None => self.hole(graph, name),
        };
        let fills = BTreeMap::from_iter(names.iter().map(|name| (name.clone(), fill(name))));
        let table = TablePattern::from_name(&self.query.occurrences[own].name);
        let main = self.rule.table.as_name();
        let target = |(place, target): (usize, &Target)| {
            let template = |template: &_| match targets.contains(&place) {
                true => rewritten(template, &fills, &main, &table),
                false => Clone::clone(template),
            };
            Target {
                kind: target.kind,
                key: template(&target.key),
                part: target.part.as_ref().map(template),
                value: None,
            }
        };
        // A column that only equals the compared one may spell the value otherwise than readers do.
        let is_compared = |(name, column): (&&str, &ColumnRef)| {
            graph.equalities.iter().any(|set| set.parameters.contains(&(*name, *column)))
        };
        let rewritten = self.rule.targets.iter().enumerate().map(target).collect();
        let rule = Rule {
            when: self.conditions(graph, own),
            ignore_columns: self.ignored_columns(own),
            lookup: query,
            route: self.rule.route,
            encoding: self.rule.encoding,
            exact_spelling: self.rule.exact_spelling && path.sources.iter().all(is_compared),
            ..Rule::plain(table, rewritten)
        };
        let refreshes = targets
            .iter()
            .filter_map(|&place| Some((place, self.refresh(&self.rule.targets[place], &fills)?)));
        let typed = |(name, column): (&&str, &ColumnRef)| {
            ((*name).to_owned(), column.within(graph.occurrences).clone())
        };
        let null_parameters = graph.branch.facts.iter().filter_map(|fact| match fact {
            Fact::Given(name, Given::Null) if self.parameters.are_lists => Some(name.clone()),
            _ => None,
        });
        Some(DerivedRule {
            null_parameters: null_parameters.collect(),
            sources: path.sources.iter().map(typed).collect(),
            rule,
            targets: targets.to_vec(),
            found: found.into_values().collect(),
            searched,
            with_value: targets
                .iter()
                .copied()
                .filter(|&place| self.rule.targets[place].has_value())
                .collect(),
            refreshes: refreshes.collect(),
            fills,
        })
    }

    fn column(&self, column: ColumnRef) -> &Column {
        &column.within(&self.query.occurrences).column
    }

    fn columns_of(&self, occurrence: usize) -> impl Iterator<Item = ColumnRef> + Clone {
        (0..self.query.occurrences[occurrence].columns.len())
            .map(move |place| ColumnRef { occurrence, place })
    }

    /// Whether a `value` query's occurrence is the very row that the key is made from.
    fn is_row_of_written_rule(&self, graph: &JoinGraph, own: usize, names: &[String]) -> bool {
        let Some(place) = self.source.value_of.filter(|_| self.rule.lookup.is_none()) else { return false };
        let is_own_parameter = |column: ColumnRef| {
            let name = self.column(column).name.to_lowercase();
            names.contains(&name)
                && graph
                    .equalities
                    .iter()
                    .any(|set| set.has_parameter(&name) && set.columns.contains(&column))
        };
        let columns = self.columns_of(own);
        let is_given = |name: String| {
            columns.clone().any(|column| self.column(column).is_named(&name) && is_own_parameter(column))
        };
        let mut primary_key = columns.clone().filter(|&column| self.column(column).in_primary_key).peekable();
        self.is_of(own, &self.rule.table)
            && (key_parameters(&self.rule.targets[place]).all(is_given)
                || primary_key.peek().is_some() && primary_key.all(is_own_parameter)
                || columns.clone().any(|column| self.column(column).unique && is_own_parameter(column)))
    }

    fn is_of(&self, occurrence: usize, table: &TablePattern) -> bool {
        let name = &self.query.occurrences[occurrence].name;
        *name == table.as_name() || table.matches(name, false)
    }

    fn hole(&self, graph: &JoinGraph, name: &str) -> Fill {
        let given = graph.branch.facts.iter().find_map(|fact| match fact {
            Fact::Given(own, given) if own == name => Some(given),
            _ => None,
        });
        if let Some(given) = given {
            let hole = Hole::of(self.parameters.shape_if(name, given));
            return Fill::Hole {
                hole,
                is_whole: false,
                why: format!("this rule is only for keys in which it is {given}"),
            };
        }
        let supplier = graph.branch.occurrences.iter().find(|&&other| graph.source(other, name).is_some());
        let why = match (self.query.doubt, self.parameters.why_never_tied(name), supplier) {
            (Some(doubt), ..) => format!("no condition of the query is relied on, since {doubt}"),
            (_, Some(why), _) => why,
            (.., Some(&other)) => format!(
                "only `{}` has its value, and no lookup from here can safely reach that",
                self.query.occurrences[other].name.table.escape_debug()
            ),
            (.., None) => {
                "its `=` does not hold for these rows: it is in another query, branch or subquery, in an \
                           outer join's ON, or outside a LIMIT or an aggregate"
                    .to_owned()
            }
        };
        let is_tied = graph.equalities.iter().any(|set| set.has_parameter(name));
        let hole = if is_tied { self.parameters.hole(name) } else { self.parameters.untied_hole(name) };
        Fill::Hole { hole, is_whole: true, why }
    }

    fn conditions(&self, graph: &JoinGraph, own: usize) -> Vec<Condition> {
        let mut conditions = Vec::<Condition>::new();
        for set in &graph.equalities {
            for (column, test) in
                set.of(own).flat_map(|column| set.tests.iter().map(move |test| (column, test)))
            {
                let (Test::OneOf(constants) | Test::NoneOf(constants)) = test else { continue };
                let typed = column.within(&self.query.occurrences);
                let values =
                    constants.iter().map(|constant| typed.value_of(constant)).collect::<Option<Vec<_>>>();
                let (column, is_negated) = (typed.column.name.clone(), matches!(test, Test::NoneOf(_)));
                // A `when` has one entry for a column.
                if let Some(values) = values.filter(|_| conditions.iter().all(|other| other.column != column))
                {
                    conditions.push(Condition { column, values, is_negated });
                }
            }
        }
        conditions.sort_by(|a, b| a.column.cmp(&b.column));
        conditions
    }

    /// The columns that the query does not read, and those that the user has it ignore.
    fn ignored_columns(&self, own: usize) -> Vec<String> {
        let is_read = |column: &ColumnRef| self.query.reads.contains(column);
        // The log may lack a generated column, so any other that changes may have changed it.
        let reads_generated =
            self.columns_of(own).filter(is_read).any(|column| self.column(column).generated);
        let entries = self
            .rule
            .ignore_columns
            .iter()
            .filter(|_| self.source.value_of.is_none() || self.is_of(own, &self.rule.table));
        let is_listed = |column: &ColumnRef| {
            entries
                .clone()
                .any(|entry| names_column(entry, &self.query.occurrences[own].name, self.column(*column)))
                && !self.query.formulas.iter().any(|formula| formula.compares(*column))
        };
        let ignored =
            self.columns_of(own).filter(|column| !reads_generated && !is_read(column) || is_listed(column));
        ignored.map(|column| self.column(column).name.clone()).collect()
    }

    /// `None` if the key is deleted: it has no `value`, or the row does not supply all that the query needs.
    fn refresh(&self, target: &Target, fills: &BTreeMap<String, Fill>) -> Option<Refresh> {
        let table = self.source.value_of.map(|_| &self.rule.table);
        let query = target.value.as_ref()?.query.clone();
        // Only the written rule knows which shard a key is of, or whether its lookup would give the key.
        if table.is_some_and(TablePattern::has_wildcard) || self.rule.lookup.is_some() {
            return None;
        }
        let names = value_parameters(target).chain(key_parameters(target));
        let columns =
            names.map(|name| Some(fills.get(&name)?.column()?.to_owned())).collect::<Option<_>>()?;
        Some(Refresh { query, columns, table: table.map(TablePattern::as_name) })
    }
}

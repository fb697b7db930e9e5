//! Writes the lookup that follows a path.

use std::collections::{BTreeMap, BTreeSet};

use super::formula::Test;
use super::paths::{JoinGraph, Path, has_wildcard};
use super::schema::{ColumnRef, Domain, TypedColumn};
use crate::change::{Column, TableName};
use crate::sql::{Constant, Query, name_literal, quote};

/// A lookup, and what it returns.
pub(super) struct Lookup {
    pub query: Query,
    /// Each column of the result under the name that it has there, by the column that it shows.
    pub found: BTreeMap<ColumnRef, Column>,
    /// Its tables, each with the columns by which its rows are found.
    pub searched: Vec<(TableName, Vec<String>)>,
}

/// `None` if the changed row has all the values. Equal paths give equal texts, so that rules can share one.
pub(super) fn lookup(graph: &JoinGraph, path: &Path) -> Option<Lookup> {
    let (&own, joined) = path.occurrences.split_first().filter(|(_, joined)| !joined.is_empty())?;
    let typed = |column: ColumnRef| column.within(graph.occurrences);
    let step_of = |column: &ColumnRef| path.occurrences.iter().position(|&at| at == column.occurrence);
    let named = |column: ColumnRef| {
        format!("t{}.{}", step_of(&column).unwrap_or(0), quote(&typed(column).column.name))
    };

    let mut found = BTreeMap::<ColumnRef, Column>::new();
    let mut wanted = Vec::from_iter(path.sources.values().copied().filter(|column| column.occurrence != own));
    wanted.sort_by_key(|column| (step_of(column), column.place));
    wanted.dedup();
    let mut items = Vec::new();
    for column in wanted {
        let mut result = typed(column).column.clone();
        // In a template, a column of the result would hide the row's own.
        let own_columns = graph.occurrences[own].columns.iter().map(|own| &own.column);
        while own_columns.clone().chain(found.values()).any(|other| other.is_named(&result.name)) {
            result.name = format!("t{}_{}", step_of(&column)?, result.name);
        }
        let is_renamed = result.name != typed(column).column.name;
        items.push(
            named(column) + &if is_renamed { format!(" AS {}", quote(&result.name)) } else { String::new() },
        );
        found.insert(column, result);
    }

    // Each is some SQL, and the changed row's column that follows it, if any.
    let mut conditions = Vec::<(String, Option<&str>)>::new();
    for set in &graph.equalities {
        let others = Vec::from_iter(joined.iter().flat_map(|&occurrence| set.of(occurrence)));
        let Some(&first) = others.first() else { continue };
        if let Some(column) = set.of(own).next() {
            conditions.push((format!("{} =", named(first)), Some(&typed(column).column.name)));
        }
        conditions
            .extend(others.windows(2).map(|pair| (format!("{} = {}", named(pair[1]), named(pair[0])), None)));
        let tests = set.tests.iter().filter_map(|test| test_as_sql(test, typed(first)));
        conditions.extend(tests.map(|test| (format!("{} {test}", named(first)), None)));
    }
    conditions.sort_by_key(|(sql, parameter)| (parameter.is_none(), sql.clone()));
    conditions.dedup();

    let tables = joined.iter().zip(1..).map(|(&occurrence, step)| {
        let name = &graph.occurrences[occurrence].name;
        let db = if has_wildcard(&name.db) { "{@db}".to_owned() } else { quote(&name.db) };
        format!("{db}.{} t{step}", quote(&name.table))
    });
    // DISTINCT would keep only one spelling of a text.
    let distinct = if found.values().any(|column| column.is_text) { "" } else { "DISTINCT " };
    let mut texts =
        vec![format!("SELECT {distinct}{} FROM {}", items.join(", "), Vec::from_iter(tables).join(", "))];
    let mut parameters = Vec::new();
    for (number, (sql, parameter)) in conditions.into_iter().enumerate() {
        texts.last_mut()?.push_str(&format!(" {} {sql}", if number == 0 { "WHERE" } else { "AND" }));
        parameters.extend(parameter.map(str::to_owned));
        texts.extend(parameter.map(|_| String::new()));
    }
    let searched = (1..path.occurrences.len())
        .map(|step| searched(graph, &path.occurrences[..step], path.occurrences[step]));
    Some(Lookup { query: Query::from_pieces(texts, parameters), found, searched: searched.collect() })
}

/// The occurrence's table, and its columns that equal one of an earlier step.
fn searched(graph: &JoinGraph, earlier: &[usize], occurrence: usize) -> (TableName, Vec<String>) {
    let known = graph
        .equalities
        .iter()
        .filter(|set| set.columns.iter().any(|column| earlier.contains(&column.occurrence)));
    let columns = BTreeSet::from_iter(known.flat_map(|set| set.of(occurrence)));
    let names = columns.into_iter().map(|column| column.within(graph.occurrences).column.name.clone());
    (graph.occurrences[occurrence].name.clone(), names.collect())
}

/// What follows the column's name. `None` for a test that would make the lookup no narrower, or not plain.
fn test_as_sql(test: &Test, typed: &TypedColumn) -> Option<String> {
    let literal = |constant: &Constant| {
        let value = typed.value_of(constant)?;
        Some(match typed.domain {
            Some(Domain::Integer | Domain::Decimal | Domain::Bits) => value,
            _ if value.chars().all(|c| c.is_ascii_alphanumeric() || " _-.".contains(c)) => {
                format!("'{value}'")
            }
            _ => name_literal(&value),
        })
    };
    let literals = |constants: &[Constant]| constants.iter().map(literal).collect::<Option<Vec<_>>>();
    match test {
        Test::OneOf(constants) if constants.len() == 1 => Some(format!("= {}", literals(constants)?[0])),
        Test::OneOf(constants) => Some(format!("IN ({})", literals(constants)?.join(", "))),
        Test::NoneOf(constants) if constants.len() == 1 => Some(format!("<> {}", literals(constants)?[0])),
        Test::Null => Some("IS NULL".into()),
        Test::NoneOf(_) | Test::NotNull => None,
    }
}

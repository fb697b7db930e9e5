//! A random rule, with every key that an application could cache under it.

use anyhow::Result;
use mysql_async::{Row, Value};

use super::draw::Draw;
use super::select::{Relation, Writer};
use super::tables::TABLES;
use crate::support::Sql;

/// Each parameter as a query has it and as a key's template has it, with its values.
const PARAMETERS: &[(&str, &str, &[&str])] = &[
    (":id", "{id}", &["1", "2", "3", "4"]),
    (":code", "{code}", &["a", "A", "á", "a ", "b", "1"]),
    (":i", "{i}", &["1", "2", "3", "4"]),
    (":j", "{j}", &["1", "2", "3"]),
    (":t", "{t}", &["a", "A", "á", "a ", "b", "1"]),
    (":skip", "{skip}", &["0", "1"]),
    ("?", "*", &["1", "2"]),
];

/// A rule's text in the config, and its keys.
pub struct Rule {
    pub config: String,
    pub entries: Vec<Entry>,
}

/// A key, and the queries whose answers it holds.
pub struct Entry {
    pub key: String,
    pub queries: Vec<String>,
}

impl Rule {
    pub fn draw(draw: &mut Draw, relations: &[Relation], prefix: &str) -> Self {
        if draw.chance(12) {
            return Self::with_value(draw, relations, prefix);
        }
        let count = draw.weighted(&[(9, 1), (1, 2)]);
        let queries = Vec::from_iter((0..count).map(|_| Writer::new(draw, relations).query()));
        let (template, entries) = entries(prefix, &queries);
        let kind = if template.contains('*') { "pattern" } else { "key" };
        let config = format!("database = \"c\"\nquery = {queries:?}\nkeys = [{{ {kind} = {template:?} }}]");
        Self { config, entries }
    }

    /// A rule for one table, whose key has a `value` that joins others.
    fn with_value(draw: &mut Draw, relations: &[Relation], prefix: &str) -> Self {
        let (table, column) = (draw.one_of(TABLES), draw.one_of(&["id", "id", "code"]));
        let mut value = Writer::new(draw, relations).value(table, column);
        for relation in relations {
            value = value.replace(&format!(" {} ", relation.name), &format!(" c.{} ", relation.name));
            value = value.replace(&format!("({} ", relation.name), &format!("(c.{} ", relation.name));
        }
        let (template, entries) = entries(prefix, std::slice::from_ref(&value));
        let config = format!("table = \"c.{table}\"\nkeys = [{{ key = {template:?}, value = {value:?} }}]");
        Self { config, entries }
    }
}

/// The key's template, and an entry for each combination of the parameters' values.
fn entries(prefix: &str, queries: &[String]) -> (String, Vec<Entry>) {
    let mut template = prefix.to_owned();
    let mut entries = vec![Entry { key: prefix.to_owned(), queries: queries.to_vec() }];
    for &(parameter, part, values) in PARAMETERS {
        if !entries[0].queries.iter().any(|query| query.contains(parameter)) {
            continue;
        }
        template += &format!(":{part}");
        let bind = |entry: &Entry, value: &str| {
            // Values are bound as text, as PHP's PDO does, so that one can meet columns of either type.
            let literal = if parameter == ":skip" { value.to_owned() } else { format!("'{value}'") };
            let queries = entry.queries.iter().map(|query| query.replace(parameter, &literal)).collect();
            Entry { key: format!("{}:{value}", entry.key), queries }
        };
        entries = entries.iter().flat_map(|entry| values.iter().map(|value| bind(entry, value))).collect();
    }
    (template, entries)
}

impl Entry {
    /// What the key should hold now. For a single cell, that is the cell's text, as for a `value`.
    pub fn answer(&self, sql: &mut Sql) -> Result<String> {
        let answers = self.queries.iter().map(|query| answer(sql, query));
        Ok(answers.collect::<Result<Vec<_>>>()?.join(" and "))
    }
}

pub fn answer(sql: &mut Sql, query: &str) -> Result<String> {
    let cell = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        other => other.as_sql(false),
    };
    let row = |row: Row| Vec::from_iter(row.unwrap().into_iter().map(cell)).join(",");
    let mut rows = Vec::from_iter(sql.rows(query)?.into_iter().map(row));
    if !is_ordered(query) {
        rows.sort();
    }
    Ok(rows.join("; "))
}

/// Whether the query has an `ORDER BY` outside all parentheses.
fn is_ordered(query: &str) -> bool {
    let is_outside = |before: &str| before.matches('(').count() == before.matches(')').count();
    query.match_indices("ORDER BY").any(|(at, _)| is_outside(&query[..at]))
}

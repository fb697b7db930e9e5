//! Finds the rows that a cascade has left alone, so that a sweep can spare their keys.

use super::schema::quote_wanted;
use crate::change::{CascadeEffect, ColumnKind, Row, Value};
use crate::mysql::{Error, Session};
use crate::rules::{Finder, TableRules};
use crate::sql::{literal, quote, quote_table};

/// Calls `each` with the wanted columns of every identified row that still exists and shows none of the
/// effects. An identity has a value for each of the finder's columns.
pub async fn untouched_rows(
    session: &mut Session,
    table: &TableRules,
    finder: &Finder<'_>,
    identities: &[Vec<Vec<u8>>],
    effects: &[&CascadeEffect],
    each: impl FnMut(&Row),
) -> Result<(), Error> {
    let identity = |values: &Vec<Vec<u8>>| {
        list(finder.columns().zip(values).map(|(column, value)| literal(Value::Known(value), &column.kind)))
    };
    let mut sql = format!(
        "SELECT {} FROM {} WHERE {} IN {}",
        quote_wanted(table).join(", "),
        quote_table(&table.table),
        list(finder.columns().map(|column| quote(&column.name))),
        list(identities.iter().map(identity))
    );
    let has_value = |(name, value): &(String, Option<Vec<u8>>)| {
        let column = table.columns.iter().find(|column| column.is_named(name));
        let kind = column.map_or(&ColumnKind::Free, |column| &column.kind);
        format!("{} <=> {}", quote(name), literal(value.as_deref().map_or(Value::Null, Value::Known), kind))
    };
    for effect in effects {
        if let CascadeEffect::NowHaving(values) = effect {
            sql += &format!(" AND NOT ({})", Vec::from_iter(values.iter().map(has_value)).join(" AND "));
        }
    }
    session.select(&sql, each).await
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(","))
}

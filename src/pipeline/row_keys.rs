//! Reads the keys that some rows of a table give for a template.

use crate::change::{Column, ColumnKind, Value};
use crate::mysql::{Error, Session};
use crate::rules::RowKeys;
use crate::sql::{literal, quote, quote_table};

/// Which rows to read.
#[derive(Clone, Copy)]
pub enum RowChoice<'a> {
    Any,
    /// Those that have the values which these keys spell.
    SpelledBy(&'a [&'a [u8]]),
    /// Those that have this character in a column of a text hole.
    Containing(u8),
}

/// The keys of up to `limit` rows. `None` if the table is gone, locked or too slow, or if the
/// template does not allow that choice.
pub async fn row_keys(
    session: &mut Session,
    template: &RowKeys,
    choice: RowChoice<'_>,
    limit: usize,
) -> Result<Option<Vec<Vec<u8>>>, Error> {
    let Some(condition) = condition(template, choice) else { return Ok(None) };
    let (columns, table) = (names(template.columns.iter()), quote_table(&template.table));
    let sql = format!("SELECT {columns} FROM {table} WHERE {condition} LIMIT {limit}");
    let mut keys = Vec::new();
    match session.select(&sql, |row| keys.extend(template.key_of(row))).await {
        Ok(()) => Ok(Some(keys)),
        Err(Error::Failed(_) | Error::Denied { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

fn names<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    Vec::from_iter(columns.map(|column| quote(&column.name))).join(", ")
}

fn condition(template: &RowKeys, choice: RowChoice) -> Option<String> {
    match choice {
        RowChoice::Any => Some("TRUE".into()),
        RowChoice::SpelledBy(keys) => {
            let finder = template.finder()?;
            let tuple = |values: Vec<Vec<u8>>| {
                let pairs = finder.columns().zip(&values);
                let literals = pairs.map(|(column, value)| literal(Value::Known(value), &column.kind));
                format!("({})", Vec::from_iter(literals).join(", "))
            };
            let tuples = Vec::from_iter(keys.iter().filter_map(|key| finder.read(key)).map(tuple));
            Some(match tuples.is_empty() {
                true => "FALSE".into(),
                false => format!("({}) IN ({})", names(finder.columns()), tuples.join(", ")),
            })
        }
        RowChoice::Containing(_) if template.extracts_json() => None,
        RowChoice::Containing(character) => {
            let character = literal(Value::Known(&[character]), &ColumnKind::Free);
            let contains = |column: &Column| format!("INSTR({}, {character}) > 0", quote(&column.name));
            Some(Vec::from_iter(template.text_columns().map(contains)).join(" OR "))
        }
    }
}

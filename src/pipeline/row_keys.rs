//! Reads the keys that some rows of a table give for a template.

use crate::change::{Column, ColumnKind, Value};
use crate::mysql::{Error, Session};
use crate::rules::RowKeys;
use crate::sql::{literal, quote, quote_table};

/// Which rows to read.
#[derive(Clone, Copy)]
pub enum RowChoice<'a> {
    /// The first that the server finds, which is quick.
    Any,
    /// A random sample, which takes a scan of the table.
    Random,
    /// Those that have the values which these keys spell.
    SpelledBy(&'a [&'a [u8]]),
    /// Those that have this character in a column of a text hole.
    Containing(u8),
    /// Those whose text may fit one of these globs, in which `*` is any text. The texts of several holes
    /// are joined by the separator.
    Like { globs: &'a [&'a str], separator: u8 },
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
        // With a seed, the same table gives the same verdict each time.
        RowChoice::Random => Some("TRUE ORDER BY RAND(1)".into()),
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
        RowChoice::Containing(_) | RowChoice::Like { .. } if template.rewrites_text() => None,
        RowChoice::Like { globs, separator } => {
            Some(Vec::from_iter(globs.iter().map(|glob| like(template, glob, separator))).join(" OR "))
        }
        RowChoice::Containing(character) => {
            let character = literal(Value::Known(&[character]), &ColumnKind::Free);
            let contains = |column: &Column| format!("INSTR({}, {character}) > 0", quote(&column.name));
            Some(Vec::from_iter(template.text_columns().map(contains)).join(" OR "))
        }
    }
}

/// A condition that holds for the rows whose text fits the glob, and perhaps for a few more.
fn like(template: &RowKeys, glob: &str, separator: u8) -> String {
    let text = |text: &[u8]| literal(Value::Known(text), &ColumnKind::Free);
    let pattern = glob.replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('*', "%");
    let columns = Vec::from_iter(template.text_columns().map(|column| quote(&column.name)));
    // Only this form can use an index. Text beyond ASCII may not be in the column's character set.
    if let [column] = &columns[..]
        && template.has_plain_values()
        && pattern.is_ascii()
    {
        return format!("{column} LIKE {} ESCAPE '!'", text(pattern.as_bytes()));
    }
    let pattern = if columns.len() > 1 { format!("%{pattern}%") } else { pattern };
    let values =
        Vec::from_iter(columns.iter().map(|column| format!("TRIM(CONVERT({column} USING utf8mb4))")));
    let joined = format!("CONCAT_WS({}, {})", text(&[separator]), values.join(", "));
    format!("LOWER({joined}) LIKE LOWER({}) COLLATE utf8mb4_bin ESCAPE '!'", text(pattern.as_bytes()))
}

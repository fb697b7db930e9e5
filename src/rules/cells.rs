//! Some of a row's values with its table's name, as the engine keeps them until MySQL is asked.

use crate::change::{Keys, TableName, Value};

pub(super) fn encode<'a>(table: &TableName, values: impl Iterator<Item = Value<'a>>) -> Keys {
    let cell = |value| match value {
        Value::Known(text) => [b"=", text].concat(),
        Value::Null => b"0".to_vec(),
        Value::Unknown => b"?".to_vec(),
    };
    [&table.db, &table.table]
        .map(|name| name.clone().into_bytes())
        .into_iter()
        .chain(values.map(cell))
        .collect()
}

pub fn table_of(encoded: &[u8]) -> Option<TableName> {
    let mut names = Keys::split(encoded).map(String::from_utf8_lossy);
    Some(TableName::new(names.next()?, names.next()?))
}

pub(super) fn values_of(encoded: &[u8]) -> impl Iterator<Item = Value<'_>> + Clone {
    Keys::split(encoded).skip(2).map(|cell| match cell {
        [b'=', text @ ..] => Value::Known(text),
        b"0" => Value::Null,
        _ => Value::Unknown,
    })
}

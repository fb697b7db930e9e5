//! One table as the server describes it.

use std::rc::Rc;

use mysql_async::Row;

use super::{ColumnType, ListedTable};
use crate::change::{Column, Length, TableName};
use crate::mysql::session::text;
use crate::sql::{ColumnDefinition, DataType, Definition, Lexer, Mode, TableDetails, canonical};

// The fields of a row of `SHOW FULL COLUMNS`.
const NAME: usize = 0;
const TYPE: usize = 1;
const COLLATION: usize = 2;
const NULLABLE: usize = 3;
const KEY: usize = 4;
const EXTRA: usize = 6;

/// A table's columns, foreign keys and kind, as they were when it was read. A column's index in these
/// lists is called its place.
#[derive(Debug)]
pub struct TableSchema {
    name: TableName,
    pub columns: Vec<Column>,
    pub types: Vec<ColumnType>,
    /// The form to which the clauses of an `ALTER TABLE` are applied.
    pub definition: Rc<Definition>,
    pub details: TableDetails,
    /// Whether a lock hid the details. They then assume the worst, and must be read again.
    pub is_provisional: bool,
    pub is_merge: bool,
    /// Whether it is system-versioned, so that a delete is logged as an update of its row's end.
    pub is_versioned: bool,
}

impl TableSchema {
    /// `rows` are as `SHOW FULL COLUMNS` gives them.
    pub(super) fn new(
        name: TableName,
        listed: &ListedTable,
        rows: &[Row],
        details: TableDetails,
        is_provisional: bool,
    ) -> Self {
        let types: Vec<_> = rows.iter().map(|row| ColumnType::parse(&text(row, TYPE))).collect();
        let definition = Definition {
            columns: rows.iter().map(column_definition).collect(),
            collation: listed.collation.clone(),
        };
        Self {
            name,
            columns: rows.iter().zip(&types).map(|(row, declared)| column(row, declared)).collect(),
            types,
            definition: Rc::new(definition),
            details,
            is_provisional,
            is_merge: listed.is_merge,
            is_versioned: listed.is_versioned,
        }
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    pub fn place_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| known.is_named(column))
    }

    /// `None` unless the column holds text.
    pub fn collation(&self, place: usize) -> Option<&str> {
        self.columns[place].collation.as_deref()
    }

    /// The column's character set, which is `binary` unless it holds text.
    pub fn charset(&self, place: usize) -> &str {
        self.collation(place).and_then(|name| name.split_once('_')).map_or("binary", |(charset, _)| charset)
    }

    pub fn is_timestamp(&self, place: usize) -> bool {
        self.columns[place].is_timestamp
    }

    /// Whether the column holds bytes rather than text.
    pub fn is_binary(&self, place: usize) -> bool {
        matches!(self.types[place], ColumnType::Binary(_) | ColumnType::Varying)
            && self.charset(place) == "binary"
    }
}

fn collation(row: &Row) -> Option<String> {
    Some(text(row, COLLATION)).filter(|name| name.contains('_'))
}

fn column(row: &Row, declared: &ColumnType) -> Column {
    Column {
        name: text(row, NAME),
        kind: declared.kind(),
        max_length: Length::of_type(&text(row, TYPE)),
        in_primary_key: text(row, KEY) == "PRI",
        unique: text(row, KEY) == "UNI",
        generated: text(row, EXTRA).contains(" GENERATED"),
        zerofill: text(row, TYPE).ends_with(" zerofill"),
        is_text: collation(row).is_some(),
        loose_collation: text(row, COLLATION).split('_').any(|part| part == "ci" || part == "ai"),
        collation: collation(row),
        is_timestamp: *declared == ColumnType::Timestamp,
        zone: None,
    }
}

fn column_definition(row: &Row) -> ColumnDefinition {
    ColumnDefinition {
        name: text(row, NAME),
        data_type: DataType::parse(&mut Lexer::new(&text(row, TYPE), Mode::default())),
        collation: collation(row).map(|name| canonical(&name)),
        nullable: Some(text(row, NULLABLE) == "YES"),
        auto_increment: text(row, EXTRA).contains("auto_increment"),
        generated: text(row, EXTRA).contains(" GENERATED"),
    }
}

//! One table's definition, with its rules.

use std::rc::Rc;

use super::{ColumnType, Definition};
use crate::change::TableName;
use crate::rules::TableRules;
use crate::sql::TableDetails;

#[derive(Debug)]
pub struct Table {
    pub rules: Rc<TableRules>,
    pub types: Vec<ColumnType>,
    /// `binary` for all but text.
    pub charsets: Vec<String>,
    pub(in crate::mysql) definition: Rc<Definition>,
    pub(in crate::mysql) details: TableDetails,
    /// Whether a lock hid the details, so that they must be read again.
    pub(super) is_provisional: bool,
    pub(in crate::mysql) is_merge: bool,
    /// Whether it is system-versioned, so that a delete is logged as an update of its row's end.
    pub(in crate::mysql) is_versioned: bool,
}

impl Table {
    pub fn name(&self) -> &TableName {
        &self.rules.table
    }

    pub fn place_of(&self, column: &str) -> Option<usize> {
        self.rules.columns.iter().position(|known| known.is_named(column))
    }

    pub fn is_timestamp(&self, place: usize) -> bool {
        self.types[place] == ColumnType::Timestamp
    }

    /// Whether the column holds bytes rather than text.
    pub fn is_binary(&self, place: usize) -> bool {
        matches!(self.types[place], ColumnType::Binary(_) | ColumnType::Varying)
            && self.charsets[place] == "binary"
    }
}

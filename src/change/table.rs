//! Tables and columns, as rules see them.

use std::fmt;
use std::rc::Rc;

use super::Zone;

/// A table's name, with its database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub db: String,
    pub table: String,
}

impl TableName {
    pub fn new(db: impl Into<String>, table: impl Into<String>) -> Self {
        Self { db: db.into(), table: table.into() }
    }

    pub fn to_lowercase(&self) -> Self {
        Self::new(self.db.to_lowercase(), self.table.to_lowercase())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.db, self.table)
    }
}

/// What the rules need to know about a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    /// Set for text or bytes, where the type has a limit that a key could exceed.
    pub max_length: Option<Length>,
    pub in_primary_key: bool,
    /// Whether it has a unique key of its own.
    pub unique: bool,
    pub generated: bool,
    pub zerofill: bool,
    /// Whether it has a collation, which may ignore spaces at the end.
    pub is_text: bool,
    /// Whether MySQL takes values that differ in case or accents for equal.
    pub loose_collation: bool,
    /// The name of its collation, for a table's own column of text.
    pub collation: Option<String>,
    pub is_timestamp: bool,
    /// The zone that a TIMESTAMP is printed in. It is read only for tables whose templates need it.
    pub zone: Option<Rc<Zone>>,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnKind) -> Self {
        Self {
            name: name.into(),
            kind,
            max_length: None,
            in_primary_key: false,
            unique: false,
            generated: false,
            zerofill: false,
            is_text: false,
            loose_collation: false,
            collation: None,
            is_timestamp: false,
            zone: None,
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            || !name.is_ascii() && self.name.to_lowercase() == name.to_lowercase()
    }
}

/// The greatest length that a column's type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Characters(usize),
    Bytes(usize),
}

impl Length {
    /// The limit of a type as `SHOW COLUMNS` gives it, such as `varchar(32)`.
    pub fn of_type(declared: &str) -> Option<Self> {
        const TINY: usize = 255;
        let mut words = declared.split(['(', ')', ' ']);
        match words.next()? {
            "char" | "varchar" => words.next()?.parse().ok().map(Self::Characters),
            "binary" | "varbinary" => words.next()?.parse().ok().map(Self::Bytes),
            "tinytext" => Some(Self::Characters(TINY)),
            "tinyblob" => Some(Self::Bytes(TINY)),
            _ => None,
        }
    }
}

/// What a column's values can look like in print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Integer,
    Decimal,
    Float,
    /// Printed as bytes, and meant as a number.
    Bits,
    Date,
    DateTime,
    Time,
    Uuid,
    Labels(Vec<String>),
    /// Text or bytes: anything.
    Free,
}

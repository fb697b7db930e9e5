//! A column's declared type: what the log leaves out of a value.

use std::rc::Rc;

use super::Charset;
use crate::change::{ColumnKind, Zone};
use crate::sql::{Lexer, Mode, Token};

/// A column's declared type, in as much detail as printing its values needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// `zerofill` is the least number of digits that is printed.
    Integer {
        bytes: usize,
        signed: bool,
        zerofill: usize,
    },
    Year,
    Decimal {
        zerofill: bool,
    },
    /// `decimals` is how many are printed, if that is fixed.
    Float {
        decimals: Option<usize>,
        zerofill: bool,
    },
    Date,
    DateTime,
    Timestamp,
    Time,
    Char,
    Binary(usize),
    /// Text, bytes or geometry of varying length.
    Varying,
    /// A label is `None` if the server could not show it.
    Enum(Vec<Option<String>>),
    Set(Vec<Option<String>>),
    Bit,
    Json,
    Uuid,
    Other,
}

/// All that is needed to print a column's values as `SELECT` does.
#[derive(Clone, Debug)]
pub struct ValueFormat {
    pub declared: ColumnType,
    pub charset: Rc<Charset>,
    /// The server's time zone, in which a TIMESTAMP is printed.
    pub zone: Option<Rc<Zone>>,
}

impl ColumnType {
    /// Reads the type as `SHOW COLUMNS` gives it, such as `int(5) unsigned zerofill`.
    pub fn parse(declared: &str) -> Self {
        let tokens: Vec<_> = Lexer::new(declared, Mode::default()).collect();
        let has = |word| tokens.iter().any(|token| token.is(word));
        let number = |index| match tokens.get(index) {
            Some(Token::Word(number)) => number.parse().ok(),
            _ => None,
        };
        let length = number(2).unwrap_or(0);
        let integer = |bytes| Self::Integer {
            bytes,
            signed: !has("unsigned"),
            zerofill: if has("zerofill") { length } else { 0 },
        };
        // Definitions are shown in a character set that turns what it lacks into `?`.
        let label = |token: &Token| match token {
            Token::Text(label) => {
                Some((!label.contains(['?', char::REPLACEMENT_CHARACTER])).then(|| label.clone()))
            }
            _ => None,
        };
        let labels = || if has("x") { vec![None; 64] } else { tokens.iter().filter_map(label).collect() };
        let Some(Token::Word(name)) = tokens.first() else { return Self::Other };
        match name.to_ascii_lowercase().as_str() {
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" => integer(3),
            "int" => integer(4),
            "bigint" => integer(8),
            "year" if length != 2 => Self::Year,
            "decimal" => Self::Decimal { zerofill: has("zerofill") },
            "float" | "double" => Self::Float { decimals: number(4), zerofill: has("zerofill") },
            "date" => Self::Date,
            "datetime" => Self::DateTime,
            "timestamp" => Self::Timestamp,
            "time" => Self::Time,
            "char" => Self::Char,
            "binary" => Self::Binary(length),
            "enum" => Self::Enum(labels()),
            "set" => Self::Set(labels()),
            "bit" => Self::Bit,
            "json" => Self::Json,
            "uuid" => Self::Uuid,
            "varchar" | "varbinary" | "geometry" => Self::Varying,
            name if ["text", "blob", "point", "linestring", "polygon", "collection"]
                .iter()
                .any(|end| name.ends_with(end)) =>
            {
                Self::Varying
            }
            _ => Self::Other,
        }
    }

    pub fn kind(&self) -> ColumnKind {
        match self {
            Self::Integer { .. } | Self::Year => ColumnKind::Integer,
            Self::Decimal { .. } => ColumnKind::Decimal,
            Self::Float { .. } => ColumnKind::Float,
            Self::Date => ColumnKind::Date,
            Self::DateTime | Self::Timestamp => ColumnKind::DateTime,
            Self::Time => ColumnKind::Time,
            Self::Uuid => ColumnKind::Uuid,
            Self::Bit => ColumnKind::Bits,
            Self::Enum(labels) => {
                labels.iter().cloned().collect::<Option<_>>().map_or(ColumnKind::Free, ColumnKind::Labels)
            }
            Self::Char | Self::Binary(_) | Self::Varying | Self::Set(_) | Self::Json | Self::Other => {
                ColumnKind::Free
            }
        }
    }
}

//! `{@db}`, `{@table}`, `{@1}`: the parts of a table's name that templates and queries can use.

use std::fmt;

/// A part of the name of the table that a row is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamePart {
    Db,
    Table,
    /// The text that a wildcard of the rule's `table` matched. They are counted from the left, from 1.
    Wildcard(usize),
}

impl NamePart {
    /// `name` is what stands between the braces, such as `@db`.
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix('@')? {
            "db" => Some(Self::Db),
            "table" => Some(Self::Table),
            number => number.parse().ok().map(Self::Wildcard),
        }
    }
}

impl fmt::Display for NamePart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Db => write!(f, "{{@db}}"),
            Self::Table => write!(f, "{{@table}}"),
            Self::Wildcard(number) => write!(f, "{{@{number}}}"),
        }
    }
}

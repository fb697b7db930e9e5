//! Just enough of MySQL's SQL to tell what a logged statement can have changed and what a `SELECT`
//! reads, and to put names and values into queries. Pure.

mod alter;
mod column;
mod column_origin;
mod create;
mod data_type;
mod definition;
mod fingerprint;
mod foreign_key;
mod lexer;
mod mentions;
mod name_parts;
mod query;
mod select;
mod statement;

pub use alter::Clause;
pub use column::{ColumnSpec, Encoding, Place};
pub use column_origin::ColumnOrigin;
pub use create::TableDetails;
pub use data_type::{Conversion, DataType};
pub use definition::{ColumnDefinition, Definition, Dialect, Impact, canonical};
pub use fingerprint::{Fingerprint, Literal, Slot, SlotKind, source_clauses};
pub use foreign_key::{ForeignKey, Reaction};
pub use lexer::{Lexer, Mode, Token};
pub use mentions::Mentions;
pub use query::Query;
pub use select::{
    Block, Body, Comparison, Constant, Expr, Factor, Item, Join, JoinKind, JoinOn, Joined, ResultType,
    Select, Subquery,
};
pub use statement::{Statement, TableChange};

use crate::change::{ColumnKind, TableName, Value};

/// A name as it goes into a query.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A value as it goes into a query. In hex, no text can be anything but text.
pub fn literal(value: Value, kind: &ColumnKind) -> String {
    let Value::Known(bytes) = value else { return "NULL".into() };
    let is_number = matches!(kind, ColumnKind::Integer | ColumnKind::Decimal) && !bytes.is_empty();
    match str::from_utf8(bytes) {
        Ok(number)
            if is_number
                && number.trim_start_matches('-').bytes().all(|byte| b"0123456789.".contains(&byte))
                && !number.contains("--") =>
        {
            number.to_owned()
        }
        _ if *kind == ColumnKind::Bits => format!("(x'{}' + 0)", hex::encode(bytes)),
        Ok(_) => format!("_utf8mb4 x'{}'", hex::encode(bytes)),
        Err(_) => format!("_binary x'{}'", hex::encode(bytes)),
    }
}

/// A name as it is compared with a column of `information_schema`.
pub fn name_literal(name: &str) -> String {
    literal(Value::Known(name.as_bytes()), &ColumnKind::Free)
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote(&name.db), quote(&name.table))
}

#[cfg(test)]
mod tests;

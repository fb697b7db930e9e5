//! Where a column of a query's result comes from.

use crate::change::TableName;

/// The table column that a column of a query's result is read from.
pub struct ColumnOrigin {
    pub name_in_result: String,
    pub table: TableName,
    pub column: String,
}

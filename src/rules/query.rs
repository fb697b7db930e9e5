//! Fits a `lookup` or a `value` to a table: its parameters to columns, and `{@1}` and the like to its name.

use super::TablePattern;
use super::render::Slots;
use crate::change::{ColumnKind, TableName};
use crate::sql::Query;

impl Query {
    /// Whether it uses a part of the changed table's name, and so can't be run without [`Self::for_table`].
    pub fn depends_on_table(&self) -> bool {
        self.name_parts().next().is_some()
    }

    /// The query as it is run for the rows of one table that the pattern matches.
    pub fn for_table(&self, pattern: &TablePattern, table: &TableName) -> Self {
        self.with_name_parts(|part| pattern.text_of(part, table).unwrap_or_default())
    }

    /// The place of each parameter's column.
    pub(crate) fn columns(&self, slots: &Slots) -> Result<Vec<usize>, String> {
        let place = |name: &String| match slots.find(name)? {
            place if slots.columns[place].kind == ColumnKind::Float => Err(format!(
                "`{name}` is a FLOAT or DOUBLE, which may not equal itself as printed; use another column"
            )),
            place => Ok(place),
        };
        self.parameters().iter().map(place).collect()
    }
}

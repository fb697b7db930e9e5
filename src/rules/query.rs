//! Resolves the parameters of a `lookup` or a `value` to a table's columns.

use super::render::Slots;
use crate::change::ColumnKind;
use crate::sql::Query;

impl Query {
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

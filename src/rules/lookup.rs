//! `lookup = "SELECT user_id FROM user_roles WHERE role_id = :role_id"`.

use super::cells;
use super::render::Slots;
use crate::change::{Column, Keys, Row, TableName, Value};
use crate::sql::Query;

/// How a table's row and a row of the lookup's result make one joined row, for the templates.
#[derive(Clone, Debug)]
pub struct Join {
    /// The columns of the result.
    pub found: Vec<Column>,
    /// The parameters' columns, in order, each with its slot in the joined row.
    pub parameters: Vec<(usize, Column)>,
    /// Slots of the joined row, each with the slot of the table's row that fills it.
    inputs: Vec<(usize, usize)>,
    /// Slots of the joined row, each with the column of the result that fills it.
    outputs: Vec<(usize, usize)>,
}

impl Join {
    /// `joined` has the result's `found` columns and then the table's, and the templates' slots.
    pub(super) fn new(
        query: &Query,
        found: usize,
        joined: &mut Slots,
        own: &mut Slots,
    ) -> Result<Self, String> {
        let columns = query.columns(own).map_err(|why| format!("in the lookup: {why}"))?;
        let parameter = |column| (joined.slot_of(found + column), Column::clone(&own.columns[column]));
        let parameters = columns.into_iter().map(parameter).collect();
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            joined.wanted.iter().copied().enumerate().partition(|(_, column)| *column < found);
        Ok(Self {
            found: joined.columns[..found].to_vec(),
            parameters,
            inputs: inputs.into_iter().map(|(slot, column)| (slot, own.slot_of(column - found))).collect(),
            outputs,
        })
    }

    pub(super) fn is_output(&self, slot: usize) -> bool {
        self.outputs.iter().any(|(output, _)| *output == slot)
    }

    /// The column of the result that fills this slot of the joined row, if one does.
    pub(super) fn output_column(&self, slot: usize) -> Option<&Column> {
        self.outputs.iter().find(|(output, _)| *output == slot).map(|(_, column)| &self.found[*column])
    }

    /// The slot of the table's row that fills this slot of the joined row, if one does.
    pub(super) fn own_slot(&self, slot: usize) -> Option<usize> {
        self.inputs.iter().find(|(input, _)| *input == slot).map(|(_, own)| *own)
    }

    /// Whether some of the slots come from the table's row, and others from the result.
    pub(super) fn mixes(&self, slots: impl Iterator<Item = usize>) -> bool {
        let (outputs, inputs): (Vec<_>, Vec<_>) = slots.partition(|&slot| self.is_output(slot));
        !outputs.is_empty() && !inputs.is_empty()
    }

    /// The slots of the table's row that it reads.
    pub(super) fn input_slots(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|(_, own)| *own)
    }

    fn blank(&self) -> Row {
        let mut row = Row::default();
        row.reset(self.inputs.len() + self.outputs.len());
        row
    }

    /// The joined row before the lookup.
    pub(super) fn start(&self, own: &Row) -> Row {
        let mut joined = self.blank();
        self.inputs.iter().for_each(|&(slot, from)| joined.set(slot, own.get(from)));
        joined
    }

    /// What the engine keeps of the joined row until it is looked up. `None` if a parameter is unknown.
    pub(super) fn encode(&self, table: &TableName, joined: &Row) -> Option<Keys> {
        let is_known = self.parameters.iter().all(|(slot, _)| joined.get(*slot) != Value::Unknown);
        is_known.then(|| cells::encode(table, self.inputs.iter().map(|(slot, _)| joined.get(*slot))))
    }

    /// `None` if the table's definition has changed too much since it was encoded.
    pub fn decode(&self, encoded: &[u8]) -> Option<Row> {
        let (mut joined, values) = (self.blank(), cells::values_of(encoded));
        values.clone().zip(&self.inputs).for_each(|(value, (slot, _))| joined.set(*slot, value));
        (values.count() == self.inputs.len()).then_some(joined)
    }

    /// The joined row, finished with a row of the result.
    pub(super) fn finish(&self, joined: &Row, found: &Row) -> Row {
        let mut joined = joined.clone();
        self.outputs.iter().for_each(|&(slot, column)| joined.set(slot, found.get(column)));
        joined
    }
}

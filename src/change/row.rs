//! A changed row, as far as it is known.

use std::ops::Range;

/// One column's value in a changed row. It is unknown if the log leaves it out, or it can't be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// The value as `SELECT` prints it.
    Known(&'a [u8]),
    Null,
    Unknown,
}

impl<'a> Value<'a> {
    pub fn known(self) -> Option<&'a [u8]> {
        if let Self::Known(text) = self { Some(text) } else { None }
    }
}

#[derive(Clone, Debug)]
enum Cell {
    Known(Range<usize>),
    Null,
    Unknown,
}

/// The values that rules ask of a row, by slot. One buffer serves row after row.
#[derive(Clone, Debug, Default)]
pub struct Row {
    text: Vec<u8>,
    cells: Vec<Cell>,
}

impl Row {
    /// Makes every slot unknown.
    pub fn reset(&mut self, slots: usize) {
        self.text.clear();
        self.cells.clear();
        self.cells.resize(slots, Cell::Unknown);
    }

    pub fn get(&self, slot: usize) -> Value<'_> {
        match self.cells.get(slot) {
            Some(Cell::Known(range)) => Value::Known(&self.text[range.clone()]),
            Some(Cell::Null) => Value::Null,
            Some(Cell::Unknown) | None => Value::Unknown,
        }
    }

    /// Reads the slot's value as a number, such as a count or an index.
    pub fn number(&self, slot: usize) -> Option<usize> {
        str::from_utf8(self.get(slot).known()?).ok()?.parse().ok()
    }

    pub fn set(&mut self, slot: usize, value: Value) {
        match value {
            Value::Known(text) => self.write(slot, |out| {
                out.extend_from_slice(text);
                Some(())
            }),
            Value::Null => self.cells[slot] = Cell::Null,
            Value::Unknown => self.cells[slot] = Cell::Unknown,
        }
    }

    /// Fills a slot with what `print` appends. If it gives up, the value is unknown.
    pub fn write(&mut self, slot: usize, print: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
        let start = self.text.len();
        self.cells[slot] = match print(&mut self.text) {
            Some(()) => Cell::Known(start..self.text.len()),
            None => Cell::Unknown,
        };
    }
}

/// What a statement did to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Insert,
    Update,
    Delete,
}

/// One inserted, updated or deleted row, as the rules receive it.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub kind: ChangeKind,
    /// The inserted or deleted row, or an updated one as it was.
    pub row: &'a Row,
    /// An updated row as it is now, unless none of these values has changed.
    pub updated: Option<&'a Row>,
    /// The columns that an update may have changed, by their place in the table.
    /// Filled only for those who ask, since it costs a comparison of every column.
    pub touched: Option<&'a [usize]>,
}

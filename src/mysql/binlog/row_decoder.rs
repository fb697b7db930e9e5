//! Turns the rows of one table's events into [`Change`]s, decoding only the columns that are wanted.

use super::layout::{StorageFormat, TableMap};
use super::print::print;
use super::rows::{Cell, RowCursor, RowLayout, RowsEvent};
use crate::change::{Change, ChangeKind, Row, Value};
use crate::mysql::schema::ValueFormat;
use crate::mysql::{ColumnType, Encodings, Error, Session, TableSchema};
use crate::sql::DataType;

/// Stands for the place of a column that is in the log but not in the definition.
const NOWHERE: usize = usize::MAX;

/// Fractional digits of the hidden columns in which a system-versioned table keeps each row's period.
const HIDDEN_PERIOD_DIGITS: u64 = 6;

/// Decodes the rows that follow one table map, by the table's definition.
pub struct RowDecoder {
    layout: RowLayout,
    /// For each column of the log, its place in the definition.
    places: Vec<usize>,
    /// For each slot of a decoded row, the cell that fills it, if the log has that column.
    slots: Vec<Option<(usize, StorageFormat, ValueFormat)>>,
    /// Whether updates must say which columns they changed. Every column then has a cell.
    needs_touched: bool,
    /// In a system-versioned table, the cell that holds the time at which a row was deleted.
    row_end: Option<usize>,
    is_exact: bool,
}

/// The memory behind a [`Change`], which is reused from row to row.
#[derive(Default)]
pub struct ChangeBuffers {
    row: Row,
    updated: Row,
    touched: Vec<usize>,
}

/// The changes in one row event, which are decoded one at a time.
pub struct Changes<'a> {
    decoder: &'a RowDecoder,
    cursor: RowCursor<'a>,
    kind: ChangeKind,
}

impl RowDecoder {
    /// `wanted` has the place in the table of the column for each slot of a decoded row. `needs_touched`
    /// asks for [`Change::touched`]. Returns `None` if the log's columns do not agree with the definition.
    pub async fn new(
        map: &TableMap,
        table: &TableSchema,
        wanted: &[usize],
        needs_touched: bool,
        encodings: &mut Encodings,
        session: &mut Session,
    ) -> Result<Option<Self>, Error> {
        let Some(columns) = &map.columns else { return Ok(None) };
        let Some(places) = places(columns, map.names.as_deref(), table) else { return Ok(None) };
        let digits = |place: usize| match table.definition.columns.get(place) {
            Some(column) => column.data_type.as_ref().map_or(0, DataType::length),
            None => HIDDEN_PERIOD_DIGITS,
        };
        let columns = Vec::from_iter(
            columns.iter().zip(&places).map(|(stored, &place)| stored.with_digits(digits(place))),
        );
        let is_exact = places.iter().copied().eq(0..table.types.len())
            && columns.iter().zip(&table.types).all(|pair| match pair {
                (StorageFormat::Integer(stored), ColumnType::Integer { bytes, .. }) => stored == bytes,
                _ => true,
            });
        let row_end = row_end(&columns, &places, table);
        let is_kept =
            |column: &usize| needs_touched || wanted.contains(&places[*column]) || row_end == Some(*column);
        let kept = Vec::from_iter((0..columns.len()).filter(is_kept));
        let row_end = kept.iter().position(|&column| row_end == Some(column));
        let mut slots = Vec::new();
        for &place in wanted {
            slots.push(match kept.iter().position(|&column| places[column] == place) {
                Some(cell) => {
                    Some((cell, columns[kept[cell]], encodings.value_format(session, table, place).await?))
                }
                None => None,
            });
        }
        Ok(Some(Self {
            layout: RowLayout::new(&columns, kept),
            places,
            slots,
            needs_touched,
            row_end,
            is_exact,
        }))
    }

    /// Whether the definition has exactly the columns that the log has.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// `None` if the event's rows do not fit the table map.
    #[inline(always)]
    pub fn changes<'a>(&'a self, event: &'a RowsEvent) -> Option<Changes<'a>> {
        Some(Changes { decoder: self, cursor: event.cursor(&self.layout)?, kind: event.format.kind })
    }

    #[inline]
    fn decode<'a>(&self, row: &mut Row, cell: impl Fn(usize) -> Cell<'a>) {
        row.reset(self.slots.len());
        for (slot, source) in self.slots.iter().enumerate() {
            let Some((column, stored, value_format)) = source else { continue };
            match cell(*column) {
                Cell::Bytes(bytes) => row.write(slot, |out| print(bytes, *stored, value_format, out)),
                Cell::Null => row.set(slot, Value::Null),
                Cell::Missing | Cell::Difference => {}
            }
        }
    }
}

impl Changes<'_> {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.cursor.is_done()
    }

    /// Decodes the next row into the buffers. `None` if it can't be read.
    #[inline(always)]
    pub fn read<'b>(&mut self, buffers: &'b mut ChangeBuffers) -> Option<Change<'b>> {
        self.cursor.advance()?;
        let decoder = self.decoder;
        let (old, new) = (&self.cursor.first.cells, &self.cursor.second.cells);
        let differs = |column: usize| new[column] != Cell::Missing && new[column] != old[column];
        // A system-versioned table logs a delete as an update of the row's end.
        let kind = if self.kind == ChangeKind::Update && decoder.row_end.is_some_and(differs) {
            ChangeKind::Delete
        } else {
            self.kind
        };
        let is_update = kind == ChangeKind::Update;
        decoder.decode(&mut buffers.row, |column| old[column]);
        // Most updates change none of the wanted columns.
        let has_new_values = is_update && decoder.slots.iter().flatten().any(|(column, ..)| differs(*column));
        if has_new_values {
            decoder.decode(
                &mut buffers.updated,
                |column| if differs(column) { new[column] } else { old[column] },
            );
        }
        let is_compared = is_update && decoder.needs_touched;
        if is_compared {
            buffers.touched.clear();
            buffers.touched.extend(
                (0..new.len()).filter(|&column| differs(column)).map(|column| decoder.places[column]),
            );
        }
        Some(Change {
            kind,
            row: &buffers.row,
            updated: has_new_values.then_some(&buffers.updated),
            touched: is_compared.then_some(&buffers.touched),
        })
    }
}

/// For each column of the log, its place in the definition. `None` if their types disagree.
fn places(columns: &[StorageFormat], names: Option<&[String]>, table: &TableSchema) -> Option<Vec<usize>> {
    // Without names, either list may be longer: columns are added at the end, and hidden ones are there.
    let mut places: Vec<_> = match names {
        Some(names) => names.iter().map(|name| table.place_of(name).unwrap_or(NOWHERE)).collect(),
        None => (0..columns.len()).collect(),
    };
    let misfits = |(stored, &place): (&StorageFormat, &usize)| {
        table.types.get(place).is_some_and(|declared| !stored.fits(declared))
    };
    match columns.iter().zip(&places).position(misfits) {
        None => {}
        // A column that was added since stands where the hidden ones began.
        Some(first) if names.is_none() && table.details.has_hidden_columns => places[first..].fill(NOWHERE),
        Some(_) => return None,
    }
    Some(places)
}

/// The column of the log that a delete from a system-versioned table sets.
fn row_end(columns: &[StorageFormat], places: &[usize], table: &TableSchema) -> Option<usize> {
    match &table.details.row_end {
        _ if !table.is_versioned => None,
        Some(name) => places.iter().position(|&place| table.place_of(name) == Some(place)),
        None => columns.iter().rposition(|stored| {
            matches!(stored, StorageFormat::Timestamp(6) | StorageFormat::OldTimestamp(6))
        }),
    }
}

//! A table of the log, joined to its definition: decodes the wanted columns and applies the rules.

use std::rc::Rc;

use super::layout::{StorageFormat, TableMap};
use super::print::print;
use super::rows::{Cell, RowsEvent, Shape, Walk};
use crate::change::{Change, ChangeKind, Row, Stale, TableName, Value};
use crate::mysql::Error;
use crate::mysql::schema::{Cascades, Catalog, ColumnType, Spelling, Table};
use crate::rules::Buffers;
use crate::sql::DataType;

/// The place of a column that the log has and the definition has not.
const NOWHERE: usize = usize::MAX;

/// Of the columns in which a system-versioned table keeps the start and the end of each row.
const HIDDEN_PERIOD_DIGITS: u64 = 6;

const ROWS_PER_TURN: usize = 16;

pub struct MappedTable {
    pub name: TableName,
    /// `None` if the table is gone, or the log's columns do not agree with its definition.
    decoder: Option<Decoder>,
    pub cascades: Cascades,
}

struct Decoder {
    table: Rc<Table>,
    shape: Shape,
    /// For each column of the log, its place in the definition.
    places: Vec<usize>,
    /// For each slot, the cell that fills it, if the log has that column.
    slots: Vec<Option<(usize, StorageFormat, Spelling)>>,
    /// Every column then has a cell.
    needs_touched: bool,
    /// In a system-versioned table, the cell of the time at which a row was deleted.
    row_end: Option<usize>,
    is_exact: bool,
}

/// Buffers that serve row after row.
#[derive(Default)]
pub struct Scratch {
    row: Row,
    updated: Row,
    touched: Vec<usize>,
    buffers: Buffers,
}

impl MappedTable {
    pub async fn new(map: TableMap, catalog: &mut Catalog) -> Result<Self, Error> {
        let table = catalog.current(&map.name).cloned();
        let mut wanted = table.as_ref().map_or_else(Vec::new, |table| table.rules.wanted.clone());
        let cascades = Cascades::of(catalog, &map.name, |column| {
            wanted.push(column);
            wanted.len() - 1
        });
        let mut mapped = Self { name: map.name, decoder: None, cascades };
        let (Some(table), Some(columns)) = (table, map.columns) else { return Ok(mapped) };
        let Some(places) = places(&columns, map.names.as_deref(), &table) else { return Ok(mapped) };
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
        let row_end = row_end(&columns, &places, &table);
        let needs_touched = mapped.cascades.needs_touched() || table.rules.needs_touched();
        let is_kept =
            |column: &usize| needs_touched || wanted.contains(&places[*column]) || row_end == Some(*column);
        let kept = Vec::from_iter((0..columns.len()).filter(is_kept));
        let row_end = kept.iter().position(|&column| row_end == Some(column));
        let mut slots = Vec::new();
        for place in wanted {
            slots.push(match kept.iter().position(|&column| places[column] == place) {
                Some(cell) => Some((cell, columns[kept[cell]], catalog.spelling(&table, place).await?)),
                None => None,
            });
        }
        mapped.decoder = Some(Decoder {
            shape: Shape::new(&columns, kept),
            needs_touched,
            table,
            places,
            slots,
            row_end,
            is_exact,
        });
        Ok(mapped)
    }

    /// Whether the definition has just the columns that the log has.
    pub fn is_exact(&self) -> bool {
        self.decoder.as_ref().is_some_and(|decoder| decoder.is_exact)
    }

    /// `None` if the rows can't be read.
    pub fn walk<'a>(&'a self, event: &'a RowsEvent) -> Option<Walk<'a>> {
        let decoder = self.decoder.as_ref()?;
        event.walk(&decoder.shape)
    }

    /// Adds the keys of the next few rows. `None` if one can't be read.
    pub fn apply_some(
        &self,
        walk: &mut Walk,
        kind: ChangeKind,
        scratch: &mut Scratch,
        stale: &mut Stale,
    ) -> Option<()> {
        for _ in 0..ROWS_PER_TURN {
            walk.advance()?;
            self.apply(walk, kind, scratch, stale);
            if walk.is_done() {
                break;
            }
        }
        Some(())
    }

    /// Adds the keys of the row that the walk is at.
    #[inline(always)]
    pub fn apply(&self, walk: &Walk, kind: ChangeKind, scratch: &mut Scratch, stale: &mut Stale) {
        let Some(decoder) = &self.decoder else { return };
        let (old, new) = (&walk.first.cells, &walk.second.cells);
        let is_ended =
            |cell: usize| kind == ChangeKind::Update && new[cell] != Cell::Missing && new[cell] != old[cell];
        let kind = if decoder.row_end.is_some_and(is_ended) { ChangeKind::Delete } else { kind };
        let is_update = kind == ChangeKind::Update;
        decoder.decode(&mut scratch.row, |column| old[column]);
        // Most updates change no column that a key has.
        let differs = |column: usize| new[column] != Cell::Missing && new[column] != old[column];
        let has_new_values = is_update && decoder.slots.iter().flatten().any(|(column, ..)| differs(*column));
        if has_new_values {
            decoder.decode(
                &mut scratch.updated,
                |column| if differs(column) { new[column] } else { old[column] },
            );
        }
        let compared = is_update && decoder.needs_touched;
        if compared {
            scratch.touched.clear();
            scratch.touched.extend(
                (0..new.len()).filter(|&column| differs(column)).map(|column| decoder.places[column]),
            );
        }
        let change = Change {
            kind,
            row: &scratch.row,
            updated: has_new_values.then_some(&scratch.updated),
            touched: compared.then_some(&scratch.touched),
        };
        decoder.table.rules.apply(&change, &mut scratch.buffers, stale);
        if !self.cascades.is_empty() {
            self.cascades.follow(&change, &mut scratch.buffers, stale);
        }
    }
}

/// For each column of the log, its place in the definition. `None` if their types disagree.
fn places(columns: &[StorageFormat], names: Option<&[String]>, table: &Table) -> Option<Vec<usize>> {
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
fn row_end(columns: &[StorageFormat], places: &[usize], table: &Table) -> Option<usize> {
    match &table.details.row_end {
        _ if !table.is_versioned => None,
        Some(name) => places.iter().position(|&place| table.place_of(name) == Some(place)),
        None => columns.iter().rposition(|stored| {
            matches!(stored, StorageFormat::Timestamp(6) | StorageFormat::OldTimestamp(6))
        }),
    }
}

impl Decoder {
    #[inline]
    fn decode<'a>(&self, row: &mut Row, cell: impl Fn(usize) -> Cell<'a>) {
        row.reset(self.slots.len());
        for (slot, source) in self.slots.iter().enumerate() {
            let Some((column, stored, spelling)) = source else { continue };
            match cell(*column) {
                Cell::Bytes(bytes) => row.write(slot, |out| print(bytes, *stored, spelling, out)),
                Cell::Null => row.set(slot, Value::Null),
                Cell::Missing | Cell::Difference => {}
            }
        }
    }
}

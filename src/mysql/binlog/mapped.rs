//! A table of the log, joined to its definition: decodes the wanted columns and applies the rules.

use std::rc::Rc;

use super::layout::{Stored, TableMap};
use super::print::print;
use super::rows::{Cell, RowsEvent, Shape, Walk};
use crate::change::{Change, ChangeKind, Row, Stale, TableName, Value};
use crate::mysql::Error;
use crate::mysql::schema::{Cascades, Catalog, Spelling, Table};
use crate::rules::Buffers;

/// The place of a column that the log has and the definition has not.
const NOWHERE: usize = usize::MAX;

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
    slots: Vec<Option<(usize, Stored, Spelling)>>,
    /// Every column then has a cell.
    needs_touched: bool,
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
        let table = catalog.get(&map.name).cloned();
        let mut wanted = table.as_ref().map_or_else(Vec::new, |table| table.rules.wanted.clone());
        let cascades = Cascades::of(catalog, &map.name, |column| {
            wanted.push(column);
            wanted.len() - 1
        });
        let mut mapped = Self { name: map.name, decoder: None, cascades };
        let (Some(table), Some(columns)) = (table, map.columns) else { return Ok(mapped) };
        // Without names, either list may be longer: columns are added at the end, and hidden ones are there.
        let places: Vec<_> = match &map.names {
            Some(names) => names.iter().map(|name| table.place_of(name).unwrap_or(NOWHERE)).collect(),
            None => (0..columns.len()).collect(),
        };
        if !columns
            .iter()
            .zip(&places)
            .all(|(stored, &place)| table.types.get(place).is_none_or(|declared| stored.fits(declared)))
        {
            return Ok(mapped);
        }
        let needs_touched = mapped.cascades.needs_touched() || table.rules.needs_touched();
        let kept = Vec::from_iter(
            (0..columns.len()).filter(|&column| needs_touched || wanted.contains(&places[column])),
        );
        let mut slots = Vec::new();
        for place in wanted {
            slots.push(match kept.iter().position(|&column| places[column] == place) {
                Some(cell) => Some((cell, columns[kept[cell]], catalog.spelling(&table, place).await?)),
                None => None,
            });
        }
        mapped.decoder =
            Some(Decoder { shape: Shape::new(&columns, kept), needs_touched, table, places, slots });
        Ok(mapped)
    }

    /// Whether the definition has just the columns that the log has.
    pub fn is_exact(&self) -> bool {
        self.decoder
            .as_ref()
            .is_some_and(|decoder| decoder.places.iter().copied().eq(0..decoder.table.types.len()))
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

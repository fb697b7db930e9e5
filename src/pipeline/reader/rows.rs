//! Applies the rules to changed rows. This is the hot path.

use std::rc::Rc;

use super::Reader;
use crate::change::{Cause, Stale, TableName};
use crate::mysql::{ChangeBuffers, Changes, Error, RawRows, RowDecoder, TableMap};
use crate::pipeline::schema::{Cascades, Catalog, Table};
use crate::rules::{Bindings, Buffers, FollowedQueries, TableStamps};

/// A batch is sent when nothing more has arrived, or at this many bytes of keys.
pub(super) const BATCH_BYTES: usize = 32 << 10;
/// The size of the batch is checked after this many rows.
const ROWS_PER_SIZE_CHECK: usize = 16;

/// A table map as it was logged, so that a repeat of it is not parsed again.
pub(super) struct KnownTable {
    event: Vec<u8>,
    /// The [`FollowedQueries::revision`] that it was bound at.
    revision: Option<u64>,
    /// `None` if no change to the table can make a key stale.
    pub table: Option<Rc<MappedTable>>,
}

/// A table of the log, with all that is needed to turn its rows into keys.
pub(super) struct MappedTable {
    pub name: TableName,
    /// `None` if the table is gone, or the log's columns do not agree with its definition.
    readable: Option<(Rc<Table>, RowDecoder)>,
    pub cascades: Cascades,
    stamps: TableStamps,
}

/// Memory that is reused from row to row.
#[derive(Default)]
pub(super) struct Scratch {
    pub change: ChangeBuffers,
    pub keys: Buffers,
}

impl MappedTable {
    async fn new(map: &TableMap, catalog: &mut Catalog, bindings: &Bindings) -> Result<Self, Error> {
        let table = catalog.current(&map.name).cloned();
        // The rules' columns fill the first slots of a row, and those of stamps and foreign keys the rest.
        let mut wanted = table.as_ref().map_or_else(Vec::new, |table| table.rules.wanted.clone());
        let stamps =
            table.as_ref().map(|table| TableStamps::new(bindings, &map.name, &table.columns, &mut wanted));
        let stamps = stamps.unwrap_or_default();
        let cascades = Cascades::of(catalog, &map.name, |column| {
            wanted.push(column);
            wanted.len() - 1
        });
        let mut readable = None;
        if let Some(table) = table {
            let needs_touched = cascades.needs_touched() || table.rules.needs_touched() || !stamps.is_empty();
            let Catalog { encodings, session, .. } = catalog;
            let decoder = RowDecoder::new(map, &table, &wanted, needs_touched, encodings, session).await?;
            readable = decoder.map(|decoder| (table, decoder));
        }
        Ok(Self { name: map.name.clone(), readable, cascades, stamps })
    }

    /// Whether the definition has exactly the columns that the log has.
    fn is_exact(&self) -> bool {
        self.readable.as_ref().is_some_and(|(_, decoder)| decoder.is_exact())
    }
}

impl Reader {
    /// `None` if the table map can't be understood.
    pub(super) async fn table_map(&mut self, id: u64, data: &[u8]) -> Result<Option<()>, Error> {
        if !self.knows_table_map(id, data) {
            let revision = self.revision();
            self.tables.remove(&id);
            let Some(map) = TableMap::parse(data) else { return Ok(None) };
            let table = Box::pin(self.map_table(&map)).await?;
            self.tables.insert(id, KnownTable { event: data.to_vec(), revision, table });
        }
        Ok(Some(()))
    }

    pub(super) fn knows_table_map(&self, id: u64, data: &[u8]) -> bool {
        self.tables.get(&id).is_some_and(|known| known.event == data && known.revision == self.revision())
    }

    fn revision(&self) -> Option<u64> {
        self.source.bindings.followed.as_deref().map(FollowedQueries::revision)
    }

    /// Each schema change empties [`Self::tables`], so this sees the first rows of each table after one.
    async fn map_table(&mut self, map: &TableMap) -> Result<Option<Rc<MappedTable>>, Error> {
        let at = self.log.position().point();
        if !self.catalog.matters(&map.name) {
            self.history.note_any_rows(&self.catalog, at);
            return Ok(None);
        }
        let mut table = MappedTable::new(map, &mut self.catalog, &self.source.bindings).await?;
        // The definition may have been changed with the log turned off.
        if self.catalog.is_locked(&map.name)
            || !table.is_exact() && !self.catalog.was_read_after(&map.name, at)
        {
            self.flush().await;
            self.catalog.reread(vec![map.name.clone()]).await?;
            self.note_new_definitions();
            table = MappedTable::new(map, &mut self.catalog, &self.source.bindings).await?;
        }
        self.history.note_rows(&self.catalog, &table, map.names.is_some(), at);
        Ok(Some(Rc::new(table)))
    }

    /// Rows that can't be read have their table swept. `None` if not even the table is known.
    pub(super) async fn rows(&mut self, table_id: u64, rows: RawRows<'_>) -> Option<()> {
        let Some(table) = self.tables.get(&table_id)?.table.clone() else { return Some(()) };
        if self.apply_rows(&table, rows).await.is_none() {
            self.catalog.sweep_table(&table.name, Cause::UnknownValue, &mut self.stale);
            table.cascades.follow_unknown(rows.kind(), &mut self.stale);
        }
        Some(())
    }

    /// Adds the keys of a few rows, however full the batch gets. `None` if some row can't be read.
    pub(super) fn apply_few_rows(&mut self, table_id: u64, rows: RawRows<'_>) -> Option<()> {
        let Some(mapped) = &self.tables.get(&table_id)?.table else { return Some(()) };
        let (event, (table, decoder)) = (rows.parse()?, mapped.readable.as_ref()?);
        let mut changes = decoder.changes(&event)?;
        while !changes.is_done() {
            apply_some(table, mapped, &mut changes, &mut self.scratch, &mut self.stale)?;
        }
        Some(())
    }

    /// `None` if some row can't be read.
    async fn apply_rows(&mut self, mapped: &MappedTable, rows: RawRows<'_>) -> Option<()> {
        let event = rows.parse()?;
        let (table, decoder) = mapped.readable.as_ref()?;
        let mut changes = decoder.changes(&event)?;
        if self.watched.is_some() {
            return self.watch_rows(mapped, table, changes, rows.kind());
        }
        while !changes.is_done() {
            apply_some(table, mapped, &mut changes, &mut self.scratch, &mut self.stale)?;
            if self.stale.size() >= BATCH_BYTES {
                self.flush().await;
            }
        }
        Some(())
    }
}

/// Adds the keys of the next few rows. `None` if one can't be read.
fn apply_some(
    table: &Table,
    MappedTable { cascades, stamps, .. }: &MappedTable,
    changes: &mut Changes,
    scratch: &mut Scratch,
    stale: &mut Stale,
) -> Option<()> {
    for _ in 0..ROWS_PER_SIZE_CHECK {
        let change = changes.read(&mut scratch.change)?;
        table.rules.apply(&change, &mut scratch.keys, stale);
        if !stamps.is_empty() {
            stamps.apply(&change, stale);
        }
        if !cascades.is_empty() {
            cascades.follow(&change, &mut scratch.keys, stale);
        }
        if changes.is_done() {
            break;
        }
    }
    Some(())
}

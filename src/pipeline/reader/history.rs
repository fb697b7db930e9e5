//! What the reader knows of the schema at its own place in the log. The catalog may be ahead of that.
//!
//! Rows that were logged before their table's definition was read are decoded by that definition, and
//! are unconfirmed until the reader gets to where it was read. A statement on the way may show that they were
//! misread.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::rows::MappedTable;
use crate::change::{LogPoint, Position, TableName};
use crate::pipeline::schema::{Catalog, Edit, Journal, SchemaSnapshot};
use crate::sql::{Definition, ForeignKey, Impact};

/// The definitions at the reader's edge, and which of its rows are unconfirmed. It outlives a
/// connection. Table names in it are normalized by [`Catalog::key`].
#[derive(Default)]
pub struct History {
    known: SchemaSnapshot,
    /// Records each edit of `known`.
    journal: Rc<RefCell<Journal>>,
    /// Whether `known` has come through a failover. The journal gets it once this server has confirmed it.
    is_from_other_log: bool,
    unconfirmed: Option<UnconfirmedRows>,
    /// Whether the log may lack column names, so that moving columns misleads.
    has_unnamed_rows: bool,
    /// Tables that were locked while rows were read, each with the foreign keys that were followed for it.
    locked: BTreeMap<TableName, Vec<ForeignKey>>,
    /// Where the last reader stopped.
    edge: Option<Position>,
}

/// The rows that were read before the reader caught up with the catalog.
#[derive(Default)]
struct UnconfirmedRows {
    /// Where the log ended at the catalog's last reading before the last of these rows.
    until: LogPoint,
    /// For each table with such rows, where the log ended when the definition for them was read.
    rows: BTreeMap<TableName, LogPoint>,
    /// The tables that their cascades reached.
    cascades: BTreeSet<TableName>,
}

impl History {
    pub(super) fn left_at(self, edge: Position) -> Self {
        Self { edge: Some(edge), ..self }
    }

    /// Adapts the history for a new reader, which was asked to go on from `from` and opened at `start`. After
    /// a failover, `start` is a place in another server's log.
    pub(super) fn resumed(
        mut self,
        from: Option<&Position>,
        start: &Position,
        catalog: &Catalog,
        journal: &Rc<RefCell<Journal>>,
        logs_names: bool,
    ) -> Self {
        let left_at = self.edge.take();
        let is_from = |place: &Position| {
            from.is_some_and(|from| from.file == place.file && from.offset == place.offset)
        };
        self.journal = journal.clone();
        if !left_at.as_ref().is_some_and(is_from) {
            let mut journal = journal.borrow_mut();
            let recorded = is_from(start).then(|| journal.advance_to(start).cloned()).flatten();
            self.known = followed_part(recorded.unwrap_or_default(), catalog);
            self.is_from_other_log = false;
            journal.restart(start, self.known.clone());
        } else if !is_from(start) {
            self.is_from_other_log = true;
            journal.borrow_mut().restart(start, SchemaSnapshot::default());
        }
        // This may be another server's log, in which the old points mean nothing.
        if let Some(unconfirmed) = &mut self.unconfirmed {
            for point in unconfirmed.rows.values_mut().chain([&mut unconfirmed.until]) {
                *point = catalog.latest_read();
            }
        }
        self.has_unnamed_rows |= !logs_names;
        self
    }

    /// Applies an edit that takes effect at `at`.
    pub(super) fn edit(&mut self, edit: Edit, at: LogPoint) {
        if self.known.apply(edit.clone()) && !self.is_from_other_log {
            self.journal.borrow_mut().push(at, edit);
        }
    }

    pub(super) fn forget_definitions(&mut self, at: LogPoint) {
        self.edit(Edit::Replace(SchemaSnapshot::default()), at);
    }

    /// The reader has got to where the catalog was read, so the catalog is true of its edge.
    pub(super) fn catch_up(&mut self, catalog: &Catalog, edge: LogPoint) {
        for name in catalog.names() {
            match catalog.current(name) {
                Some(table) => self.edit(Edit::Define(name.clone(), Some(table.definition.clone())), edge),
                None => self.note_existence(name.clone(), edge),
            }
        }
        self.edit(Edit::CompleteFor(catalog.patterns()), edge);
        if std::mem::take(&mut self.is_from_other_log) {
            self.journal.borrow_mut().push(edge, Edit::Replace(self.known.clone()));
        }
        self.unconfirmed = None;
    }

    fn note_existence(&mut self, key: TableName, at: LogPoint) {
        if !self.has(&key) {
            self.edit(Edit::Define(key, None), at);
        }
    }

    pub(super) fn snapshot(&self) -> &SchemaSnapshot {
        &self.known
    }

    /// The table's definition just before the statement that ends at `at`.
    pub(super) fn definition(
        &self,
        catalog: &Catalog,
        name: &TableName,
        at: LogPoint,
    ) -> Option<Rc<Definition>> {
        match catalog.current(name) {
            Some(table) if !catalog.was_read_after(name, at) => Some(table.definition.clone()),
            _ => self.known.tables.get(&catalog.key(name))?.clone(),
        }
    }

    pub(super) fn has(&self, key: &TableName) -> bool {
        self.known.tables.contains_key(key)
    }

    pub(super) fn is_surely_absent(&self, catalog: &Catalog, name: &TableName) -> bool {
        !self.has(&catalog.key(name))
            && catalog.patterns_of(name).any(|pattern| self.known.complete_for.contains(&pattern))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &TableName> {
        self.known.tables.keys()
    }

    /// Notes rows of any table, since even those may cascade by a foreign key that the catalog lacks.
    pub(super) fn note_any_rows(&mut self, catalog: &Catalog, at: LogPoint) {
        if catalog.latest_read() >= at {
            self.unconfirmed.get_or_insert_default().until = catalog.latest_read();
        }
        for name in catalog.locked() {
            let followed =
                || catalog.get(name).map(|table| table.details.foreign_keys.clone()).unwrap_or_default();
            self.locked.entry(name.clone()).or_insert_with(followed);
        }
    }

    pub(super) fn note_rows(
        &mut self,
        catalog: &Catalog,
        table: &MappedTable,
        are_named: bool,
        at: LogPoint,
    ) {
        self.note_any_rows(catalog, at);
        self.has_unnamed_rows |= !are_named;
        let key = catalog.key(&table.name);
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.cascades.extend(table.cascades.reached().map(|name| catalog.key(name)));
            if catalog.was_read_after(&key, at) {
                unconfirmed.rows.insert(key.clone(), catalog.read_at(&key));
            }
        }
        // It exists, even if its definition is hidden from this account.
        self.note_existence(key, at);
    }

    /// Whether any rows were read by a catalog that may be newer than the statement that ends at `at`.
    pub(super) fn has_unconfirmed_rows(&self, at: LogPoint) -> bool {
        self.unconfirmed.as_ref().is_some_and(|unconfirmed| unconfirmed.until >= at)
    }

    /// Whether the statement that ends at `at` shows that earlier changes to the table were misread.
    pub(super) fn is_misread(&self, key: &TableName, impact: &Impact, at: LogPoint) -> bool {
        let Some(unconfirmed) = self.unconfirmed.as_ref().filter(|unconfirmed| unconfirmed.until >= at)
        else {
            return false;
        };
        let misleads = impact.reshapes_columns || impact.moves_columns && self.has_unnamed_rows;
        misleads && unconfirmed.rows.get(key).is_some_and(|read_at| *read_at >= at)
            || impact.drops_foreign_key
            // A cascade spares a key whose row is still there, which needs the key to name one row.
            || impact.adds_unique_key && unconfirmed.cascades.contains(key)
    }

    /// Whether the statement gives a column a name that stood for other values, which copies still hold.
    pub(super) fn reuses_column_name(&self, key: &TableName, impact: &Impact) -> bool {
        let earlier = self.known.vacated_names.get(key).into_iter().flatten().cloned();
        let vacated = BTreeSet::from_iter(earlier.chain(impact.vacated_names()));
        impact.taken_names().any(|name| vacated.contains(&name))
    }

    pub(super) fn note_column_names(&mut self, key: &TableName, impact: &Impact, at: LogPoint) {
        let mut vacated = BTreeSet::new();
        // After a sweep, no copy has a value under an old name.
        if !impact.changes_rows {
            vacated.extend(self.known.vacated_names.get(key).into_iter().flatten().cloned());
            vacated.extend(impact.vacated_names());
        }
        self.edit(Edit::VacatedNames(key.clone(), vacated), at);
    }

    /// The tables that are no longer locked, and have foreign keys that were not followed meanwhile.
    pub(super) fn take_missed_cascades(&mut self, catalog: &Catalog) -> Vec<TableName> {
        let unlocked = self.locked.extract_if(.., |name, _| !catalog.is_locked(name));
        let missed = unlocked.filter(|(name, followed)| {
            catalog
                .get(name)
                .is_some_and(|table| table.details.foreign_keys.iter().any(|key| !followed.contains(key)))
        });
        missed.map(|(name, _)| name).collect()
    }

    /// Whether it may yet turn out that rows which have been read call for a sweep.
    pub(super) fn may_yet_need_sweep(&self) -> bool {
        self.unconfirmed.is_some() || !self.locked.is_empty()
    }
}

/// A snapshot may have been recorded under other rules. What this reader does not follow would go out of
/// date.
fn followed_part(mut recorded: SchemaSnapshot, catalog: &Catalog) -> SchemaSnapshot {
    recorded.tables.retain(|name, _| catalog.tracks(name));
    recorded.vacated_names.retain(|name, _| catalog.tracks(name));
    recorded.complete_for = &recorded.complete_for & &catalog.patterns();
    recorded
}

//! Keeps the mapped tables, the tables whose changes cascade into them, and those that the rules' queries
//! read. A table is mapped if a rule or a Bloom filter applies to it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::derived::DerivedQueries;
use super::{RuleQuery, Table};
use crate::change::{Cause, LogPoint, Stale, TableName};
use crate::config::{self, Findings};
use crate::mysql::{Encodings, Error, Obstacle, Session};
use crate::rules::{Bindings, Index, Owner, Rules, TablePattern};
use crate::sql::Dialect;

/// A table in the catalog, and how new its definition is.
pub(super) struct CatalogTable {
    pub table: Rc<Table>,
    /// Where the log ended once the table had been read. Rows logged before then are decoded by this
    /// definition too, which is wrong if a schema change lies between them and this point.
    pub read_at: LogPoint,
}

/// The current definitions of the tables that the rules depend on, each bound to its rules.
///
/// Tables are filed under [`Self::key`], since the server's names may ignore case.
pub struct Catalog {
    pub(in crate::pipeline) session: Session,
    pub(in crate::pipeline) encodings: Encodings,
    pub(in crate::pipeline) dialect: Dialect,
    pub(super) rules: Rc<Rules>,
    pub(super) index: Index,
    pub(super) bindings: Rc<Bindings>,
    /// A table that is locked keeps the definition that it had.
    pub(super) tables: BTreeMap<TableName, CatalogTable>,
    /// The names that exist, but whose definitions could not be read.
    pub(super) obstacles: BTreeMap<TableName, Obstacle>,
    pub(super) queries: Vec<RuleQuery>,
    pub(super) derived: DerivedQueries,
    /// For each parent, the tables with a foreign key that cascades from it.
    pub(super) children: BTreeMap<TableName, BTreeSet<TableName>>,
    pub(super) latest_read: LogPoint,
    /// The rules and filters of which the session would see every table. Empty if none may lack its table.
    pub(super) fully_shown: BTreeSet<Owner>,
}

impl Catalog {
    pub fn into_session(self) -> Session {
        self.session
    }

    /// The session, reconnected if need be. It is idle between schema changes, so the server may close it.
    pub async fn session(&mut self) -> Result<&mut Session, Error> {
        self.session.revive().await?;
        Ok(&mut self.session)
    }

    /// Every table that this account can see, and whether it is a view.
    pub async fn list(&mut self) -> Result<Vec<(TableName, bool)>, Error> {
        let listed = self.session().await?.list_tables().await?;
        Ok(listed.into_iter().map(|table| (table.name, table.is_view)).collect())
    }

    /// Reports the server's log filters, as problems if they hide a table that the rules depend on.
    pub async fn check_log_filters(&mut self, place: &config::Mysql) -> Result<Findings, Error> {
        let databases = self.databases().into_iter().map(str::to_owned).collect();
        self.session.check_log_filters(place, &databases).await
    }

    /// The name under which a table is filed: in lower case if the server ignores case.
    pub(in crate::pipeline) fn key(&self, name: &TableName) -> TableName {
        if self.ignores_case() { name.to_lowercase() } else { name.clone() }
    }

    pub fn ignores_case(&self) -> bool {
        self.session.ignores_case()
    }

    pub fn get(&self, name: &TableName) -> Option<&Rc<Table>> {
        self.tables.get(&self.key(name)).map(|entry| &entry.table)
    }

    /// Like [`Self::get`], but `None` if a lock has kept the table from being brought up to date.
    pub(in crate::pipeline) fn current(&self, name: &TableName) -> Option<&Rc<Table>> {
        self.get(name).filter(|_| !self.is_locked(name))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables.values().map(|entry| &entry.table)
    }

    /// The tables to which a rule or a Bloom filter applies.
    pub fn mapped(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables().filter(|table| !table.rules.is_empty())
    }

    /// The keys of all tables that are known to exist.
    pub(in crate::pipeline) fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.keys().chain(self.obstacles.keys())
    }

    /// The databases whose changes must be in the log.
    pub fn databases(&self) -> BTreeSet<&str> {
        let names = self.tables().map(|table| table.name()).chain(self.locked());
        names.filter(|name| self.matters(name)).map(|name| name.db.as_str()).collect()
    }

    pub(super) fn children_of(&self, parent: &TableName) -> impl Iterator<Item = &Rc<Table>> + use<'_> {
        self.children.get(&self.key(parent)).into_iter().flatten().filter_map(|child| self.get(child))
    }

    /// Adds the tables that changes to these can cascade to.
    pub(in crate::pipeline) fn with_descendants(&self, mut names: Vec<TableName>) -> Vec<TableName> {
        let mut all = BTreeSet::new();
        while let Some(name) = names.pop() {
            if all.insert(name.clone()) {
                names.extend(self.children_of(&name).map(|child| child.name().clone()));
            }
        }
        all.into_iter().collect()
    }

    /// The rules and Bloom filters whose `table` matches this name.
    pub fn owners_of(&self, name: &TableName) -> BTreeSet<Owner> {
        self.index.owners_of(name)
    }

    pub(in crate::pipeline) fn is_mapped(&self, name: &TableName) -> bool {
        !self.owners_of(name).is_empty() || !self.readers_of(name).is_empty()
    }

    /// The table patterns of all rules and Bloom filters, as they are written.
    pub(in crate::pipeline) fn patterns(&self) -> BTreeSet<TableName> {
        self.rules.written_tables().map(|(_, pattern)| pattern.as_name()).collect()
    }

    /// The table patterns that match the name.
    pub(in crate::pipeline) fn patterns_of(&self, name: &TableName) -> impl Iterator<Item = TableName> {
        self.owners_of(name).into_iter().map(|owner| self.pattern_of(owner).as_name())
    }

    pub(super) fn pattern_of(&self, owner: Owner) -> &TablePattern {
        match owner {
            Owner::Rule(id) => &self.rules.rules[id].table,
            Owner::Bloom(id) => &self.rules.blooms[id].table,
        }
    }

    /// Whether a change to the table can make a key stale.
    pub fn matters(&self, name: &TableName) -> bool {
        self.is_mapped(name) || self.is_open_to_readers(name) || self.children_of(name).next().is_some()
    }

    /// Whether readers may register queries on the table. It is kept before they do, so that the log's reader
    /// need not stop to read it then.
    pub(in crate::pipeline) fn is_open_to_readers(&self, name: &TableName) -> bool {
        self.bindings.followed.as_ref().is_some_and(|followed| followed.covers(&name.db, self.ignores_case()))
    }

    pub(super) fn is_needed(&self, name: &TableName) -> bool {
        let key = self.key(name);
        self.matters(name) || self.queries.iter().any(|query| query.reads(&key))
    }

    /// Whether a statement about this name can outdate the catalog.
    pub(in crate::pipeline) fn tracks(&self, name: &TableName) -> bool {
        self.is_needed(name) || self.get(name).is_some() || self.obstacles.contains_key(&self.key(name))
    }

    /// Whether a view of this name stands in for a mapped table. A wildcard passes over other views.
    pub(in crate::pipeline) fn must_be_table(&self, name: &TableName) -> bool {
        let is_named_exactly = |owner| !self.pattern_of(owner).has_wildcard();
        self.owners_of(name).into_iter().any(|owner| is_named_exactly(owner) || self.bindings.was_table(name))
    }

    /// Adds the sweeps for a table of which any row may have changed.
    pub fn sweep_table(&self, name: &TableName, cause: Cause, stale: &mut Stale) {
        self.bindings.followed.iter().for_each(|followed| followed.revoke_readers_of(name, stale));
        match self.current(name) {
            Some(table) => table.rules.sweep(cause, stale),
            None => {
                self.rules.sweep(|pattern| pattern.matches(name, self.ignores_case()), cause, stale);
                // The loss of an idle rule's own table has been swept just above.
                let idle = LazyCell::new(|| self.idle_owners());
                for id in self.rules_reading(name).into_iter().filter(|id| !idle.contains(&Owner::Rule(*id)))
                {
                    stale.sweep(self.rules.rules[id].route).add_all(id, cause);
                }
            }
        }
    }

    /// Whether the table's definition may be newer than this point of the log.
    pub fn was_read_after(&self, name: &TableName, point: LogPoint) -> bool {
        self.read_at(name) >= point
    }

    pub(in crate::pipeline) fn read_at(&self, name: &TableName) -> LogPoint {
        self.tables.get(&self.key(name)).map_or(self.latest_read, |entry| entry.read_at)
    }

    /// Past this point, no row can have been read by a definition newer than itself.
    pub fn latest_read(&self) -> LogPoint {
        self.latest_read
    }
}

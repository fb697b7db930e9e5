//! Reads and keeps the mapped tables, the tables whose changes cascade into them, and those that the
//! rules' queries read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use mysql_async::Row;
use tokio::time::{Instant, sleep};

use super::charset::read_collation;
use super::definition::{ColumnDefinition, Dialect, canonical};
use super::inspect::{Description, Found};
use super::{Charset, ColumnType, Definition, Obstacle, RuleQuery, Spelling, Table, Zone};
use crate::change::{Cause, Column, LogPoint, Stale, TableName};
use crate::mysql::session::{TIME_LIMIT, text};
use crate::mysql::visibility::becomes_visible_soon;
use crate::mysql::{Error, Session};
use crate::rules::{Bindings, Collation, Index, Owner, Rules, TablePattern, TableRules};
use crate::sql::{DataType, Lexer, Mode};

/// Up to this many tables are quicker to ask about one by one.
const FEW_TABLES: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

struct CatalogTable {
    table: Rc<Table>,
    /// Where the log ended once the table had been read. Rows logged before then are read by this
    /// definition on trust, which a schema change that turns up before then breaks.
    read_at: LogPoint,
}

/// Today's definitions of the tables that the rules depend on, each bound to its rules.
pub struct Catalog {
    pub(in crate::mysql) session: Session,
    pub(super) rules: Rc<Rules>,
    index: Index,
    pub(super) bindings: Rc<Bindings>,
    pub(in crate::mysql) dialect: Dialect,
    /// A table that is locked keeps the definition that it had.
    tables: BTreeMap<TableName, CatalogTable>,
    pub(super) obstacles: BTreeMap<TableName, Obstacle>,
    pub(super) queries: Vec<RuleQuery>,
    /// For each parent, the tables with a foreign key that cascades from it.
    children: BTreeMap<TableName, BTreeSet<TableName>>,
    charsets: HashMap<String, Rc<Charset>>,
    collations: HashMap<u16, String>,
    /// By name, those that a condition needs.
    weights: HashMap<String, Rc<Collation>>,
    zone: Option<Rc<Zone>>,
    latest_read: LogPoint,
}

impl Catalog {
    /// Waits for a while for tables that are locked. `bindings` learns the shapes of every table that is
    /// read, now and later.
    pub async fn read(session: Session, rules: Rc<Rules>, bindings: Rc<Bindings>) -> Result<Self, Error> {
        let mut catalog = Self::read_unlocked(session, rules, bindings).await?;
        let started = Instant::now();
        while catalog.locked().next().is_some() || !catalog.waiting_rules().is_empty() {
            if started.elapsed() > TIME_LIMIT {
                return Err(Error::Unavailable("a table that the rules need is locked".into()));
            }
            sleep(LOCK_PAUSE).await;
            catalog.retry().await?;
        }
        Ok(catalog)
    }

    /// The same, but what a lock hides is left for [`Self::retry`].
    pub async fn read_unlocked(
        mut session: Session,
        rules: Rc<Rules>,
        bindings: Rc<Bindings>,
    ) -> Result<Self, Error> {
        let mut catalog = Self {
            index: Index::new(rules.clone(), session.ignore_case),
            dialect: session.dialect().await?,
            queries: RuleQuery::all_of(&rules),
            session,
            rules,
            bindings,
            tables: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            children: BTreeMap::new(),
            charsets: HashMap::new(),
            collations: HashMap::new(),
            weights: HashMap::new(),
            zone: None,
            latest_read: LogPoint::default(),
        };
        catalog.reread_all().await?;
        Ok(catalog)
    }

    pub fn into_session(self) -> Session {
        self.session
    }

    /// Schema changes are rare, and the server may have closed the idle connection since the last.
    pub async fn session(&mut self) -> Result<&mut Session, Error> {
        self.session.revive().await?;
        Ok(&mut self.session)
    }

    /// Every table that this account can see, and whether it is a view.
    pub async fn list(&mut self) -> Result<Vec<(TableName, bool)>, Error> {
        let listed = self.session().await?.list_tables().await?;
        Ok(listed.into_iter().map(|table| (table.name, table.is_view)).collect())
    }

    pub async fn reread_all(&mut self) -> Result<(), Error> {
        self.trace_queries().await?;
        self.describe_chosen(|_| true).await?;
        self.read_listed(Self::is_needed).await
    }

    /// Reads these tables in place of those that it has, whether or not they are mapped.
    pub async fn read_listed(&mut self, chosen: impl Fn(&Self, &TableName) -> bool) -> Result<(), Error> {
        let mut listed = self.session().await?.list_tables().await?;
        listed.retain(|table| match table.is_view {
            true => self.must_be_table(&table.name),
            // It may have a mapped table among its members.
            false => table.is_merge || chosen(self, &table.name),
        });
        let names = Vec::from_iter(listed.iter().map(|table| table.name.clone()));
        let keys = BTreeSet::from_iter(names.iter().map(|name| self.key(name)));
        for key in Vec::from_iter(self.tables.keys().filter(|key| !keys.contains(key)).cloned()) {
            self.remove(&key);
        }
        self.obstacles.clear();
        // Only a table that is read by itself waits for an ALTER that is logged and not yet visible.
        let may_prefetch = names.len() > FEW_TABLES && becomes_visible_soon(&mut self.session).await?;
        let prefetched =
            if may_prefetch { self.session.describe_plain_tables(&listed).await? } else { HashMap::new() };
        self.read_tables(names, prefetched).await
    }

    /// Reads the tables again, with their children, whose foreign keys follow a renamed parent.
    pub async fn reread(&mut self, names: Vec<TableName>) -> Result<(), Error> {
        let children: Vec<_> =
            names.iter().flat_map(|name| self.children_of(name)).map(|child| child.name().clone()).collect();
        self.read_tables([names, children].concat(), HashMap::new()).await
    }

    pub(super) async fn read_tables(
        &mut self,
        mut wanted: Vec<TableName>,
        mut prefetched: HashMap<TableName, Description>,
    ) -> Result<(), Error> {
        let (mut asked, mut read) = (BTreeSet::new(), Vec::new());
        // Long enough for a schema change to commit. Any longer would hold up other tables' deletes.
        self.session().await?.run("SET lock_wait_timeout = 1").await?;
        while let Some(name) = wanted.pop() {
            let key = self.key(&name);
            if !asked.insert(key.clone()) {
                continue;
            }
            let found = match prefetched.remove(&name) {
                Some(description) => Found::Table(description),
                None => self.session.describe_table(&name).await?,
            };
            self.obstacles.remove(&key);
            match found {
                Found::Table(description) => {
                    let parents = description.details.foreign_keys.iter().map(|key| &key.parent);
                    wanted.extend(parents.filter(|parent| self.get(parent).is_none()).cloned());
                    self.read_weights(&name, &description.columns).await?;
                    read.push((key, self.bind(name, description)));
                }
                Found::Absent => self.remove(&name),
                Found::Obstacle(obstacle) => {
                    if obstacle != Obstacle::Locked {
                        self.remove(&name);
                    }
                    if obstacle != Obstacle::View || self.must_be_table(&name) {
                        self.obstacles.insert(key, obstacle);
                    }
                }
            }
        }
        self.session.run("SET lock_wait_timeout = 10").await?;
        self.latest_read = self.session.log_end().await?.point();
        for (key, table) in read {
            self.unlink(&key);
            for foreign_key in &table.details.foreign_keys {
                self.children.entry(self.key(&foreign_key.parent)).or_default().insert(key.clone());
            }
            self.tables.insert(key, CatalogTable { table: Rc::new(table), read_at: self.latest_read });
        }
        self.bindings.set_unbound(self.unbound_rules(), self.waiting_rules());
        self.bindings.set_unlogged(self.unlogged_rules());
        Ok(())
    }

    /// Forgets a table that is gone.
    fn remove(&mut self, name: &TableName) {
        let key = self.key(name);
        self.unlink(&key);
        let removed = self.tables.remove(&key);
        self.bindings.forget(removed.as_ref().map_or(name, |entry| entry.table.name()));
    }

    /// Takes a table out of its parents' children.
    fn unlink(&mut self, key: &TableName) {
        let Some(table) = self.get(key).cloned() else { return };
        for foreign_key in &table.details.foreign_keys {
            let parent = self.key(&foreign_key.parent);
            if self
                .children
                .get_mut(&parent)
                .is_some_and(|children| children.remove(key) && children.is_empty())
            {
                self.children.remove(&parent);
            }
        }
    }

    /// Reads the collations by which the table's conditions compare text.
    async fn read_weights(&mut self, name: &TableName, columns: &[Row]) -> Result<(), Error> {
        let rules = self.rules.clone();
        for condition in
            self.owners_of(name).into_iter().filter_map(Owner::rule).flat_map(|id| &rules.rules[id].when)
        {
            let column =
                columns.iter().find(|row| text(row, 0).to_lowercase() == condition.column.to_lowercase());
            let Some(collation) = column.map(|row| text(row, 2)) else { continue };
            if collation.contains('_')
                && !collation.ends_with("_bin")
                && !self.weights.contains_key(&collation)
            {
                let weights = read_collation(&mut self.session, &collation).await?;
                self.weights.insert(collation, Rc::new(weights));
            }
        }
        Ok(())
    }

    fn bind(&self, name: TableName, description: Description) -> Table {
        let Description { listed, columns: rows, details, is_provisional } = description;
        let types: Vec<_> = rows.iter().map(|row| ColumnType::parse(&text(row, 1))).collect();
        let column = |(row, declared): (&Row, &ColumnType)| Column {
            name: text(row, 0),
            kind: declared.kind(),
            max_length: crate::change::Length::of_type(&text(row, 1)),
            in_primary_key: text(row, 4) == "PRI",
            unique: text(row, 4) == "UNI",
            generated: text(row, 6).contains(" GENERATED"),
            zerofill: text(row, 1).ends_with(" zerofill"),
            is_text: text(row, 2).contains('_'),
            loose_collation: text(row, 2).split('_').any(|part| part == "ci" || part == "ai"),
        };
        let charset = |row| text(row, 2).split_once('_').map_or("binary", |(charset, _)| charset).to_owned();
        let charsets: Vec<_> = rows.iter().map(charset).collect();
        let columns = rows.iter().zip(&types).map(column).collect();
        let owners = self.owners_of(&name);
        let mut rules = TableRules::new(&self.rules, name, columns, &self.bindings.lookups.borrow(), owners);
        rules.use_collations(|place| self.weights.get(&text(&rows[place], 2)).cloned());
        let rules = Rc::new(rules);
        self.bindings.learn(&rules);
        let definition =
            Definition { columns: rows.iter().map(column_definition).collect(), collation: listed.collation };
        Table {
            rules,
            types,
            charsets,
            definition: Rc::new(definition),
            details,
            is_provisional,
            is_merge: listed.is_merge,
            is_versioned: listed.is_versioned,
        }
    }

    pub(in crate::mysql) async fn spelling(
        &mut self,
        table: &Table,
        column: usize,
    ) -> Result<Spelling, Error> {
        let declared = table.types[column].clone();
        let is_text = matches!(declared, ColumnType::Char | ColumnType::Varying);
        let charset = self.charset(if is_text { &table.charsets[column] } else { "binary" }).await?;
        if declared == ColumnType::Timestamp && self.zone.is_none() {
            self.zone = Some(Rc::new(Zone::read(self.session().await?).await?));
        }
        Ok(Spelling { declared, charset, zone: self.zone.clone() })
    }

    pub(in crate::mysql) async fn charset_of_collation(
        &mut self,
        id: u16,
    ) -> Result<Option<Rc<Charset>>, Error> {
        if self.collations.is_empty() {
            let sql = "SELECT ID, CHARACTER_SET_NAME FROM information_schema.COLLATIONS WHERE ID IS NOT NULL";
            self.collations = self.session().await?.rows(sql).await?.into_iter().collect();
        }
        match self.collations.get(&id).cloned() {
            Some(name) => self.charset(&name).await.map(Some),
            None => Ok(None),
        }
    }

    async fn charset(&mut self, name: &str) -> Result<Rc<Charset>, Error> {
        if !self.charsets.contains_key(name) {
            let charset = Charset::read(self.session().await?, name).await?;
            self.charsets.insert(name.to_owned(), Rc::new(charset));
        }
        Ok(self.charsets[name].clone())
    }

    pub(in crate::mysql) fn key(&self, name: &TableName) -> TableName {
        if self.ignores_case() { name.to_lowercase() } else { name.clone() }
    }

    pub fn ignores_case(&self) -> bool {
        self.session.ignore_case
    }

    pub fn get(&self, name: &TableName) -> Option<&Rc<Table>> {
        self.tables.get(&self.key(name)).map(|entry| &entry.table)
    }

    /// The same, unless a lock has kept it from being brought up to date.
    pub(in crate::mysql) fn current(&self, name: &TableName) -> Option<&Rc<Table>> {
        self.get(name).filter(|_| !self.is_locked(name))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables.values().map(|entry| &entry.table)
    }

    /// Less those that are kept only because they cascade.
    pub fn mapped(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables().filter(|table| !table.rules.is_empty())
    }

    /// The keys of all that it knows to exist.
    pub(in crate::mysql) fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.keys().chain(self.obstacles.keys())
    }

    /// Those whose changes must be in the log.
    pub fn databases(&self) -> BTreeSet<&str> {
        let names = self.tables().map(|table| table.name()).chain(self.locked());
        names.filter(|name| self.matters(name)).map(|name| name.db.as_str()).collect()
    }

    pub(super) fn children_of(&self, parent: &TableName) -> impl Iterator<Item = &Rc<Table>> + use<'_> {
        self.children.get(&self.key(parent)).into_iter().flatten().filter_map(|child| self.get(child))
    }

    /// The rules and filters that are for a table of this name.
    pub fn owners_of(&self, name: &TableName) -> BTreeSet<Owner> {
        self.index.owners_of(name)
    }

    pub(in crate::mysql) fn is_mapped(&self, name: &TableName) -> bool {
        !self.owners_of(name).is_empty()
    }

    /// The table patterns of all rules and filters, as they are written.
    pub(in crate::mysql) fn patterns(&self) -> BTreeSet<TableName> {
        self.rules.tables().map(|(_, pattern)| pattern.as_name()).collect()
    }

    /// Those that match the name.
    pub(in crate::mysql) fn patterns_of(&self, name: &TableName) -> impl Iterator<Item = TableName> {
        self.owners_of(name).into_iter().map(|owner| self.pattern_of(owner).as_name())
    }

    fn pattern_of(&self, owner: Owner) -> &TablePattern {
        match owner {
            Owner::Rule(id) => &self.rules.rules[id].table,
            Owner::Bloom(id) => &self.rules.blooms[id].table,
        }
    }

    /// Whether a change to the table can make a key stale.
    pub fn matters(&self, name: &TableName) -> bool {
        self.is_mapped(name) || self.children_of(name).next().is_some()
    }

    fn is_needed(&self, name: &TableName) -> bool {
        let key = self.key(name);
        self.matters(name) || self.queries.iter().any(|query| query.reads(&key))
    }

    /// Whether a statement about this name can outdate the catalog.
    pub(in crate::mysql) fn tracks(&self, name: &TableName) -> bool {
        self.is_needed(name) || self.get(name).is_some() || self.obstacles.contains_key(&self.key(name))
    }

    /// Whether a view of this name stands in for a mapped table. A wildcard passes over other views.
    pub(in crate::mysql) fn must_be_table(&self, name: &TableName) -> bool {
        let is_named_exactly = |owner| !self.pattern_of(owner).has_wildcard();
        self.owners_of(name).into_iter().any(|owner| is_named_exactly(owner) || self.bindings.was_table(name))
    }

    /// Any row of the table may have changed.
    pub fn sweep_table(&self, name: &TableName, cause: Cause, stale: &mut Stale) {
        match self.current(name) {
            Some(table) => table.rules.sweep(cause, stale),
            None => self.rules.sweep(|pattern| pattern.matches(name, self.ignores_case()), cause, stale),
        }
    }

    /// Whether the table's definition may be newer than this point of the log.
    pub fn was_read_after(&self, name: &TableName, point: LogPoint) -> bool {
        self.read_at(name) >= point
    }

    pub(in crate::mysql) fn read_at(&self, name: &TableName) -> LogPoint {
        self.tables.get(&self.key(name)).map_or(self.latest_read, |entry| entry.read_at)
    }

    /// Past this point, no row can have been read by a definition newer than itself.
    pub fn latest_read(&self) -> LogPoint {
        self.latest_read
    }
}

/// From a row of `SHOW FULL COLUMNS`.
fn column_definition(row: &Row) -> ColumnDefinition {
    ColumnDefinition {
        name: text(row, 0),
        data_type: DataType::parse(&mut Lexer::new(&text(row, 1), Mode::default())),
        collation: Some(canonical(&text(row, 2))).filter(|collation| collation.contains('_')),
        nullable: Some(text(row, 3) == "YES"),
        auto_increment: text(row, 6).contains("auto_increment"),
        generated: text(row, 6).contains(" GENERATED"),
    }
}

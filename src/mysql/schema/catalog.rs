//! Reads and keeps the mapped tables, and the tables whose changes cascade into them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use mysql_async::Row;

use super::{Charset, ColumnType, Spelling, Table, Zone};
use crate::change::{Cause, Column, ColumnKind, LogPoint, Stale, TableName, Value};
use crate::mysql::session::{SYSTEM_DATABASES, text};
use crate::mysql::sql::{ForeignKey, literal, quote_table};
use crate::mysql::visibility::becomes_visible_soon;
use crate::mysql::{Error, Session};
use crate::rules::{Bindings, Index, Owner, Rules, TableRules};

/// Up to this many tables are quicker to ask about one by one.
const FEW_TABLES: usize = 20;
/// The table is gone, or hidden from this account.
const ABSENT: [u16; 6] = [1044, 1049, 1142, 1143, 1146, 1932];

struct Entry {
    table: Rc<Table>,
    /// Where the log ended once the table had been read. Rows logged before then are read by this
    /// definition on trust, which a schema change that turns up before then breaks.
    read_at: LogPoint,
}

pub struct Catalog {
    pub(in crate::mysql) session: Session,
    rules: Rc<Rules>,
    index: Index,
    bindings: Rc<Bindings>,
    tables: BTreeMap<TableName, Entry>,
    /// For each parent, the tables with a foreign key that cascades from it.
    children: BTreeMap<TableName, BTreeSet<TableName>>,
    charsets: HashMap<String, Rc<Charset>>,
    collations: HashMap<u16, String>,
    zone: Option<Rc<Zone>>,
    latest_read: LogPoint,
}

impl Catalog {
    /// `bindings` learns the shapes of every table that is read, now and later.
    pub async fn read(session: Session, rules: Rc<Rules>, bindings: Rc<Bindings>) -> Result<Self, Error> {
        let (tables, children, charsets, collations) = Default::default();
        let mut catalog = Self {
            index: Index::new(rules.clone(), session.ignore_case),
            session,
            rules,
            bindings,
            tables,
            children,
            charsets,
            collations,
            zone: None,
            latest_read: LogPoint::default(),
        };
        catalog.describe_lookups().await?;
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
        let sql = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE LIKE '%VIEW' FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA NOT IN ('{}')",
            SYSTEM_DATABASES.join("', '")
        );
        let rows: Vec<(String, String, bool)> = self.session().await?.rows(&sql).await?;
        Ok(rows.into_iter().map(|(db, table, is_view)| (TableName::new(db, table), is_view)).collect())
    }

    pub async fn reread_all(&mut self) -> Result<(), Error> {
        self.read_listed(Self::is_mapped).await
    }

    /// Reads these tables in place of those that it has, whether or not they are mapped.
    pub async fn read_listed(&mut self, chosen: impl Fn(&Self, &TableName) -> bool) -> Result<(), Error> {
        let listed = self.list().await?.into_iter().filter(|(name, is_view)| !is_view && chosen(self, name));
        let names = Vec::from_iter(listed.map(|(name, _)| name));
        self.tables.clear();
        self.children.clear();
        // Only a table that is read by itself waits for an ALTER that is logged and not yet visible.
        let may_prefetch = names.len() > FEW_TABLES && becomes_visible_soon(&mut self.session).await?;
        let prefetched = if may_prefetch { self.prefetch(&names).await? } else { HashMap::new() };
        self.read_tables(names, prefetched).await
    }

    /// The columns, as `SHOW FULL COLUMNS` gives them, of those tables that need no other question:
    /// they have no foreign key, and no column is hidden from this account.
    async fn prefetch(&mut self, names: &[TableName]) -> Result<HashMap<TableName, Vec<Row>>, Error> {
        let mut tables = HashMap::<_, Vec<Row>>::new();
        for db in BTreeSet::from_iter(names.iter().map(|name| &name.db)) {
            let in_db = format!("TABLE_SCHEMA = {}", literal(Value::Known(db.as_bytes()), &ColumnKind::Free));
            let fields = "COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, ORDINAL_POSITION, COLUMN_KEY, TABLE_NAME, \
                 EXTRA, TABLE_SCHEMA";
            for row in self
                .session
                .rows::<Row>(&format!(
                    "SELECT {fields} FROM information_schema.COLUMNS WHERE {in_db} ORDER BY ORDINAL_POSITION"
                ))
                .await?
            {
                tables.entry(TableName::new(text(&row, 7), text(&row, 5))).or_default().push(row);
            }
            let sql = format!(
                "SELECT TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE {in_db} AND \
                 REFERENCED_TABLE_NAME IS NOT NULL"
            );
            for child in self.session.rows::<String>(&sql).await? {
                tables.remove(&TableName::new(db, child));
            }
        }
        tables.retain(|_, rows| rows.last().is_some_and(|last| text(last, 3) == rows.len().to_string()));
        Ok(tables)
    }

    /// Reads the tables again, with their children, whose foreign keys follow a renamed parent.
    pub async fn reread(&mut self, names: Vec<TableName>) -> Result<(), Error> {
        let children: Vec<_> =
            names.iter().flat_map(|name| self.children_of(name)).map(|child| child.name().clone()).collect();
        self.read_tables([names, children].concat(), HashMap::new()).await
    }

    async fn read_tables(
        &mut self,
        mut wanted: Vec<TableName>,
        mut prefetched: HashMap<TableName, Vec<Row>>,
    ) -> Result<(), Error> {
        let mut found = BTreeMap::new();
        self.session().await?;
        while let Some(name) = wanted.pop() {
            let key = self.key(&name);
            if found.contains_key(&key) {
                continue;
            }
            let table = match prefetched.remove(&name) {
                Some(columns) => Some(self.bind(name, &columns, Vec::new())),
                None => self.read_table(name).await?,
            };
            for parent in table.iter().flat_map(|table| &table.foreign_keys).map(|key| &key.parent) {
                self.children.entry(self.key(parent)).or_default().insert(key.clone());
                if self.get(parent).is_none() {
                    wanted.push(parent.clone());
                }
            }
            found.insert(key, table);
        }
        self.latest_read = self.session.log_end().await?.point();
        for (key, table) in found {
            match table {
                Some(table) => {
                    self.tables.insert(key, Entry { table: Rc::new(table), read_at: self.latest_read })
                }
                None => self.tables.remove(&key),
            };
        }
        Ok(())
    }

    async fn read_table(&mut self, name: TableName) -> Result<Option<Table>, Error> {
        let quoted = quote_table(&name);
        // This waits for an ALTER that is logged and not yet visible, and for no lesser lock.
        let Some(created) =
            self.session.rows_unless::<Row>(&format!("SHOW CREATE TABLE {quoted}"), &ABSENT).await?
        else {
            return Ok(None);
        };
        let Some(rows) =
            self.session.rows_unless::<Row>(&format!("SHOW FULL COLUMNS FROM {quoted}"), &ABSENT).await?
        else {
            return Ok(None);
        };
        let foreign_keys =
            created.iter().flat_map(|row| ForeignKey::cascading(&text(row, 1), &name.db)).collect();
        Ok(Some(self.bind(name, &rows, foreign_keys)))
    }

    fn bind(&self, name: TableName, rows: &[Row], foreign_keys: Vec<ForeignKey>) -> Table {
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
        let rules =
            Rc::new(TableRules::new(&self.rules, name, columns, &self.bindings.lookups.borrow(), owners));
        self.bindings.learn(&rules);
        Table { rules, types, charsets, foreign_keys }
    }

    /// Finds out what each lookup returns. That is asked only until it works, since it can wait for a lock.
    async fn describe_lookups(&mut self) -> Result<(), Error> {
        for (id, query) in self.rules.iter().filter_map(|(id, rule)| Some((id, rule.lookup.as_ref()?))) {
            if self.bindings.lookups.borrow().get(&id).is_none_or(Result::is_err) {
                let columns = match self.session.describe(query).await {
                    Err(error @ (Error::Failed(_) | Error::Denied { .. })) => Err(format!(
                        "the lookup fails: {error}; mend it, and name its tables with their database"
                    )),
                    other => Ok(other?),
                };
                self.bindings.lookups.borrow_mut().insert(id, columns);
            }
        }
        Ok(())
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

    pub(super) fn key(&self, name: &TableName) -> TableName {
        if self.ignores_case() { name.to_lowercase() } else { name.clone() }
    }

    pub fn ignores_case(&self) -> bool {
        self.session.ignore_case
    }

    pub fn get(&self, name: &TableName) -> Option<&Rc<Table>> {
        self.tables.get(&self.key(name)).map(|entry| &entry.table)
    }

    pub fn tables(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables.values().map(|entry| &entry.table)
    }

    /// Less those that are kept only because they cascade.
    pub fn mapped(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.tables().filter(|table| !table.rules.is_empty())
    }

    /// Why some rule or filter does not fit the schema, if one does not.
    pub fn first_mismatch(&self) -> Option<String> {
        let bound: BTreeSet<_> = self.tables().flat_map(|table| table.rules.owners()).collect();
        let unbound = self.rules.tables().find(|(owner, _)| !bound.contains(owner));
        let unbound = unbound
            .map(|(_, pattern)| format!("there is no table `{pattern}` that this account can SELECT from"));
        unbound
            .or_else(|| self.tables().find_map(|table| Some(table.rules.mismatches.first()?.message.clone())))
    }

    pub fn databases(&self) -> BTreeSet<&str> {
        self.tables().map(|table| table.name().db.as_str()).collect()
    }

    pub(super) fn children_of(&self, parent: &TableName) -> impl Iterator<Item = &Rc<Table>> + use<'_> {
        self.children.get(&self.key(parent)).into_iter().flatten().filter_map(|child| self.get(child))
    }

    /// The rules and filters that are for a table of this name.
    pub fn owners_of(&self, name: &TableName) -> BTreeSet<Owner> {
        self.index.owners_of(name)
    }

    fn is_mapped(&self, name: &TableName) -> bool {
        !self.owners_of(name).is_empty()
    }

    /// Whether a change to the table can make a key stale.
    pub fn matters(&self, name: &TableName) -> bool {
        self.is_mapped(name) || self.children_of(name).next().is_some()
    }

    /// Any row of the table may have changed.
    pub fn sweep_table(&self, name: &TableName, cause: Cause, stale: &mut Stale) {
        match self.get(name) {
            Some(table) => table.rules.sweep(cause, stale),
            None => self.rules.sweep(|pattern| pattern.matches(name, self.ignores_case()), cause, stale),
        }
    }

    /// Whether the table's definition may be newer than this point of the log.
    pub fn was_read_after(&self, name: &TableName, point: LogPoint) -> bool {
        self.tables.get(&self.key(name)).map_or(self.latest_read, |entry| entry.read_at) >= point
    }

    /// Past this point, no row can have been read by a definition newer than itself.
    pub fn latest_read(&self) -> LogPoint {
        self.latest_read
    }
}

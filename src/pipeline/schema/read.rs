//! Fills the catalog from the server, and reads tables again after they change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::catalog::CatalogTable;
use super::derived::DerivedQueries;
use super::{Catalog, RuleQuery};
use crate::change::{LogPoint, TableName};
use crate::mysql::{
    Encodings, Error, Obstacle, Session, TIME_LIMIT, TableSchema, TableStatus, becomes_visible_soon,
};
use crate::rules::{Bindings, Index, Rules};

/// Up to this many tables are quicker to ask about one by one.
const FEW_TABLES: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

impl Catalog {
    /// Reads the tables that the rules depend on, and waits for a while for those that are locked.
    /// `bindings` learns the key shapes of every table that is read, now and later.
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

    /// Like [`Self::read`], but what a lock hides is left for [`Self::retry`].
    pub async fn read_unlocked(
        mut session: Session,
        rules: Rc<Rules>,
        bindings: Rc<Bindings>,
    ) -> Result<Self, Error> {
        let mut catalog = Self {
            index: Index::new(rules.clone(), session.ignores_case()),
            dialect: session.dialect().await?,
            queries: RuleQuery::all_of(&rules),
            derived: DerivedQueries::new(&rules, session.default_database().await?.as_deref()),
            session,
            rules,
            bindings,
            tables: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            children: BTreeMap::new(),
            encodings: Encodings::default(),
            fully_shown: BTreeSet::new(),
            latest_read: LogPoint::default(),
        };
        catalog.note_grants().await?;
        catalog.reread_all().await?;
        Ok(catalog)
    }

    pub async fn reread_all(&mut self) -> Result<(), Error> {
        self.trace_queries().await?;
        self.describe_chosen(|_| true).await?;
        self.trace_sources(&(0..self.derived_queries().len()).collect()).await?;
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
        mut prefetched: HashMap<TableName, TableSchema>,
    ) -> Result<(), Error> {
        let (mut asked, mut read) = (BTreeSet::new(), Vec::new());
        // Long enough for a schema change to commit. Any longer would hold up other tables' deletes.
        self.session().await?.limit_lock_wait(1).await?;
        while let Some(name) = wanted.pop() {
            let key = self.key(&name);
            if !asked.insert(key.clone()) {
                continue;
            }
            let found = match prefetched.remove(&name) {
                Some(schema) => TableStatus::Table(schema),
                None => self.session.describe_table(&name).await?,
            };
            self.obstacles.remove(&key);
            match found {
                TableStatus::Table(schema) => {
                    let parents = schema.details.foreign_keys.iter().map(|key| &key.parent);
                    wanted.extend(parents.filter(|parent| self.get(parent).is_none()).cloned());
                    wanted.extend(self.add_table_queries(schema.name()).await?);
                    read.push((key, schema));
                }
                TableStatus::Absent => self.remove(&name),
                TableStatus::Obstacle(obstacle) => {
                    if obstacle != Obstacle::Locked {
                        self.remove(&name);
                    }
                    if obstacle != Obstacle::View || self.must_be_table(&name) {
                        self.obstacles.insert(key, obstacle);
                    }
                }
            }
        }
        self.session.limit_lock_wait(10).await?;
        self.note_revokes().await?;
        for key in self.derive_again(&asked, &read) {
            let table = self.bind(TableSchema::clone(&self.tables[&key].table)).await?;
            self.tables.entry(key).and_modify(|entry| entry.table = Rc::new(table));
        }
        let mut bound = Vec::new();
        for (key, schema) in read {
            bound.push((key, self.bind(schema).await?));
        }
        self.latest_read = self.session.log_end().await?.point();
        for (key, table) in bound {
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
        self.remove_table_queries(&key);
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
}

//! The `lookup` and `value` queries of the rules: what each reads, and whether it works.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::{Catalog, Table};
use crate::change::{Column, RuleId, TableName, TemplateId};
use crate::mysql::{Described, Error, Session};
use crate::rules::{Bindings, Owner, Rules};
use crate::sql::{Mentions, Query};

/// One query of a rule.
pub struct RuleQuery {
    pub rule: RuleId,
    /// The template whose `value` it is, unless it is the rule's `lookup`.
    pub target: Option<usize>,
    /// The [`Catalog::key`] of the one table that it is for, if it uses that table's name.
    pub(super) table: Option<TableName>,
    /// What such a lookup returns, once that is known. The bindings have this for the other lookups.
    pub(super) columns: Option<Result<Vec<Column>, String>>,
    query: Query,
    /// The names in the query and in the views behind it, normalized by [`Catalog::key`].
    mentions: Mentions,
    /// Whether it reads a view whose definition this account may not see.
    pub reads_hidden_view: bool,
    /// Whether it has yet to be described under today's schema.
    pub(super) is_pending: bool,
    pub(super) failure: Option<String>,
}

impl RuleQuery {
    pub(super) fn new(rule: RuleId, target: Option<usize>, query: Query, table: Option<TableName>) -> Self {
        Self {
            rule,
            target,
            table,
            columns: None,
            query,
            mentions: Mentions::default(),
            reads_hidden_view: false,
            is_pending: true,
            failure: None,
        }
    }

    /// Those that are the same for all tables of their rules.
    pub(super) fn all_of(rules: &Rules) -> Vec<Self> {
        let mut queries = Vec::new();
        for (id, rule) in rules.iter() {
            let shared = rule.queries().filter(|(_, query)| !query.depends_on_table());
            queries.extend(shared.map(|(target, query)| Self::new(id, target, query.clone(), None)));
        }
        queries
    }

    /// Whether the query may read the table with this [`Catalog::key`].
    pub fn reads(&self, key: &TableName) -> bool {
        self.mentions.names.contains(key)
    }

    pub fn names(&self) -> &BTreeSet<TableName> {
        &self.mentions.names
    }

    pub fn may_use_column(&self, name: &str) -> bool {
        self.mentions.words.contains(&name.to_lowercase())
    }

    /// Finds what it reads, through views to any depth. `views` keeps the databases that were asked about.
    pub(super) async fn trace(
        &mut self,
        session: &mut Session,
        default_db: Option<&str>,
        views: &mut HashMap<String, Vec<(TableName, String)>>,
    ) -> Result<(), Error> {
        let ignore_case = session.ignores_case();
        let key = |name: &TableName| if ignore_case { name.to_lowercase() } else { name.clone() };
        let (mut mentions, mut traced) = (Mentions::default(), BTreeSet::new());
        mentions.add(&self.query.fill(|_| "NULL".into()), default_db);
        self.reads_hidden_view = false;
        while let Some(name) = mentions.names.pop_first().as_ref().map(key) {
            if !traced.insert(name.clone()) {
                continue;
            }
            if !views.contains_key(&name.db) {
                views.insert(name.db.clone(), session.views_in(&name.db).await?);
            }
            if let Some((_, select)) = views[&name.db].iter().find(|(view, _)| key(view) == name) {
                self.reads_hidden_view |= select.is_empty();
                mentions.add(select, Some(&name.db));
            }
        }
        self.mentions = Mentions { names: traced, ..mentions };
        Ok(())
    }

    /// Asks the server what the query returns. Under a lock, it stays pending. Returns true if a lookup's
    /// columns have changed, so that its rule must be bound again.
    pub(super) async fn describe(
        &mut self,
        session: &mut Session,
        bindings: &Bindings,
    ) -> Result<bool, Error> {
        let described = session.describe(&self.query).await?;
        self.is_pending = matches!(described, Described::Locked);
        if self.target.is_some() {
            if !self.is_pending {
                self.failure = value_failure(&described);
            }
            return Ok(false);
        }
        let result = match described {
            Described::Locked => return Ok(false),
            Described::Columns(columns) => Ok(columns),
            Described::Fails(error) => {
                Err(format!("the lookup fails: {error}; mend it, and name its tables with their database"))
            }
        };
        self.failure = result.as_ref().err().cloned();
        if self.table.is_some() {
            return Ok(self.columns.replace(result.clone()) != Some(result));
        }
        Ok(bindings.lookups.borrow_mut().insert(self.rule, result.clone()) != Some(result))
    }
}

/// Why a query with this result can't give values, if it can't.
fn value_failure(described: &Described) -> Option<String> {
    match described {
        Described::Columns(columns) if columns.len() != 1 => Some(format!(
            "the `value` returns {} columns; make one of them, as JSON_OBJECT does",
            columns.len()
        )),
        Described::Fails(error) => {
            Some(format!("the `value` fails: {error}; mend it, and name its tables with their database"))
        }
        Described::Columns(_) | Described::Locked => None,
    }
}

impl Catalog {
    pub(in crate::pipeline) fn queries(&self) -> &[RuleQuery] {
        &self.queries
    }

    /// The `value` queries that can't give values, each with the reason.
    pub fn value_failures(&self) -> impl Iterator<Item = (TemplateId, &str)> {
        self.queries.iter().filter_map(|query| {
            Some((TemplateId { rule: query.rule, target: query.target? }, query.failure.as_deref()?))
        })
    }

    pub(in crate::pipeline) async fn has_view_among(&mut self, names: &[TableName]) -> Result<bool, Error> {
        for name in names {
            if self.session().await?.find_table(name).await?.is_some_and(|table| table.is_view) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Finds out anew what each query reads, which a change to a view can change.
    pub(in crate::pipeline) async fn trace_queries(&mut self) -> Result<(), Error> {
        if self.queries.is_empty() {
            return Ok(());
        }
        let default_db = self.session().await?.default_database().await?;
        let mut views = HashMap::new();
        for query in &mut self.queries {
            query.trace(&mut self.session, default_db.as_deref(), &mut views).await?;
        }
        Ok(())
    }

    /// Finds out whether the chosen queries work. Those that a lock hides are left pending.
    pub(in crate::pipeline) async fn describe_queries(
        &mut self,
        chosen: impl Fn(&RuleQuery) -> bool,
    ) -> Result<(), Error> {
        let changed = self.describe_chosen(chosen).await?;
        let is_outdated = |table: &&Rc<Table>| {
            let scopes = [None, Some(self.key(table.name()))];
            let mut rules = table.rules.owners().filter_map(Owner::rule);
            rules.any(|rule| scopes.iter().any(|scope| changed.contains(&(rule, scope.clone()))))
        };
        if !changed.is_empty() {
            let outdated = self.tables().filter(is_outdated).map(|table| table.name().clone()).collect();
            self.read_tables(outdated, HashMap::new()).await?;
        }
        Ok(())
    }

    /// Returns the rules whose lookups now give other columns, each with the lookup's table if it has one.
    pub(super) async fn describe_chosen(
        &mut self,
        chosen: impl Fn(&RuleQuery) -> bool,
    ) -> Result<BTreeSet<(RuleId, Option<TableName>)>, Error> {
        let (mut changed, mut locked) = (BTreeSet::new(), BTreeSet::new());
        for query in self.queries.iter_mut().filter(|query| chosen(query)) {
            // Each try costs a short wait, so one lock is met only once.
            if !query.names().is_disjoint(&locked) {
                query.is_pending = true;
                continue;
            }
            self.session.revive().await?;
            if query.describe(&mut self.session, &self.bindings).await? {
                changed.insert((query.rule, query.table.clone()));
            }
            for name in query.names().iter().filter(|_| query.is_pending) {
                if self.session.is_locked(name).await? {
                    locked.insert(name.clone());
                }
            }
        }
        Ok(changed)
    }
}

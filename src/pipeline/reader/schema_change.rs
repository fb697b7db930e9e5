//! Which keys a change to tables or views makes stale.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Reader;
use crate::change::{Cause, ChangeKind, Ddl, RuleId, TableName};
use crate::mysql::Error;
use crate::pipeline::schema::{Cascades, Edit, RuleQuery, Table};
use crate::sql::{Definition, Impact, TableChange};

/// What one statement has done to one table.
struct Outcome {
    name: TableName,
    ddl: Ddl,
    impact: Impact,
    /// The catalog's table until the statement was read.
    before: Option<Rc<Table>>,
    exists: bool,
    /// After the statement, if it can be known.
    definition: Option<Rc<Definition>>,
}

impl Reader {
    pub(super) async fn change_tables(
        &mut self,
        mut changes: Vec<(TableName, TableChange)>,
    ) -> Result<(), Error> {
        let is_renaming =
            changes.len() > 1 && changes.iter().any(|(_, change)| *change == TableChange::Replaced);
        if is_renaming {
            self.rename_views(&changes).await?;
            self.derive_through_views(self.readers_of_any(changes.iter().map(|(name, _)| name))).await?;
        }
        // Under any name, a MERGE table may have a mapped member.
        let has_merge = changes.iter().any(|(name, change)| {
            *change == TableChange::Merged || self.catalog.get(name).is_some_and(|table| table.is_merge)
        });
        changes.retain(|(name, _)| {
            has_merge || self.catalog.tracks(name) || self.history.has(&self.catalog.key(name))
        });
        let outcomes =
            Vec::from_iter(changes.into_iter().filter_map(|(name, change)| self.assess(name, &change)));
        let keys = BTreeMap::from_iter(
            outcomes.iter().map(|outcome| (self.catalog.key(&outcome.name), &outcome.name)),
        );
        if keys.is_empty() {
            return Ok(());
        }
        self.flush().await;
        // Keys may have the shapes of the old definitions or of the new.
        for outcome in outcomes.iter().filter(|outcome| outcome.before.is_some()) {
            self.sweep_outcome(outcome);
        }
        self.catalog.reread(keys.values().map(|name| (*name).clone()).collect()).await?;
        self.catalog
            .describe_queries(|query| query.reads_hidden_view || keys.keys().any(|key| query.reads(key)))
            .await?;
        for outcome in &outcomes {
            if outcome.before.is_none() || self.catalog.get(&outcome.name).is_some() {
                self.sweep_outcome(outcome);
            }
        }
        for job in self.stale.jobs.iter_mut().filter(|job| !job.sweep.is_empty()) {
            outcomes.iter().for_each(|outcome| job.sweep.note_statement((outcome.ddl, outcome.name.clone())));
        }
        // The history is edited last. After a failure the statement is read again, and must find it
        // unchanged.
        for Outcome { name, impact, exists, definition, .. } in outcomes {
            let key = self.catalog.key(&name);
            self.history.note_column_names(&key, &impact, self.log.position().point());
            let edit = if exists { Edit::Define(key, definition) } else { Edit::Remove(key) };
            self.history.edit(edit, self.log.position().point());
        }
        self.take_new_definitions();
        Ok(())
    }

    /// `None` if the statement does nothing to the table.
    fn assess(&self, name: TableName, change: &TableChange) -> Option<Outcome> {
        let (key, at) = (self.catalog.key(&name), self.log.position().point());
        let known = self.history.definition(&self.catalog, &name, at);
        let was_absent = known.is_none() && self.history.is_surely_absent(&self.catalog, &name);
        let (ddl, mut impact, definition) = match change {
            TableChange::Dropped { if_exists: true } if was_absent => return None,
            TableChange::Dropped { .. } => (Ddl::Drop, Impact::total(), None),
            TableChange::Truncated => (Ddl::Truncate, Impact::total(), None),
            TableChange::Replaced | TableChange::Merged => (Ddl::Replace, Impact::total(), None),
            TableChange::Created => (Ddl::Create, Impact::default(), known),
            TableChange::Altered(clauses) => {
                let (impact, after) = Impact::of(clauses, known.as_deref(), &self.catalog.dialect);
                (Ddl::Alter, impact, after.map(Rc::new))
            }
        };
        impact.changes_rows |=
            self.history.is_misread(&key, &impact, at) || self.history.reuses_column_name(&key, &impact);
        let exists = !matches!(change, TableChange::Dropped { .. });
        Some(Outcome { before: self.catalog.get(&name).cloned(), name, ddl, impact, exists, definition })
    }

    /// Sweeps the keys that the outcome makes stale, by the definition that the catalog has at the moment.
    fn sweep_outcome(&mut self, Outcome { name, impact, .. }: &Outcome) {
        let table = self.catalog.get(name).cloned();
        // A column under a key's name can give a template other values without changing a row.
        let has_new_key_column = table.as_ref().is_some_and(|table| {
            let mut named = impact.renamed.iter().chain(&impact.added);
            named
                .any(|column| table.place_of(column).is_some_and(|place| table.rules.wanted.contains(&place)))
                || !impact.renamed.is_empty() && !table.rules.mismatches.is_empty()
        });
        if impact.changes_rows || has_new_key_column {
            let members = table.iter().flat_map(|table| &table.details.members);
            for name in members.chain([name]) {
                self.catalog.sweep_table(name, Cause::SchemaChange, &mut self.stale);
            }
        }
        if impact.changes_rows && self.history.has_unconfirmed_rows(self.log.position().point()) {
            self.sweep_cascades(name);
        }
        self.catalog.rules_reshaped_by(name, impact).into_iter().for_each(|rule| self.sweep_rule(rule));
        let key = self.catalog.key(name);
        self.sweep_queries(|query| {
            query.reads(&key)
                && (impact.changes_rows || impact.renamed.iter().any(|column| query.may_use_column(column)))
        });
    }

    pub(super) async fn change_views(&mut self, names: &[TableName]) -> Result<(), Error> {
        let replaced_tables = names.iter().filter(|name| self.catalog.must_be_table(name));
        for name in Vec::from_iter(replaced_tables) {
            self.change_tables(vec![(name.clone(), TableChange::Dropped { if_exists: false })]).await?;
        }
        self.derive_through_views(self.readers_of_any(names)).await?;
        self.change_sources_of_queries(names).await
    }

    fn readers_of_any<'a>(&self, names: impl IntoIterator<Item = &'a TableName>) -> BTreeSet<usize> {
        names.into_iter().flat_map(|name| self.catalog.readers_of(name)).collect()
    }

    /// Sweeps the rules of these queries, whose names may now stand for other views, and derives them again.
    async fn derive_through_views(&mut self, queries: BTreeSet<usize>) -> Result<(), Error> {
        if queries.is_empty() {
            return Ok(());
        }
        self.flush().await;
        self.catalog.retrace_sources(&queries).await?;
        for place in queries {
            self.sweep_rule(self.catalog.derived_queries()[place].rule);
        }
        self.take_new_definitions();
        Ok(())
    }

    /// `RENAME TABLE` also renames views, and a hidden view may read any of them.
    async fn rename_views(&mut self, changes: &[(TableName, TableChange)]) -> Result<(), Error> {
        if self.catalog.queries().is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(changes.iter().map(|(name, _)| name.clone()));
        if self.catalog.has_view_among(&names).await? {
            self.change_sources_of_queries(&names).await?;
        }
        Ok(())
    }

    /// Sweeps the rules whose queries use these views or stored functions, which may now give other results.
    async fn change_sources_of_queries(&mut self, names: &[TableName]) -> Result<(), Error> {
        let keys = Vec::from_iter(names.iter().map(|name| self.catalog.key(name)));
        let is_affected =
            |query: &RuleQuery| query.reads_hidden_view || keys.iter().any(|key| query.reads(key));
        if !self.catalog.queries().iter().any(is_affected) {
            return Ok(());
        }
        self.flush().await;
        self.sweep_queries(is_affected);
        self.catalog.trace_queries().await?;
        self.catalog.describe_queries(is_affected).await?;
        self.take_new_definitions();
        Ok(())
    }

    pub(super) async fn drop_database(&mut self, db: &str) -> Result<(), Error> {
        let ignore_case = self.catalog.ignores_case();
        self.sweep(|pattern| pattern.matches_db(db, ignore_case), Cause::SchemaChange);
        self.derive_through_views(self.catalog.readers_of_database(db)).await?;
        let db = self.catalog.key(&TableName::new(db, "")).db;
        let read = self.catalog.queries().iter().flat_map(RuleQuery::names);
        let known = self.catalog.names().chain(self.history.names()).chain(read);
        let dropped = BTreeSet::from_iter(known.filter(|name| name.db == db).cloned());
        self.change_tables(
            dropped.into_iter().map(|name| (name, TableChange::Dropped { if_exists: false })).collect(),
        )
        .await
    }

    /// Sweeps the children as if any row of the parent had been deleted or updated.
    pub(super) fn sweep_cascades(&mut self, parent: &TableName) {
        let cascades = Cascades::of(&self.catalog, parent, |_| 0);
        for kind in [ChangeKind::Update, ChangeKind::Delete] {
            cascades.follow_unknown(kind, &mut self.stale);
        }
    }

    fn sweep_queries(&mut self, chosen: impl Fn(&RuleQuery) -> bool) {
        let rules = Vec::from_iter(
            self.catalog.queries().iter().filter(|query| chosen(query)).map(|query| query.rule),
        );
        for rule in rules {
            self.sweep_rule(rule);
        }
    }

    pub(super) fn sweep_rule(&mut self, rule: RuleId) {
        self.stale.sweep(self.source.rules.rules[rule].route).add_all(rule, Cause::SchemaChange);
    }
}

//! What a lock or a fault has left unread, and asking for it again.

use std::collections::BTreeSet;

use super::Catalog;
use crate::change::{RuleId, TableName};
use crate::mysql::{Error, Obstacle};
use crate::rules::Owner;

impl Catalog {
    /// The tables that a schema change held exclusively when they were last asked for.
    pub fn locked(&self) -> impl Iterator<Item = &TableName> {
        self.obstacles.iter().filter(|(_, obstacle)| **obstacle == Obstacle::Locked).map(|(name, _)| name)
    }

    pub fn is_locked(&self, name: &TableName) -> bool {
        self.obstacles.get(&self.key(name)) == Some(&Obstacle::Locked)
    }

    /// The rules that can't be bound until a lock ends.
    pub fn waiting_rules(&self) -> BTreeSet<RuleId> {
        let lookups = self.bindings.lookups.borrow();
        let undescribed = self.queries().iter().filter(|query| {
            query.target.is_none() && query.columns.is_none() && !lookups.contains_key(&query.rule)
        });
        let owners = self.locked().flat_map(|name| self.owners_of(name));
        let underived = self.underived_rules().filter(|(_, why)| why.is_none()).map(|(rule, _)| rule);
        owners.filter_map(Owner::rule).chain(undescribed.map(|query| query.rule)).chain(underived).collect()
    }

    /// The tables that may be readable by now, though no schema change was logged: a lock has ended, or a
    /// privilege was granted.
    fn tables_to_retry(&self) -> Vec<TableName> {
        let obstructed = self.obstacles.iter().filter(|(_, obstacle)| **obstacle != Obstacle::View);
        let provisional =
            self.tables().filter(|table| table.is_provisional).map(|table| table.name().clone());
        let idle = self.idle_owners();
        let missing =
            self.without_table().filter(|(owner, pattern)| !pattern.has_wildcard() && !idle.contains(owner));
        let names = obstructed.map(|(name, _)| name.clone()).chain(provisional);
        names.chain(missing.map(|(_, pattern)| pattern.as_name())).collect()
    }

    pub fn has_retries(&self) -> bool {
        let idle = self.idle_owners();
        let mut queries = self.queries().iter().filter(|query| !idle.contains(&Owner::Rule(query.rule)));
        queries.any(|query| query.is_pending || query.failure.is_some())
            || !self.tables_to_retry().is_empty()
            || !self.queries_to_retry().is_empty()
            || !self.doubtful_owners().is_empty()
    }

    /// Asks again for whatever is no longer locked.
    pub async fn retry(&mut self) -> Result<(), Error> {
        self.session().await?;
        let (doubtful, mut wanted) = (self.doubtful_owners(), self.tables_to_retry());
        let mut underived = BTreeSet::new();
        if !doubtful.is_empty() {
            // With new privileges these count as idle, so they have to be looked for once more.
            underived = self.queries_to_retry();
            self.note_grants().await?;
            let listed = self.list().await?.into_iter().map(|(name, _)| name);
            wanted.extend(listed.filter(|name| !self.owners_of(name).is_disjoint(&doubtful)));
        }
        let mut names = Vec::new();
        for name in wanted {
            if !self.session.is_locked(&name).await? {
                names.push(name);
            }
        }
        if !names.is_empty() || !doubtful.is_empty() {
            self.reread(names).await?;
        }
        underived.extend(self.queries_to_retry());
        if !underived.is_empty() {
            self.retrace_sources(&underived).await?;
        }
        self.describe_queries(|query| query.is_pending || query.failure.is_some()).await
    }
}

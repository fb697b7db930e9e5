//! A rule that names no `sources` is for those that have its table. On the others it is idle, and no fault.
//!
//! A table that the account may not read looks like one that is not there. So a rule is idle only where the
//! account's privileges would show the table.

use std::collections::BTreeSet;

use super::Catalog;
use super::faults::Fault;
use crate::mysql::Error;
use crate::pipeline::bloom::grants::show_all_tables;
use crate::rules::Owner;
use crate::sql::quote;

impl Catalog {
    /// The rules and Bloom filters whose tables this source surely lacks, and may lack.
    pub fn idle_owners(&self) -> BTreeSet<Owner> {
        &self.seemingly_idle() & &self.fully_shown
    }

    /// Those that would be idle, if it were certain that no missing privilege hides their tables.
    pub(super) fn doubtful_owners(&self) -> BTreeSet<Owner> {
        &self.seemingly_idle() - &self.fully_shown
    }

    pub fn faults_of_doubtful(&self) -> impl Iterator<Item = Fault> {
        self.doubtful_owners().into_iter().map(|owner| {
            let pattern = self.pattern_of(owner);
            let db = pattern.only_db().map_or("*".to_owned(), quote);
            let why = format!(
                "this source may have `{pattern}` though its account can't see it; GRANT SELECT ON {db}.* TO \
                 the account, or list the sources that have the table in `sources = [...]`"
            );
            Fault { owner, target: None, why }
        })
    }

    fn seemingly_idle(&self) -> BTreeSet<Owner> {
        if !self.may_lack_tables() {
            return BTreeSet::new();
        }
        let queries = self.derived_queries().iter().filter(|query| query.is_for_other_sources);
        let written = self.without_table().map(|(owner, _)| owner);
        let written = written.filter(|owner| self.rules.may_lack_table(*owner));
        written.chain(queries.map(|query| Owner::Rule(query.rule))).collect()
    }

    fn may_lack_tables(&self) -> bool {
        self.rules.tables().any(|(owner, _)| self.rules.may_lack_table(owner))
    }

    /// Call it before looking for the tables that seem to be missing.
    pub(super) async fn note_grants(&mut self) -> Result<(), Error> {
        let shown = self.shown_by_grants().await?;
        if !shown.is_subset(&self.fully_shown) {
            // A connection keeps the global privileges that it began with, whatever `SHOW GRANTS` says.
            self.session.reconnect().await?;
        }
        self.fully_shown = shown;
        Ok(())
    }

    /// Call it after reading any tables.
    pub(super) async fn note_revokes(&mut self) -> Result<(), Error> {
        self.fully_shown = &self.shown_by_grants().await? & &self.fully_shown;
        Ok(())
    }

    async fn shown_by_grants(&mut self) -> Result<BTreeSet<Owner>, Error> {
        if !self.may_lack_tables() {
            return Ok(BTreeSet::new());
        }
        let grants = self.session.select_grants().await?;
        let shown =
            self.rules.tables().filter(|(_, tables)| show_all_tables(&grants, tables, self.ignores_case()));
        Ok(shown.map(|(owner, _)| owner).collect())
    }
}

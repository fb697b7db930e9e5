//! A rule that names no `sources` is for those that have its table. On the others it is idle, and no fault.

use std::collections::BTreeSet;

use super::Catalog;
use crate::change::TableName;
use crate::mysql::Error;
use crate::pipeline::bloom::grants::sees_all_tables;
use crate::rules::{Owner, TablePattern};

impl Catalog {
    /// The rules and Bloom filters whose tables this source lacks, and may lack.
    pub fn idle_owners(&self) -> BTreeSet<Owner> {
        if !self.rules.tables().any(|(owner, _)| self.rules.may_lack_table(owner)) {
            return BTreeSet::new();
        }
        let lacks_first_table = |&rule: &usize| {
            let table = &self.rules.rules[rule].table;
            let mut queries = self.derived_queries().iter().filter(|query| query.rule == rule);
            queries.any(|query| query.target.is_none() && query.is_no_view(&table.as_name()))
                && !self.names().any(|name| table.matches(name, self.ignores_case()))
        };
        let of_queries =
            self.underived_rules().map(|(rule, _)| rule).filter(lacks_first_table).map(Owner::Rule);
        let lacking = self.without_table().map(|(owner, _)| owner).chain(of_queries);
        lacking.filter(|owner| self.rules.may_lack_table(*owner) && !self.unseen.contains(owner)).collect()
    }

    /// Call it when the log has rows of a table that the catalog lacks. If a missing privilege may be the reason,
    /// the table's rules are no longer taken to be idle. Returns whether that is so.
    pub(in crate::pipeline) async fn note_unseen_rows(&mut self, name: &TableName) -> Result<bool, Error> {
        let mut owners = self.owners_of(name);
        owners.extend(self.rules_reading(name).into_iter().map(Owner::Rule));
        let idle = &owners & &self.idle_owners();
        let is_unseen = !idle.is_empty()
            && !sees_all_tables(self.session().await?, &TablePattern::from_name(name)).await?;
        self.unseen.extend(idle.into_iter().filter(|_| is_unseen));
        Ok(is_unseen)
    }
}

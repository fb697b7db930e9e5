//! Queries with `{@1}`, `{@db}` or `{@table}`, which are another query for each table of their rule.

use std::collections::HashMap;

use super::{Catalog, RuleQuery};
use crate::change::TableName;
use crate::mysql::{Error, TableSchema};
use crate::rules::{LookupColumns, Owner};

impl Catalog {
    /// Traces and describes the table's own queries, unless that is done. Returns the tables that they
    /// mention and that the catalog lacks.
    pub(super) async fn add_table_queries(&mut self, name: &TableName) -> Result<Vec<TableName>, Error> {
        let (key, mut added) = (self.key(name), Vec::new());
        for id in self.owners_of(name).into_iter().filter_map(Owner::rule) {
            let rule = &self.rules.rules[id];
            for (target, query) in rule.queries().filter(|(_, query)| query.depends_on_table()) {
                added.push(RuleQuery::new(id, target, query.for_table(&rule.table, name), Some(key.clone())));
            }
        }
        if added.is_empty() || self.queries.iter().any(|query| query.table.as_ref() == Some(&key)) {
            return Ok(Vec::new());
        }
        let (default_db, mut views) = (self.session.default_database().await?, HashMap::new());
        for query in &mut added {
            query.trace(&mut self.session, default_db.as_deref(), &mut views).await?;
            query.describe(&mut self.session, &self.bindings).await?;
        }
        let mut unread = Vec::new();
        for name in added.iter().flat_map(RuleQuery::names) {
            if self.get(name).is_none() && self.session.find_table(name).await?.is_some() {
                unread.push(name.clone());
            }
        }
        self.queries.extend(added);
        Ok(unread)
    }

    pub(super) fn remove_table_queries(&mut self, key: &TableName) {
        self.queries.retain(|query| query.table.as_ref() != Some(key));
    }

    /// What the lookups of the table's rules return for this table.
    pub(super) fn lookup_columns(&self, table: &TableSchema) -> LookupColumns {
        let (key, shared) = (self.key(table.name()), self.bindings.lookups.borrow());
        let mut lookups = LookupColumns::new();
        for id in self.owners_of(table.name()).into_iter().filter_map(Owner::rule) {
            let own = || {
                let mut own = self.queries.iter().filter(|query| query.table.as_ref() == Some(&key));
                own.find(|query| query.rule == id && query.target.is_none())?.columns.as_ref()
            };
            let has_own = self.rules.rules[id].lookup.as_ref().is_some_and(|query| query.depends_on_table());
            lookups.extend(if has_own { own() } else { shared.get(&id) }.map(|result| (id, result.clone())));
        }
        lookups.values_mut().flatten().for_each(|columns| self.encodings.add_zone(columns));
        lookups
    }
}

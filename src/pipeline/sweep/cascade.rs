//! A cascade changes rows that the log does not name. Where a key names its row, MySQL can tell.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::change::{CascadeCheck, CascadeEffect, RuleId, TableName};
use crate::mysql::{Error, Session};
use crate::pipeline::untouched_rows::untouched_rows;
use crate::rules::Bindings;

/// Keys whose rows may be untouched, by the template that may have made them.
#[derive(Default)]
pub struct CascadeCandidates<'a> {
    by_template: BTreeMap<(&'a TableName, RuleId, usize), Group<'a>>,
    count: usize,
}

#[derive(Default)]
struct Group<'a> {
    keys: HashSet<Vec<u8>>,
    touched: BTreeSet<&'a CascadeEffect>,
}

impl<'a> CascadeCandidates<'a> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, key: &[u8], check: &'a CascadeCheck) {
        let group = self.by_template.entry((&check.table, check.rule, check.target)).or_default();
        self.count += usize::from(group.keys.insert(key.to_vec()));
        group.touched.insert(&check.touched);
    }

    /// The keys that can't be spared. Fails only if MySQL is unavailable.
    pub async fn stale_keys(
        &self,
        session: &mut Session,
        bindings: &Bindings,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let mut stale = Vec::new();
        for (&(table, rule, target), group) in &self.by_template {
            let mut keys = group.keys.clone();
            if let Some(table) = bindings.table(table)
                && let Some(finder) = table.finder(rule, target)
            {
                let identities = Vec::from_iter(keys.iter().filter_map(|key| finder.read(key)));
                let spare = |row: &_| {
                    if let Some(key) = finder.key_of(row) {
                        keys.remove(&key);
                    }
                };
                match untouched_rows(
                    session,
                    &table,
                    &finder,
                    &identities,
                    &Vec::from_iter(group.touched.iter().copied()),
                    spare,
                )
                .await
                {
                    Ok(()) => {}
                    Err(error @ (Error::Failed(_) | Error::Denied { .. })) => {
                        tracing::debug!(%error, "no key is spared")
                    }
                    Err(error) => return Err(error),
                }
            }
            stale.extend(keys);
        }
        Ok(stale)
    }
}

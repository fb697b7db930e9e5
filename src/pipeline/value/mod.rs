//! Keys with a `value` query: replacing them on change, loading them in bulk, and checking them.

mod audit;
pub mod continuous_audit;
mod fill;
mod finders;
mod other_sources;
mod proof;
mod refresh;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

pub use audit::{AuditFindings, Auditor};
pub use fill::Filled;
pub use finders::Finders;
pub use other_sources::OtherSources;
pub use refresh::Refreshed;

use super::Error;
use crate::change::{Keys, Op, Route, Value};
use crate::mysql::{self, Loaded, Reconnecting, Session};
use crate::redis::Cache;
use crate::rules::{Bindings, BoundValue, Rules, TableRules, ValueQuery, readable, table_of};
use crate::sql::literal;

/// The most keys that one load takes.
const KEYS_PER_LOAD: usize = 2000;
/// How many cached values are read at once, until they are known to be small.
const KEYS_PER_READ: usize = 200;

/// The keys of one target, and where their values come from and go to.
pub struct Values<'a> {
    route: Route,
    source: &'a ValueQuery,
    rules: &'a Rules,
    bindings: &'a Bindings,
    mysql: &'a Reconnecting,
    cache: Cache,
}

/// The rules and connections from which [`Values`] are made.
#[derive(Clone, Copy)]
pub struct ValueSources<'a> {
    pub rules: &'a Rules,
    pub bindings: &'a Rc<Bindings>,
    pub mysql: &'a Reconnecting,
    pub cache: &'a Cache,
}

impl<'a> ValueSources<'a> {
    /// `None` unless the route is that of a target with a `value`.
    pub fn values(self, route: Route) -> Option<Values<'a>> {
        let Op::Refresh { rule, target } = route.op else { return None };
        let source = self.rules.rules.get(rule)?.targets.get(target as usize)?.value.as_ref()?;
        Some(Values {
            route,
            source,
            rules: self.rules,
            bindings: self.bindings,
            mysql: self.mysql,
            cache: self.cache.db(route.db),
        })
    }
}

impl Values<'_> {
    /// The value of each entry, or of the first few: at least one.
    async fn load(
        &self,
        session: &mut Session,
        entries: &[&[u8]],
        limit: Duration,
    ) -> Result<Vec<Loaded>, mysql::Error> {
        let pairs = entries.iter().take(KEYS_PER_LOAD).map(|entry| Keys::split_pair(entry));
        let tables =
            Vec::from_iter(pairs.clone().map(|(_, encoded)| self.bindings.table(&table_of(encoded)?)));
        let mut loads = Vec::from_iter(tables.iter().zip(pairs).map_while(|(table, (key, encoded))| {
            let table = table.as_deref()?;
            let bound = table.values().find(|bound| bound.route == self.route)?;
            Some(Load { key, table, bound, values: bound.decode(encoded)? })
        }));
        // The values that the query needs are unknown, so the key gets none.
        let Some(query) = loads.first().map(|load| &load.bound.query) else { return Ok(vec![Ok(None)]) };
        loads.truncate(loads.iter().take_while(|load| load.bound.query == *query).count());
        let literals = Vec::from_iter(loads.iter().map(Load::literals));
        let mut results = session.load_values(query, &literals, limit).await?;
        proof::drop_unproven(session, &loads, &mut results).await?;
        Ok(results)
    }
}

/// One key whose value is to be loaded, with the column values that its query needs.
struct Load<'a> {
    key: &'a [u8],
    table: &'a TableRules,
    bound: &'a BoundValue,
    values: Vec<Value<'a>>,
}

impl Load<'_> {
    /// The values as SQL.
    fn literals(&self) -> Vec<String> {
        let pairs = self.values.iter().zip(&self.bound.columns);
        pairs.map(|(value, column)| literal(*value, &column.kind)).collect()
    }
}

/// The keys for which a query fails.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    /// The first of them, and why.
    pub example: Option<String>,
}

impl Failures {
    fn add(&mut self, entry: &[u8], why: &str) {
        self.count += 1;
        self.example.get_or_insert_with(|| format!("the query fails for {}: {why}", readable(key_of(entry))));
    }
}

fn key_of(entry: &[u8]) -> &[u8] {
    Keys::split_pair(entry).0
}

/// Each key's last entry.
fn distinct(entries: &Keys) -> Vec<&[u8]> {
    let (mut entries, mut seen) = (Vec::from_iter(entries.iter()), HashSet::with_capacity(entries.len()));
    entries.reverse();
    entries.retain(|entry| seen.insert(key_of(entry)));
    entries.reverse();
    entries
}

//! In a cache that shards share, a key that no row of one source gives may hold another source's value.

use std::rc::Rc;

use super::audit::QUERY_LIMIT;
use super::{Values, key_of};
use crate::change::{Keys, Op};
use crate::config::Pair;
use crate::mysql::Reconnecting;
use crate::rules::{Rules, Target};

/// The other sources that store values in a pair's cache.
pub struct OtherSources(Vec<(Rc<Rules>, Reconnecting)>);

impl OtherSources {
    /// Nothing is asked of a server yet.
    pub fn of(pair: &Pair) -> Self {
        let others =
            pair.neighbours().map(|other| (other.pipeline_config().rules, Reconnecting::new(other.mysql())));
        Self(others.filter(|(rules, _)| rules.has_target(Target::has_value)).collect())
    }

    /// Of entries for which this source has no row, those for which no other has one either. An entry is left
    /// out if that can't be told.
    pub(super) async fn disown<'e>(&self, values: &Values<'_>, mut entries: Vec<&'e [u8]>) -> Vec<&'e [u8]> {
        let Op::Refresh { rule, target } = values.route.op else { return entries };
        let own = &values.rules.rules[rule].targets[target as usize];
        for (rules, mysql) in &self.0 {
            let targets = rules.rules.iter().flat_map(|rule| &rule.targets);
            // Only the same query, with the values of its parameters, can be run there.
            let query = &values.source.query;
            let (same, others): (Vec<_>, Vec<_>) =
                targets.filter(|target| target.has_value()).partition(|target| {
                    target.key.text() == own.key.text()
                        && target.value.as_ref().is_some_and(|value| value.query == *query)
                        && !query.depends_on_table()
                });
            entries.retain(|entry| !others.iter().any(|target| target.key.may_give(key_of(entry))));
            if same.is_empty() {
                continue;
            }
            entries.retain(|entry| !Keys::split_pair(entry).1.is_empty());
            let mut open = &std::mem::take(&mut entries)[..];
            while !open.is_empty() {
                let load = mysql.with(async |session| values.load(session, open, QUERY_LIMIT).await);
                let Ok(loaded) = load.await else { return Vec::new() };
                let (asked, rest) = open.split_at(loaded.len());
                // The query fails on a source that lacks the table.
                let rowless = asked.iter().zip(loaded).filter(|(_, value)| !matches!(value, Ok(Some(_))));
                entries.extend(rowless.map(|(entry, _)| *entry));
                open = rest;
            }
        }
        entries
    }
}

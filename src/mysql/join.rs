//! Runs a query for many rows as one join, which MySQL plans once instead of for each row.
//!
//! A column is not a literal: MySQL turns the literal 20300102 into a date where it meets one, and
//! pushes it down into a view. So the server is asked first whether this query would notice.

use std::time::Duration;

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::session::{Flavor, in_time, is_integer, text_named};
use super::{Error, Session};
use crate::sql::Query;

/// For fewer rows than this, a join gains nothing.
const MIN_ROWS: usize = 8;
/// How many lists of literals share a statement. A quick join may take more, up to the second limit.
pub(super) const LISTS_PER_STATEMENT: usize = 100;
const MAX_LISTS_PER_JOIN: usize = 1000;
/// A join gets as many lists as should take it this long.
const JOIN_TIME: Duration = Duration::from_millis(20);
const TABLE: &str = "unstale_rows";

/// The two sides of a join that runs a query once for each list of literals.
pub(super) struct Joined {
    /// A table with a row for each list of literals.
    pub lists: String,
    /// The query, with that table's columns for its parameters.
    pub subquery: String,
}

impl Joined {
    /// Which list a row of the table stands for, from 0.
    pub const NUMBER: &str = "unstale_number - 1";

    /// `None` unless the literals are all whole numbers.
    fn new(query: &Query, literals: &[Vec<String>]) -> Option<Self> {
        let numbers = |list: &Vec<String>| list.iter().map(|literal| literal.parse().ok()).collect();
        let rows: Vec<Vec<i64>> = literals.iter().map(numbers).collect::<Option<_>>()?;
        let column = |index| format!(", unstale_{index} BIGINT PATH '$[{index}]'");
        Some(Self {
            lists: format!(
                "JSON_TABLE('{}', '$[*]' COLUMNS (unstale_number FOR ORDINALITY{})) {TABLE}",
                serde_json::to_string(&rows).ok()?,
                String::from_iter((0..rows.first()?.len()).map(column))
            ),
            subquery: query.fill(|index| format!("{TABLE}.unstale_{index}")),
        })
    }

    /// Each list beside the rows of its result, which is named `found`.
    pub fn tables(&self) -> String {
        format!("{} STRAIGHT_JOIN LATERAL ({}) found", self.lists, self.subquery)
    }
}

impl Session {
    /// `None` if the query has to be spelled out for each list.
    pub(super) async fn join(
        &mut self,
        query: &Query,
        literals: &[Vec<String>],
    ) -> Result<Option<Joined>, Error> {
        // MariaDB has no LATERAL, and passes the results of such subqueries through a table.
        if self.flavor != Flavor::Mysql || literals.len() < MIN_ROWS {
            return Ok(None);
        }
        let Some(joined) = Joined::new(query, literals) else { return Ok(None) };
        if !self.join_sizes.contains_key(query) {
            let verdict =
                async { Ok(self.compares_integers(query).await? && self.uses_indexes(&joined).await?) };
            let verdict = match verdict.await {
                Err(Error::Failed(_) | Error::Denied { .. }) => false,
                other => other?,
            };
            self.join_sizes.insert(query.clone(), verdict.then_some(LISTS_PER_STATEMENT));
        }
        Ok(self.join_sizes[query].map(|_| joined))
    }

    /// How many lists the query's next statement should have.
    pub(super) fn batch_size(&self, query: &Query) -> usize {
        self.join_sizes.get(query).copied().flatten().unwrap_or(LISTS_PER_STATEMENT)
    }

    /// Adjusts [`Self::batch_size`] to the time that a statement has taken for so many lists.
    pub(super) fn note_batch(&mut self, query: &Query, lists: usize, time: Duration) {
        if let Some(Some(size)) = self.join_sizes.get_mut(query)
            && lists >= LISTS_PER_STATEMENT
        {
            let fitting = lists as f64 * JOIN_TIME.div_duration_f64(time);
            *size = (fitting as usize).clamp(LISTS_PER_STATEMENT, MAX_LISTS_PER_JOIN);
        }
    }

    async fn compares_integers(&mut self, query: &Query) -> Result<bool, Error> {
        let Some(sql) = query.select_compared() else { return Ok(false) };
        let result = in_time(self.conn.query_iter(sql)).await?;
        let verdict = result.columns_ref().iter().take(query.parameters().len()).all(is_integer);
        in_time(result.drop_result()).await.map(|()| verdict)
    }

    /// Whether each of the query's tables is entered by a key, and none has to be worked out first.
    async fn uses_indexes(&mut self, joined: &Joined) -> Result<bool, Error> {
        let sql = format!("EXPLAIN FORMAT=TRADITIONAL SELECT found.* FROM {}", joined.tables());
        let is_direct = |step: &Row| {
            let [table, kind, access] = ["table", "select_type", "type"].map(|name| text_named(step, name));
            ["SIMPLE", "PRIMARY", "DEPENDENT DERIVED"].contains(&kind.as_str())
                && ([TABLE, "<derived2>"].contains(&table.as_str())
                    || ["const", "eq_ref", "ref"].contains(&access.as_str()))
        };
        Ok(self.rows::<Row>(&sql).await?.iter().all(is_direct))
    }
}

//! Runs `value` queries: each as it was written, and many to a round trip.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{QueryResult, TextProtocol};

use super::session::{bytes, fill_row, in_time};
use super::sql::{literal, quote, quote_table, quote_wanted};
use super::{Error, Session};
use crate::change::{Row, Value};
use crate::rules::{BoundValue, Proof, Query, TableRules};

const MAX_VALUE_BYTES: usize = 16 << 20;
/// Past this, a round trip's further values are left for the next.
const MAX_TRIP_BYTES: usize = 4 << 20;

/// Rows that are looked at for a [`Proof`].
const MAX_WITNESSES: usize = 20;

pub struct Load<'a> {
    pub key: &'a [u8],
    pub table: &'a TableRules,
    pub bound: &'a BoundValue,
    pub values: Vec<Value<'a>>,
}

/// A value, or `None` for no row or NULL, or why the query fails for this key.
pub type Loaded = Result<Option<Vec<u8>>, String>;

impl Session {
    /// Why the query can't give values, if it can't.
    pub async fn check_value(&mut self, query: &Query) -> Result<Option<String>, Error> {
        match self.describe(query).await {
            Ok(columns) if columns.len() == 1 => Ok(None),
            Ok(columns) => Ok(Some(format!(
                "the `value` returns {} columns; make one of them, as JSON_OBJECT does",
                columns.len()
            ))),
            Err(error @ (Error::Failed(_) | Error::Denied { .. })) => Ok(Some(format!(
                "the `value` fails: {error}; mend it, and name its tables with their database"
            ))),
            Err(error) => Err(error),
        }
    }

    /// One result for each load, or for the first few if they are large or one fails.
    pub async fn load_values(
        &mut self,
        query: &Query,
        loads: &[Load<'_>],
        limit: Duration,
    ) -> Result<Vec<Loaded>, Error> {
        self.limit_time(limit).await?;
        let statements = Vec::from_iter(loads.iter().flat_map(|load| load.statements(query)));
        let mut results = match in_time(self.conn.query_iter(statements.join(";"))).await {
            Err(Error::Failed(why)) => return Ok(vec![Err(why)]),
            other => other?,
        };
        let (mut all, mut size) = (Vec::new(), 0);
        for load in loads {
            let loaded = match load.read(&mut results).await {
                Err(Error::Failed(why)) => {
                    all.push(Err(why));
                    break;
                }
                other => other?,
            };
            size += loaded.iter().flatten().map(Vec::len).sum::<usize>();
            all.push(loaded);
            if size > MAX_TRIP_BYTES {
                break;
            }
        }
        match in_time(results.drop_result()).await {
            Ok(()) | Err(Error::Failed(_)) => Ok(all),
            Err(error) => Err(error),
        }
    }
}

impl Load<'_> {
    fn statements(&self, query: &Query) -> impl Iterator<Item = String> + use<> {
        let Self { table, bound, values, .. } = self;
        let literal = |index: usize| literal(values[index], &bound.columns[index].kind);
        let proof = (bound.proof != Proof::None).then(|| {
            let has = (0..values.len())
                .map(|index| format!(" AND {} <=> {}", quote(&bound.columns[index].name), literal(index)));
            format!(
                "SELECT {} FROM {} WHERE TRUE{} LIMIT {MAX_WITNESSES}",
                quote_wanted(table).join(", "),
                quote_table(&table.table),
                String::from_iter(has)
            )
        });
        [query.fill(literal)].into_iter().chain(proof)
    }

    async fn read(&self, results: &mut QueryResult<'_, '_, TextProtocol>) -> Result<Loaded, Error> {
        let (mut loaded, mut rows) = (Ok(None), 0);
        while let Some(row) = in_time(results.next()).await? {
            rows += 1;
            loaded = match bytes(&row, 0) {
                _ if rows > 1 => Err("it returns more than one row; aggregate them into one".into()),
                Some(value) if value.len() > MAX_VALUE_BYTES => Err("it returns more than 16 MiB".into()),
                value => Ok(value.map(<[u8]>::to_vec)),
            };
        }
        if self.bound.proof == Proof::None {
            return Ok(loaded);
        }
        let (mut witness, mut is_given) = (Row::default(), None);
        while let Some(row) = in_time(results.next()).await? {
            fill_row(&mut witness, &row, row.len());
            is_given = is_given.max(Some(self.table.gives(self.bound, &witness, self.key)));
        }
        Ok(if is_given.unwrap_or(self.bound.proof == Proof::Spelling) { loaded } else { Ok(None) })
    }
}

//! Runs `value` queries: each as it was written, and many to a round trip.

use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::session::{bytes, in_time};
use super::sql::{literal, quote, quote_table};
use super::{Error, Session};
use crate::change::Value;
use crate::rules::{BoundValue, Query};

const MAX_VALUE_BYTES: usize = 16 << 20;
/// Past this, a round trip's further values are left for the next.
const MAX_TRIP_BYTES: usize = 4 << 20;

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

    /// The value for each row, or for the first few if they are large. No row or NULL gives `None`.
    pub async fn load_values(
        &mut self,
        query: &Query,
        rows: &[(&BoundValue, Vec<Value<'_>>)],
        limit: Duration,
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.limit_time(limit).await?;
        let statements =
            Vec::from_iter(rows.iter().flat_map(|(bound, values)| statements(query, bound, values)));
        let mut results = in_time(self.conn.query_iter(statements.join(";"))).await?;
        let mut next = async || {
            let Some(row) = in_time(results.next()).await? else { return Ok(None) };
            if in_time(results.next()).await?.is_some() {
                return Err(Error::Failed("it returns more than one row; aggregate them into one".into()));
            }
            match bytes(&row, 0) {
                Some(value) if value.len() > MAX_VALUE_BYTES => {
                    Err(Error::Failed("it returns more than 16 MiB".into()))
                }
                value => Ok(value.map(<[u8]>::to_vec)),
            }
        };
        let (mut values, mut size) = (Vec::new(), 0);
        for (bound, _) in rows {
            let value = next().await?;
            let has_row = !bound.needs_row || next().await?.is_some();
            size += value.as_ref().map_or(0, Vec::len);
            values.push(value.filter(|_| has_row));
            if size > MAX_TRIP_BYTES {
                break;
            }
        }
        in_time(results.drop_result()).await.map(|()| values)
    }
}

fn statements(query: &Query, bound: &BoundValue, values: &[Value]) -> impl Iterator<Item = String> + use<> {
    let literal = |index: usize| literal(values[index], &bound.columns[index].kind);
    let row = bound.needs_row.then(|| {
        let has = (0..values.len())
            .map(|index| format!("{} <=> {}", quote(&bound.columns[index].name), literal(index)));
        format!(
            "SELECT 1 FROM {} WHERE {} LIMIT 1",
            quote_table(&bound.table),
            Vec::from_iter(has).join(" AND ")
        )
    });
    [query.fill(literal)].into_iter().chain(row)
}

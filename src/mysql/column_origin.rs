//! Asks which table columns a query's result comes from.

use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::session::in_time;
use super::{Error, Session};
use crate::change::TableName;
use crate::sql::{ColumnOrigin, Query};

const LOCK_WAIT: Duration = Duration::from_secs(5);

impl Session {
    /// The origins of the result's columns. Expressions have none, and are left out. The query is only
    /// prepared, so it reads no row.
    pub async fn column_origins(&mut self, query: &Query) -> Result<Vec<ColumnOrigin>, Error> {
        self.limit_time(LOCK_WAIT).await?;
        let statement = match in_time(self.conn.prep(query.fill(|_| "NULL".into()))).await {
            Err(Error::Failed(_) | Error::Denied { .. }) => return Ok(Vec::new()),
            statement => statement?,
        };
        let origins = Vec::from_iter(statement.columns().iter().map(|column| ColumnOrigin {
            name_in_result: column.name_str().into_owned(),
            table: TableName::new(column.schema_str(), column.org_table_str()),
            column: column.org_name_str().into_owned(),
        }));
        let is_of_table = |origin: &ColumnOrigin| !origin.table.db.is_empty() && !origin.column.is_empty();
        Ok(origins.into_iter().filter(is_of_table).collect())
    }
}

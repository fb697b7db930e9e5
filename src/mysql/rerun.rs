//! Runs an application's `SELECT` again, to see what it returns.

use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::session::{bytes, in_time};
use super::{Error, Session};
use crate::sql::quote;

const TIME_LIMIT: Duration = Duration::from_secs(2);
const MAX_ROWS: usize = 500;
const MAX_CELL_BYTES: usize = 256;

/// The first rows that a query returns.
#[derive(Debug, Default)]
pub struct ResultSet {
    pub columns: Vec<ResultColumn>,
    /// The start of each value as it is printed. `None` is NULL.
    pub rows: Vec<Vec<Option<Box<[u8]>>>>,
}

/// Where a column of a result comes from. Both names are empty for an expression.
#[derive(Debug)]
pub struct ResultColumn {
    /// What the query calls the column's table.
    pub table_alias: String,
    /// The column's name in that table.
    pub name: String,
}

impl Session {
    /// `None` if the server refuses the query, or it takes too long. The session can change no row, but the
    /// caller must rule out other effects, such as locks.
    pub async fn rerun(&mut self, database: Option<&str>, sql: &str) -> Result<Option<ResultSet>, Error> {
        self.limit_time(TIME_LIMIT).await?;
        let run = async {
            if let Some(database) = database {
                self.run(&format!("USE {}", quote(database))).await?;
            }
            self.run(&format!("SET sql_select_limit = {MAX_ROWS}")).await?;
            let mut result = in_time(self.conn.query_iter(sql)).await?;
            let column = |column: &mysql_async::Column| ResultColumn {
                table_alias: column.table_str().into(),
                name: column.org_name_str().into(),
            };
            let mut set =
                ResultSet { columns: result.columns_ref().iter().map(column).collect(), rows: Vec::new() };
            while let Some(row) = in_time(result.next()).await? {
                let cell =
                    |index| bytes(&row, index).map(|cell| cell[..cell.len().min(MAX_CELL_BYTES)].into());
                set.rows.extend((set.rows.len() < MAX_ROWS).then(|| (0..row.len()).map(cell).collect()));
            }
            Ok(set)
        };
        match run.await {
            Err(Error::Failed(_) | Error::Denied { .. }) => Ok(None),
            set => set.map(Some),
        }
    }
}

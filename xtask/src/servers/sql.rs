//! A blocking connection to MySQL.

use anyhow::{Context, Result};
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Opts};
use tokio::runtime::Runtime;

/// A blocking connection to MySQL, for tests and benchmarks.
pub struct Sql {
    conn: Option<Conn>,
    runtime: Runtime,
}

impl Sql {
    pub fn connect(options: impl Into<Opts>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { conn: Some(runtime.block_on(Conn::new(options))?), runtime })
    }

    /// Runs one statement or several, and returns the rows of the last.
    pub fn rows<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        let conn = self.conn.as_mut().expect("present until dropped");
        let query = async {
            let mut result = conn.query_iter(sql).await?;
            let mut rows = result.collect::<mysql_async::Row>().await?;
            while !result.is_empty() {
                rows = result.collect().await?;
            }
            result.drop_result().await?;
            anyhow::Ok(rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>()?)
        };
        self.runtime.block_on(query).with_context(|| sql.chars().take(500).collect::<String>())
    }

    /// Runs one statement or several, and ignores their rows.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.rows::<mysql_async::Row>(sql).map(drop)
    }

    /// The last row of a query, which must have one.
    pub fn value<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T> {
        self.rows(sql)?.pop().with_context(|| format!("no row for {sql}"))
    }
}

impl Drop for Sql {
    fn drop(&mut self) {
        if let Some(conn) = self.conn.take() {
            let _ = self.runtime.block_on(conn.disconnect());
        }
    }
}

//! Runs `SELECT`s that come from outside the adapter, and finds out what they would return.

use std::time::{Duration, Instant};

use mysql_async::consts::{ColumnFlags, ColumnType as Wire};
use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use super::join::{Joined, LISTS_PER_STATEMENT};
use super::session::{self, Flavor, fill_row, in_time, is_integer};
use super::{Error, Session};
use crate::change::{Column, ColumnKind, Row};
use crate::sql::{Query, quote};

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(5);
/// A query that reads no row takes less than this, unless it waits for a lock.
const DESCRIBE_MILLIS: u32 = 250;
/// A lock wait that timed out, a deadlock, and a statement's time limit on MariaDB and on MySQL.
const LOCK_ERRORS: [u16; 4] = [1205, 1213, 1969, 3024];

/// Where a lookup gives up.
#[derive(Clone, Copy)]
pub struct LookupLimits {
    /// For each hundred lists of literals.
    pub rows: usize,
    /// For one statement, in whole seconds.
    pub time: Duration,
}

impl LookupLimits {
    /// With the usual time limit.
    pub const fn of_rows(rows: usize) -> Self {
        Self { rows, time: TIME_LIMIT }
    }
}

/// A working server's answer to a statement.
pub(super) enum Answer {
    Rows {
        rows: Vec<mysql_async::Row>,
        columns: Vec<Column>,
    },
    /// The statement waited too long for a lock, and may work later.
    Locked,
    Refused {
        code: u16,
        error: Error,
    },
}

/// What a query would return, found out without reading a row.
pub enum Described {
    Columns(Vec<Column>),
    /// A table that it reads is locked, so nothing can be said yet.
    Locked,
    Fails(Error),
}

impl Session {
    /// Runs a statement that may well be refused. It is an error only if the server is unavailable.
    pub(super) async fn attempt(&mut self, sql: &str) -> Result<Answer, Error> {
        let answer = async {
            let result = self.conn.query_iter(sql).await?;
            let columns = result.columns_ref().iter().map(column_of);
            Ok(Answer::Rows { columns: columns.collect(), rows: result.collect_and_drop().await? })
        };
        match timeout(session::TIME_LIMIT, answer).await? {
            Err(mysql_async::Error::Server(error)) if LOCK_ERRORS.contains(&error.code) => Ok(Answer::Locked),
            Err(mysql_async::Error::Server(error)) => {
                match (error.code, mysql_async::Error::Server(error).into()) {
                    (code, error @ (Error::Failed(_) | Error::Denied { .. })) => {
                        Ok(Answer::Refused { code, error })
                    }
                    (_, error) => Err(error),
                }
            }
            other => Ok(other?),
        }
    }

    /// Only MariaDB can be told not to wait for a lock at all.
    pub(super) fn without_lock_wait(&self, sql: &str) -> String {
        match self.flavor {
            Flavor::Mariadb => format!("SET STATEMENT lock_wait_timeout = 0 FOR {sql}"),
            Flavor::Mysql => sql.to_owned(),
        }
    }

    /// `rest` follows `SELECT`. On MySQL, a statement that takes over `millis` counts as locked.
    pub(super) async fn select_unless_locked(&mut self, rest: &str, millis: u32) -> Result<Answer, Error> {
        self.attempt(&self.without_lock_wait(&format!("SELECT /*+ MAX_EXECUTION_TIME({millis}) */ {rest}")))
            .await
    }

    /// Finds out which columns the query returns, with NULL for its parameters.
    pub async fn describe(&mut self, query: &Query) -> Result<Described, Error> {
        let rest = format!("* FROM ({}) found LIMIT 0", query.fill(|_| "NULL".into()));
        Ok(match self.select_unless_locked(&rest, DESCRIBE_MILLIS).await? {
            Answer::Rows { columns, .. } => Described::Columns(columns),
            Answer::Locked => Described::Locked,
            Answer::Refused { error, .. } => Described::Fails(error),
        })
    }

    /// Runs the query for each list of literals. `each` gets the list's number and a row of its result, and
    /// returns whether it wants more. Returns false if it did not, or if there are too many rows.
    pub async fn look_up(
        &mut self,
        query: &Query,
        columns: &[Column],
        literals: &[Vec<String>],
        limits: LookupLimits,
        mut each: impl FnMut(usize, &Row) -> bool,
    ) -> Result<bool, Error> {
        self.limit_time(limits.time).await?;
        let (mut done, mut wants_more) = (0, true);
        while wants_more && let Some(batch) = literals[done..].chunks(self.batch_size(query)).next() {
            let (limit, mut count) = (limits.rows * batch.len().div_ceil(LISTS_PER_STATEMENT), 0);
            let each = |number, row: &Row| {
                count += 1;
                wants_more = wants_more && count <= limit && each(done + number, row);
            };
            let started = Instant::now();
            self.look_up_batch(query, columns, batch, limit + 1, each).await?;
            self.note_batch(query, batch.len(), started.elapsed());
            done += batch.len();
        }
        Ok(wants_more)
    }

    /// Runs one statement, for `limit` rows at most. If the join fails halfway, rows come again.
    async fn look_up_batch(
        &mut self,
        query: &Query,
        columns: &[Column],
        literals: &[Vec<String>],
        limit: usize,
        mut each: impl FnMut(usize, &Row),
    ) -> Result<(), Error> {
        // As text, since a UNION would change some types, and with them how values are printed.
        let printed = columns.iter().map(|column| format!("CONCAT(found.{}), ", quote(&column.name)));
        let printed = String::from_iter(printed);
        let mut each = |row: &Row, width: usize| {
            if let Some(number) = row.number(width - 1) {
                each(number, row);
            }
        };
        if let Some(joined) = self.join(query, literals).await? {
            let sql = format!("SELECT {printed}{} FROM {} LIMIT {limit}", Joined::NUMBER, joined.tables());
            match self.each_row(&sql, &mut each).await {
                // The query as it was written may still work.
                Err(Error::Failed(_) | Error::Denied { .. }) => {}
                other => return other,
            }
        }
        let select = |(number, list): (usize, &Vec<String>)| {
            format!("SELECT {printed}{number} FROM ({}) found", query.fill(|index| list[index].clone()))
        };
        let selects = Vec::from_iter(literals.iter().enumerate().map(select));
        self.each_row(&format!("{} LIMIT {limit}", selects.join(" UNION ALL ")), each).await
    }

    /// Calls `each` with every row of the query's result. The server ends the query after a few seconds,
    /// since one on a column with no index scans its whole table.
    pub async fn select(&mut self, sql: &str, mut each: impl FnMut(&Row)) -> Result<(), Error> {
        self.limit_time(TIME_LIMIT).await?;
        self.each_row(sql, |row, _| each(row)).await
    }

    /// Calls `each` with every row of the result and its number of columns, under the time limit set last.
    pub async fn each_row(&mut self, sql: &str, mut each: impl FnMut(&Row, usize)) -> Result<(), Error> {
        let (mut result, mut row) = (in_time(self.conn.query_iter(sql)).await?, Row::default());
        while let Some(found) = in_time(result.next()).await? {
            fill_row(&mut row, &found, found.len());
            each(&row, found.len());
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

fn column_of(column: &mysql_async::Column) -> Column {
    // Bytes, and text with a binary collation, have the flag. The server says no more of the collation.
    let loose_collation =
        column.column_type().is_character_type() && !column.flags().contains(ColumnFlags::BINARY_FLAG);
    let is_timestamp = column.column_type() == Wire::MYSQL_TYPE_TIMESTAMP;
    Column { loose_collation, is_timestamp, ..Column::new(column.name_str(), kind_of(column)) }
}

fn kind_of(column: &mysql_async::Column) -> ColumnKind {
    match column.column_type() {
        _ if column.flags().intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) => ColumnKind::Free,
        _ if is_integer(column) => ColumnKind::Integer,
        Wire::MYSQL_TYPE_YEAR => ColumnKind::Integer,
        Wire::MYSQL_TYPE_NEWDECIMAL => ColumnKind::Decimal,
        Wire::MYSQL_TYPE_DATE => ColumnKind::Date,
        Wire::MYSQL_TYPE_DATETIME | Wire::MYSQL_TYPE_TIMESTAMP => ColumnKind::DateTime,
        _ => ColumnKind::Free,
    }
}

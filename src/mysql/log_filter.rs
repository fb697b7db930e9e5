//! `binlog_do_db` and `binlog_ignore_db`, which keep databases out of the log.

use std::collections::BTreeSet;

use super::binlog::rowless_since_start;
use super::session::LogStatus;
use super::{Error, Session};
use crate::change::{ColumnKind, Value};
use crate::config::{self, Findings};
use crate::sql::literal;

impl Session {
    /// Reports the server's log filters, as problems if they hide one of these databases.
    pub async fn check_log_filters(
        &mut self,
        place: &config::Mysql,
        databases: &BTreeSet<String>,
    ) -> Result<Findings, Error> {
        let status = self.log_status().await?;
        let ignore_case = self.ignore_case;
        let framed =
            |names: &str| format!(",{},", if ignore_case { names.to_lowercase() } else { names.into() });
        let lists = |list: &str, db: &str| framed(list).contains(&framed(db));
        let mut findings = Findings::default();
        if !(status.only_dbs.is_empty() && status.ignored_dbs.is_empty()) {
            findings.warnings.add(
                place,
                "a log filter is set, so a TRUNCATE or ALTER is not logged if its session USEs a \
                 filtered database, or none; remove binlog_do_db and binlog_ignore_db",
            );
        }
        for db in databases {
            if !status.only_dbs.is_empty() && !lists(&status.only_dbs, db) {
                findings.problems.add(
                    place,
                    format!(
                        "binlog_do_db keeps the database {db:?} out of the log; add it, or remove the filter"
                    ),
                );
            } else if status.only_dbs.is_empty() && lists(&status.ignored_dbs, db) {
                findings.problems.add(
                    place,
                    format!(
                        "binlog_ignore_db keeps the database {db:?} out of the log; remove it from the filter"
                    ),
                );
            }
        }
        if status.only_dbs.contains(',') {
            findings.warnings.add(place, one_line_advice(&status.only_dbs));
        }
        Ok(findings)
    }
}

/// The server prints `a,b` for two databases, and for one whose name has a comma.
fn one_line_advice(dbs: &str) -> String {
    format!(
        "binlog_do_db logs none of {dbs:?} if they are on one line; \
         give each a line of its own, or remove the filter"
    )
}

impl Session {
    /// A warning if several databases are listed, one has been written to since the server started,
    /// and no row has been logged. A write that changes nothing looks the same, until the first row comes.
    pub async fn unlogged_writes(&mut self) -> Result<Option<String>, Error> {
        let LogStatus { end, only_dbs, .. } = self.log_status().await?;
        if !only_dbs.contains(',') {
            return Ok(None);
        }
        let Some(started) = rowless_since_start(self.connect_again().await?, &end).await? else {
            return Ok(None);
        };
        self.run("/*!80000 SET information_schema_stats_expiry = 0 */").await?;
        let sql = format!(
            "SELECT 1 FROM information_schema.TABLES WHERE FIND_IN_SET(TABLE_SCHEMA, {}) \
             AND ENGINE = 'InnoDB' AND UPDATE_TIME >= FROM_UNIXTIME({started}) LIMIT 1",
            literal(Value::Known(only_dbs.as_bytes()), &ColumnKind::Free)
        );
        let is_written = !self.rows::<u8>(&sql).await?.is_empty();
        Ok((is_written && self.log_end().await?.point() == end.point()).then(|| {
            format!("tables have been written to, and the log has no row yet: {}", one_line_advice(&only_dbs))
        }))
    }
}

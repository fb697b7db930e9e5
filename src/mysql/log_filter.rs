//! `binlog_do_db` and `binlog_ignore_db`, which keep databases out of the log.

use super::binlog::rowless_since_start;
use super::{Catalog, Error, Session, literal};
use crate::change::{ColumnKind, Value};
use crate::config::{self, Findings};

impl Catalog {
    /// The server's log filters, if they hide a table that rules depend on.
    pub async fn check_log_filters(&mut self, place: &config::Mysql) -> Result<Findings, Error> {
        let status = self.session.log_status().await?;
        let ignore_case = self.session.ignore_case;
        let framed =
            |names: &str| format!(",{},", if ignore_case { names.to_lowercase() } else { names.into() });
        let lists = |list: &str, db: &str| framed(list).contains(&framed(db));
        let Findings { mut problems, mut warnings, .. } = Findings::default();
        if !(status.only_dbs.is_empty() && status.ignored_dbs.is_empty()) {
            warnings.add(
                place,
                "a log filter is set, so a TRUNCATE or ALTER is not logged if its session USEs a \
                 filtered database, or none; remove binlog_do_db and binlog_ignore_db",
            );
        }
        for db in self.databases() {
            if !status.only_dbs.is_empty() && !lists(&status.only_dbs, db) {
                problems.add(
                    place,
                    format!(
                        "binlog_do_db keeps the database {db:?} out of the log; add it, or remove the filter"
                    ),
                );
            } else if status.only_dbs.is_empty() && lists(&status.ignored_dbs, db) {
                problems.add(
                    place,
                    format!(
                        "binlog_ignore_db keeps the database {db:?} out of the log; remove it from the filter"
                    ),
                );
            }
        }
        // The server prints `a,b` for two databases, and for one whose name has a comma.
        if status.only_dbs.contains(',') {
            let advice = format!(
                "binlog_do_db = {:?} on one line logs none of these databases; \
                 give each a line of its own, or remove the filter",
                status.only_dbs
            );
            if has_unlogged_writes(&mut self.session, &status.only_dbs).await? {
                problems.add(place, format!("rows have changed and the log has none of them: {advice}"));
            } else {
                warnings.add(place, advice);
            }
        }
        Ok(Findings { problems, warnings, ..Findings::default() })
    }
}

/// Whether these databases have been written to since the server started, and no row has been logged.
async fn has_unlogged_writes(session: &mut Session, dbs: &str) -> Result<bool, Error> {
    let end = session.log_end().await?;
    let Some(started) = rowless_since_start(session.twin().await?, &end).await? else { return Ok(false) };
    session.run("/*!80000 SET information_schema_stats_expiry = 0 */").await?;
    let sql = format!(
        "SELECT 1 FROM information_schema.TABLES WHERE FIND_IN_SET(TABLE_SCHEMA, {}) \
         AND ENGINE = 'InnoDB' AND UPDATE_TIME >= FROM_UNIXTIME({started}) LIMIT 1",
        literal(Value::Known(dbs.as_bytes()), &ColumnKind::Free)
    );
    let is_written = !session.rows::<u8>(&sql).await?.is_empty();
    Ok(is_written && session.log_end().await?.point() == end.point())
}

//! The server's state that its log does not show.

use std::collections::BTreeSet;

use super::session::{Flavor, unexpected};
use super::visibility::HIDDEN;
use super::{Error, Replication, Session};
use crate::change::{Gtids, LogEnd, SourceState};

/// A moment in winter and one in summer, as new sessions print them. A zone's name would not do: the
/// system's changes twice a year.
const TIME_ZONE: &str = "CONCAT_WS(' ', CONVERT_TZ('2026-01-15', '+00:00', @@GLOBAL.time_zone), \
                         CONVERT_TZ('2026-07-15', '+00:00', @@GLOBAL.time_zone))";

/// The sessions that have run the first lines of a dump from a server with GTIDs.
const DUMP_SESSIONS: &str = "SELECT THREAD_ID FROM performance_schema.user_variables_by_thread \
                             WHERE VARIABLE_NAME = 'MYSQLDUMP_TEMP_LOG_BIN'";

/// `ER_CANT_SET_GTID_PURGED_DUE_SETS_CONSTRAINTS`: the server already has some of a dump's GTIDs.
const GTID_PURGED_REFUSED: u16 = 3546;

/// The server's state at one moment.
pub struct Probe {
    pub state: SourceState,
    pub replication: Replication,
    /// Where the log ended after the rest was read.
    pub end: LogEnd,
}

/// The client sessions that may be writing with the log turned off, by their thread ids.
#[derive(Default)]
pub struct UnloggedSessions {
    /// Those that are restoring the output of `mysqldump`.
    pub restores: BTreeSet<u64>,
    /// Others that are not idle.
    pub others: BTreeSet<u64>,
}

/// Counts since the server's start that show a `mysql --force` of a dump whose GTIDs the server refused.
#[derive(Clone, Copy)]
pub struct RestoreCounters {
    refused_gtid_sets: u64,
    /// `CREATE TABLE` and `LOCK TABLES`, which a dump runs before each table's rows.
    table_statements: u64,
}

impl RestoreCounters {
    /// Without `--force`, the client stops at the refusal and touches no table.
    pub fn show_forced_restore_since(self, before: Self) -> bool {
        self.refused_gtid_sets > before.refused_gtid_sets && self.table_statements > before.table_statements
    }
}

impl Session {
    pub async fn probe(&mut self) -> Result<Probe, Error> {
        let sql = format!("SELECT @@GLOBAL.read_only, {TIME_ZONE}, {}", self.unlogged_expression());
        let (read_only, time_zone, purged): (String, String, String) = self.row(&sql).await?;
        let replication = self.replication(!["0", "OFF"].contains(&read_only.as_str())).await?;
        let state = SourceState {
            server: self.server.clone(),
            address: self.config.address(),
            group: replication.group.clone(),
            peers: replication.sources.clone(),
            is_replica: replication.applies_others_writes,
            time_zone,
            purged: Gtids::parse(&purged).ok_or_else(|| unexpected(&sql))?,
        };
        Ok(Probe { state, replication, end: self.log_end().await? })
    }

    /// Whether a session is replaying a dump with the log turned off. It reads the variables of such sessions
    /// only, so it costs far less than [`Self::unlogged_sessions`].
    pub async fn is_restoring_dump(&mut self) -> Result<bool, Error> {
        for thread in self.rows_unless::<u64>(DUMP_SESSIONS, &HIDDEN).await?.unwrap_or_default() {
            let sql = format!(
                "SELECT VARIABLE_VALUE FROM performance_schema.variables_by_thread \
                 WHERE THREAD_ID = {thread} AND VARIABLE_NAME = 'sql_log_bin'"
            );
            if self.rows_unless::<String>(&sql, &HIDDEN).await?.is_some_and(|values| values == ["OFF"]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` where `performance_schema` does not show them. MariaDB's dumps leave the log on.
    pub async fn restore_counters(&mut self) -> Result<Option<RestoreCounters>, Error> {
        if self.flavor == Flavor::Mariadb {
            return Ok(None);
        }
        let statements = |name| {
            format!(
                "(SELECT COUNT_STAR FROM performance_schema.events_statements_summary_global_by_event_name \
                 WHERE EVENT_NAME = 'statement/sql/{name}')"
            )
        };
        let sql = format!(
            "SELECT SUM_ERROR_RAISED, COALESCE({} + {}, 0) \
             FROM performance_schema.events_errors_summary_global_by_error \
             WHERE ERROR_NUMBER = {GTID_PURGED_REFUSED}",
            statements("create_table"),
            statements("lock_tables")
        );
        let row = self.rows_unless(&sql, &HIDDEN).await?.unwrap_or_default().pop();
        Ok(row.map(|(refused_gtid_sets, table_statements)| RestoreCounters {
            refused_gtid_sets,
            table_statements,
        }))
    }

    /// Empty where `performance_schema` does not show them.
    pub async fn unlogged_sessions(&mut self) -> Result<UnloggedSessions, Error> {
        let mut sessions = UnloggedSessions::default();
        let sql = format!(
            "SELECT THREAD_ID, PROCESSLIST_COMMAND = 'Sleep' AND PROCESSLIST_TIME > 1, THREAD_ID IN ({DUMP_SESSIONS}) \
             FROM performance_schema.threads JOIN performance_schema.variables_by_thread USING (THREAD_ID) \
             WHERE NAME = 'thread/sql/one_connection' AND VARIABLE_NAME = 'sql_log_bin' AND VARIABLE_VALUE = 'OFF'"
        );
        let rows = self.rows_unless::<(u64, Option<bool>, bool)>(&sql, &HIDDEN).await?;
        for (thread, is_idle, is_restore) in rows.unwrap_or_default() {
            if is_restore {
                sessions.restores.insert(thread);
            } else if is_idle != Some(true) {
                sessions.others.insert(thread);
            }
        }
        Ok(sessions)
    }
}

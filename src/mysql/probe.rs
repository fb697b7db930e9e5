//! The server's state that its log does not show.

use std::collections::BTreeSet;

use super::session::unexpected;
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

/// One look at the server.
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

    /// Whether a session that is still open has replayed a dump. It costs far less than [`Self::unlogged_sessions`].
    pub async fn has_restored_dump(&mut self) -> Result<bool, Error> {
        let rows = self.rows_unless::<u64>(&format!("{DUMP_SESSIONS} LIMIT 1"), &HIDDEN).await?;
        Ok(rows.is_some_and(|rows| !rows.is_empty()))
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

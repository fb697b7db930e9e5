//! The general log, in which the server records each statement that it receives.

use std::collections::HashMap;

use super::session::Flavor;
use super::{Error, Session};
use crate::change::Value;
use crate::sql::name_literal;

/// The log's table keeps each time in the zone of the session that caused it. No two zones differ by more.
const MAX_ZONE_HOURS: u32 = 27;

/// Whether the general log is on, and where it goes.
pub struct GeneralLogSettings {
    pub is_on: bool,
    /// The value of `log_output`, such as `FILE,TABLE`.
    pub output: String,
}

/// A row of `mysql.general_log`.
pub struct LogRow<'a> {
    /// Microseconds since the Unix epoch by the server's clock, but off by the time zone of the row's session.
    pub time: i64,
    pub connection: u64,
    /// Such as `Query`, `Execute` or `Init DB`.
    pub command: &'a [u8],
    pub argument: &'a [u8],
}

impl Session {
    pub async fn general_log_settings(&mut self) -> Result<GeneralLogSettings, Error> {
        let (is_on, output) = self.row("SELECT @@global.general_log, @@global.log_output").await?;
        Ok(GeneralLogSettings { is_on, output })
    }

    /// Fails unless this account may read the log. Returns the server's time, in seconds since the Unix epoch.
    pub async fn try_general_log(&mut self) -> Result<u64, Error> {
        self.run("SELECT 1 FROM mysql.general_log LIMIT 0").await?;
        self.row("SELECT UNIX_TIMESTAMP()").await
    }

    /// Runs a statement that does nothing, and that the log shows as `DO 0 /* text */`.
    pub async fn log_marker(&mut self, text: &str) -> Result<(), Error> {
        self.run(&format!("DO 0 /* {text} */")).await
    }

    /// How many `SELECT`s the server has run since it started, of which this is none.
    pub async fn select_count(&mut self) -> Result<u64, Error> {
        Ok(self.row::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Com_select'").await?.1)
    }

    /// The current database of each connection that this account can see.
    pub async fn connection_databases(&mut self) -> Result<HashMap<u64, String>, Error> {
        let sql = match self.flavor {
            // Unlike the process list, this needs no PROCESS privilege.
            Flavor::Mysql => "SELECT processlist_id, processlist_db FROM performance_schema.threads",
            Flavor::Mariadb => "SELECT id, db FROM information_schema.processlist",
        };
        let rows = match self.rows::<(Option<u64>, Option<String>)>(sql).await {
            Err(Error::Denied { .. } | Error::Failed(_)) => Vec::new(),
            rows => rows?,
        };
        Ok(rows.into_iter().filter_map(|(connection, db)| connection.zip(db)).collect())
    }

    /// Calls `each` with the log's rows in the order in which they were written: at least those since `start`,
    /// which is in seconds since the Unix epoch.
    pub async fn read_general_log(&mut self, start: u64, mut each: impl FnMut(LogRow)) -> Result<(), Error> {
        let commands = ["Query", "Execute", "Connect", "Init DB", "Change user", "Quit"].map(name_literal);
        let sql = format!(
            "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', event_time), thread_id, command_type, argument \
             FROM mysql.general_log WHERE event_time >= FROM_UNIXTIME({start}) - INTERVAL {MAX_ZONE_HOURS} HOUR \
             AND BINARY command_type IN ({})",
            commands.join(", ")
        );
        // A limit of 0 is none. Results come as the bytes that the server has, since a statement may have any.
        self.limit_time(std::time::Duration::ZERO).await?;
        self.run("SET character_set_results = NULL").await?;
        self.each_row(&sql, |row, _| {
            if let (Some(time), Some(connection), Value::Known(command), Value::Known(argument)) =
                (row.number(0), row.number(1), row.get(2), row.get(3))
            {
                each(LogRow { time: time as i64, connection: connection as u64, command, argument });
            }
        })
        .await?;
        self.run("SET character_set_results = utf8mb4").await
    }
}

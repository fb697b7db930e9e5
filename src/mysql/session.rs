//! A connection on which every call has a time limit.

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::consts::ColumnType as Wire;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, OptsBuilder, Row};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Error;
use crate::change::{self, LogEnd, Value};
use crate::config;
use crate::sql::Query;

/// How long any one call to the server may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(10);
pub(super) const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "performance_schema", "sys", "mysql"];
/// How long [`Reconnecting`] reuses a session.
const MAX_AGE: Duration = Duration::from_secs(2);

/// Which of the two server families this is. They differ in SQL, GTIDs and log events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mysql,
    Mariadb,
}

/// A connection to the server for queries. Each call on it has a time limit.
pub struct Session {
    pub(super) config: config::Mysql,
    pub(super) conn: Conn,
    pub(super) flavor: Flavor,
    /// The server's own version. The handshake may have a proxy's.
    pub(super) version: (u16, u16, u16),
    /// Tells this server from another at the same address.
    pub(super) server: String,
    /// Whether table names ignore case.
    pub(super) ignore_case: bool,
    /// The time limit for statements that was last set on the server.
    statement_limit: Option<Duration>,
    /// Cached once it has been asked for.
    pub(super) lacks_commit_tracking: Option<bool>,
    /// For each query that has been asked about, how many rows a join should take. `None` if it may not be one.
    pub(super) join_sizes: HashMap<Query, Option<usize>>,
}

/// The end of the log, and the filters that decide what gets into it.
pub(super) struct LogStatus {
    pub end: LogEnd,
    pub only_dbs: String,
    pub ignored_dbs: String,
}

impl Session {
    pub async fn open(config: &config::Mysql) -> Result<Self, Error> {
        let options = OptsBuilder::from_opts(config.options.clone())
            .prefer_socket(false)
            // Only a pool would use it, and without one the library spends a round trip to ask.
            .wait_timeout(Some(0))
            // An update's event holds its row twice, whatever the server lets clients send.
            .max_allowed_packet(Some(1 << 30));
        let with_password = |password| in_time(Conn::new(options.clone().pass(Some(password))));
        let conn = match &config.password_file {
            Some(file) => file.log_in(with_password, |error| matches!(error, Error::Denied { .. })).await?,
            None => in_time(Conn::new(options)).await?,
        };
        let mut session = Self {
            config: config.clone(),
            conn,
            flavor: Flavor::Mysql,
            version: (0, 0, 0),
            server: String::new(),
            ignore_case: false,
            statement_limit: None,
            lacks_commit_tracking: None,
            join_sizes: HashMap::new(),
        };
        session
            .run(
                "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, lock_wait_timeout = 10, \
                 sql_select_limit = 18446744073709551615, group_concat_max_len = 33554432",
            )
            .await?;
        let (version, lower_case): (String, u8) =
            session.row("SELECT VERSION(), @@lower_case_table_names").await?;
        // Whatever a lookup calls, it writes nothing. Whatever the server's default, it reads only commits.
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY").await?;
        session.ignore_case = lower_case != 0;
        session.version = parse_version(&version).ok_or_else(|| unexpected("SELECT VERSION()"))?;
        if version.contains("MariaDB") {
            session.flavor = Flavor::Mariadb;
        } else {
            // The log has a generated primary key whether or not it is shown.
            session.run("/*!80030 SET show_gipk_in_create_table_and_information_schema = ON */").await?;
        }
        session.server = session.read_identity().await?;
        Ok(session)
    }

    /// Whether the server's table names ignore case.
    pub fn ignores_case(&self) -> bool {
        self.ignore_case
    }

    /// Connects again if the connection is dead, but only to the same server.
    pub async fn revive(&mut self) -> Result<(), Error> {
        if self.run("DO 0").await.is_err() {
            self.reconnect().await?;
        }
        Ok(())
    }

    /// Replaces the connection with another to the same server.
    pub async fn reconnect(&mut self) -> Result<(), Error> {
        *self = self.connect_again().await?;
        Ok(())
    }

    /// Another connection to the same server.
    pub(super) async fn connect_again(&self) -> Result<Self, Error> {
        let other = Self::open(&self.config).await?;
        self.expect_server(&other.server)?;
        Ok(other)
    }

    pub(super) fn expect_server(&self, server: &str) -> Result<(), Error> {
        if self.server == server {
            Ok(())
        } else {
            Err(Error::Unavailable("the address leads to more than one server".into()))
        }
    }

    /// Has the server itself end statements that take longer than the limit, which counts in whole seconds.
    pub(super) async fn limit_time(&mut self, limit: Duration) -> Result<(), Error> {
        if self.statement_limit.replace(limit) == Some(limit) {
            return Ok(());
        }
        let seconds = limit.as_secs();
        let setting = match self.flavor {
            Flavor::Mysql => format!("max_execution_time = {seconds}000"),
            Flavor::Mariadb => format!("max_statement_time = {seconds}"),
        };
        self.run(&format!("SET {setting}, lock_wait_timeout = {seconds}")).await
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<(), Error> {
        in_time(self.conn.query_drop(sql)).await
    }

    pub(super) async fn rows<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>, Error> {
        Ok(self.rows_unless(sql, &[]).await?.unwrap_or_default())
    }

    /// `None` if the server answers with one of the error codes.
    pub(super) async fn rows_unless<T: FromRow>(
        &mut self,
        sql: &str,
        codes: &[u16],
    ) -> Result<Option<Vec<T>>, Error> {
        match timeout(TIME_LIMIT, self.conn.query::<Row, _>(sql)).await? {
            Err(mysql_async::Error::Server(error)) if codes.contains(&error.code) => Ok(None),
            rows => rows?
                .into_iter()
                .map(|row| T::from_row_opt(row).map_err(|_| unexpected(sql)))
                .collect::<Result<_, _>>()
                .map(Some),
        }
    }

    pub(super) async fn row<T: FromRow>(&mut self, sql: &str) -> Result<T, Error> {
        self.rows(sql).await?.pop().ok_or_else(|| unexpected(sql))
    }

    pub async fn log_end(&mut self) -> Result<LogEnd, Error> {
        Ok(self.log_status().await?.end)
    }

    pub(super) async fn log_status(&mut self) -> Result<LogStatus, Error> {
        let renamed = self.flavor == Flavor::Mysql && self.version >= (8, 2, 0);
        let sql = if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let row: Row = self.row(sql).await?;
        let end = LogEnd {
            server: self.server.clone(),
            file: text(&row, 0),
            offset: text(&row, 1).parse().map_err(|_| unexpected(sql))?,
        };
        Ok(LogStatus { end, only_dbs: text(&row, 2), ignored_dbs: text(&row, 3) })
    }
}

/// The numbers at the start of a text such as `8.4.2-log`.
fn parse_version(text: &str) -> Option<(u16, u16, u16)> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}

pub(super) async fn in_time<T>(call: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Error> {
    Ok(timeout(TIME_LIMIT, call).await??)
}

/// A column of a result as it is printed, unless it is NULL or missing.
pub(super) fn bytes(row: &Row, index: usize) -> Option<&[u8]> {
    match row.as_ref(index) {
        Some(mysql_async::Value::Bytes(bytes)) => Some(bytes),
        _ => None,
    }
}

pub(super) fn is_integer(column: &mysql_async::Column) -> bool {
    use Wire::{MYSQL_TYPE_INT24, MYSQL_TYPE_LONG, MYSQL_TYPE_LONGLONG, MYSQL_TYPE_SHORT, MYSQL_TYPE_TINY};
    [MYSQL_TYPE_TINY, MYSQL_TYPE_SHORT, MYSQL_TYPE_INT24, MYSQL_TYPE_LONG, MYSQL_TYPE_LONGLONG]
        .contains(&column.column_type())
}

/// Puts the first columns of a result into the slots of a row.
pub(super) fn fill_row(row: &mut change::Row, found: &Row, slots: usize) {
    row.reset(slots);
    (0..slots).for_each(|slot| row.set(slot, bytes(found, slot).map_or(Value::Null, Value::Known)));
}

/// A column of a result as text; empty if it is NULL or missing.
pub(super) fn text(row: &Row, index: usize) -> String {
    String::from_utf8_lossy(bytes(row, index).unwrap_or_default()).into_owned()
}

/// Like [`text`], but finds the column by its name.
pub(super) fn text_named(row: &Row, name: &str) -> String {
    let index = row.columns_ref().iter().position(|column| column.name_str() == name);
    index.map(|index| text(row, index)).unwrap_or_default()
}

pub(super) fn unexpected(sql: &str) -> Error {
    Error::Unavailable(format!("unexpected answer to {:?}", sql.chars().take(60).collect::<String>()))
}

/// A session that is opened when it is needed, and again after any failure. It is not kept for long:
/// after a switchover the old primary may keep its connections, while the address leads elsewhere.
pub struct Reconnecting {
    config: config::Mysql,
    session: Mutex<Option<(Session, Instant)>>,
}

impl Reconnecting {
    pub fn new(config: &config::Mysql) -> Self {
        Self { config: config.clone(), session: Mutex::default() }
    }

    pub async fn with<T>(
        &self,
        call: impl AsyncFnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut kept = self.session.lock().await;
        let (mut session, opened) = match kept.take().filter(|(_, opened)| opened.elapsed() < MAX_AGE) {
            Some(young) => young,
            None => (Session::open(&self.config).await?, Instant::now()),
        };
        let answer = call(&mut session).await?;
        *kept = Some((session, opened));
        Ok(answer)
    }
}

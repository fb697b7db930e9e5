//! A query event: its text as UTF-8, read under the `sql_mode` that it ran with.

use mysql_async::binlog::StatusVarKey;
use mysql_async::binlog::events::{QueryEvent, StatusVarVal};

use super::cursor::Cursor;
use super::event::Event;
use crate::mysql::{Encodings, Error, Session};
use crate::sql::{Mode, Statement};

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

/// A statement in the log, with the session settings that decide how its text is read.
pub struct LoggedStatement {
    sql: Vec<u8>,
    db: String,
    mode: Mode,
    collation: Option<u16>,
}

/// Whether the event is a plain `BEGIN`. Most query events are, and need no more parsing.
pub fn is_begin(event: &Event) -> bool {
    /// The fixed part has the length of the database's name here, and ends with that of the status variables.
    const NAME_LENGTH_AT: usize = 8;
    let text = || {
        let mut data = Cursor(event.data().get(NAME_LENGTH_AT..)?);
        let (name_length, _error_code) = (data.byte()?, data.take(2)?);
        data.prefixed(2)?;
        data.take(name_length.into()).map(|_| data.0)
    };
    text() == Some(b"\0BEGIN")
}

impl LoggedStatement {
    pub(super) fn parse(event: &Event, compressed: bool) -> Option<Self> {
        let query: QueryEvent = event.read_event().ok()?;
        let sql = if compressed { Cursor(query.query_raw()).inflate()? } else { query.query_raw().to_vec() };
        let variables = query.status_vars();
        let mode = variables.get_status_var(StatusVarKey::SqlMode).map_or(0, |variable| {
            match variable.get_value() {
                Ok(StatusVarVal::SqlMode(mode)) => mode.0,
                _ => 0,
            }
        });
        let collation =
            variables.get_status_var(StatusVarKey::Charset).and_then(|variable| match variable.get_value() {
                Ok(StatusVarVal::Charset { charset_client, .. }) => Some(charset_client),
                _ => None,
            });
        let mode = Mode {
            ansi_quotes: mode & ANSI_QUOTES != 0,
            no_backslash_escapes: mode & NO_BACKSLASH_ESCAPES != 0,
        };
        Some(Self { sql, db: query.schema().into_owned(), mode, collation })
    }

    /// Every way to read the statement. The text is in the client's character set, unless the
    /// server wrote it anew in UTF-8, as it does for DROP TABLE; the event does not say which.
    pub(super) async fn readings(
        &self,
        encodings: &mut Encodings,
        session: &mut Session,
    ) -> Result<Vec<Statement>, Error> {
        let recognise = |sql: &[u8]| Statement::recognise(&String::from_utf8_lossy(sql), &self.db, self.mode);
        if self.sql.is_ascii() {
            return Ok(vec![recognise(&self.sql)]);
        }
        let mut converted = Vec::new();
        let charset = encodings.charset_of_collation(session, self.collation.unwrap_or(0)).await?;
        let mut readings = match charset.and_then(|charset| charset.decode(&self.sql, &mut converted)) {
            Some(()) => vec![recognise(&converted)],
            None => Vec::new(),
        };
        readings.extend(str::from_utf8(&self.sql).is_ok().then(|| recognise(&self.sql)));
        readings.dedup();
        Ok(if readings.is_empty() { vec![Statement::Unknown] } else { readings })
    }
}

/// Whether a GTID event of MariaDB's begins an ALTER that changes nothing. Under `binlog_alter_two_phase`,
/// the statement is logged when it starts, and again when it commits or is rolled back.
pub fn begins_void_alter(gtid: &[u8]) -> bool {
    const FLAGS_AT: usize = 12;
    const HAS_COMMIT_ID: u8 = 2;
    const IS_XA: u8 = 64 | 128;
    const STARTS_OR_ROLLS_BACK_ALTER: u8 = 2 | 8;
    let Some(flags) = gtid.get(FLAGS_AT).filter(|flags| *flags & IS_XA == 0) else { return false };
    let extra_flags = gtid.get(FLAGS_AT + if flags & HAS_COMMIT_ID == 0 { 1 } else { 9 });
    extra_flags.is_some_and(|flags| flags & STARTS_OR_ROLLS_BACK_ALTER != 0)
}

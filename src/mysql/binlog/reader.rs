//! Reads the binary log event by event, and keeps track of transactions, positions and GTIDs.

use std::sync::Arc;
use std::time::Duration;

use super::event::{Condition, Event, Kind, MariadbGtid, RowsFormat, commit_time, mysql_gtid};
use super::gtid_tracker::GtidTracker;
use super::layout::table_id;
use super::statement::{LoggedStatement, begins_void_alter, is_begin};
use super::stream::{Stream, gtids_so_far};
use crate::change::{Origin, Position, Xid};
use crate::config;
use crate::mysql::{Encodings, Error, Session, check_settings};
use crate::sql::Statement;

/// What one event of the log means to whoever follows it.
pub enum LogItem {
    /// A transaction starts.
    Begin {
        /// When it was committed, since 1970.
        committed: Duration,
        /// Its name, if the event itself says that it is an XA transaction.
        xa: Option<Xid>,
    },
    /// Says which table the rows with this id belong to. See [`super::TableMap::parse`].
    TableMap { table_id: u64 },
    /// A large row event comes next. [`LogReader::discard_rows`] saves keeping it in memory.
    RowsPreview { table_id: Option<u64> },
    /// Changed rows of one table. See [`super::RawRows`].
    Rows { table_id: u64, format: RowsFormat },
    /// SQL text, which must be passed to [`LogReader::parse_statement`].
    Statement(Box<LoggedStatement>),
    /// `LOAD DATA` that was logged without its rows.
    Load,
    /// A transaction ends. An XA transaction may only be prepared, and not yet committed.
    End { is_committed: bool },
    /// The end of a compressed transaction, some of whose events could not be read.
    UnreadableTransaction,
    /// An event that can't be understood, and so may have changed anything.
    Unreadable,
    /// An event that changes nothing.
    Nothing,
}

/// Where the last event stands in its transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TransactionState {
    Closed,
    /// After a GTID, which one statement or a `BEGIN` follows.
    Statement,
    /// After a GTID whose one statement changes nothing.
    VoidStatement,
    Open,
}

/// Follows the binary log over one connection.
///
/// Take an event with [`Self::arrived`] or [`Self::wait`], and [`Self::decode`] it. Once it has been dealt
/// with, call [`Self::reach_edge`] if it [`Self::ends_transaction`].
pub struct LogReader {
    stream: Stream,
    gtids: GtidTracker,
    transaction: TransactionState,
    edge: Position,
    logs_column_names: bool,
}

impl LogReader {
    /// Starts at `from`, or else at the end of the log. `seen` is how far the log had been read before, if
    /// that is further. Also returns a session on the same server, for reading its schema.
    pub async fn connect(
        config: &config::Mysql,
        from: Option<&Position>,
        seen: Option<&Position>,
    ) -> Result<(Self, Session), Error> {
        let (mut session, for_stream) = tokio::try_join!(Session::open(config), Session::open(config))?;
        session.expect_server(&for_stream.server)?;
        check_settings(&mut session, config).await?.problems.into_result()?;
        let logs_column_names = session.logs_column_names().await?;
        let stream = match from {
            Some(from) => Stream::resume(for_stream, from, seen).await?,
            None => Stream::from_end(for_stream).await?,
        };
        let gtids = GtidTracker::new(from, gtids_so_far(&mut session).await?);
        let edge = stream.at.clone();
        Ok((Self { stream, gtids, transaction: TransactionState::Closed, edge, logs_column_names }, session))
    }

    /// Whether the server was set to name the columns in its table maps when the reader connected.
    pub fn logs_column_names(&self) -> bool {
        self.logs_column_names
    }

    /// Where the last event ended.
    pub fn position(&self) -> &Position {
        &self.stream.at
    }

    /// The last boundary between transactions that was reached. Reading can resume there.
    pub fn edge(&self) -> &Position {
        &self.edge
    }

    /// The edge, with the GTIDs before it if all are known. `is_caught_up` says that the edge is past all
    /// that the log held when the reader connected.
    pub fn edge_with_gtids(&mut self, is_caught_up: bool) -> Position {
        Position { gtids: self.gtids.before_edge(is_caught_up), ..self.edge.clone() }
    }

    /// The next event, if it has arrived.
    #[inline]
    pub fn arrived(&mut self) -> Option<Result<Event, Error>> {
        self.stream.arrived()
    }

    /// Puts the next event into `event`, if it is a usual one and needs no reading from the socket.
    #[inline]
    pub fn take_whole(&mut self, event: &mut Event) -> bool {
        self.stream.take_whole(event)
    }

    /// Waits for the next event.
    pub async fn wait(&mut self) -> Result<Event, Error> {
        self.stream.wait().await
    }

    /// Skips the rows that a [`LogItem::RowsPreview`] has announced.
    pub fn discard_rows(&mut self) {
        self.stream.discard_rows();
    }

    /// Moves past the event, and says what it means.
    #[inline(always)]
    pub fn decode(&mut self, event: &Event) -> Result<LogItem, Error> {
        match event.condition {
            Condition::Preview => return Ok(LogItem::RowsPreview { table_id: table_id(event.data()) }),
            Condition::FailedChecksum => {
                return Err(Error::Garbled(format!("the event at {} fails its checksum", self.stream.at)));
            }
            Condition::Sound | Condition::Undecodable => {}
        }
        let kind = Kind::of(event.header.code, event.header.flags);
        self.stream.pass(event, kind);
        if event.condition == Condition::Undecodable {
            self.transaction = TransactionState::Closed;
            return Ok(LogItem::UnreadableTransaction);
        }
        Ok(self.interpret(event, kind).unwrap_or(LogItem::Unreadable))
    }

    /// `None` if the event can't be understood.
    #[inline(always)]
    fn interpret(&mut self, event: &Event, kind: Kind) -> Option<LogItem> {
        let data = event.data();
        Some(match kind {
            Kind::Rows(format) => LogItem::Rows { table_id: table_id(data)?, format },
            Kind::TableMap => LogItem::TableMap { table_id: table_id(data)? },
            Kind::Query { .. } if self.transaction == TransactionState::VoidStatement => {
                self.transaction = TransactionState::Closed;
                LogItem::Nothing
            }
            Kind::Query { .. } if is_begin(event) => {
                self.transaction = TransactionState::Open;
                LogItem::Nothing
            }
            Kind::Query { compressed } => {
                LogItem::Statement(LoggedStatement::parse(event, compressed)?.into())
            }
            Kind::MysqlGtid => {
                self.gtids.begin(mysql_gtid(event));
                self.transaction = TransactionState::Statement;
                LogItem::Begin { committed: commit_time(event), xa: None }
            }
            Kind::MariadbGtid => {
                let gtid = MariadbGtid::parse(data)?;
                let origin = Origin::Mariadb { domain: gtid.domain, server: event.header.server_id };
                self.gtids.begin(Some((origin, gtid.number)));
                self.transaction = if !gtid.standalone || gtid.starts_xa.is_some() {
                    TransactionState::Open
                } else if begins_void_alter(data) {
                    TransactionState::VoidStatement
                } else {
                    TransactionState::Statement
                };
                LogItem::Begin { committed: commit_time(event), xa: gtid.starts_xa }
            }
            Kind::Commit | Kind::XaPrepare => {
                self.transaction = TransactionState::Closed;
                let is_one_phase = data.first() == Some(&1);
                LogItem::End { is_committed: kind == Kind::Commit || is_one_phase }
            }
            Kind::Load => LogItem::Load,
            Kind::Payload | Kind::Rotate | Kind::FormatDescription | Kind::Heartbeat | Kind::Inert => {
                LogItem::Nothing
            }
            Kind::Unknown => return None,
        })
    }

    /// Returns each thing that the statement may mean, and notes whether it starts or ends a transaction.
    pub async fn parse_statement(
        &mut self,
        logged: &LoggedStatement,
        encodings: &mut Encodings,
        session: &mut Session,
    ) -> Result<Vec<Statement>, Error> {
        let readings = logged.readings(encodings, session).await?;
        for statement in &readings {
            match statement {
                Statement::Begin | Statement::XaStart(_) => self.transaction = TransactionState::Open,
                Statement::End | Statement::XaEnded { .. } => self.transaction = TransactionState::Closed,
                _ => {}
            }
        }
        if self.transaction == TransactionState::Statement {
            self.transaction = TransactionState::Closed;
        }
        Ok(readings)
    }

    /// Whether no transaction is open after this event, the last that was decoded.
    #[inline]
    pub fn ends_transaction(&self, event: &Event) -> bool {
        self.transaction == TransactionState::Closed && !event.is_nested
    }

    /// Moves the edge to the end of the last event.
    pub fn reach_edge(&mut self) {
        // No reader can resume past 4 GiB, and the file is about to end.
        if u32::try_from(self.stream.at.offset).is_ok() {
            match Arc::ptr_eq(&self.edge.file, &self.stream.at.file) {
                true => self.edge.offset = self.stream.at.offset,
                false => self.edge = self.stream.at.clone(),
            }
            self.gtids.reach_edge();
        }
    }
}

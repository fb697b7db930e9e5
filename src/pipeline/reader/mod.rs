//! Takes rows, statements and commits from the source, applies the rules to them, and sends the engine
//! batches of what has gone stale.

mod history;
mod review;
mod rows;
mod schema_change;
mod small_commits;
mod statement;
mod steps;
mod watcher;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use history::History;
use rows::{KnownTable, Scratch};
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;
use tokio::time::Instant;
pub use watcher::{Seen, Watcher, current_snapshot};

use super::schema::{Catalog, Journal};
use crate::change::{Cause, Position, Progress, Stale, Step, TableName, Xid};
use crate::config;
use crate::mysql::{Error, Event, LogItem, LogReader, RawRows};
use crate::rules::{Bindings, Rules, TablePattern};

/// In a backlog, the batch is sent and other tasks get their turn after this many bytes of the log.
const BYTES_PER_TURN: usize = 1 << 20;
/// A transaction counts as bulk from this many bytes of the log on.
const BULK_BYTES: usize = 256 << 10;
/// The server hands out new table ids without end. Past this many, the old ones are forgotten.
const MAX_TABLE_IDS: usize = 20_000;

/// The settings and state that a [`Reader`] needs, and that outlive its connection.
#[derive(Clone)]
pub struct Source {
    pub config: config::Mysql,
    pub rules: Rc<Rules>,
    pub bindings: Rc<Bindings>,
    /// The server that the address leads to, as of the last barrier.
    pub reached: watch::Receiver<String>,
    /// Which rules are not being applied and why, while there are any.
    pub mismatch: watch::Sender<Option<String>>,
    /// What the last reader knew of the schema, for the next to go on from.
    pub history: Rc<Cell<History>>,
    /// Has the definitions for the first reader to start from, and gets those of each later position.
    pub journal: Rc<RefCell<Journal>>,
}

/// Turns the log into [`Step`]s for the engine, for as long as one connection lasts.
pub struct Reader {
    source: Source,
    log: LogReader,
    catalog: Catalog,
    /// The table maps that have been read, by their ids.
    tables: BTreeMap<u64, KnownTable>,
    history: History,
    /// Whether some definition was read at a point of the log that the edge has yet to reach.
    is_behind: bool,
    /// When to ask again for what a lock or a fault has left unread.
    retry_at: Option<Instant>,
    /// Whether the engine was last told to keep the checkpoint where it is.
    pins_checkpoint: Option<bool>,
    scratch: Scratch,
    /// The XA transaction that is being read.
    xa: Option<Xid>,
    /// The commit time of the transaction that began last.
    committed: Option<Duration>,
    /// The batch that is being filled.
    stale: Stale,
    /// Bytes of the log read since other tasks last had their turn.
    bytes_read: usize,
    /// Bytes of the log read since the last transaction ended.
    transaction_bytes: usize,
    /// See [`crate::change::Batch::is_bulk`].
    is_bulk: bool,
    /// The progress that went with the last batch.
    flushed: Option<Progress>,
    steps: Sender<Step>,
    /// In a dry run, the rows that have been read, each with its own keys.
    watched: Option<Vec<Seen>>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.source.history.set(std::mem::take(&mut self.history).left_at(self.log.edge().clone()));
    }
}

impl Reader {
    /// Without a position, it starts at the end of the log.
    pub async fn connect(
        source: &Source,
        from: Option<&Position>,
        seen: Option<&Position>,
        steps: Sender<Step>,
    ) -> Result<Self, Error> {
        let (log, session) = LogReader::connect(&source.config, from, seen).await?;
        let mut catalog =
            Catalog::read_unlocked(session, source.rules.clone(), source.bindings.clone()).await?;
        catalog.check_log_filters(&source.config).await?.problems.into_result()?;
        // It may be a false alarm, which the first logged row ends.
        if let Some(suspicion) = catalog.session.unlogged_writes().await? {
            return Err(Error::Unavailable(suspicion));
        }
        let history = source.history.take().resumed(
            from,
            log.edge(),
            &catalog,
            &source.journal,
            log.logs_column_names(),
        );
        let mut reader = Self {
            source: source.clone(),
            log,
            catalog,
            tables: BTreeMap::new(),
            history,
            is_behind: true,
            retry_at: None,
            pins_checkpoint: None,
            scratch: Scratch::default(),
            xa: None,
            committed: None,
            stale: Stale::default(),
            bytes_read: 0,
            transaction_bytes: 0,
            is_bulk: false,
            flushed: None,
            steps,
            watched: None,
        };
        reader.source.reached.mark_unchanged();
        reader.take_new_definitions();
        if from.is_none() {
            // The part that is skipped may have had schema changes.
            reader.outdate_queries(None);
            reader.send(Step::Jumped(reader.log.edge().clone())).await;
        }
        Ok(reader)
    }

    pub fn edge(&self) -> &Position {
        self.log.edge()
    }

    /// Reads up to `until`, or until the connection fails. Also returns where to go on from.
    pub async fn run(mut self, until: Option<&Position>) -> (Result<(), Error>, Position) {
        let mut result = Ok(());
        while result.is_ok() && !until.is_some_and(|until| until.is_within(&self.progress().edge)) {
            result = match until {
                Some(_) => self.next().await,
                None => self.next_after_small_commits().await,
            };
        }
        self.flush().await;
        (result, self.progress().edge)
    }

    /// Deals with one event.
    async fn next(&mut self) -> Result<(), Error> {
        if self.bytes_read > BYTES_PER_TURN {
            self.end_turn().await?;
            tokio::task::yield_now().await;
        }
        let event = match self.log.arrived() {
            Some(event) => event?,
            None => {
                self.end_turn().await?;
                self.log.wait().await?
            }
        };
        let item = self.decode(&event)?;
        self.deal_with(&event, item).await
    }

    #[inline(always)]
    fn decode(&mut self, event: &Event) -> Result<LogItem, Error> {
        self.bytes_read += event.data().len();
        self.transaction_bytes += event.data().len();
        self.log.decode(event)
    }

    async fn deal_with(&mut self, event: &Event, item: LogItem) -> Result<(), Error> {
        if self.transaction_bytes > BULK_BYTES && !self.is_bulk {
            Box::pin(self.set_bulk(true)).await;
        }
        if let LogItem::RowsPreview { table_id } = item {
            let known = table_id.and_then(|id| self.tables.get(&id));
            if known.is_some_and(|known| known.table.is_none()) {
                self.log.discard_rows();
            }
            return Ok(());
        }
        if self.follow(event, item).await?.is_none() {
            self.sweep_for_unreadable(&format!("an event of type {}", event.header.code));
        }
        if self.log.ends_transaction(event) {
            self.reach_edge();
            if self.is_bulk {
                Box::pin(self.set_bulk(false)).await;
            }
            self.retry_if_due().await?;
        }
        Ok(())
    }

    async fn end_turn(&mut self) -> Result<(), Error> {
        self.bytes_read = 0;
        self.flush().await;
        let reached = &mut self.source.reached;
        if reached.has_changed().unwrap_or(false)
            && *reached.borrow_and_update() != self.log.edge().file.server
        {
            return Err(Error::Unavailable("the address now leads to another server".into()));
        }
        Ok(())
    }

    /// `None` if the event can't be understood.
    async fn follow(&mut self, event: &Event, item: LogItem) -> Result<Option<()>, Error> {
        match item {
            LogItem::Rows { table_id, format } => {
                return Ok(self.rows(table_id, RawRows::new(event, format)).await);
            }
            LogItem::TableMap { table_id } => return self.table_map(table_id, event.data()).await,
            LogItem::Statement(logged) => Box::pin(self.logged_statement(&logged)).await?,
            LogItem::Begin { committed, xa } => {
                self.begin_transaction(committed);
                if let Some(xid) = xa {
                    self.start_xa(xid).await;
                }
            }
            LogItem::End { is_committed } => self.end_transaction(is_committed).await,
            LogItem::Load => self.sweep_all(Cause::Statement),
            LogItem::UnreadableTransaction => {
                self.sweep_for_unreadable("a compressed transaction");
                self.end_transaction(true).await;
            }
            LogItem::Unreadable => return Ok(None),
            LogItem::RowsPreview { .. } | LogItem::Nothing => {}
        }
        Ok(Some(()))
    }

    fn begin_transaction(&mut self, committed: Duration) {
        self.committed = Some(committed);
        if self.stale.is_empty() {
            self.stale.committed = self.committed;
        }
        if self.tables.len() > MAX_TABLE_IDS {
            self.tables.clear();
        }
    }

    fn sweep_for_unreadable(&mut self, what: &str) {
        tracing::debug!(what, at = %self.log.position(), "can't be read");
        self.sweep_all(Cause::UnreadableEvent);
        // It may have been a schema change.
        self.outdate_queries(None);
        self.history.forget_definitions(self.log.position().point());
    }

    fn sweep_all(&mut self, cause: Cause) {
        self.sweep(|_| true, cause);
        self.source.bindings.followed.iter().for_each(|followed| followed.revoke_all(&mut self.stale));
    }

    /// Voids the tracked reads of these tables and views, or with `None` of any, after a schema change.
    fn outdate_queries(&mut self, names: Option<&[TableName]>) {
        self.source.bindings.followed.iter().for_each(|followed| followed.outdate(names, &mut self.stale));
    }

    fn sweep(&mut self, chosen: impl Fn(&TablePattern) -> bool, cause: Cause) {
        self.source.rules.sweep(chosen, cause, &mut self.stale);
    }
}

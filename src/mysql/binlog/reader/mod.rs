//! Follows the log event by event, and hands on what has gone stale.

mod history;
mod review;
mod schema_change;
mod statement;
mod watcher;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use history::History;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;
use tokio::time::Instant;
pub use watcher::{Seen, Watcher, current_snapshot};

use super::event::{Condition, Event, Kind, MariadbGtid, RowsFormat, commit_time, mysql_gtid};
use super::gtid_tracker::GtidTracker;
use super::layout::{TableMap, table_id};
use super::mapped::{MappedTable, Scratch};
use super::query::{Query, begins_void_alter, is_begin};
use super::rows::RowsEvent;
use super::stream::{Stream, gtids_so_far, is_intact};
use crate::change::{Batch, Cause, Origin, Position, Progress, Stale, Step, Xid};
use crate::config;
use crate::mysql::{Catalog, Error, Journal, Session, check_settings};
use crate::rules::{Bindings, Rules, TablePattern};

/// A batch is handed on when nothing more has arrived, or at this many bytes of keys.
const BATCH_BYTES: usize = 32 << 10;
/// However few keys a backlog gives, they and other tasks wait for no more of it than this.
const BYTES_PER_TURN: usize = 1 << 20;
/// The server hands out new table ids without end. Past this many, the old ones are forgotten.
const MAX_TABLE_IDS: usize = 20_000;

/// What a reader needs, whichever connection it is on.
#[derive(Clone)]
pub struct Source {
    pub config: config::Mysql,
    pub rules: Rc<Rules>,
    pub bindings: Rc<Bindings>,
    /// The server that the address leads to, as of the last barrier.
    pub reached: watch::Receiver<String>,
    /// Which rules are not being applied and why, while there are any.
    pub mismatch: watch::Sender<Option<String>>,
    /// What the last reader left for the next.
    pub history: Rc<Cell<History>>,
    /// Has the definitions for the first reader to start from, and gets those of each later position.
    pub journal: Rc<RefCell<Journal>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Nothing,
    /// After a GTID, which one statement or a `BEGIN` follows.
    Statement,
    /// The same, for a statement that changes nothing.
    VoidStatement,
    Transaction,
}

/// A table map as it was logged, and the table if it matters.
struct KnownTable {
    event: Vec<u8>,
    table: Option<Rc<MappedTable>>,
}

pub struct Reader {
    source: Source,
    stream: Stream,
    catalog: Catalog,
    tables: BTreeMap<u64, KnownTable>,
    history: History,
    /// Whether some definition was read at a point of the log that the edge has yet to reach.
    is_behind: bool,
    /// When to ask again for what a lock or a fault has left unread.
    retry_at: Option<Instant>,
    /// What the engine was last told of the checkpoint.
    pins_checkpoint: Option<bool>,
    gtids: GtidTracker,
    scratch: Scratch,
    within: Within,
    xa: Option<Xid>,
    /// Of the transaction that began last.
    committed: Option<Duration>,
    stale: Stale,
    /// Since other tasks last had their turn.
    bytes_read: usize,
    /// The last transaction's edge that was read.
    edge: Position,
    handed_on: Option<Progress>,
    steps: Sender<Step>,
    /// In a dry run, the rows that have been read, each with its own keys.
    watched: Option<Vec<Seen>>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.source.history.set(std::mem::take(&mut self.history).left_at(self.edge.clone()));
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
        let (mut session, for_stream) =
            tokio::try_join!(Session::open(&source.config), Session::open(&source.config))?;
        session.expect_server(&for_stream.server)?;
        check_settings(&mut session, &source.config).await?.problems.into_result()?;
        let has_only_named_columns = session.logs_column_names().await?;
        let stream = match from {
            Some(from) => Stream::resume(for_stream, from, seen).await?,
            None => Stream::from_end(for_stream).await?,
        };
        let gtids = GtidTracker::new(from, gtids_so_far(&mut session).await?);
        let mut catalog =
            Catalog::read_unlocked(session, source.rules.clone(), source.bindings.clone()).await?;
        catalog.check_log_filters(&source.config).await?.problems.into_result()?;
        // It may be a false alarm, which the first logged row ends.
        if let Some(suspicion) = catalog.session.unlogged_writes().await? {
            return Err(Error::Unavailable(suspicion));
        }
        let (tables, scratch, stale) = Default::default();
        let edge = stream.at.clone();
        let history =
            source.history.take().resumed(from, &edge, &catalog, &source.journal, has_only_named_columns);
        let mut reader = Self {
            source: source.clone(),
            stream,
            catalog,
            tables,
            history,
            is_behind: true,
            retry_at: None,
            pins_checkpoint: None,
            gtids,
            scratch,
            within: Within::Nothing,
            xa: None,
            committed: None,
            stale,
            bytes_read: 0,
            edge,
            handed_on: None,
            steps,
            watched: None,
        };
        reader.source.reached.mark_unchanged();
        reader.take_new_definitions();
        if from.is_none() {
            reader.send(Step::Jumped(reader.edge.clone())).await;
        }
        Ok(reader)
    }

    pub fn edge(&self) -> &Position {
        &self.edge
    }

    /// Reads up to `until`, or until the connection fails. Also returns where to go on from.
    pub async fn run(mut self, until: Option<&Position>) -> (Result<(), Error>, Position) {
        let mut result = Ok(());
        while result.is_ok() && !until.is_some_and(|until| until.is_within(&self.progress().edge)) {
            result = self.next().await;
        }
        self.hand_on().await;
        (result, self.progress().edge)
    }

    async fn next(&mut self) -> Result<(), Error> {
        if self.bytes_read > BYTES_PER_TURN {
            self.end_turn().await?;
            tokio::task::yield_now().await;
        }
        let event = match self.stream.arrived() {
            Some(event) => event?,
            None => {
                self.end_turn().await?;
                self.stream.wait().await?
            }
        };
        self.bytes_read += event.data().len();
        let kind = Kind::of(event.header().event_type_raw(), event.header().flags_raw());
        if event.condition == Condition::Preview {
            let known = table_id(event.data()).and_then(|id| self.tables.get(&id));
            if known.is_some_and(|known| known.table.is_none()) {
                self.stream.discard_rows();
            }
            return Ok(());
        }
        if !is_intact(&event) {
            return Err(Error::Garbled(format!("the event at {} fails its checksum", self.stream.at)));
        }
        self.stream.pass(&event, kind);
        if event.condition == Condition::Undecodable {
            self.sweep_for_unreadable("a compressed transaction");
            self.end(true).await;
        }
        if self.follow(&event, kind).await?.is_none() {
            self.sweep_for_unreadable(&format!("an event of type {}", event.header().event_type_raw()));
        }
        if self.within == Within::Nothing && !event.is_nested {
            self.reach_edge();
            self.review().await?;
        }
        Ok(())
    }

    async fn end_turn(&mut self) -> Result<(), Error> {
        self.bytes_read = 0;
        self.hand_on().await;
        let reached = &mut self.source.reached;
        if reached.has_changed().unwrap_or(false) && *reached.borrow_and_update() != self.edge.file.server {
            return Err(Error::Unavailable("the address now leads to another server".into()));
        }
        Ok(())
    }

    /// `None` if the event can't be understood.
    async fn follow(&mut self, event: &Event, kind: Kind) -> Result<Option<()>, Error> {
        let data = event.data();
        match kind {
            Kind::Rows(format) => return Ok(self.rows(data, format).await),
            Kind::TableMap => return self.table_map(data).await,
            Kind::Query { .. } if self.within == Within::VoidStatement => self.within = Within::Nothing,
            Kind::Query { .. } if is_begin(event) => self.begin(),
            Kind::Query { compressed } => {
                let Some(query) = Query::parse(event, compressed) else { return Ok(None) };
                for statement in Box::pin(query.readings(&mut self.catalog)).await? {
                    Box::pin(self.statement(statement)).await?;
                }
                if self.within == Within::Statement {
                    self.within = Within::Nothing;
                }
            }
            Kind::MysqlGtid => self.open(event, Within::Statement, mysql_gtid(event)),
            Kind::MariadbGtid => {
                let Some(gtid) = MariadbGtid::parse(data) else { return Ok(None) };
                let origin = Origin::Mariadb { domain: gtid.domain, server: event.header().server_id() };
                let within = match gtid.standalone {
                    true if begins_void_alter(data) => Within::VoidStatement,
                    true => Within::Statement,
                    false => Within::Transaction,
                };
                self.open(event, within, Some((origin, gtid.number)));
                if let Some(xid) = gtid.starts_xa {
                    self.start_xa(xid).await;
                }
            }
            Kind::Payload => {}
            Kind::Commit | Kind::XaPrepare => {
                let one_phase = data.first() == Some(&1);
                self.end(kind == Kind::Commit || one_phase).await;
            }
            Kind::Load => self.sweep(|_| true, Cause::Statement),
            Kind::Rotate | Kind::FormatDescription | Kind::Heartbeat | Kind::Inert => {}
            Kind::Unknown => return Ok(None),
        }
        Ok(Some(()))
    }

    fn open(&mut self, event: &Event, within: Within, gtid: Option<(Origin, u64)>) {
        self.committed = Some(commit_time(event));
        if self.stale.is_empty() {
            self.stale.committed = self.committed;
        }
        self.gtids.begin(gtid);
        self.within = within;
        if self.tables.len() > MAX_TABLE_IDS {
            self.tables.clear();
        }
    }

    fn begin(&mut self) {
        self.within = Within::Transaction;
    }

    async fn start_xa(&mut self, xid: Xid) {
        self.hand_on().await;
        self.begin();
        self.xa = Some(xid);
    }

    /// The end of a transaction, which if it is XA may only have been prepared.
    async fn end(&mut self, committed: bool) {
        self.within = Within::Nothing;
        if let Some(xid) = self.xa.clone() {
            // Even with no keys, so that its commit is not taken for that of an unseen transaction.
            self.handed_on = None;
            self.hand_on().await;
            self.xa = None;
            if committed {
                self.end_xa(xid, true).await;
            }
        }
    }

    async fn end_xa(&mut self, xid: Xid, committed: bool) {
        self.hand_on().await;
        self.within = Within::Nothing;
        self.reach_edge();
        let progress = self.progress();
        self.send(Step::XaEnded { xid, committed, progress }).await;
    }

    async fn table_map(&mut self, data: &[u8]) -> Result<Option<()>, Error> {
        let Some(id) = table_id(data) else { return Ok(None) };
        if self.tables.get(&id).is_none_or(|known| known.event != data) {
            self.tables.remove(&id);
            let Some(map) = TableMap::parse(data) else { return Ok(None) };
            let table = Box::pin(self.bind(map)).await?;
            self.tables.insert(id, KnownTable { event: data.to_vec(), table });
        }
        Ok(Some(()))
    }

    /// Each schema change empties [`Self::tables`], so this sees the first rows of each table after one.
    async fn bind(&mut self, map: TableMap) -> Result<Option<Rc<MappedTable>>, Error> {
        let at = self.stream.at.point();
        if !self.catalog.matters(&map.name) {
            self.history.note_any_rows(&self.catalog, at);
            return Ok(None);
        }
        let mut table = MappedTable::new(map.clone(), &mut self.catalog).await?;
        // The definition may have been changed with the log turned off.
        if self.catalog.is_locked(&map.name)
            || !table.is_exact() && !self.catalog.was_read_after(&map.name, at)
        {
            self.hand_on().await;
            self.catalog.reread(vec![map.name.clone()]).await?;
            self.note_new_definitions();
            table = MappedTable::new(map.clone(), &mut self.catalog).await?;
        }
        self.history.note_rows(&self.catalog, &table, map.names.is_some(), at);
        Ok(Some(Rc::new(table)))
    }

    async fn rows(&mut self, data: &[u8], format: RowsFormat) -> Option<()> {
        let Some(table) = self.tables.get(&table_id(data)?)?.table.clone() else { return Some(()) };
        if self.decode(&table, data, format).await.is_none() {
            self.catalog.sweep_table(&table.name, Cause::UnknownValue, &mut self.stale);
            table.cascades.follow_unknown(format.kind, &mut self.stale);
        }
        Some(())
    }

    /// `None` if some row can't be read.
    async fn decode(&mut self, table: &MappedTable, data: &[u8], format: RowsFormat) -> Option<()> {
        let event = RowsEvent::parse(data, format)?;
        let mut walk = table.walk(&event)?;
        if self.watched.is_some() {
            return self.watch_rows(table, walk, format.kind);
        }
        while !walk.is_done() {
            table.apply_some(&mut walk, format.kind, &mut self.scratch, &mut self.stale)?;
            if self.stale.size() >= BATCH_BYTES {
                self.hand_on().await;
            }
        }
        Some(())
    }

    fn sweep_for_unreadable(&mut self, what: &str) {
        tracing::debug!(what, at = %self.stream.at, "can't be read");
        self.sweep(|_| true, Cause::UnreadableEvent);
        // It may have been a schema change.
        self.history.forget_definitions(self.stream.at.point());
    }

    fn sweep(&mut self, chosen: impl Fn(&TablePattern) -> bool, cause: Cause) {
        self.source.rules.sweep(chosen, cause, &mut self.stale);
    }

    fn reach_edge(&mut self) {
        // No reader can resume past 4 GiB, and the file is about to end.
        if u32::try_from(self.stream.at.offset).is_ok() {
            self.edge.clone_from(&self.stream.at);
            self.gtids.reach_edge();
        }
    }

    fn progress(&mut self) -> Progress {
        let edge = self.edge.point();
        self.source.journal.borrow_mut().reach(edge);
        let is_caught_up = edge >= self.catalog.latest_read();
        let settled = is_caught_up && self.source.bindings.blocked_by_lock().is_empty();
        Progress {
            edge: Position { gtids: self.gtids.before_edge(is_caught_up), ..self.edge.clone() },
            settled,
        }
    }

    async fn hand_on(&mut self) {
        let bindings = &self.source.bindings;
        self.stale.jobs.iter().for_each(|job| bindings.note_sweep(&job.sweep));
        let must_pin = self.history.may_yet_need_sweep() || bindings.owes_sweep_soon();
        let was_pinned = self.pins_checkpoint.replace(must_pin);
        if must_pin && was_pinned != Some(true) {
            self.send(Step::PinCheckpoint(true)).await;
        }
        let progress = self.progress();
        if !self.stale.is_empty() || self.handed_on.as_ref() != Some(&progress) {
            self.handed_on = Some(progress.clone());
            let next = Stale { committed: self.committed, ..Stale::default() };
            let stale = std::mem::replace(&mut self.stale, next);
            self.send(Step::Changes(Batch { stale, xa: self.xa.clone(), progress })).await;
        }
        if !must_pin && was_pinned != Some(false) {
            self.send(Step::PinCheckpoint(false)).await;
        }
    }

    fn send(&self, step: Step) -> impl Future<Output = ()> + use<> {
        let steps = self.steps.clone();
        // If nobody listens, this task is about to be ended.
        async move { drop(steps.send(step).await) }
    }
}

//! Carries out the engine's actions, trying until each is done.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Daemon;
use super::sweep_log::SweepLog;
use crate::change::{Keys, LogEnd, Op, Round, Route, RuleId, Stale, Sweep};
use crate::engine::{Action, BarrierState, Checkpoint, Fetched, Gauges, Outcome, Record, Time};
use crate::http::{Fault, Part};
use crate::jobs::bloom::Filters;
use crate::jobs::visible::Servers;
use crate::jobs::{self, lookup, sweep, value};
use crate::mysql::{self, Reconnecting, Session};
use crate::redis::{self, Deleted, Leadership, Written};

/// A mark can't be written while its slot moves, which is no fault unless it lasts.
const SLOT_MOVE: Duration = Duration::from_secs(2);

/// Why the term is over.
pub struct MarkLost(pub &'static str);

pub struct Performer<'a> {
    daemon: &'a Daemon,
    filters: &'a Filters<'a>,
    leadership: Mutex<Leadership>,
    /// Apart, since a fence may wait for long.
    fences: Servers,
    /// Fences take turns, so that only one at a time tries a server that is away.
    turn_at_primary: Mutex<()>,
    turn_at_replicas: Mutex<()>,
    barriers: Reconnecting,
    /// For lookups and loads: those that are not in use.
    spare_sessions: RefCell<Vec<Reconnecting>>,
    refusals: RefCell<Fault>,
    stores: RefCell<Fault>,
    stuck_fence: RefCell<Fault>,
    unmarked_node: RefCell<Fault>,
    all_marked: Cell<Instant>,
    sweep_log: SweepLog<'a>,
}

impl<'a> Performer<'a> {
    pub fn new(daemon: &'a Daemon, filters: &'a Filters<'a>, leadership: Leadership) -> Self {
        daemon.status.describe(&daemon.config);
        Self {
            daemon,
            filters,
            leadership: Mutex::new(leadership),
            fences: Servers::new(&daemon.config.mysql),
            turn_at_primary: Mutex::default(),
            turn_at_replicas: Mutex::default(),
            barriers: Reconnecting::new(&daemon.config.mysql),
            spare_sessions: RefCell::default(),
            refusals: daemon.status.health.fault(Part::Deletes).into(),
            stores: daemon.status.health.fault(Part::Kafka).into(),
            unmarked_node: daemon.status.health.fault(Part::Redis).into(),
            all_marked: Instant::now().into(),
            stuck_fence: daemon.status.health.fault(Part::Mysql).into(),
            sweep_log: SweepLog::new(daemon),
        }
    }

    pub async fn perform(&self, action: Action) -> Result<Outcome, MarkLost> {
        // Deletes are many: the others are boxed, to keep this future small.
        Ok(match action {
            Action::Delete { ticket, db, op, keys, round, committed } => {
                Outcome::Deleted { ticket, refused: self.delete(db, op, &keys, round, committed).await }
            }
            Action::LookUp { ticket, rule, rows } => {
                Outcome::LookedUp { ticket, found: Box::pin(self.look_up(rule, &rows)).await }
            }
            Action::Refresh { ticket, route, entries, round } => {
                Outcome::Deleted { ticket, refused: Box::pin(self.refresh(route, &entries, round)).await }
            }
            Action::Sweep { ticket, db, sweep, round } => {
                Outcome::Swept { ticket, complete: Box::pin(self.sweep(db, &sweep, round)).await }
            }
            Action::Fence { ticket } => {
                Box::pin(self.fence()).await;
                Outcome::Visible { ticket }
            }
            Action::Feed(mut additions) => {
                let server = &self.daemon.config.redis;
                let feed = async || {
                    self.filters.feed(&mut additions).await.map_err(|error| format!("{server}: {error}"))
                };
                Box::pin(self.daemon.retry(Part::Redis, feed)).await;
                Outcome::Fed
            }
            Action::FindLogEnd => Outcome::LogEnd(Box::pin(self.find_log_end()).await),
            Action::Store { delay, records } => {
                Outcome::Stored { delay, offsets: Box::pin(self.store(delay, &records)).await }
            }
            Action::Fetch { delay, offset } => {
                Outcome::Fetched { delay, offset, fetched: Box::pin(self.fetch(delay, offset)).await }
            }
            Action::Mark { barrier, checkpoint } => {
                Box::pin(self.mark(barrier, checkpoint.as_ref())).await.map(|()| Outcome::Marked)?
            }
        })
    }

    /// Raises and ends the faults that only the state of the work shows.
    pub fn show_faults(&self, gauges: &Gauges) {
        match gauges.fence_is_stuck {
            true => self.stuck_fence.borrow_mut().raise(
                "second deletes wait for a logged commit to become visible; \
                 look for a listed replica that lags, stalled semi-sync, or a long commit",
            ),
            false => self.stuck_fence.borrow_mut().clear(),
        }
        if !gauges.refused {
            self.refusals.borrow_mut().clear();
        }
        if gauges.waiting_keys == 0 {
            self.stores.borrow_mut().clear();
        }
    }

    pub async fn hand_over(
        &self,
        barrier: BarrierState,
        checkpoint: &Checkpoint,
    ) -> Result<Written, redis::Error> {
        let mut leadership = self.leadership.lock().await;
        *leadership.filter_fields() = self.filters.fields();
        self.daemon.marks().hand_over(&mut leadership, barrier, checkpoint).await
    }

    async fn ask<T>(
        &self,
        mysql: &Reconnecting,
        question: impl AsyncFn(&mut Session) -> Result<T, mysql::Error>,
    ) -> T {
        let server = &self.daemon.config.mysql;
        self.daemon
            .retry(Part::Mysql, async || {
                mysql.with(&question).await.map_err(|error| format!("{server}: {error}"))
            })
            .await
    }

    async fn find_log_end(&self) -> LogEnd {
        let has_filters = self.filters.iter().next().is_some();
        let find = async |session: &mut Session| {
            // Writers may have gone to a new primary already.
            if has_filters && session.is_read_only().await? {
                return Err(mysql::Error::Away("it is read_only, so filters can't vouch for it".into()));
            }
            session.log_end().await
        };
        let end = self.ask(&self.barriers, find).await;
        self.daemon.reached.send_replace(end.server.clone());
        end
    }

    async fn fence(&self) {
        let config = &self.daemon.config.mysql;
        let turn = self.turn_at_primary.lock().await;
        let on_primary =
            async || self.fences.wait_for_primary().await.map_err(|error| format!("{config}: {error}"));
        let Some(mut committed) = self.daemon.retry(Part::Mysql, on_primary).await else { return };
        drop(turn);
        let _turn = self.turn_at_replicas.lock().await;
        for (replica, place) in self.fences.replicas.iter().zip(&config.replicas) {
            let wait = async || {
                self.fences
                    .wait_for_replica(replica, &mut committed)
                    .await
                    .map_err(|error| format!("second deletes wait for the replica {place}: {error}"))
            };
            self.daemon.retry(Part::Mysql, wait).await;
        }
    }

    fn show_refusal(&self, refusal: Option<String>) {
        if let Some(why) = refusal {
            self.daemon.status.metrics.retried(Part::Deletes);
            self.refusals.borrow_mut().raise(format!("Redis refuses {why}"));
        }
    }

    /// Returns the keys that were refused.
    async fn delete(&self, db: u32, op: Op, keys: &Keys, round: Round, committed: Option<Time>) -> Keys {
        let attempt = async || match self.daemon.redis.db(db).delete(op, round, keys).await {
            Err(redis::Error::Refused(why)) => Ok(Deleted {
                refused: keys.clone(),
                refusal: Some(format!("database {db}: {why}")),
                ..Deleted::default()
            }),
            other => other.map_err(|error| format!("{}: {error}", self.daemon.config.redis)),
        };
        let deleted = self.daemon.retry(Part::Redis, attempt).await;
        self.daemon.status.deleted(op, round, keys, committed, &deleted);
        self.show_refusal(deleted.refusal);
        deleted.refused
    }

    fn spare_session(&self) -> Reconnecting {
        self.spare_sessions.borrow_mut().pop().unwrap_or_else(|| Reconnecting::new(&self.daemon.config.mysql))
    }

    /// Returns the entries that were refused.
    async fn refresh(&self, route: Route, entries: &Keys, round: Round) -> Keys {
        let Daemon { config, bindings, redis, status, .. } = self.daemon;
        let mysql = self.spare_session();
        let servers = value::Servers { rules: &config.rules, bindings, mysql: &mysql, cache: redis };
        let refreshed = match servers.values(route) {
            Some(values) => values.refresh(entries, round).await,
            None => value::Refreshed { rest: entries.clone(), ..Default::default() },
        };
        self.spare_sessions.borrow_mut().push(mysql);
        status.metrics.refreshed(refreshed.stored, refreshed.given_up);
        if let Some(why) = refreshed.why.filter(|_| refreshed.given_up > 0) {
            self.sweep_log.values_given_up(route, &why);
        }
        self.delete(route.db, route.op, &refreshed.rest, round, None).await
    }

    async fn look_up(&self, rule: RuleId, rows: &Keys) -> Vec<Stale> {
        let Daemon { config, bindings, .. } = self.daemon;
        let mysql = self.spare_session();
        let found = self
            .ask(&mysql, async |session| lookup::run(session, &config.rules, bindings, rule, rows).await)
            .await;
        self.spare_sessions.borrow_mut().push(mysql);
        if let Some(why) = &found.failure {
            self.sweep_log.lookup_failed(rule, why);
        }
        found.stale
    }

    /// Returns whether nothing was refused.
    async fn sweep(&self, db: u32, sweep: &Sweep, round: Round) -> bool {
        let is_logged = round == Round::First && self.sweep_log.begun(sweep);
        let shown = self.daemon.status.sweeps.begin(sweep, &self.daemon.config.rules);
        let started = Instant::now();
        let Daemon { sweeper, redis, config, .. } = self.daemon;
        let (mut at_redis, mut at_mysql) =
            (self.daemon.attempts(Part::Redis), self.daemon.attempts(Part::Mysql));
        let pass = loop {
            match sweeper.pass(&redis.db(db), sweep, Some(round)).await {
                Ok(tally) => break tally,
                Err(jobs::Error::Redis(redis::Error::Refused(why))) => {
                    break sweep::Tally { refusal: Some(format!("a sweep: {why}")), ..Default::default() };
                }
                Err(jobs::Error::Redis(error)) => at_redis.failed(format!("{}: {error}", config.redis)).await,
                Err(jobs::Error::Mysql(error)) => at_mysql.failed(format!("{}: {error}", config.mysql)).await,
            }
        };
        at_redis.succeeded();
        at_mysql.succeeded();
        if is_logged {
            tracing::info!(
                deleted = pass.deleted,
                seconds = started.elapsed().as_secs_f32(),
                "swept; a second pass follows the delay"
            );
        }
        self.daemon.status.metrics.swept(pass.deleted);
        shown.end(pass.deleted);
        let complete = pass.refusal.is_none();
        self.show_refusal(pass.refusal);
        complete
    }

    /// One try: what Kafka does not take stays in the embedded queue.
    async fn store(&self, delay: Duration, records: &[Record]) -> Option<Vec<i64>> {
        let stored = self.daemon.kafka.as_ref()?.store(delay, records).await;
        match &stored {
            Ok(_) => self.stores.borrow_mut().clear(),
            Err(error) => {
                self.daemon.status.metrics.retried(Part::Kafka);
                self.stores.borrow_mut().raise(format!("second deletes stay in memory: {error}"));
            }
        }
        stored.ok()
    }

    async fn fetch(&self, delay: Duration, offset: i64) -> Fetched {
        let Some(kafka) = &self.daemon.kafka else { return Fetched::Lost };
        self.daemon.retry(Part::Kafka, async || kafka.fetch(delay, offset).await).await
    }

    async fn mark(&self, barrier: BarrierState, checkpoint: Option<&Checkpoint>) -> Result<(), MarkLost> {
        let mut leadership = self.leadership.lock().await;
        *leadership.filter_fields() = self.filters.fields();
        leadership.set_summary(checkpoint.map(|_| self.daemon.status.summary_for_mark()));
        let server = &self.daemon.config.redis;
        let write = async || {
            self.daemon
                .marks()
                .write(&mut leadership, barrier, checkpoint)
                .await
                .map_err(|error| format!("{server}: {error}"))
        };
        match self.daemon.retry(Part::Redis, write).await {
            Written::Yes { anew, failure } => {
                if anew {
                    tracing::warn!("the mark was evicted or flushed, and has been written again");
                }
                match failure {
                    Some(why) if self.all_marked.get().elapsed() > SLOT_MOVE => {
                        self.unmarked_node.borrow_mut().raise(why)
                    }
                    Some(_) => {}
                    None => {
                        self.all_marked.set(Instant::now());
                        self.unmarked_node.borrow_mut().clear();
                    }
                }
            }
            Written::OtherServer => {
                return Err(MarkLost("Redis restarted or failed over, or a primary has left"));
            }
            Written::OtherMark => return Err(MarkLost("Redis was rolled back, or another copy leads")),
        }
        self.filters.mark_was_written();
        if let Some((kafka, checkpoint)) = self.daemon.kafka.as_ref().zip(checkpoint) {
            kafka.report(&checkpoint.lanes);
        }
        Ok(())
    }
}

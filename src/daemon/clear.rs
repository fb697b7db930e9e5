//! Carries out the actions that are about keys, and need no leadership.

use std::cell::RefCell;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Daemon;
use super::sweep_log::SweepLog;
use crate::change::{Keys, Op, Round, Route, RuleId, Stale, Sweep};
use crate::engine::{Action, Gauges, Outcome, Time};
use crate::http::{Fault, Part};
use crate::jobs::visible::Servers;
use crate::jobs::{self, lookup, sweep, value};
use crate::mysql::Reconnecting;
use crate::redis::{self, Deleted};

pub struct Clearer<'a> {
    daemon: &'a Daemon,
    /// Apart, since a fence may wait for long.
    fences: Servers,
    /// Fences take turns, so that only one at a time tries a server that is away.
    turn_at_primary: Mutex<()>,
    turn_at_replicas: Mutex<()>,
    /// For lookups and loads: those that are not in use.
    spare_sessions: RefCell<Vec<Reconnecting>>,
    refusals: RefCell<Fault>,
    stuck_fence: RefCell<Fault>,
    sweep_log: SweepLog<'a>,
}

impl<'a> Clearer<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        Self {
            daemon,
            fences: Servers::new(&daemon.config.mysql),
            turn_at_primary: Mutex::default(),
            turn_at_replicas: Mutex::default(),
            spare_sessions: RefCell::default(),
            refusals: daemon.status.health.fault(Part::Deletes).into(),
            stuck_fence: daemon.status.health.fault(Part::Mysql).into(),
            sweep_log: SweepLog::new(daemon),
        }
    }

    /// `None` if the action is of another kind.
    pub async fn perform(&self, action: Action) -> Option<Outcome> {
        // Deletes are many: the others are boxed, to keep this future small.
        Some(match action {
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
            _ => return None,
        })
    }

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
        status.replaced(route, round, refreshed.stored, refreshed.given_up);
        if let Some(why) = refreshed.why.filter(|_| refreshed.given_up > 0) {
            self.sweep_log.values_given_up(route, &why);
        }
        self.delete(route.db, route.op, &refreshed.rest, round, None).await
    }

    async fn look_up(&self, rule: RuleId, rows: &Keys) -> Vec<Stale> {
        let Daemon { config, bindings, .. } = self.daemon;
        let mysql = self.spare_session();
        let found = self
            .daemon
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
            match sweeper.pass(&redis.db(db), sweep, round).await {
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
}

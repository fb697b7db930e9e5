//! Carries out the actions that are about keys, and need no leadership.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::sweep::SweepLog;
use super::{Error, Pipeline, SweptKeys};
use crate::change::{Keys, Op, Position, Round, Route, RuleId, STAMPS, Stale, Sweep};
use crate::engine::{Action, FindResult, Gauges, Outcome, Time};
use crate::mysql::{Reconnecting, Session};
use crate::pipeline::visible::ReadServers;
use crate::pipeline::{index, lookup, sweep, tracked, value};
use crate::redis::{self, Cache, Deleted};
use crate::targets;
use crate::telemetry::{Component, Fault};

/// Carries out the engine's deletes, lookups, refreshes, sweeps and visibility waits, retrying while a
/// server is unavailable.
pub struct Clearer<'a> {
    pipeline: &'a Pipeline,
    /// Has connections of its own, since a visibility wait may take long.
    visibility: ReadServers,
    /// Visibility waits take turns, so that only one at a time tries a server that is unavailable.
    turn_at_primary: Mutex<()>,
    turn_at_replicas: Mutex<()>,
    /// Idle MySQL connections, for lookups and for loading values.
    spare_sessions: RefCell<Vec<Reconnecting>>,
    refusals: RefCell<Fault>,
    stuck_visibility: RefCell<Fault>,
    sweep_log: SweepLog<'a>,
    swept: Cell<SweptKeys>,
}

impl<'a> Clearer<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self {
            pipeline,
            visibility: ReadServers::new(&pipeline.config.mysql),
            turn_at_primary: Mutex::default(),
            turn_at_replicas: Mutex::default(),
            spare_sessions: RefCell::default(),
            refusals: pipeline.status.health.fault(Component::Deletes).into(),
            stuck_visibility: pipeline.status.health.fault(Component::Mysql).into(),
            sweep_log: SweepLog::new(pipeline),
            swept: Cell::default(),
        }
    }

    /// `None` if the action is of another kind.
    pub async fn perform(&self, action: Action) -> Option<Outcome> {
        // Deletes are many: the others are boxed, to keep this future small.
        Some(match action {
            Action::Delete { ticket, db, op, keys, round, committed } => {
                Outcome::Deleted { ticket, refused: self.delete(db, op, &keys, round, committed).await }
            }
            Action::Find { ticket, db, op, entries, round, committed } => Outcome::Found {
                ticket,
                result: Box::pin(self.find(db, op, &entries, round, committed)).await.into(),
            },
            Action::LookUp { ticket, rule: STAMPS, rows, .. } => {
                Outcome::LookedUp { ticket, found: Box::pin(self.look_up_stamps(&rows)).await }
            }
            Action::LookUp { ticket, rule, rows, since } => {
                Outcome::LookedUp { ticket, found: Box::pin(self.look_up(rule, &rows, since)).await }
            }
            Action::Refresh { ticket, route, entries, round } => {
                Outcome::Deleted { ticket, refused: Box::pin(self.refresh(route, &entries, round)).await }
            }
            Action::Sweep { ticket, db, mut sweep, round } => {
                let revoked =
                    sweep.rules.remove(&STAMPS).is_none() || Box::pin(self.delete_tokens(db, round)).await;
                let swept = sweep.is_empty() || Box::pin(self.sweep(db, &sweep, round)).await;
                Outcome::Swept { ticket, complete: revoked && swept }
            }
            Action::AwaitVisibility { ticket } => {
                Box::pin(self.await_visibility()).await;
                Outcome::Visible { ticket }
            }
            _ => return None,
        })
    }

    /// The keys that its sweeps have removed so far.
    pub fn swept(&self) -> SweptKeys {
        self.swept.get()
    }

    pub fn has_refusals(&self) -> bool {
        self.refusals.borrow().is_raised()
    }

    pub fn show_faults(&self, gauges: &Gauges) {
        let mut stuck_visibility = self.stuck_visibility.borrow_mut();
        // A server that can't be reached explains the wait, and the advice would only mislead.
        match gauges.visibility_is_stuck && !stuck_visibility.is_raised_by_another() {
            true => stuck_visibility.raise(
                "second deletes wait for a logged commit to become visible; \
                 look for a listed replica that lags, stalled semi-sync, or a long commit",
            ),
            false => stuck_visibility.clear(),
        }
        if !gauges.refused {
            self.refusals.borrow_mut().clear();
        }
    }

    async fn await_visibility(&self) {
        let config = &self.pipeline.config.mysql;
        let turn = self.turn_at_primary.lock().await;
        let on_primary =
            async || self.visibility.wait_for_primary().await.map_err(|error| format!("{config}: {error}"));
        let Some(mut committed) = self.pipeline.retry(Component::Mysql, on_primary).await else { return };
        drop(turn);
        let _turn = self.turn_at_replicas.lock().await;
        for (replica, place) in self.visibility.replicas.iter().zip(&config.replicas) {
            let wait = async || {
                self.visibility
                    .wait_for_replica(replica, &mut committed)
                    .await
                    .map_err(|error| format!("second deletes wait for the replica {place}: {error}"))
            };
            self.pipeline.retry(Component::Mysql, wait).await;
        }
    }

    fn show_refusal(&self, refusal: Option<String>) {
        if let Some(why) = refusal {
            self.pipeline.status.metrics.retried(Component::Deletes);
            self.refusals.borrow_mut().raise(format!("Redis refuses {why}"));
        }
    }

    /// Returns the keys that were refused.
    async fn delete(&self, db: u32, op: Op, keys: &Keys, round: Round, committed: Option<Time>) -> Keys {
        let attempt = async || match send_deletes(&self.pipeline.redis.db(db), op, keys, round).await {
            Err(redis::Error::Refused(why)) => Ok(Deleted {
                refused: keys.clone(),
                refusal: Some(format!("database {db}: {why}")),
                ..Deleted::default()
            }),
            other => other.map_err(|error| format!("{}: {error}", self.pipeline.config.redis)),
        };
        let deleted = self.pipeline.retry(Component::Redis, attempt).await;
        self.pipeline.status.deleted(op, round, keys, committed, &deleted);
        self.show_refusal(deleted.refusal);
        deleted.refused
    }

    async fn find(
        &self,
        db: u32,
        op: Op,
        entries: &Keys,
        round: Round,
        committed: Option<Time>,
    ) -> FindResult {
        let delete = async |keys: &Keys| self.delete(db, op, keys, round, committed).await.is_empty();
        index::find_and_delete(self.pipeline, db, op, entries, delete).await
    }

    fn spare_session(&self) -> Reconnecting {
        self.spare_sessions
            .borrow_mut()
            .pop()
            .unwrap_or_else(|| Reconnecting::new(&self.pipeline.config.mysql))
    }

    /// Returns the entries that were refused.
    async fn refresh(&self, route: Route, entries: &Keys, round: Round) -> Keys {
        let Pipeline { config, bindings, redis, status, .. } = self.pipeline;
        let mysql = self.spare_session();
        let servers = value::ValueSources { rules: &config.rules, bindings, mysql: &mysql, cache: redis };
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

    async fn look_up(&self, rule: RuleId, rows: &Keys, since: Option<Position>) -> Vec<Stale> {
        let Pipeline { config, bindings, lookup_races, .. } = self.pipeline;
        let mysql = self.spare_session();
        let ask = async |session: &mut Session| {
            let mut found = lookup::run(session, &config.rules, bindings, rule, rows).await?;
            found
                .stale
                .push(lookup_races.missed_keys(session, bindings, (rule, rows), since.as_ref()).await?);
            Ok(found)
        };
        let found = self.pipeline.ask(&mysql, ask).await;
        self.spare_sessions.borrow_mut().push(mysql);
        if let Some(why) = &found.failure {
            self.sweep_log.lookup_failed(rule, why);
        }
        found.stale
    }

    async fn look_up_stamps(&self, rows: &Keys) -> Vec<Stale> {
        let Some(followed) = &self.pipeline.bindings.followed else { return Vec::new() };
        let mysql = self.spare_session();
        let found =
            self.pipeline.ask(&mysql, async |session| tracked::look_up(session, followed, rows).await).await;
        self.spare_sessions.borrow_mut().push(mysql);
        found
    }

    /// Voids every entry of tracked reads, and returns whether Redis refused nothing.
    async fn delete_tokens(&self, db: u32, round: Round) -> bool {
        let Some(followed) = &self.pipeline.bindings.followed else { return true };
        self.delete(db, Op::Stamps, &followed.all_token_keys(), round, None).await.is_empty()
    }

    /// Runs one pass of a sweep, and returns whether Redis refused nothing.
    async fn sweep(&self, db: u32, sweep: &Sweep, round: Round) -> bool {
        self.pipeline.shape_guard.wait_until_safe(self.pipeline, sweep).await;
        let is_logged = round == Round::First && self.sweep_log.begun(sweep);
        let shown = self.pipeline.status.sweeps.begin(sweep, round, &self.pipeline.config.rules);
        let on_removed = |keys| {
            self.pipeline.status.metrics.swept(keys);
            shown.count(keys);
        };
        let started = Instant::now();
        let Pipeline { sweeper, redis, config, .. } = self.pipeline;
        let (mut at_redis, mut at_mysql) =
            (self.pipeline.attempts(Component::Redis), self.pipeline.attempts(Component::Mysql));
        let pass = loop {
            match sweeper.pass(&redis.db(db), sweep, round, &on_removed).await {
                Ok(tally) => break tally,
                Err(Error::Redis(redis::Error::Refused(why))) => {
                    break sweep::Tally { refusal: Some(format!("a sweep: {why}")), ..Default::default() };
                }
                Err(Error::Redis(error)) => at_redis.failed(format!("{}: {error}", config.redis)).await,
                Err(Error::Mysql(error)) => at_mysql.failed(format!("{}: {error}", config.mysql)).await,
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
        drop(shown);
        self.swept.update(|swept| match round {
            Round::First => SweptKeys { first: swept.first + pass.deleted, ..swept },
            Round::Second => SweptKeys { second: swept.second + pass.deleted, ..swept },
        });
        let complete = pass.refusal.is_none();
        self.show_refusal(pass.refusal);
        complete
    }
}

async fn send_deletes(cache: &Cache, op: Op, entries: &Keys, round: Round) -> Result<Deleted, redis::Error> {
    match op {
        Op::Delete(kind) => targets::delete(kind, cache, entries, round).await,
        Op::Refresh { .. } => Box::pin(delete_instead_of_refreshing(cache, entries)).await,
        Op::Groups | Op::Spellings | Op::Stamps => cache.unlink(entries).await,
        Op::Lookup(_) => Err(redis::Error::Refused("a lookup is not a delete".into())),
    }
}

/// Deletes the keys of entries that got no new value. Refused ones come back as whole entries, to be retried.
async fn delete_instead_of_refreshing(cache: &Cache, entries: &Keys) -> Result<Deleted, redis::Error> {
    let key_of = |entry| Keys::split_pair(entry).0;
    let mut keys = Keys::default();
    for (template, entry) in entries.with_templates() {
        keys.count_for(template).push(key_of(entry));
    }
    let deleted = cache.unlink(&keys).await?;
    let refused_keys = BTreeSet::from_iter(deleted.refused.iter());
    let refused = entries.iter().filter(|entry| refused_keys.contains(key_of(entry))).collect();
    Ok(Deleted { refused, ..deleted })
}

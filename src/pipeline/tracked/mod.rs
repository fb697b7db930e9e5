//! The daemon's side of tracked reads: answers the queries that readers register, and tells readers how far
//! it has got.
//!
//! No token exists in Redis unless its query is followed. So a query is followed before its token is made,
//! and its token is deleted before it is dropped. A new leader deletes every token that it can't account for.

mod answers;
mod lookup;
mod plans;
mod servers;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use unstale_client::tracked::asked_channel;

use self::answers::Answers;
pub(super) use self::lookup::look_up;
use super::election::Clock;
use super::{Error, Pipeline};
use crate::engine::BarrierState;
use crate::mysql;
use crate::redis::Register;
use crate::rules::FollowedQueries;
use crate::telemetry::{Component, Fault};

/// How often the register is asked for new queries, in case their messages can't be heard.
const POLL: Duration = Duration::from_millis(250);

/// Keeps the register of tracked reads for one term. Run [`Self::keep`], and call [`Self::show`] after each
/// write of the mark.
pub struct Registrar<'a> {
    pipeline: &'a Pipeline,
    followed: &'a FollowedQueries,
    register: Register,
    /// The term that the mark was taken from, if all its copies had the same.
    previous_term: Option<String>,
    clock: Clock,
    /// What `server.sql` gives on the source, and then on each replica. Empty until it is known.
    servers: RefCell<Vec<String>>,
    /// Whether every token in Redis is that of a followed query, and the source is known.
    is_loaded: Cell<bool>,
    /// Barriers up to this one may have begun before readers could know of them.
    missed: Cell<u64>,
    unshown: RefCell<Fault>,
}

impl<'a> Registrar<'a> {
    /// `None` without `[readers]`. From now on, the log is not read until the register has been loaded.
    pub fn new(
        pipeline: &'a Pipeline,
        term: &str,
        previous_term: Option<String>,
        clock: Clock,
    ) -> Option<Self> {
        let followed = pipeline.bindings.followed.as_deref()?;
        followed.clear();
        pipeline.awaits_register.send_replace(true);
        pipeline.status.health.awaits(Component::Readers, true);
        pipeline.status.show_tracked_queries(Some(0));
        Some(Self {
            pipeline,
            followed,
            register: Register::new(pipeline.redis.db(followed.route.db), &pipeline.config.name, term),
            previous_term,
            clock,
            servers: RefCell::new(vec![String::new(); pipeline.config.mysql.replicas.len() + 1]),
            is_loaded: Cell::new(false),
            missed: Cell::new(0),
            unshown: pipeline.status.health.fault(Component::Readers).into(),
        })
    }

    pub async fn keep(&self, hurry_barrier: &Notify) -> Infallible {
        let is_asked = Notify::new();
        tokio::select! {
            never = self.keep_answering(&is_asked, hurry_barrier) => never,
            never = self.hear_readers(&is_asked) => never,
            never = servers::keep(self.pipeline, &self.servers) => never,
        }
    }

    async fn keep_answering(&self, is_asked: &Notify, hurry_barrier: &Notify) -> Infallible {
        let (mut answers, mut previous_term) = (Answers::new(self), self.previous_term.as_deref());
        let mut attempts = self.pipeline.attempts(Component::Readers);
        loop {
            let loaded = answers.load(previous_term).await;
            // Other rules must not wait for a register that can't be loaded, unless they lack MySQL too. Once
            // the log is read without it, none of its answers can be kept.
            if !matches!(loaded, Err(Error::Mysql(mysql::Error::Unavailable(_)))) {
                previous_term = None;
                self.pipeline.awaits_register.send_replace(false);
            }
            match loaded {
                Ok(()) => break,
                Err(error) => attempts.failed(format!("the register can't be loaded: {error}")).await,
            }
        }
        while self.servers.borrow()[0].is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
        self.is_loaded.set(true);
        hurry_barrier.notify_one();
        loop {
            match answers.serve().await {
                Ok(()) => attempts.succeeded(),
                Err(error) => attempts.failed(format!("readers' queries can't be answered: {error}")).await,
            }
            let _ = timeout(POLL, is_asked.notified()).await;
        }
    }

    async fn hear_readers(&self, is_asked: &Notify) -> Infallible {
        let channel = asked_channel(&self.pipeline.config.name);
        self.pipeline.subscribe(&channel, &Cell::default(), |_| is_asked.notify_one()).await
    }

    /// For a clean stop. If it fails, readers still notice the lag.
    pub async fn withdraw(&self) {
        let _ = self.register.withdraw().await;
    }

    /// Tries once to tell readers of the barriers. Returns false if another leader has claimed the register.
    pub async fn show(&self, barrier: BarrierState) -> bool {
        if !self.is_loaded.get() {
            self.missed.set(barrier.begun);
            return true;
        }
        let servers = Vec::from_iter(self.servers.borrow().iter().filter(|known| !known.is_empty()).cloned());
        let passed = Some(barrier.stamps).filter(|&passed| passed > self.missed.get());
        let lag = passed.map(|_| self.clock.now().saturating_sub(barrier.stamps_until));
        let shown = self.register.show(barrier.begun, passed.unwrap_or(0), lag, &servers.join("\n")).await;
        self.unshown
            .borrow_mut()
            .set(shown.as_ref().err().map(|error| format!("the register can't be written: {error}")));
        if passed.is_some() && shown.is_ok() {
            self.pipeline.status.health.awaits(Component::Readers, false);
        }
        shown.unwrap_or_else(|_| {
            self.missed.set(barrier.begun);
            true
        })
    }
}

impl Drop for Registrar<'_> {
    fn drop(&mut self) {
        self.pipeline.status.health.awaits(Component::Readers, false);
        self.pipeline.status.show_tracked_queries(None);
    }
}

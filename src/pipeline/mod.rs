//! One source to one cache: the loop around the engine, with its sweeps, lookups, values and Bloom filters.
//!
//! A start, a rollback of Redis, a takeover and a reload are one path: read the mark, claim it for a new
//! term, and resume from its checkpoint.
//!
//! All of it runs on one thread. Redis takes deletes more slowly than one core makes them, and a
//! change reaches its delete sooner when it crosses no threads on the way.

pub mod bloom;
mod clear;
pub mod coverage;
pub mod definitions;
pub mod election;
mod error;
pub mod index;
pub mod lookup;
mod lookup_race;
mod one_off;
mod packed;
mod perform;
pub mod preflight;
pub mod reader;
mod rest;
mod retry;
mod rollout;
mod row_keys;
pub mod schema;
mod setup_watch;
mod source;
mod source_lists;
pub mod sweep;
mod term;
mod topics;
mod tracked;
mod untouched_rows;
pub mod value;
pub mod visible;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use error::Error;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
pub use one_off::SweptKeys;
use source::CatchUp;
use sweep::Sweeper;
use term::Ending;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::change::Position;
use crate::config::{PipelineConfig, Problem, Problems};
use crate::engine::BEAT;
use crate::kafka::{Queue, Topics};
use crate::mysql::current_position;
use crate::redis::{Cache, Marks};
use crate::rules::{Bindings, FollowedQueries, Rules};
use crate::telemetry::{Component, Fault, Role, Status};

/// How long a pair that can't start waits before it checks its servers again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

/// Keeps one Redis cache fresh from one MySQL server, under one config.
///
/// Make it with [`Self::new`], and call [`Self::run`]. For a reload, make its [`Self::successor`], have that
/// pass [`Self::check_for_reload`], stop this one, and run the successor.
pub struct Pipeline {
    pub config: PipelineConfig,
    /// The name under which this process leads, as the mark shows it.
    id: String,
    status: Arc<Status>,
    redis: Cache,
    kafka: Option<Queue>,
    topics: Option<Topics>,
    bindings: Rc<Bindings>,
    pub sweeper: Sweeper,
    shape_guard: preflight::ShapeGuard,
    index: index::LiveIndex,
    lookup_races: lookup_race::LookupRaces,
    rest: rest::Rest,
    /// Whether the config has been checked against the servers.
    is_checked: Cell<bool>,
    /// The MySQL server that the last barrier reached.
    reached: watch::Sender<String>,
    catch_up: Rc<CatchUp>,
    /// Whether the log must not be read yet, because the queries of tracked reads are being loaded.
    awaits_register: watch::Sender<bool>,
    /// Where the log ended when this config replaced the leader's last one. Removed rules apply up to there.
    log_end_at_reload: Cell<Option<Position>>,
}

/// How a running pipeline is to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Frees the mark, so that a standby takes it at once.
    HandOver,
    /// Keeps the mark for the successor in this process.
    KeepMark,
}

impl Pipeline {
    /// `id` tells this process from other copies. Nothing is asked of a server yet.
    pub fn new(config: PipelineConfig, id: String, status: Arc<Status>) -> Result<Self, Problems> {
        let connect = |settings| {
            let prefix = config.pair.topic_prefix();
            let queue = Queue::new(settings, &prefix);
            let topics = queue.warm_up(config.rules.delays()).and_then(|()| Topics::new(settings, &prefix));
            topics.map(|topics| (queue, topics)).map_err(|error| Problem::new(settings, error.to_string()))
        };
        let (kafka, topics) = config.kafka.as_ref().map(connect).transpose()?.unzip();
        let followed = config
            .readers
            .as_ref()
            .map(|readers| FollowedQueries::new(&config.name, readers.db, &readers.databases));
        let bindings = Rc::new(Bindings::for_key_index(&config.rules).following(followed));
        Ok(Self { kafka, topics, ..Self::without_kafka(config, id, status, bindings) })
    }

    /// For work that is done once, whose second deletes wait in memory. `bindings` has the keys' shapes.
    pub fn without_kafka(
        config: PipelineConfig,
        id: String,
        status: Arc<Status>,
        bindings: Rc<Bindings>,
    ) -> Self {
        Self {
            id,
            status,
            redis: Cache::new(&config.redis),
            kafka: None,
            topics: None,
            sweeper: Sweeper::new(&config, bindings.clone()),
            shape_guard: preflight::ShapeGuard::default(),
            index: index::LiveIndex::default(),
            lookup_races: lookup_race::LookupRaces::new(bindings.lookup_overlaps(&config.rules)),
            rest: rest::Rest::default(),
            is_checked: Cell::new(false),
            reached: watch::Sender::default(),
            catch_up: Rc::default(),
            awaits_register: watch::Sender::default(),
            log_end_at_reload: Cell::default(),
            bindings,
            config,
        }
    }

    /// The pipeline that takes this one's place in a reload.
    pub fn successor(&self, config: PipelineConfig) -> Result<Self, Problems> {
        Ok(Self {
            catch_up: self.catch_up.clone(),
            index: self.index.successor(),
            ..Self::new(config, self.id.clone(), self.status.clone())?
        })
    }

    /// One that applies other rules on the same servers.
    fn with_rules(&self, rules: Rules, bindings: Bindings) -> Self {
        let config = PipelineConfig { rules: Rc::new(rules), ..self.config.clone() };
        let other = Self::without_kafka(config, self.id.clone(), self.status.clone(), Rc::new(bindings));
        Self { redis: self.redis.clone(), ..other }
    }

    /// The inner error is for a config that can't be used, and the outer for a server that can't be asked.
    pub async fn check_for_reload(
        &self,
        running: Option<&PipelineConfig>,
    ) -> Result<Result<(), Problems>, preflight::Unavailable> {
        let verdict = preflight::start::check_for_reload(self, running).await?;
        self.is_checked.set(verdict.is_ok());
        Ok(verdict)
    }

    /// Call it between the predecessor's stop and this pipeline's run. The old rules apply up to now.
    pub async fn note_reload(&self) {
        if self.status.health.role() == Role::Leader {
            let log_end = timeout(BEAT, current_position(&self.config.mysql)).await;
            self.log_end_at_reload.set(log_end.ok().and_then(Result::ok));
        }
    }

    /// Whether the cache has this pair's mark. If not, this is a first start.
    pub async fn has_mark(&self) -> Result<bool, crate::redis::Error> {
        Ok(self.marks().read().await?.exists())
    }

    /// Stands by and leads until it is told to stop, or finds [`Problems`] that only the user can mend. One of
    /// several pairs shows those as a fault instead and tries again, so that the others go on.
    pub async fn run(self: &Rc<Self>, mut stop: oneshot::Receiver<Stop>) -> anyhow::Result<()> {
        self.status.describe(&self.config);
        // In a set, they are polled only when they have news.
        let mut chores = FuturesUnordered::from_iter([
            topics::keep(self).boxed_local(),
            source_lists::keep(self).boxed_local(),
            setup_watch::run(self).boxed_local(),
            rollout::watch(self).boxed_local(),
        ]);
        tokio::select! {
            result = self.serve_terms(&mut stop) => result,
            Some(never) = chores.next() => match never {},
        }
    }

    async fn serve_terms(self: &Rc<Self>, stop: &mut oneshot::Receiver<Stop>) -> anyhow::Result<()> {
        let mut refusal = None;
        loop {
            let prepare = async {
                if !self.is_checked.replace(true) {
                    preflight::start::check_servers(self).await?;
                }
                refusal.take().iter_mut().for_each(Fault::clear);
                let won = election::win(self).await?;
                source_lists::renew(self).await;
                Ok::<_, Problems>(won)
            };
            let won = tokio::select! {
                won = prepare => won,
                _ = &mut *stop => return Ok(()),
            };
            let won = match won {
                Err(problems) if !self.config.pair.is_only_pair() => {
                    refusal.get_or_insert_with(|| self.fault_for(&problems)).raise(problems);
                    self.is_checked.set(false);
                    self.status.health.set_role(Role::Starting);
                    match timeout(REFUSAL_PAUSE, &mut *stop).await {
                        Ok(_) => return Ok(()),
                        Err(_) => continue,
                    }
                }
                won => won?,
            };
            match term::serve(self, won, stop).await? {
                Ending::Stopped => return Ok(()),
                Ending::MarkLost(why) => tracing::warn!(why, "starting over from the mark"),
            }
            self.status.health.set_role(Role::Starting);
        }
    }

    fn fault_for(&self, problems: &Problems) -> Fault {
        let is_at = |server: String| problems.0.iter().any(|problem| problem.place == server);
        self.status.health.fault(match () {
            () if is_at(self.config.mysql.to_string()) => Component::Mysql,
            () if is_at(self.config.redis.to_string()) => Component::Redis,
            () => Component::Rules,
        })
    }

    fn marks(&self) -> Marks<'_> {
        Marks::new(&self.redis, &self.config.name)
    }
}

//! The wiring. Start, rollback, takeover and reload are one path: read the mark, and resume from it.
//!
//! All of it runs on one thread. Redis takes deletes more slowly than one core makes them, and a
//! change reaches its delete sooner when it crosses no threads on the way.

mod catch_up;
mod clear;
mod coverage;
mod election;
mod filters;
mod memory;
mod orders;
mod perform;
mod promotion;
mod removed_rules;
mod retry;
mod sample;
mod setup_watch;
mod source_watch;
mod standby;
mod start;
mod sweep_log;
mod tail;
mod term;

use std::cell::Cell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::change::Position;
use crate::config::{Config, Findings, Problem, Problems};
use crate::engine::BEAT;
use crate::http::{self, Part, Role, Status};
use crate::jobs::sweep::Sweeper;
use crate::kafka::{Queue, Topics};
use crate::mysql::current_position;
use crate::redis::{Cache, Marks};
use crate::rules::{Bindings, Rules};
use catch_up::CatchUp;
use orders::{Order, Orders};
use term::Ending;

/// How often Kafka is asked whether the topics are still there.
const TOPIC_CHECK: Duration = Duration::from_secs(2);

/// What lasts from one term to the next. A reload makes a new one.
struct Daemon {
    config: Config,
    /// This process's name in the mark.
    id: String,
    status: Arc<Status>,
    redis: Cache,
    kafka: Option<Queue>,
    topics: Option<Topics>,
    bindings: Rc<Bindings>,
    sweeper: Sweeper,
    /// The MySQL server that the last barrier reached.
    reached: watch::Sender<String>,
    catch_up: Rc<CatchUp>,
    /// Where the log ended when this config replaced the leader's last one. Removed rules apply up to there.
    log_end_at_reload: Cell<Option<Position>>,
}

/// Runs until a signal stops it, or until it finds [`Problems`] that only the user can mend. `config`
/// has been read from `path`.
pub async fn run(config: Config, path: PathBuf) -> anyhow::Result<()> {
    let id = format!("{}-{:08x}", std::process::id(), fastrand::u32(..));
    let mut daemon = Daemon::new(config, id, Arc::default(), Rc::default())?;
    let mut orders = orders::listen(&daemon, path).context("signals can't be handled")?;
    let queue = if daemon.kafka.is_some() { "kafka" } else { "embedded" };
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        id = daemon.id,
        rules = daemon.config.rules.rules.len(),
        queue,
        "starting"
    );
    daemon.serve_http().await?;
    spawn_local(memory::keep_returning());

    let mut is_checked = false;
    loop {
        daemon.status.describe(&daemon.config);
        let order = tokio::select! {
            order = daemon.serve(is_checked, &mut orders) => order?,
            never = daemon.keep_topics() => match never {},
            never = setup_watch::run(&daemon) => match never {},
        };
        let Order::Reload(next) = order else { break };
        if daemon.status.health.role() == Role::Leader {
            let log_end = timeout(BEAT, current_position(&next.config.mysql)).await;
            next.log_end_at_reload.set(log_end.ok().and_then(Result::ok));
        }
        tracing::info!(
            rules = next.config.rules.rules.len(),
            filters = next.config.rules.blooms.len(),
            "reloaded"
        );
        (daemon, is_checked) = (next, true);
    }
    tracing::info!("stopped");
    Ok(())
}

impl Daemon {
    fn new(
        config: Config,
        id: String,
        status: Arc<Status>,
        catch_up: Rc<CatchUp>,
    ) -> Result<Rc<Self>, Problems> {
        let connect = |settings| {
            let queue = Queue::new(settings, &config.name);
            let topics =
                queue.warm_up(config.rules.delays()).and_then(|()| Topics::new(settings, &config.name));
            topics.map(|topics| (queue, topics)).map_err(|error| Problem::new(settings, error.to_string()))
        };
        let ((kafka, topics), bindings) =
            (config.kafka.as_ref().map(connect).transpose()?.unzip(), Rc::<Bindings>::default());
        Ok(Rc::new(Self {
            id,
            status,
            redis: Cache::new(&config.redis),
            kafka,
            topics,
            sweeper: Sweeper::new(&config, bindings.clone()),
            reached: watch::Sender::default(),
            catch_up,
            log_end_at_reload: Cell::default(),
            bindings,
            config,
        }))
    }

    /// One that applies other rules on the same servers, with no Kafka.
    fn with_rules(&self, rules: Rules, bindings: Bindings) -> Self {
        let (config, bindings) = (Config { rules: Rc::new(rules), ..self.config.clone() }, Rc::new(bindings));
        Self {
            id: self.id.clone(),
            status: self.status.clone(),
            redis: self.redis.clone(),
            kafka: None,
            topics: None,
            sweeper: Sweeper::new(&config, bindings.clone()),
            reached: watch::Sender::default(),
            catch_up: Rc::default(),
            log_end_at_reload: Cell::default(),
            bindings,
            config,
        }
    }

    /// Stands by and leads, term after term, until there is an order.
    async fn serve(self: &Rc<Self>, mut is_checked: bool, orders: &mut Orders) -> anyhow::Result<Order> {
        loop {
            let prepare = async {
                if !std::mem::replace(&mut is_checked, true) {
                    start::check_servers(self).await?;
                }
                election::win(self).await
            };
            let won = tokio::select! {
                won = prepare => won?,
                order = orders.next() => return Ok(order),
            };
            match term::serve(self, won, orders).await? {
                Ending::Ordered(order) => return Ok(order),
                Ending::MarkLost(why) => tracing::warn!(why, "starting over from the mark"),
            }
            self.status.health.set_role(Role::Starting);
        }
    }

    fn marks(&self) -> Marks<'_> {
        Marks::new(&self.redis, &self.config.name)
    }

    async fn serve_http(&self) -> Result<(), Problems> {
        let http = &self.config.http;
        match (TcpListener::bind(http.listen).await, &http.place) {
            (Ok(listener), _) => {
                tracing::info!(address = %listener.local_addr().unwrap_or(http.listen), "serving the status page, /healthz, /readyz and /metrics");
                spawn_local(http::serve(listener, self.status.clone()));
            }
            (Err(error), Some(place)) => {
                return Err(Problem::new(
                    place,
                    format!("can't listen on {}: {error}; choose another address", http.listen),
                )
                .into());
            }
            // An address that nobody asked for is no reason to let the cache go stale.
            (Err(error), None) => {
                tracing::warn!(address = %http.listen, %error, "no health checks or metrics; set `listen` under [http]")
            }
        }
        Ok(())
    }

    async fn keep_topics(&self) -> Infallible {
        let kafka = self.config.kafka.as_ref().zip(self.topics.as_ref());
        self.status.health.awaits(Part::Kafka, kafka.is_some());
        let Some((server, topics)) = kafka else { return std::future::pending().await };
        let delays = self.config.rules.delays();
        loop {
            for &delay in &delays {
                let ensure = async || {
                    self.kafka.iter().for_each(Queue::discard_errors);
                    topics.ensure(delay).await.map_err(|error| format!("{server}: {error}"))
                };
                self.retry(Part::Kafka, ensure).await;
            }
            self.status.health.awaits(Part::Kafka, false);
            tokio::time::sleep(TOPIC_CHECK).await;
        }
    }
}

/// Logs the warnings, and fails on the problems.
fn judge(findings: Findings) -> Result<(), Problems> {
    findings
        .warnings
        .0
        .iter()
        .for_each(|warning| tracing::warn!(place = warning.place, "{}", warning.message));
    findings.problems.into_result()
}

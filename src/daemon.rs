//! The wiring. Start, rollback and takeover are one path: read the mark, and resume from it.
//!
//! All of it runs on one thread. Redis takes deletes more slowly than one core makes them, and a
//! change reaches its delete sooner when it crosses no threads on the way.

mod election;
mod filters;
mod memory;
mod perform;
mod retry;
mod sample;
mod sweep_log;
mod tail;
mod term;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::config::{Config, Problem, Problems};
use crate::http::{self, Part, Role, Status};
use crate::jobs::check;
use crate::jobs::sweep::Sweeper;
use crate::kafka::{Queue, Topics};
use crate::redis::{Cache, Marks};
use crate::rules::Bindings;
use term::Ending;

/// How often Kafka is asked whether the topics are still there.
const TOPIC_CHECK: Duration = Duration::from_secs(2);

/// What lasts from one term to the next.
struct Daemon {
    config: Config,
    /// This process's name in the mark.
    id: String,
    status: Arc<Status>,
    redis: Cache,
    kafka: Option<Queue>,
    bindings: Rc<Bindings>,
    sweeper: Sweeper,
    /// The MySQL server that the last barrier reached.
    reached: watch::Sender<String>,
}

/// Runs until a signal stops it, or until it finds [`Problems`] that only the user can mend.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut stop = stop_signal().context("signals can't be handled")?;
    let bindings = Rc::<Bindings>::default();
    let daemon = Rc::new(Daemon {
        id: format!("{}-{:08x}", std::process::id(), fastrand::u32(..)),
        status: Arc::default(),
        redis: Cache::new(&config.redis),
        kafka: config.kafka.as_ref().map(|kafka| Queue::new(kafka, &config.name)),
        sweeper: Sweeper::new(&config, bindings.clone()),
        reached: watch::Sender::default(),
        bindings,
        config,
    });
    let queue = if daemon.kafka.is_some() { "kafka" } else { "embedded" };
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        id = daemon.id,
        rules = daemon.config.rules.rules.len(),
        queue,
        "starting"
    );
    daemon.status.describe(&daemon.config);
    daemon.serve_http().await?;
    daemon.keep_topics()?;
    spawn_local(memory::keep_returning());

    let mut is_first = true;
    loop {
        let prepare = async {
            if std::mem::take(&mut is_first) {
                daemon.check_servers().await?;
            }
            election::win(&daemon).await
        };
        let won = tokio::select! {
            won = prepare => won?,
            _ = stop.wait_for(|stop| *stop) => break,
        };
        let ending = term::serve(&daemon, won, &mut stop).await;
        daemon.status.health.set_role(Role::Starting);
        match ending? {
            Ending::Stopped => break,
            Ending::MarkLost(why) => tracing::warn!(why, "starting over from the mark"),
        }
    }
    tracing::info!("stopped");
    Ok(())
}

fn stop_signal() -> std::io::Result<watch::Receiver<bool>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let (sender, receiver) = watch::channel(false);
    spawn_local(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => sender.send_replace(true),
                _ = interrupt.recv() => sender.send_replace(true),
                _ = hang_up.recv() => {
                    tracing::warn!("SIGHUP does not reload the config; restart to apply changes");
                    continue;
                }
            };
        }
    });
    Ok(receiver)
}

impl Daemon {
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

    /// Waits for servers that are away. Kafka is not waited for: the embedded queue stands in.
    async fn check_servers(&self) -> Result<(), Problems> {
        let mysql = self.retry(Part::Mysql, async || check::mysql(&self.config, &self.bindings).await);
        let redis = self.retry(Part::Redis, async || check::redis(&self.config, &self.redis).await);
        let judge = |findings: crate::mysql::Findings| {
            findings
                .warnings
                .0
                .iter()
                .for_each(|warning| tracing::warn!(place = warning.place, "{}", warning.message));
            findings.problems.into_result()
        };
        tokio::try_join!(async { judge(mysql.await) }, async { judge(redis.await) }).map(drop)
    }

    fn keep_topics(self: &Rc<Self>) -> Result<(), Problems> {
        let (Some(config), Some(queue)) = (&self.config.kafka, &self.kafka) else { return Ok(()) };
        let delays = self.config.rules.delays();
        let topics = queue.warm_up(delays.clone()).and_then(|()| Topics::new(config, &self.config.name));
        let topics = topics.map_err(|error| Problem::new(config, error.to_string()))?;
        let (daemon, server) = (self.clone(), config.to_string());
        daemon.status.health.awaits(Part::Kafka, true);
        spawn_local(async move {
            loop {
                for &delay in &delays {
                    daemon
                        .retry(Part::Kafka, async || {
                            topics.ensure(delay).await.map_err(|error| format!("{server}: {error}"))
                        })
                        .await;
                }
                daemon.status.health.awaits(Part::Kafka, false);
                tokio::time::sleep(TOPIC_CHECK).await;
            }
        });
        Ok(())
    }
}

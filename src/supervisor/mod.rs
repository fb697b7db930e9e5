//! The process around the pipelines: its config, its log, its HTTP endpoints, signals and reloads.

mod files;
mod logging;
mod memory;
mod refusal;
mod triggers;
mod worker;
mod workers;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use refusal::Refusals;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;
use triggers::Triggers;
use workers::Workers;

use crate::config::{self, Config, Problem, Problems};
use crate::http;
use crate::telemetry::Statuses;

/// Runs until SIGTERM or Ctrl-C, or until a start finds [`Problems`] that only the user can mend.
pub async fn run(path: PathBuf) -> anyhow::Result<()> {
    let listen = |kind| signal(kind).context("signals can't be handled");
    let mut triggers = Triggers::new(path, listen(SignalKind::hangup())?);
    let config = triggers.load()?;
    logging::start(&config.log);
    files::raise_limit();
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let id = format!("{}-{:08x}", std::process::id(), fastrand::u32(..));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        id,
        rules = config.pairs[0].rules_of_all_pairs(),
        pairs = config.pairs.len(),
        queue = if config.pairs[0].has_kafka() { "kafka" } else { "embedded" },
        "starting"
    );
    let (failures, mut failed) = mpsc::unbounded_channel();
    let statuses = Statuses::default();
    let page = serve_http(&config.http, statuses.clone()).await?;
    let mut workers = Workers::new(id, statuses, page, failures);
    spawn_local(memory::keep_returning());

    let result = tokio::select! {
        Err(error) = follow_config(config, triggers, &mut workers) => Err(error),
        Some(error) = failed.recv() => Err(error),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    workers.stop().await;
    result.inspect(|()| tracing::info!("stopped"))
}

/// Starts the pairs, and has them take each later config that is good.
async fn follow_config(
    first: Config,
    mut triggers: Triggers,
    workers: &mut Workers,
) -> anyhow::Result<Infallible> {
    workers.take(first.pairs).await??;
    // The pairs of a config that only the servers' state has refused, and the pause before its next try.
    let (mut refused, mut pause, mut refusals) = (None, Duration::ZERO, Refusals::default());
    loop {
        let is_new = tokio::select! {
            () = triggers.next() => true,
            () = sleep(pause), if refused.is_some() => false,
            never = workers.watch_tables() => match never {},
        };
        if is_new {
            (refused, refusals) = (None, Refusals::default());
        }
        let mut load = || {
            let Config { pairs, http, log } = triggers.load()?;
            if http.listen != first.http.listen || log != first.log {
                tracing::warn!("changes under [http] and [log] take effect at the next start");
            }
            Ok(pairs)
        };
        let verdict = match refused.take().map_or_else(&mut load, Ok) {
            Ok(pairs) => workers.take(pairs.clone()).await?.inspect_err(|_| refused = Some(pairs)),
            Err(problems) => Err(problems),
        };
        if let Err(problems) = verdict {
            pause = refusals.report(&problems, workers.statuses());
        }
    }
}

/// Returns the address, if there is one.
async fn serve_http(settings: &config::Http, statuses: Statuses) -> Result<Option<SocketAddr>, Problems> {
    let address = settings.listen;
    match (TcpListener::bind(address).await, &settings.place) {
        (Ok(listener), _) => {
            let address = listener.local_addr().unwrap_or(address);
            tracing::info!(%address, "serving the status page, /healthz, /readyz and /metrics");
            spawn_local(http::serve(listener, statuses));
            return Ok(Some(address));
        }
        (Err(error), Some(place)) => {
            let message = format!("can't listen on {address}: {error}; choose another address");
            return Err(Problem::new(place, message).into());
        }
        // An address that nobody asked for is no reason to let the cache go stale.
        (Err(error), None) => {
            tracing::warn!(%address, %error, "no health checks or metrics; set `listen` under [http]")
        }
    }
    Ok(None)
}

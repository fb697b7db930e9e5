//! Watches for changes to the servers' setup that put keys at risk, and that no delete would show.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Daemon;
use crate::http::Part;
use crate::jobs::check;
use crate::mysql::{Reconnecting, Session};

const EVICTION_INTERVAL: Duration = Duration::from_secs(2);
const REPLICAS_INTERVAL: Duration = Duration::from_secs(5);

/// A server that is away is passed over: the tasks that depend on it say so.
pub async fn run(daemon: &Daemon) -> Infallible {
    tokio::select! {
        never = watch_eviction(daemon) => never,
        never = watch_replicas(daemon) => never,
    }
}

async fn watch_eviction(daemon: &Daemon) -> Infallible {
    let mut fault = daemon.status.health.fault(Part::Rules);
    loop {
        if let Ok(why) = check::evictable_tags(&daemon.config, &daemon.redis).await {
            fault.set(why);
        }
        sleep(EVICTION_INTERVAL).await;
    }
}

async fn watch_replicas(daemon: &Daemon) -> Infallible {
    let (mysql, mut known) = (Reconnecting::new(&daemon.config.mysql), Vec::new());
    loop {
        if let Ok(connected) = mysql.with(Session::connected_replicas).await
            && connected != known
        {
            if let Some(warning) = check::replication::unlisted_replicas(&daemon.config, &connected).await {
                tracing::warn!(place = warning.place, "{}", warning.message);
            }
            known = connected;
        }
        sleep(REPLICAS_INTERVAL).await;
    }
}

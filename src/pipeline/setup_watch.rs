//! Watches for changes to the servers' setup that put keys at risk, and that no delete would show.

use std::convert::Infallible;
use std::time::Duration;

use super::Pipeline;
use crate::mysql::{Reconnecting, Session};
use crate::pipeline::preflight;
use crate::telemetry::Component;

const EVICTION_INTERVAL: Duration = Duration::from_secs(2);
const SHARDS_INTERVAL: Duration = Duration::from_secs(10);
const REPLICAS_INTERVAL: Duration = Duration::from_secs(5);
/// Each look takes a new connection, which adds up over many pairs, and can give only a warning.
const REPLICAS_INTERVAL_OF_MANY: Duration = Duration::from_secs(60);

/// A server that is unavailable is passed over: the tasks that depend on it say so.
pub async fn run(pipeline: &Pipeline) -> Infallible {
    tokio::select! {
        never = watch_eviction(pipeline) => never,
        never = watch_shards(pipeline) => never,
        never = watch_replicas(pipeline) => never,
    }
}

async fn watch_eviction(pipeline: &Pipeline) -> Infallible {
    let mut fault = pipeline.status.health.fault(Component::Rules);
    loop {
        if let Ok(why) = preflight::evictable_tags(&pipeline.config, &pipeline.redis).await {
            fault.set(why);
        }
        pipeline.rest.sleep(EVICTION_INTERVAL).await;
    }
}

/// A managed database can be sharded while it serves.
async fn watch_shards(pipeline: &Pipeline) -> Infallible {
    let mut fault = pipeline.status.health.fault(Component::Redis);
    loop {
        if let Ok(why) = preflight::hidden_shards(&pipeline.config, &pipeline.redis).await {
            fault.set(why.map(|why| format!("{}: {why}", pipeline.config.redis)));
        }
        pipeline.rest.sleep(SHARDS_INTERVAL).await;
    }
}

async fn watch_replicas(pipeline: &Pipeline) -> Infallible {
    let interval =
        if pipeline.config.pair.is_only_pair() { REPLICAS_INTERVAL } else { REPLICAS_INTERVAL_OF_MANY };
    let (mysql, mut known) = (Reconnecting::new(&pipeline.config.mysql), Vec::new());
    loop {
        if let Ok(connected) = mysql.with(Session::connected_replicas).await
            && connected != known
        {
            if let Some(warning) =
                preflight::replication::unlisted_replicas(&pipeline.config, &connected).await
            {
                tracing::warn!(place = warning.place, "{}", warning.message);
            }
            known = connected;
        }
        pipeline.rest.sleep(interval).await;
    }
}

//! Keeps this pair on the lists of sources in its cache, whether it leads, stands by or waits for MySQL.

use std::convert::Infallible;
use std::time::Duration;

use super::Pipeline;
use crate::telemetry::Component;

const INTERVAL: Duration = Duration::from_secs(4);

pub async fn keep(pipeline: &Pipeline) -> Infallible {
    loop {
        if is_listed(pipeline) {
            renew(pipeline).await;
        } else {
            // This clears what a config with several sources has left behind. Until then, readers only wait or
            // say `maybe`, so a failure is no fault.
            let _ = pipeline.redis.renew_source_lists(&pipeline.config.pair.source_lists(), INTERVAL).await;
        }
        pipeline.rest.sleep(INTERVAL).await;
    }
}

fn is_listed(pipeline: &Pipeline) -> bool {
    pipeline.config.pair.name().source.is_some()
}

/// Tries until it succeeds. Call it before a term's first barrier too, since a rollback of Redis can bring back a
/// list that lacks a source.
pub async fn renew(pipeline: &Pipeline) {
    let (lists, server) = (pipeline.config.pair.source_lists(), &pipeline.config.redis);
    let renew = async || {
        let renewed = pipeline.redis.renew_source_lists(&lists, INTERVAL).await;
        renewed.map_err(|error| format!("{server}: {error}"))
    };
    if is_listed(pipeline) {
        pipeline.retry(Component::Redis, renew).await;
    }
}

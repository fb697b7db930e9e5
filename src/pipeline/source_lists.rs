//! Keeps this pair on the lists of sources in its cache, whether it leads, stands by or waits for MySQL.

use std::convert::Infallible;
use std::time::Duration;

use super::Pipeline;
use crate::telemetry::Component;

const INTERVAL: Duration = Duration::from_secs(4);
/// A source that is in no running instance's config leaves the lists after this time.
const LIFE: Duration = Duration::from_secs(12);

pub async fn keep(pipeline: &Pipeline) -> Infallible {
    while pipeline.config.pair.name().source.is_some() {
        renew(pipeline).await;
        pipeline.rest.sleep(INTERVAL).await;
    }
    std::future::pending().await
}

/// Tries until it succeeds. Call it before a term's first barrier too, since a rollback of Redis can bring back a
/// list that lacks a source.
pub async fn renew(pipeline: &Pipeline) {
    let (lists, server) = (pipeline.config.pair.source_lists(), &pipeline.config.redis);
    let renew = async || {
        let renewed = pipeline.redis.renew_source_lists(&lists, LIFE).await;
        renewed.map_err(|error| format!("{server}: {error}"))
    };
    if !lists.is_empty() {
        pipeline.retry(Component::Redis, renew).await;
    }
}

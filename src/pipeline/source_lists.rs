//! Keeps this pair on the lists of sources in its cache, whether it leads, stands by or waits for MySQL.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Pipeline;
use crate::redis::Error;
use crate::telemetry::Component;

const INTERVAL: Duration = Duration::from_secs(4);
/// A source that is in no running instance's config leaves the lists after this time.
const LIFE: Duration = Duration::from_secs(12);

pub async fn keep(pipeline: &Pipeline) -> Infallible {
    let (lists, server) = (pipeline.config.pair.source_lists(), &pipeline.config.redis);
    while !lists.is_empty() {
        let renew = async || {
            let renewed = pipeline.redis.renew_source_lists(&lists, LIFE).await;
            renewed.map_err(|error| format!("{server}: {error}"))
        };
        pipeline.retry(Component::Redis, renew).await;
        sleep(INTERVAL).await;
    }
    std::future::pending().await
}

/// Call it before a term's first barrier, since a rollback of Redis can bring back a list that lacks a source.
pub async fn renew(pipeline: &Pipeline) -> Result<(), Error> {
    match &pipeline.config.pair.source_lists()[..] {
        [] => Ok(()),
        lists => pipeline.redis.renew_source_lists(lists, LIFE).await,
    }
}

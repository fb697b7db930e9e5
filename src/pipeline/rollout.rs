//! Tells a rolling deploy whether it must wait for a pair that has not started in this process.
//!
//! It must if another instance serves the pair, since the deploy would stop that one. If the pair's source or
//! cache is down, nobody serves it, and waiting would only keep the new config from the other pairs.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::timeout;

use super::Pipeline;
use crate::redis::Error;
use crate::telemetry::{Component, Role, Summary};

const INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub async fn watch(pipeline: &Pipeline) -> Infallible {
    let health = &pipeline.status.health;
    while !pipeline.config.pair.is_only_pair() {
        if health.role() == Role::Starting {
            health.set_served_by_nobody(!is_served_elsewhere(pipeline).await);
        }
        pipeline.rest.sleep(INTERVAL).await;
    }
    std::future::pending().await
}

async fn is_served_elsewhere(pipeline: &Pipeline) -> bool {
    let mark = match timeout(ANSWER_LIMIT, pipeline.marks().read()).await {
        Ok(Ok(mark)) => mark,
        Err(_) | Ok(Err(Error::Unavailable(_))) => return false,
        // The cache is up, and may take another instance's password.
        Ok(Err(_)) => return true,
    };
    let faults = Summary::decode(mark.summary()).unwrap_or_default().faults;
    mark.is_led() && mark.leader() != Some(&pipeline.id) && !faults.contains_key(Component::Mysql.name())
}

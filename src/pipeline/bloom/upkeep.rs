//! Keeps the Bloom filters built during a term, and reports their state.

use std::convert::Infallible;

use futures_util::future::join_all;

use crate::pipeline::Pipeline;
use crate::pipeline::bloom::{BloomFilter, BloomFilters};
use crate::telemetry::Component;

/// Rebuilds each filter whenever it needs that, until the term ends.
pub async fn keep<'a>(pipeline: &Pipeline, filters: &BloomFilters<'a>) -> Infallible {
    let keep_one = async |filter: &BloomFilter<'a>| {
        loop {
            let maintain = async || {
                filters
                    .maintain(filter)
                    .await
                    .map_err(|error| format!("`{}` can't be built: {error}", filter.name()))
            };
            pipeline.retry(Component::Filters, maintain).await;
        }
    };
    let remove_orphans = pipeline.retry(Component::Filters, async || filters.remove_orphans().await);
    tokio::join!(join_all(filters.iter().map(keep_one)), remove_orphans);
    std::future::pending().await
}

/// Copies the filters' gauges and readiness to the pipeline's status.
pub fn show(pipeline: &Pipeline, filters: &BloomFilters) {
    let mut all_ready = true;
    for filter in filters.iter() {
        let gauges = filter.gauges();
        pipeline.status.show_filter(filter.name(), &gauges);
        all_ready &= gauges.ready;
    }
    pipeline.status.health.awaits(Component::Filters, !all_ready);
}

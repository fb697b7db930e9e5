//! The filters' upkeep during a term, and how it shows.

use std::convert::Infallible;

use futures_util::future::join_all;

use super::Daemon;
use crate::http::Part;
use crate::jobs::bloom::{Filter, Filters};

pub async fn keep<'a>(daemon: &Daemon, filters: &Filters<'a>) -> Infallible {
    let keep_one = async |filter: &Filter<'a>| {
        loop {
            let tend = async || {
                filters
                    .tend(filter)
                    .await
                    .map_err(|error| format!("`{}` can't be built: {error}", filter.name()))
            };
            daemon.retry(Part::Filters, tend).await;
        }
    };
    let remove_orphans = daemon.retry(Part::Filters, async || filters.remove_orphans().await);
    tokio::join!(join_all(filters.iter().map(keep_one)), remove_orphans);
    std::future::pending().await
}

pub fn show(daemon: &Daemon, filters: &Filters) {
    let mut all_ready = true;
    for filter in filters.iter() {
        let gauges = filter.gauges();
        daemon.status.show_filter(filter.name(), &gauges);
        all_ready &= gauges.ready;
    }
    daemon.status.health.awaits(Part::Filters, !all_ready);
}

//! The status page, `/healthz`, `/startupz`, `/readyz` and `/metrics`. Read-only.

mod page;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::telemetry::Statuses;

/// Answers HTTP requests about the pairs until the future is dropped.
pub async fn serve(listener: TcpListener, statuses: Statuses) -> std::io::Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let ready = async |State(all): State<Statuses>, RawQuery(query): RawQuery| match all
        .chosen_by(&query.unwrap_or_default())
        .report()
    {
        (true, text) => (StatusCode::OK, text),
        (false, text) => (StatusCode::SERVICE_UNAVAILABLE, text),
    };
    let started = async |State(all): State<Statuses>| {
        (if all.has_started() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, all.report().1)
    };
    let metrics =
        async |State(all): State<Statuses>| ([(header::CONTENT_TYPE, OPEN_METRICS)], all.render_metrics());
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/startupz", get(started))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(page::routes());
    axum::serve(listener, routes.with_state(statuses)).await
}

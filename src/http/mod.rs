//! The status page, `/healthz`, `/readyz` and `/metrics`. Read-only.

mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::telemetry::Status;

/// Answers HTTP requests about `status` until the future is dropped.
pub async fn serve(listener: TcpListener, status: Arc<Status>) -> std::io::Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let ready = async |State(status): State<Arc<Status>>| match status.health.report() {
        (true, text) => (StatusCode::OK, text),
        (false, text) => (StatusCode::SERVICE_UNAVAILABLE, text),
    };
    let metrics = async |State(status): State<Arc<Status>>| {
        ([(header::CONTENT_TYPE, OPEN_METRICS)], status.metrics.render(&status.health))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(page::routes());
    axum::serve(listener, routes.with_state(status)).await
}

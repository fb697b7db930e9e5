//! The status page, `/healthz`, `/readyz` and `/metrics`. Read-only.

mod health;
mod hot_keys;
mod latency;
mod metrics;
mod page;
mod rule_counts;
mod status;
mod summary;
mod sweeps;

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
pub use health::{Fault, Health, Part, Role};
pub use status::Status;
pub use summary::Summary;
use tokio::net::TcpListener;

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

/// What the daemon writes and a request reads.
#[derive(Debug, Default)]
struct Shared<T>(Arc<Mutex<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().expect("no holder panics")
    }
}

//! Health and counters. Pipelines write them, and the HTTP endpoints and the mark's summary read them.

mod filter_gauges;
mod health;
mod hot_keys;
mod latency;
mod metrics;
mod pairs;
mod status;
mod summary;
mod sweeps;
mod template_counts;

use std::sync::{Arc, Mutex, MutexGuard};

pub use filter_gauges::FilterGauges;
pub use health::{Component, Fault, Health, Role};
pub use pairs::Statuses;
pub use status::{LAG_ALERT, Status};
pub use summary::{FilterLine, IndexReport, Summary, TemplateLine};

/// State behind a mutex, which a pipeline writes and HTTP requests read.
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

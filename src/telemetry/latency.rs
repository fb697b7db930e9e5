//! A histogram that takes a whole batch in one step, which the library's does not.

use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Shared;

/// In seconds. The encoder prints the last as `+Inf`.
const BOUNDS: [f64; 18] = [
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    30.0,
    60.0,
    300.0,
    f64::MAX,
];

#[derive(Debug, Default)]
struct Counts {
    seconds: f64,
    buckets: [u64; BOUNDS.len()],
}

#[derive(Clone, Debug, Default)]
pub struct Latency(Shared<Counts>);

impl Latency {
    pub fn observe(&self, time: Duration, keys: usize) {
        let (mut counts, seconds) = (self.0.lock(), time.as_secs_f64());
        counts.seconds += seconds * keys as f64;
        counts.buckets[BOUNDS.partition_point(|bound| *bound < seconds)] += keys as u64;
    }

    /// The sum of the seconds, and the keys.
    pub fn totals(&self) -> (f64, u64) {
        let counts = self.0.lock();
        (counts.seconds, counts.buckets.iter().sum())
    }
}

impl EncodeMetric for Latency {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let (seconds, keys) = self.totals();
        let buckets = Vec::from_iter(BOUNDS.into_iter().zip(self.0.lock().buckets));
        encoder.encode_histogram::<NoLabelSet>(seconds, keys, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

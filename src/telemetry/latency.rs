//! A histogram that records many equal observations in one step, which the library's can't.

use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Shared;

/// The buckets' upper bounds in seconds. The encoder prints the last as `+Inf`.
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

/// A histogram of the time from a commit to the first delete of its keys. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct Latency(Shared<Counts>);

impl Latency {
    /// Records that `keys` keys each took `time`.
    pub fn observe(&self, time: Duration, keys: usize) {
        let mut counts = self.0.lock();
        let seconds = time.as_secs_f64();
        counts.seconds += seconds * keys as f64;
        counts.buckets[BOUNDS.partition_point(|bound| *bound < seconds)] += keys as u64;
    }

    /// The sum of all observations in seconds, and their number.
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

//! The Prometheus metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::latency::Latency;
use super::summary::{IndexReport, Totals};
use super::template_counts::TemplateCounts;
use super::{Component, FilterGauges, Health, Role};
use crate::change::{Cause, Round};
use crate::engine::Gauges;

/// A gauge for each Bloom filter.
type ByFilter = Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>;
/// A metric with one label, whose values are fixed.
type Labeled<M> = Family<[(&'static str, &'static str); 1], M>;

const FILTER_GAUGES: [(&str, &str); 7] = [
    ("bloom_ready", "1 while the filter can answer absent"),
    ("bloom_building", "1 while the filter is being built"),
    ("bloom_builds", "Builds that have succeeded since this copy began to lead"),
    ("bloom_bytes", "The size of the filter's bitmaps"),
    ("bloom_fill_ratio", "The share of the filter's bits that are set"),
    ("bloom_items", "The filter's items, estimated from its fill"),
    ("bloom_false_positive_rate", "Estimated from the filter's fill"),
];

/// Every metric that `/metrics` serves, with a method for each event that is counted.
pub struct Metrics {
    registry: Registry,
    deletes: Labeled<Counter>,
    deletes_found: Labeled<Counter>,
    pub(super) by_template: TemplateCounts,
    pub(super) commit_to_delete: Latency,
    sweeps: Labeled<Counter>,
    swept_keys: Counter,
    values: Labeled<Counter>,
    audited: Labeled<Counter>,
    stale_ratio: Gauge<f64, AtomicU64>,
    retries: Labeled<Counter>,
    faults: Labeled<Gauge>,
    leader: Gauge,
    reload_failed: Gauge,
    lag: Gauge<f64, AtomicU64>,
    oldest_hold: Gauge<f64, AtomicU64>,
    waiting_keys: Gauge,
    waiting_bytes: Gauge,
    parked_keys: Gauge,
    prepared_xa: Gauge,
    kafka_records: Gauge,
    index_ready: Gauge,
    index_unavailable: Gauge,
    index_keys: Gauge,
    index_bytes: Gauge,
    tracked_queries: Gauge,
    refused_queries: Labeled<Counter>,
    /// In the order of [`FILTER_GAUGES`].
    filters: [ByFilter; FILTER_GAUGES.len()],
}

/// Creates a metric and registers it.
pub(super) fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("unstale");
        let r = &mut registry;
        let metrics = Self {
            deletes: add(r, "deletes", "Keys whose delete has landed"),
            deletes_found: add(r, "deletes_found", "Deletes that found their key in Redis"),
            by_template: TemplateCounts::new(r),
            commit_to_delete: add(
                r,
                "commit_to_delete_seconds",
                "For each key, from the oldest commit in its batch until Redis answered its first delete",
            ),
            sweeps: add(r, "sweeps", "Sweeps begun"),
            swept_keys: add(r, "swept_keys", "Keys that sweeps removed"),
            values: add(r, "values", "Keys with a value query that were stored, or given up on and deleted"),
            audited: add(r, "audited", "Entries that the audit has compared with MySQL"),
            stale_ratio: add(r, "audit_stale_ratio", "The share of stale entries in the last 1,000 audited"),
            retries: add(r, "retries", "Calls that failed and were tried again"),
            faults: add(r, "fault", "1 while this part is at fault"),
            reload_failed: add(r, "reload_failed", "1 while the last reload has been refused"),
            leader: add(r, "leader", "1 on the copy that tails the log"),
            lag: add(
                r,
                "lag_seconds",
                "All that was committed longer ago than this has had its first delete or sweep",
            ),
            oldest_hold: add(
                r,
                "oldest_hold_seconds",
                "The age of the oldest commit whose unfinished work holds the position in the log",
            ),
            waiting_keys: add(r, "waiting_keys", "Keys in memory that wait for their second delete"),
            waiting_bytes: add(r, "waiting_bytes", "The memory that the embedded queue takes"),
            parked_keys: add(r, "parked_keys", "Keys that Redis refused, and that are being retried"),
            prepared_xa: add(r, "prepared_xa", "XA transactions that are prepared and have not ended"),
            kafka_records: add(r, "kafka_records", "Records in Kafka that are not done"),
            index_ready: add(
                r,
                "index_ready",
                "1 while the key index has all the keys that the rules need it for",
            ),
            index_unavailable: add(
                r,
                "index_unavailable",
                "1 while the key index is refused by Redis, or over its memory",
            ),
            index_keys: add(r, "index_keys", "Entries of the key index"),
            index_bytes: add(r, "index_bytes", "The memory that the key index takes"),
            tracked_queries: add(r, "tracked_queries", "Queries of readers whose stamps are being deleted"),
            refused_queries: add(r, "refused_queries", "Times that a reader's query was refused"),
            filters: FILTER_GAUGES.map(|(name, help)| add(r, name, help)),
            registry,
        };
        // A series that appears only with its first event shows no increase for it.
        for round in [Round::First, Round::Second] {
            metrics.deleted(round, 0, 0);
        }
        for cause in Cause::ALL {
            metrics.sweeps.get_or_create(&[("cause", cause.name())]).inc_by(0);
        }
        metrics.refreshed(0, 0);
        metrics.audited(0, 0, 0.0);
        for part in Component::ALL {
            metrics.retries.get_or_create(&[("part", part.name())]).inc_by(0);
        }
        metrics
    }
}

impl Metrics {
    pub(super) fn deleted(&self, round: Round, keys: usize, found: u64) {
        let labels = [("round", round.name())];
        self.deletes.get_or_create(&labels).inc_by(keys as u64);
        self.deletes_found.get_or_create(&labels).inc_by(found);
    }

    pub fn sweep_begun(&self, cause: Cause) {
        self.sweeps.get_or_create(&[("cause", cause.name())]).inc();
    }

    /// Counts keys that a sweep removed.
    pub fn swept(&self, keys: u64) {
        self.swept_keys.inc_by(keys);
    }

    /// Counts values that were stored, and those whose keys were deleted instead.
    pub fn refreshed(&self, stored: usize, given_up: usize) {
        self.values.get_or_create(&[("result", "stored")]).inc_by(stored as u64);
        self.values.get_or_create(&[("result", "given_up")]).inc_by(given_up as u64);
    }

    /// Counts audited entries. `ratio` is the share of stale ones among those audited lately.
    pub fn audited(&self, checked: usize, stale: usize, ratio: f64) {
        self.audited.get_or_create(&[("result", "fresh")]).inc_by((checked - stale) as u64);
        self.audited.get_or_create(&[("result", "stale")]).inc_by(stale as u64);
        self.stale_ratio.set(ratio);
    }

    pub(super) fn tracked_queries(&self, count: usize) {
        self.tracked_queries.set(count as i64);
    }

    pub fn refused_query(&self, reason: &'static str) {
        self.refused_queries.get_or_create(&[("reason", reason)]).inc();
    }

    /// Records whether the latest reload of the config was refused.
    pub(super) fn reloaded(&self, failed: bool) {
        self.reload_failed.set(failed.into());
    }

    /// Counts a call that failed and will be tried again.
    pub fn retried(&self, part: Component) {
        self.retries.get_or_create(&[("part", part.name())]).inc();
    }

    pub(super) fn show(&self, gauges: &Gauges) {
        self.lag.set(gauges.lag.as_secs_f64());
        self.oldest_hold.set(gauges.oldest_hold.as_secs_f64());
        self.waiting_keys.set(gauges.waiting_keys as i64);
        self.waiting_bytes.set(gauges.waiting_bytes as i64);
        self.parked_keys.set(gauges.parked_keys as i64);
        self.prepared_xa.set(gauges.prepared_xa as i64);
        self.kafka_records.set(gauges.kafka_records as i64);
    }

    pub(super) fn show_index(&self, report: Option<&IndexReport>) {
        let IndexReport { ready, keys, bytes, problem } = report.cloned().unwrap_or_default();
        self.index_ready.set(ready.into());
        self.index_unavailable.set(problem.is_some().into());
        self.index_keys.set(keys as i64);
        self.index_bytes.set(bytes as i64);
    }

    pub(super) fn show_filter(&self, name: &str, gauges: &FilterGauges) {
        let FilterGauges { ready, building, builds, bytes, fill, items, false_positive_rate } = *gauges;
        let values = [
            u8::from(ready).into(),
            u8::from(building).into(),
            builds as f64,
            bytes as f64,
            fill,
            items.round(),
            false_positive_rate,
        ];
        for (family, value) in self.filters.iter().zip(values) {
            family.get_or_create(&[("filter", name.to_owned())]).set(value);
        }
    }

    pub(super) fn forget_filters(&self) {
        self.filters.iter().for_each(Family::clear);
    }

    pub(super) fn lag_seconds(&self) -> f64 {
        self.lag.get()
    }

    pub(super) fn totals(&self) -> Totals {
        let of =
            |family: &Labeled<Counter>, round: Round| family.get_or_create(&[("round", round.name())]).get();
        Totals {
            first_deletes: of(&self.deletes, Round::First),
            first_found: of(&self.deletes_found, Round::First),
            second_deletes: of(&self.deletes, Round::Second),
            second_found: of(&self.deletes_found, Round::Second),
            swept_keys: self.swept_keys.get(),
        }
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn render(&self, health: &Health) -> String {
        self.leader.set((health.role() == Role::Leader).into());
        for part in Component::ALL {
            self.faults.get_or_create(&[("part", part.name())]).set(health.is_faulty(part).into());
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}

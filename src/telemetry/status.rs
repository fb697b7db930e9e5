//! What the daemon shows of itself.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};

use super::FilterGauges;
use super::hot_keys::HotKeys;
use super::metrics::Metrics;
use super::summary::{FilterLine, Queue, Summary, Totals};
use super::sweeps::Sweeps;
use super::{Component, Health, Shared};
use crate::change::{COUNTED_RULES, Keys, Op, Round, Route};
use crate::config::PipelineConfig;
use crate::engine::{Gauges, Time};
use crate::redis::Deleted;

/// The page's charts have a point for each second of this time.
const HISTORY: Duration = Duration::from_secs(300);
/// Hot keys are those of this period and the one before it.
const HOT_PERIOD: Duration = Duration::from_secs(60);
const SHOWN_RULES: usize = 50;
const SHOWN_KEYS: usize = 10;

pub struct Status {
    pub health: Health,
    pub metrics: Metrics,
    pub sweeps: Sweeps,
    started: Instant,
    state: Shared<State>,
}

#[derive(Default)]
struct State {
    name: String,
    servers: Vec<(Component, String)>,
    rules: usize,
    work: Work,
}

/// What only a leader has to show.
#[derive(Default)]
struct Work {
    gauges: Gauges,
    filters: BTreeMap<String, FilterGauges>,
    history: VecDeque<Sample>,
    hot_keys: HotKeys,
}

#[derive(Serialize)]
struct Sample {
    /// Seconds since the process started.
    at: f64,
    lag: f64,
    #[serde(flatten)]
    totals: Totals,
    /// The sum of the times from commit to delete, and how many they are.
    timed: (f64, u64),
}

impl Default for Status {
    fn default() -> Self {
        let (health, metrics, sweeps, state) = Default::default();
        Self { health, metrics, sweeps, started: Instant::now(), state }
    }
}

impl Status {
    /// Takes the servers and the rules from the config that holds from now on.
    pub fn describe(&self, config: &PipelineConfig) {
        self.metrics.by_rule.describe(&config.rules);
        self.metrics.forget_filters();
        let mut state = self.state.lock();
        state.work.filters.clear();
        (state.name, state.rules) = (config.name.clone(), config.rules.rules.len());
        state.servers =
            vec![(Component::Mysql, config.mysql.to_string()), (Component::Redis, config.redis.to_string())];
        state.servers.extend(config.kafka.as_ref().map(|kafka| (Component::Kafka, kafka.to_string())));
    }

    pub fn deleted(&self, op: Op, round: Round, keys: &Keys, committed: Option<Time>, deleted: &Deleted) {
        let landed = keys.len() - deleted.refused.len();
        self.metrics.deleted(round, landed, deleted.found);
        if round == Round::Second || landed == 0 {
            return;
        }
        self.metrics.by_rule.count(&deleted.by_rule);
        if let Some(committed) = committed {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            self.metrics.commit_to_delete.observe(now.saturating_sub(committed), landed);
        }
        self.state.lock().work.hot_keys.sample(op, keys);
    }

    pub fn replaced(&self, route: Route, round: Round, stored: usize, given_up: usize) {
        self.metrics.refreshed(stored, given_up);
        if let (Op::Refresh { rule, .. }, Round::First) = (route.op, round) {
            self.metrics.by_rule.count(&[(rule.min(COUNTED_RULES), stored as u64, stored as u64)]);
        }
    }

    pub fn show(&self, gauges: &Gauges) {
        self.metrics.show(gauges);
        let (work, at) = (&mut self.state.lock().work, self.started.elapsed().as_secs_f64());
        work.gauges = *gauges;
        let before = work.history.back().map_or(0, |last| last.at as u64);
        if at as u64 / HOT_PERIOD.as_secs() != before / HOT_PERIOD.as_secs() {
            work.hot_keys.begin_period();
        }
        if at as u64 != before {
            work.history.retain(|sample| sample.at >= at - HISTORY.as_secs_f64());
            let (totals, timed) = (self.metrics.totals(), self.metrics.commit_to_delete.totals());
            work.history.push_back(Sample { at, lag: gauges.lag.as_secs_f64(), totals, timed });
        }
    }

    pub fn show_filter(&self, name: &str, gauges: &FilterGauges) {
        self.metrics.show_filter(name, gauges);
        self.state.lock().work.filters.insert(name.into(), *gauges);
    }

    pub fn stand_by(&self) {
        self.metrics.show(&Gauges::default());
        self.metrics.forget_filters();
        self.state.lock().work = Work::default();
    }

    pub fn summary_for_mark(&self) -> String {
        self.summary().encode()
    }

    fn summary(&self) -> Summary {
        let Work { gauges, filters, .. } = &self.state.lock().work;
        let mut filters = Vec::from_iter(filters.iter().map(|(name, filter)| FilterLine {
            name: name.clone(),
            ready: filter.ready,
            building: filter.building,
            items: filter.items.round() as u64,
            bytes: filter.bytes,
            fill: filter.fill,
            false_positive_rate: filter.false_positive_rate,
        }));
        filters.sort_by_key(|filter| filter.ready);
        Summary {
            release: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            oldest_hold_seconds: gauges.oldest_hold.as_secs_f64(),
            queue: Queue {
                keys: gauges.waiting_keys,
                bytes: gauges.waiting_bytes,
                kafka_records: gauges.kafka_records,
                prepared_xa: gauges.prepared_xa,
            },
            refused_keys: gauges.parked_keys,
            totals: self.metrics.totals(),
            faults: self.health.faults().into_iter().map(|(part, why)| (part.name().into(), why)).collect(),
            sweeps: self.sweeps.latest(),
            filters,
            filters_left_out: 0,
        }
    }

    /// All that the page shows.
    pub fn for_page(&self) -> Value {
        let summary = self.summary();
        let State { name, servers, rules, work } = &*self.state.lock();
        let servers = servers.iter().map(|(part, place)| json!({ "part": part.name(), "place": place }));
        json!({
            "name": name,
            "role": self.health.role(),
            "ready": self.health.report().0,
            "servers": Vec::from_iter(servers),
            "summary": summary,
            "history": work.history,
            "rule_count": rules,
            "rules": self.metrics.by_rule.busiest(SHOWN_RULES),
            "hot_keys": work.hot_keys.hottest(SHOWN_KEYS),
        })
    }
}

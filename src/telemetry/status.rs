//! Gathers what the daemon reports about itself.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};

use super::hot_keys::HotKeys;
use super::metrics::Metrics;
use super::summary::{FilterLine, IndexReport, Queue, Summary, Totals};
use super::sweeps::Sweeps;
use super::{Component, FilterGauges, Health, Shared};
use crate::change::{CountedTemplate, Keys, Op, Round, Route, TemplateId};
use crate::config::{PairName, PipelineConfig};
use crate::engine::{Gauges, Time};
use crate::redis::Deleted;

/// The page's charts have a point for each second of this time.
const HISTORY: Duration = Duration::from_secs(300);
/// Hot keys are those of this period and the one before it.
const HOT_PERIOD: Duration = Duration::from_secs(60);
/// The lag at which the alert `UnstaleLagging` fires.
pub const LAG_ALERT: Duration = Duration::from_secs(30);
/// Readers wait a second for a barrier.
const FILTER_LAG_LIMIT: Duration = Duration::from_secs(2);
/// A pair that rests begins a barrier only every two seconds, unless a reader asks.
const RESTING_FILTER_LAG_LIMIT: Duration = Duration::from_secs(3);
const SHOWN_TEMPLATES: usize = 20;
const SHOWN_KEYS: usize = 10;

/// All that the daemon reports about itself. The pipeline writes to it, and the HTTP endpoints and the
/// summary in the mark are made from it.
pub struct Status {
    pub health: Health,
    pub metrics: Metrics,
    pub sweeps: Sweeps,
    started: Instant,
    host: Option<String>,
    state: Shared<State>,
}

#[derive(Default)]
struct State {
    name: String,
    servers: Vec<(Component, String)>,
    rules: usize,
    page: Option<String>,
    reload_problem: Option<String>,
    leader: LeaderState,
    other_leader: Option<OtherLeader>,
}

/// The leader, as a standby last saw it in the mark.
struct OtherLeader {
    id: String,
    /// Its encoded [`Summary`].
    summary: String,
    heard: Instant,
}

/// What only a leader has to show.
#[derive(Default)]
struct LeaderState {
    gauges: Gauges,
    filters: BTreeMap<String, FilterGauges>,
    index: Option<IndexReport>,
    tracked_queries: Option<usize>,
    history: VecDeque<Sample>,
    hot_keys: HotKeys,
}

/// One point of the page's charts.
#[derive(Serialize)]
struct Sample {
    /// Seconds since the process started.
    at: f64,
    lag: f64,
    #[serde(flatten)]
    totals: Totals,
    /// The sum of the times from commit to delete, and their number.
    timed: (f64, u64),
}

impl Default for Status {
    fn default() -> Self {
        let (health, metrics, sweeps, state) = Default::default();
        let host = hostname::get().ok().map(|name| name.to_string_lossy().into_owned());
        Self { health, metrics, sweeps, started: Instant::now(), host, state }
    }
}

impl Status {
    /// Takes the name, servers and rules from a config that has just come into force.
    pub fn describe(&self, config: &PipelineConfig) {
        self.metrics.by_template.describe(&config.rules);
        self.metrics.forget_filters();
        let mut state = self.state.lock();
        state.leader.filters.clear();
        state.name = config.pair.daemon_name().into();
        state.rules = config.rules.rules.len();
        state.servers =
            vec![(Component::Mysql, config.mysql.to_string()), (Component::Redis, config.redis.to_string())];
        if let Some(kafka) = &config.kafka {
            state.servers.push((Component::Kafka, kafka.to_string()));
        }
    }

    /// Records where the page is served, so that standbys and `unstale status` can point to it.
    pub fn served_at(&self, address: SocketAddr, pair: &PairName) {
        let [(_, source), (_, cache)] = pair.labels();
        let query = if pair.is_shown() { format!("?source={source}&cache={cache}") } else { String::new() };
        self.state.lock().page = Some(match &self.host {
            Some(host) if address.ip().is_unspecified() => {
                format!("http://{host}:{}/{query}", address.port())
            }
            _ => format!("http://{address}/{query}"),
        });
    }

    /// Records why the latest reload of the config has not come into force, or that it has.
    pub fn reloaded(&self, problem: Option<String>) {
        self.metrics.reloaded(problem.is_some());
        self.state.lock().reload_problem = problem;
    }

    pub(super) fn has_reload_problem(&self) -> bool {
        self.state.lock().reload_problem.is_some()
    }

    /// Records that another process has just written the mark, with this summary.
    pub fn heard_leader(&self, id: &str, summary: &str) {
        let leader = OtherLeader { id: id.into(), summary: summary.into(), heard: Instant::now() };
        self.state.lock().other_leader = Some(leader);
    }

    pub fn forget_other_leader(&self) {
        self.state.lock().other_leader = None;
    }

    /// Records the result of a batch of deletes. `committed` is the time of its oldest commit.
    pub fn deleted(&self, op: Op, round: Round, keys: &Keys, committed: Option<Time>, deleted: &Deleted) {
        if op == Op::Spellings {
            // Most spellings that are tried never were in Redis, and would drown out the rules' own keys.
            let hits = deleted.by_template.iter().map(|&(template, _, found)| (template, found, found));
            self.metrics.by_template.count_for_templates_only(hits);
            return self.metrics.deleted(round, deleted.found as usize, deleted.found);
        }
        let accepted = keys.len() - deleted.refused.len();
        self.metrics.deleted(round, accepted, deleted.found);
        if round == Round::Second || accepted == 0 {
            return;
        }
        self.metrics.by_template.count(&deleted.by_template);
        if let Some(committed) = committed {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            self.metrics.commit_to_delete.observe(now.saturating_sub(committed), accepted);
        }
        self.state.lock().leader.hot_keys.sample(op, keys);
    }

    /// Records patterns for which the key index had no key. Otherwise a misspelled one would look idle.
    pub fn patterns_missed(&self, templates: &[CountedTemplate]) {
        self.metrics.by_template.count_for_templates_only(templates.iter().map(|&template| (template, 1, 0)));
    }

    /// Records a batch of refreshes: values that were stored, and keys that were deleted instead.
    pub fn replaced(&self, route: Route, round: Round, stored: usize, given_up: usize) {
        self.metrics.refreshed(stored, given_up);
        if let (Op::Refresh { rule, target }, Round::First) = (route.op, round) {
            let template = TemplateId { rule, target: target as usize };
            self.metrics.by_template.count(&[(template.into(), stored as u64, stored as u64)]);
        }
    }

    /// Publishes the engine's gauges, and adds a point to the charts once a second.
    pub fn show(&self, gauges: &Gauges) {
        self.metrics.show(gauges);
        let leader = &mut self.state.lock().leader;
        let at = self.started.elapsed().as_secs_f64();
        leader.gauges = *gauges;
        let before = leader.history.back().map_or(0, |last| last.at as u64);
        if at as u64 / HOT_PERIOD.as_secs() != before / HOT_PERIOD.as_secs() {
            leader.hot_keys.begin_period();
        }
        if at as u64 != before {
            leader.history.retain(|sample| sample.at >= at - HISTORY.as_secs_f64());
            let (totals, timed) = (self.metrics.totals(), self.metrics.commit_to_delete.totals());
            leader.history.push_back(Sample { at, lag: gauges.lag.as_secs_f64(), totals, timed });
        }
    }

    /// Publishes the gauges of one Bloom filter.
    pub fn show_filter(&self, name: &str, gauges: &FilterGauges) {
        self.metrics.show_filter(name, gauges);
        self.state.lock().leader.filters.insert(name.into(), *gauges);
    }

    /// Publishes the state of the key index, or that there is none.
    pub fn show_index(&self, report: Option<IndexReport>) {
        self.metrics.show_index(report.as_ref());
        self.state.lock().leader.index = report;
    }

    /// Publishes how many queries of readers are followed, or that no register is kept.
    pub fn show_tracked_queries(&self, count: Option<usize>) {
        self.metrics.tracked_queries(count.unwrap_or(0));
        self.state.lock().leader.tracked_queries = count;
    }

    /// Clears what only a leader reports, when this process stops leading.
    pub fn stand_by(&self) {
        self.metrics.show(&Gauges::default());
        self.metrics.forget_filters();
        self.state.lock().leader = LeaderState::default();
    }

    /// The [`Summary`], encoded for the mark.
    pub fn summary_for_mark(&self) -> String {
        self.summary().encode()
    }

    fn summary(&self) -> Summary {
        let State { page, reload_problem, leader, .. } = &*self.state.lock();
        let LeaderState { gauges, filters, index, tracked_queries, .. } = leader;
        let lag_limit = if gauges.is_resting { RESTING_FILTER_LAG_LIMIT } else { FILTER_LAG_LIMIT };
        let mut filters = Vec::from_iter(filters.iter().map(|(name, filter)| FilterLine {
            name: name.clone(),
            ready: filter.ready,
            building: filter.building,
            behind: gauges.filter_lag > lag_limit,
            items: filter.items.round() as u64,
            bytes: filter.bytes,
            fill: filter.fill,
            false_positive_rate: filter.false_positive_rate,
        }));
        filters.sort_by_key(|filter| filter.ready);
        let (templates, templates_left_out) = self.metrics.by_template.notable_templates(SHOWN_TEMPLATES);
        Summary {
            release: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            host: self.host.clone(),
            page: page.clone(),
            reload_problem: reload_problem.clone(),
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
            index: index.clone(),
            tracked_queries: *tracked_queries,
            templates,
            templates_left_out,
        }
    }

    /// All that the page shows, with at most `most_rules` of the rules that `search` finds.
    pub(super) fn for_page(&self, search: &str, most_rules: usize) -> Value {
        let (found_rules, found_count) = self.metrics.by_template.search(search, most_rules);
        let summary = self.summary();
        let State { name, servers, rules, leader, other_leader, .. } = &*self.state.lock();
        let other_leader = other_leader.as_ref().map(|OtherLeader { id, summary, heard }| {
            let Summary { host, page, faults, .. } = Summary::decode(summary).unwrap_or_default();
            let silent = heard.elapsed().as_secs_f64();
            json!({ "id": id, "host": host, "page": page, "faults": faults, "silent_seconds": silent })
        });
        let servers = servers.iter().map(|(part, place)| json!({ "part": part.name(), "place": place }));
        json!({
            "name": name,
            "role": self.health.role(),
            "ready": self.health.report().0,
            "awaited": Vec::from_iter(self.health.awaited().into_iter().map(Component::name)),
            "other_leader": other_leader,
            "now": self.started.elapsed().as_secs_f64(),
            "lag_alert_seconds": LAG_ALERT.as_secs(),
            "servers": Vec::from_iter(servers),
            "summary": summary,
            "history": leader.history,
            "rule_count": rules,
            "rules": found_rules,
            "found_rule_count": found_count,
            "hot_keys": leader.hot_keys.hottest(SHOWN_KEYS),
        })
    }
}

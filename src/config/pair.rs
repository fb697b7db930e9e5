//! Each source with each cache is a pair, which has a pipeline of its own.

use std::fmt;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use unstale_client::sources;

use super::document::{Content, Node, Section};
use super::scope::Scoped;
use super::server_list::Server;
use super::{Audit, Kafka, Mysql, PipelineConfig, Problems, Redis, bloom, rule, written};
use crate::change::{Op, Route};
use crate::rules::{Except, Rules, TablePattern, Target};

/// Each has a thread, and connections of its own.
const MAX_PAIRS: usize = 512;

/// The checked settings that all pairs of a config are made from.
pub(super) struct Common {
    pub name: String,
    pub sources: Vec<Server<Mysql>>,
    pub caches: Vec<Server<Redis>>,
    pub kafka: Option<Kafka>,
    pub except: (Vec<String>, Except),
    pub delay: Duration,
    pub sweep_keys_per_second: NonZeroU32,
    pub index_memory: usize,
    pub audit: Option<Audit>,
    pub readers: Option<Node>,
    pub rules: Vec<Scoped>,
    pub blooms: Vec<Scoped>,
    pub wanted_tables: Vec<WantedTable>,
}

/// The table of a rule or a filter that applies to whichever sources have it. At least one must.
pub struct WantedTable {
    pub pattern: TablePattern,
    pub place: String,
}

/// One source with one cache. It can go to another thread, and make its [`PipelineConfig`] there.
#[derive(Clone)]
pub struct Pair {
    common: Arc<Common>,
    source: usize,
    cache: usize,
}

/// The names of a pair's source and cache. A single `[mysql]` or `[redis]` has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PairName {
    pub source: Option<String>,
    pub cache: Option<String>,
}

impl PairName {
    /// False for a single `[mysql]` with a single `[redis]`, where nothing needs to say which pair it means.
    pub fn is_shown(&self) -> bool {
        self.source.is_some() || self.cache.is_some()
    }

    /// `source` and `cache`, each with its name as people see it.
    pub fn labels(&self) -> [(&'static str, &str); 2] {
        [("source", &self.source), ("cache", &self.cache)]
            .map(|(label, name)| (label, name.as_deref().unwrap_or("default")))
    }
}

impl fmt::Display for PairName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [(_, source), (_, cache)] = self.labels();
        write!(f, "{source} -> {cache}")
    }
}

impl Common {
    /// By source, and then by cache.
    pub fn into_pairs(self, problems: &mut Problems) -> Vec<Pair> {
        self.check(problems);
        let (sources, caches, common) = (self.sources.len(), self.caches.len(), Arc::new(self));
        let places = (0..sources).flat_map(|source| (0..caches).map(move |cache| (source, cache)));
        places.take(MAX_PAIRS).map(|(source, cache)| Pair { common: common.clone(), source, cache }).collect()
    }

    fn check(&self, problems: &mut Problems) {
        if self.sources.len() * self.caches.len() > MAX_PAIRS {
            let message = format!(
                "the sources and caches make more than {MAX_PAIRS} pairs; \
                 share the sources among daemons that have different names"
            );
            return problems.add(&self.sources[0].place, message);
        }
        let database = |redis: &Redis| (redis.to_string(), redis.db(), redis.options.sentinel_master.clone());
        for (at, cache) in self.caches.iter().enumerate() {
            let is_same = |other: &&Server<Redis>| database(&other.settings) == database(&cache.settings);
            if let Some(first) = self.caches[..at].iter().find(is_same) {
                let message =
                    format!("the cache at {} has this address and database too; remove one", first.place);
                problems.add(&cache.place, message);
            }
        }
        if let Some(readers) = self.readers.as_ref().filter(|_| self.sources[0].name.is_some()) {
            problems.add(
                &readers.place,
                "tracked reads work with a single [mysql], and not with [[mysql]]; \
                 give each source that needs them a daemon with a `name` of its own",
            );
        }
    }
}

impl Pair {
    /// A warning if its source looks like a copy of an earlier entry, whose URL someone forgot to change.
    pub(super) fn warn_if_source_repeats(&self, warnings: &mut Problems) {
        let account = |mysql: &Mysql| {
            (mysql.address(), [mysql.options.socket(), mysql.options.user()].map(|it| it.map(str::to_owned)))
        };
        let (own, earlier) = (&self.common.sources[self.source], &self.common.sources[..self.source]);
        if let Some(first) = earlier.iter().find(|other| account(&other.settings) == account(&own.settings)) {
            let message = format!(
                "the source at {} has this address and user too; if another server was meant, correct the URL",
                first.place
            );
            warnings.add(&own.place, message);
        }
    }

    pub fn name(&self) -> PairName {
        let (source, cache) = (&self.common.sources[self.source], &self.common.caches[self.cache]);
        PairName { source: source.name.clone(), cache: cache.name.clone() }
    }

    /// The config's `name`, by which readers know the daemon.
    pub fn daemon_name(&self) -> &str {
        &self.common.name
    }

    /// The start of the names of its Kafka topics. Unlike its keys, those need the cache's name too.
    pub fn topic_prefix(&self) -> String {
        let PairName { source, cache } = self.name();
        Vec::from_iter([Some(self.common.name.clone()), source, cache].into_iter().flatten()).join(".")
    }

    pub fn is_only_pair(&self) -> bool {
        self.common.sources.len() * self.common.caches.len() == 1
    }

    pub fn rules_of_all_pairs(&self) -> usize {
        self.common.rules.len()
    }

    pub fn has_kafka(&self) -> bool {
        self.common.kafka.is_some()
    }

    pub fn mysql(&self) -> &Mysql {
        &self.common.sources[self.source].settings
    }

    /// The pairs of the other sources with the same cache, whose keys lie among this pair's.
    pub fn neighbours(&self) -> impl Iterator<Item = Pair> {
        let others = (0..self.common.sources.len()).filter(|&source| source != self.source);
        others.map(|source| Self { source, ..self.clone() })
    }

    /// Those of the whole config.
    pub fn wanted_tables(&self) -> &[WantedTable] {
        &self.common.wanted_tables
    }

    /// The key and the names of each list of sources that this pair is on: that of the cache, and one for each
    /// of its filters. A single `[mysql]` has no name to put on them.
    pub fn source_lists(&self) -> Vec<(String, Vec<String>)> {
        let Common { name, sources, blooms, .. } = &*self.common;
        let list = |filter, members: &[usize]| {
            let names = members.iter().filter_map(|&source| sources[source].name.clone());
            (sources::list_key(name, filter), Vec::from_iter(names))
        };
        let filters = self.own(blooms).filter_map(|(_, bloom)| {
            Some(list(Some(super::server_list::name_of(&bloom.node)?), &bloom.sources))
        });
        let all = list(None, &Vec::from_iter(0..sources.len()));
        [all].into_iter().chain(filters).collect()
    }

    /// Those that apply to this pair, each with its position among all.
    fn own<'a>(&self, all: &'a [Scoped]) -> impl Iterator<Item = (usize, &'a Scoped)> {
        let is_own =
            |scoped: &Scoped| scoped.sources.contains(&self.source) && scoped.caches.contains(&self.cache);
        all.iter().enumerate().filter(move |(_, scoped)| is_own(scoped))
    }

    /// Reads this pair's rules again, since rules can't be shared among threads. A faulty one is left out.
    pub fn pipeline_config(&self) -> PipelineConfig {
        let (common, reported) = (&*self.common, &mut Problems::default());
        let list = |all| {
            let content = Content::List(self.own(all).map(|(_, scoped)| scoped.node.clone()).collect());
            Some(Node { place: String::new(), content })
        };
        let sections = [
            ("rule", list(&common.rules)),
            ("bloom", list(&common.blooms)),
            ("readers", common.readers.clone()),
        ];
        let sections =
            Vec::from_iter(sections.into_iter().filter_map(|(name, node)| Some((name.into(), node?))));
        let (root, redis) = (Section::new("", &sections), &common.caches[self.cache].settings);

        let route = Route { db: redis.db(), delay: common.delay, op: Op::UNLINK };
        let (mut rules, rule_places, examples) = rule::read_all(root, route, reported);
        let (mut blooms, bloom_places) = bloom::read_all(root, reported);
        let has_one_source = common.sources.len() == 1;
        let mut written_rules = Vec::new();
        for (rule, (position, scoped)) in rules.iter_mut().zip(self.own(&common.rules)) {
            rule.position = Some(position);
            rule.may_lack_table &= !has_one_source;
            written_rules.push(written::write(&scoped.node, rule.route));
        }
        if rules.len() != self.own(&common.rules).count() {
            written_rules.clear();
        }
        for (bloom, (_, scoped)) in blooms.iter_mut().zip(self.own(&common.blooms)) {
            // Any part's false positive is one of the filter.
            bloom.false_positive_rate /= scoped.sources.len() as f64;
            bloom.may_lack_table &= !has_one_source;
        }
        let rules = Rules { rules, blooms };
        let places = rule_places.into_iter().chain(bloom_places);
        let readers = super::readers::read(root, route.db, reported);
        PipelineConfig {
            pair: self.clone(),
            name: match &common.sources[self.source].name {
                Some(source) => sources::prefix(&common.name, source),
                None => common.name.clone(),
            },
            except: common.except.0.clone(),
            mysql: self.mysql().clone(),
            redis: Redis { except: common.except.1.clone(), ..redis.clone() },
            kafka: common.kafka.clone(),
            sweep_keys_per_second: common.sweep_keys_per_second,
            index_memory: common.index_memory,
            audit: common.audit.clone().filter(|_| rules.has_target(Target::has_value)),
            readers,
            places: rules.tables().map(|(owner, _)| owner).zip(places).collect(),
            rules: Rc::new(rules),
            written_rules,
            examples,
        }
    }
}

//! Reads the config file and the environment into checked settings.

mod bloom;
mod condition;
mod document;
mod example;
mod except;
mod include;
mod inputs;
mod kafka_login;
mod mysql_tls;
mod oddities;
mod pair;
mod problem;
mod query;
mod readers;
mod rewrite;
mod rule;
mod scope;
mod server_list;
mod servers;
mod table_list;
mod target;
mod value;
mod written;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use ::config::{Environment, Source};
use document::{Content, Node};
pub use example::PlacedExample;
pub use inputs::{Contents, Inputs};
pub use mysql_tls::parse_client_certificate;
use pair::Common;
pub use pair::{Pair, PairName, WantedTable};
pub use problem::{Findings, Problem, Problems};
pub use readers::Readers;
pub use rewrite::{Rewritten, quoted};
pub use rule::RulePlaces;
pub use servers::{Kafka, Mysql, Redis};
pub use value::parse_duration;
use value::{choose, parse_address, parse_delay, parse_level, parse_memory, parse_name, parse_rate};
pub use written::read_written_rule;

use crate::change::{Op, Route};
use crate::rules::{Owner, Rules, Target};

const SECTIONS: [&str; 15] = [
    "name", "include", "except", "mysql", "redis", "kafka", "delete", "sweep", "index", "audit", "http",
    "log", "rule", "bloom", "readers",
];
const NAME_THE_FILE: &str = "name the config file with --config";
const FILE_SETTINGS: [&str; 4] = ["password_file", "ca_file", "cert_file", "key_file"];

/// A whole config file, with the environment laid over it.
#[derive(Clone)]
pub struct Config {
    /// Each source with each cache. There is at least one.
    pub pairs: Vec<Pair>,
    pub http: Http,
    pub log: Log,
}

/// The settings of one pipeline: a MySQL source, a Redis cache, and the rules between them.
#[derive(Clone)]
pub struct PipelineConfig {
    pub pair: Pair,
    /// The prefix of the pair's own Redis keys: the config's `name`, and the source's if it has one.
    pub name: String,
    /// The globs of `except` as they are written. [`Redis::except`] matches keys with them.
    pub except: Vec<String>,
    pub mysql: Mysql,
    pub redis: Redis,
    pub kafka: Option<Kafka>,
    pub sweep_keys_per_second: NonZeroU32,
    /// The bytes that the key index may take.
    pub index_memory: usize,
    pub audit: Option<Audit>,
    pub readers: Option<Readers>,
    pub rules: Rc<Rules>,
    /// Each rule as JSON, for the mark. Empty unless every rule could be read.
    pub written_rules: Vec<Rc<str>>,
    /// Where each rule and filter was written, for problems that only a server can show.
    pub places: BTreeMap<Owner, RulePlaces>,
    pub examples: Vec<PlacedExample>,
}

impl PipelineConfig {
    /// Adds its rule's name to each problem at a place in a named rule of any of the configs.
    pub fn name_rules_in(configs: &[Self], problems: &mut Problems) {
        let mut names = HashMap::new();
        for config in configs {
            for (id, name) in config.rules.iter().filter_map(|(id, rule)| Some((id, rule.name.as_ref()?))) {
                let RulePlaces { table, targets } = &config.places[&Owner::Rule(id)];
                let examples =
                    config.examples.iter().filter(|example| example.rule == id).map(|it| &it.place);
                names.extend(targets.iter().chain([table]).chain(examples).map(|place| (place, name)));
            }
        }
        for Problem { place, message } in &mut problems.0 {
            if let Some(name) = names.get(place) {
                *message = format!("rule \"{name}\": {message}");
            }
        }
    }

    /// Whether both apply the same rules and filters to the same servers, under the same name.
    pub fn has_same_work(&self, other: &Self) -> bool {
        let work = |config: &Self| {
            let filters = config.rules.blooms.iter().map(|bloom| (bloom.name.clone(), bloom.definition()));
            let may_lack = config.rules.tables().map(|(owner, _)| config.rules.may_lack_table(owner));
            let servers = (config.mysql.address(), config.redis.to_string(), config.redis.db());
            (Vec::from_iter(filters), Vec::from_iter(may_lack), servers)
        };
        (&self.name, &self.written_rules, &self.except) == (&other.name, &other.written_rules, &other.except)
            && work(self) == work(other)
    }
}

/// A config in which each faulty part is left out or at its default, so that `check` can go on to the servers.
pub struct Partial {
    pub config: Config,
    pub problems: Problems,
}

impl Partial {
    fn into_whole(self) -> Result<Config, Problems> {
        self.problems.into_result().map(|()| self.config)
    }
}

/// The `[audit]` section: the daemon keeps comparing a sample of stored values with MySQL.
#[derive(Clone)]
pub struct Audit {
    pub keys_per_second: NonZeroU32,
    pub repair: bool,
}

/// The `[http]` section: where the health checks, metrics and status page are served.
#[derive(Clone)]
pub struct Http {
    pub listen: SocketAddr,
    /// Where the address was chosen, unless it is the default.
    pub place: Option<String>,
}

/// The `[log]` section: how much the daemon logs, and in which format.
#[derive(Clone, PartialEq)]
pub struct Log {
    pub level: tracing::Level,
    /// Unset, it depends on whether a terminal is watching.
    pub json: Option<bool>,
}

impl Config {
    /// Reads the file, lays `UNSTALE_*` variables over it, and reports every problem at once.
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Self::load_partly(path)?.into_whole()
    }

    pub fn load_partly(path: &Path) -> Result<Partial, Problems> {
        Self::check(&whole_tree(path)?, folder_of(path))
    }

    /// For a machine that reaches no server: it needs no URL, and reads no password or certificate.
    pub fn load_offline(path: &Path) -> Result<Partial, Problems> {
        let mut root = whole_tree(path)?;
        root.remove_settings(|name| FILE_SETTINGS.contains(&name));
        for server in ["mysql", "redis"] {
            if root.get(server).is_none() {
                root.set(&[server], Node { place: root.place.clone(), content: Content::Table(Vec::new()) });
            }
            let entries = root.get_mut(server).into_iter().flat_map(Node::items_mut).enumerate();
            for (number, entry) in entries.filter(|(_, entry)| entry.get("url").is_none()) {
                let content = Content::Text(format!("{server}://offline-{number}"));
                entry.set(&["url"], Node { place: entry.place.clone(), content });
            }
        }
        Self::check(&root, folder_of(path))
    }

    /// What a draft starts from, which needs no rule and no file. `urls` win over all else.
    pub fn load_for_draft(
        path: Option<&Path>,
        urls: [(&str, Option<String>); 2],
    ) -> Result<(Self, Rewritten), Problems> {
        let text = path.map(|path| document::read(path, NAME_THE_FILE)).transpose()?.unwrap_or_default();
        let mut root = tree(path.unwrap_or(Path::new("the environment")), &text)?;
        let mut missing = Problems::default();
        for (server, url) in urls {
            let place = format!("--{server}");
            let is_list = server_list::is_list(root.get(server));
            match url {
                Some(_) if is_list => missing
                    .add(&place, format!("the config has [[{server}]]; choose one with --source or --cache")),
                None if is_list => {}
                Some(url) => root.set(&[server, "url"], Node { place, content: Content::Text(url) }),
                None if root.get(server).and_then(|section| section.get("url")).is_some() => {}
                None => missing.add(
                    &place,
                    format!(
                        "the server's address is missing; give {place} {server}://HOST, set UNSTALE_{}__URL, \
                         or name a file that has it with --config",
                        server.to_uppercase()
                    ),
                ),
            }
        }
        missing.into_result()?;
        let (rewritten, path) = (rewrite::rewrite(&root), path.unwrap_or(Path::new("")));
        Ok((Self::read(&include::merge(root, path)?, folder_of(path))?.into_whole()?, rewritten))
    }

    /// Files that the config names are looked for from `folder`.
    fn check(root: &Node, folder: &Path) -> Result<Partial, Problems> {
        let mut read = Self::read(root, folder);
        if ["rule", "bloom", "readers"]
            .into_iter()
            .filter_map(|name| root.get(name))
            .all(|node| node.items().is_empty())
        {
            let (Ok(Partial { problems, .. }) | Err(problems)) = &mut read;
            problems.add(
                &root.place,
                "there is no rule; add a [[rule]] with table = \"shop.products\" and keys = \
                 [\"product:{id}\"], or have `unstale init` draft some",
            );
        }
        read
    }

    fn read(root: &Node, folder: &Path) -> Result<Partial, Problems> {
        let expanded = table_list::expand(root);
        let mut all_problems = Problems::default();
        let problems = &mut all_problems;
        let sections = root.entries(problems).iter().filter(|(name, _)| name != "mysql" && name != "redis");
        let has_stray_ca =
            sections.flat_map(|(_, node)| node.items()).any(|node| node.get("ca_file").is_some());
        let written_rules = root.get("rule").map(Node::items).unwrap_or_default();
        let root = expanded.section(&SECTIONS, problems);
        let name = root.value("name", problems, parse_name).unwrap_or_else(|| "unstale".into());
        let sources = server_list::read_all(root, "mysql", problems, |root, problems| {
            Mysql::read(root, folder, problems)
        });
        let caches = server_list::read_all(root, "redis", problems, |root, problems| {
            Redis::read(root, folder, problems)
        });
        let servers = sources.zip(caches);
        // After any such slip, a login might lack its password or go without TLS.
        let may_connect = problems.0.is_empty() && !has_stray_ca;
        let (kafka, delay) = problems
            .if_none_from(|problems| {
                let kafka = root.get("kafka").map(|node| Kafka::read(node, problems));
                Some((
                    kafka,
                    root.section("delete", &["delay"], problems).value("delay", problems, parse_delay),
                ))
            })
            .unwrap_or_default();

        let pace = root.section("sweep", &["keys_per_second"], problems).value(
            "keys_per_second",
            problems,
            parse_rate,
        );
        let index_memory =
            root.section("index", &["memory"], problems).value("memory", problems, parse_memory);
        let audit = root.section("audit", &["keys_per_second", "repair"], problems);
        let audit = root.get("audit").map(|_| Audit {
            keys_per_second: audit
                .value("keys_per_second", problems, parse_rate)
                .unwrap_or(const { NonZeroU32::new(10).unwrap() }),
            repair: audit
                .value("repair", problems, |text| choose(text, &[("true", true), ("false", false)]))
                .unwrap_or(false),
        });
        let http = root.section("http", &["listen"], problems);
        let http = Http {
            listen: http.value("listen", problems, parse_address).unwrap_or(([127, 0, 0, 1], 9464).into()),
            place: http.get("listen").map(|node| node.place.clone()),
        };
        let log = root.section("log", &["level", "format"], problems);
        let log = Log {
            level: log.value("level", problems, parse_level).unwrap_or(tracing::Level::INFO),
            json: log.value("format", problems, |text| choose(text, &[("json", true), ("text", false)])),
        };

        // Here all rules are read only for their problems. Each pair reads its own again.
        let route = Route { db: 0, delay: delay.unwrap_or(Duration::from_secs(2)), op: Op::UNLINK };
        readers::read(root, route.db, problems);
        rule::check_names(written_rules, problems);
        let (rules, rule_places, _) = rule::read_all(root, route, problems);
        let (blooms, bloom_places) = bloom::read_all(root, problems);
        let rules = Rules { rules, blooms };
        if let Some(node) =
            root.get("audit").filter(|_| problems.0.is_empty() && !rules.has_target(Target::has_value))
        {
            problems.add(
                &node.place,
                "only keys with a `value` query can be audited; add one, or remove [audit]",
            );
        }
        let except = except::read(root, &rules, problems);
        let Some((sources, caches)) = servers.filter(|_| may_connect) else {
            all_problems.remove_repeats();
            return Err(all_problems);
        };
        let tables = rules.tables().zip(rule_places.into_iter().chain(bloom_places));
        let wanted = tables.filter(|((owner, _), _)| sources.len() > 1 && rules.may_lack_table(*owner));
        let common =
            Common {
                wanted_tables: Vec::from_iter(wanted.map(|((_, pattern), places)| WantedTable {
                    pattern: pattern.clone(),
                    place: places.table,
                })),
                rules: scope::read_all(root, "rule", (&sources, &caches), problems),
                blooms: scope::read_all(root, "bloom", (&sources, &caches), problems),
                name,
                sources,
                caches,
                kafka,
                except,
                delay: route.delay,
                sweep_keys_per_second: pace.unwrap_or(const { NonZeroU32::new(5000).unwrap() }),
                index_memory: index_memory.unwrap_or(64 << 20),
                audit,
                readers: root.get("readers").cloned(),
            };
        let pairs = common.into_pairs(problems);
        all_problems.remove_repeats();
        Ok(Partial { config: Self { pairs, http, log }, problems: all_problems })
    }
}

/// With the included files.
fn whole_tree(path: &Path) -> Result<Node, Problems> {
    include::merge(tree(path, &document::read(path, NAME_THE_FILE)?)?, path)
}

fn tree(path: &Path, text: &str) -> Result<Node, Problems> {
    let mut root = document::parse(&path.display().to_string(), text)?;
    overlay(&mut root, Environment::default())?;
    Ok(root)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// `UNSTALE_MYSQL__URL` sets `url` in `[mysql]`.
fn overlay(root: &mut Node, environment: Environment) -> Result<(), Problem> {
    let variables =
        environment.prefix("UNSTALE").prefix_separator("_").separator("__").ignore_empty(true).collect();
    let variables = variables
        .map_err(|_| Problem::new("the environment", "an UNSTALE_ variable is not UTF-8; set it again"))?;
    // Kubernetes sets UNSTALE_PORT and the like for a service of this name: those are not settings.
    let mut variables = Vec::from_iter(variables);
    variables.retain(|(key, _)| ["name", "except", "include"].contains(&&**key) || key.contains('.'));
    // A variable for one server of a list wins over that for them all.
    variables.sort_by_key(|(key, _)| key.matches('.').count());
    for (key, value) in variables {
        let place = format!("UNSTALE_{}", key.replace('.', "__").to_uppercase());
        // The names of librdkafka's settings have dots of their own.
        let path = key.split_once('.').map_or(vec![&*key], |(section, name)| vec![section, name]);
        if ["rule", "bloom", "except", "include"].contains(&path[0]) {
            return Err(Problem::new(
                place,
                "rules, `include` and `except` can't be set from the environment; write them in the file",
            ));
        }
        let value = Node { place, content: Content::Text(value.to_string()) };
        match (&path[..], root.get_mut(path[0])) {
            ([kind @ ("mysql" | "redis"), rest], Some(Node { content: Content::List(entries), .. })) => {
                server_list::overlay(entries, kind, rest, value)?
            }
            _ => root.set(&path, value),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;

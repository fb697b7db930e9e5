//! Each primary has a mark, which says how much of the log that server has had. It lives in the
//! Redis that it describes, so that a rollback takes both back together.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use redis::FromRedisValue;
use unstale_client::deployment::{Node, script};
use unstale_client::mark;

use super::{Cache, Error};
use crate::change::Position;
use crate::engine::{BEAT, Checkpoint, Time};

/// The field with the rules that the checkpoint holds for.
pub(super) const RULES: &str = "rules";
/// The field with the rules that `unstale adopt` has vouched for since.
pub(super) const ADOPTED: &str = "adopted";
/// The field with the tables' definitions at the position of the same mark's checkpoint. The first release
/// does not keep it true, but deletes it with each write.
pub(super) const DEFINITIONS: &str = "definitions";

/// Reads and writes the marks of the daemon with one name.
pub struct Marks<'a> {
    pub(super) cache: &'a Cache,
    pub(super) name: &'a str,
}

/// The mark that was read from one primary.
#[derive(Clone, Debug)]
pub(super) struct Mark {
    pub node: Node,
    pub identity: String,
    now: Time,
    fields: HashMap<String, String>,
}

impl Mark {
    fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// Differs after every write.
    pub fn stamp(&self) -> (&str, u64) {
        (self.field(mark::TERM), self.field("beat").parse().unwrap_or(0))
    }

    fn checkpoint(&self) -> Checkpoint {
        serde_json::from_str(self.field("checkpoint")).unwrap_or_default()
    }

    fn age(&self) -> Duration {
        self.now.saturating_sub(Duration::from_millis(self.field("written_ms").parse().unwrap_or(0)))
    }
}

/// The marks of the primaries that answered: at least one.
#[derive(Clone, Debug)]
pub struct MarkSnapshot {
    pub(super) marks: Vec<Mark>,
    /// Whether every primary answered, and every slot has a primary.
    pub is_whole: bool,
}

impl MarkSnapshot {
    /// Redis's clock, which all leaders share.
    pub fn now(&self) -> Time {
        self.marks[0].now
    }

    pub fn exists(&self) -> bool {
        self.marks.iter().any(|mark| !mark.fields.is_empty())
    }

    /// The mark that was written last.
    fn newest(&self) -> &Mark {
        self.marks.iter().min_by_key(|mark| mark.age()).unwrap_or(&self.marks[0])
    }

    /// `None` if nobody leads, as after a clean stop.
    pub fn leader(&self) -> Option<&str> {
        Some(self.newest().field("leader")).filter(|leader| !leader.is_empty())
    }

    pub fn term(&self) -> &str {
        self.newest().field(mark::TERM)
    }

    /// What the leader last said of its work. Empty until it has.
    pub fn summary(&self) -> &str {
        self.newest().field("summary")
    }

    /// Counts the term's writes.
    pub fn beat(&self) -> u64 {
        self.newest().stamp().1
    }

    /// What the marks have in a field, less repeats and those that have nothing.
    pub fn values_of(&self, field: &str) -> BTreeSet<&str> {
        self.marks.iter().map(|mark| mark.field(field)).filter(|value| !value.is_empty()).collect()
    }

    pub fn recorded_rules(&self) -> BTreeSet<&str> {
        self.values_of(RULES)
    }

    /// What `unstale adopt` has recorded, if every mark has it.
    pub fn adoption(&self) -> Option<&str> {
        let adoption = self.newest().field(ADOPTED);
        self.marks.iter().all(|mark| mark.field(ADOPTED) == adoption).then_some(adoption)
    }

    /// Differs after every write.
    pub fn stamps(&self) -> Vec<(&str, u64)> {
        self.marks.iter().map(Mark::stamp).collect()
    }

    pub fn age(&self) -> Duration {
        self.newest().age()
    }

    /// Whether a leader has written just now.
    pub fn is_led(&self) -> bool {
        self.leader().is_some() && self.age() < BEAT * 4
    }

    /// A layout counts only if every mark names it.
    pub fn filter_fields(&self) -> HashMap<String, String> {
        let is_agreed = |name: &str, value: &str| self.marks.iter().all(|mark| mark.field(name) == value);
        let fields = self.newest().fields.iter().filter(|(name, value)| {
            name.starts_with("bloom") && (!name.starts_with("bloom:") || is_agreed(name, value))
        });
        fields.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The same marks, for a claim that inherits no filter.
    pub fn without_filters(&self) -> Self {
        let mut found = self.clone();
        found.marks.iter_mut().for_each(|mark| mark.fields.retain(|name, _| !name.starts_with("bloom:")));
        found
    }

    /// What brings every primary up to date. A mark that can't be read is as good as none.
    pub fn checkpoint(&self) -> Checkpoint {
        self.marks.iter().map(Mark::checkpoint).reduce(Checkpoint::covering).unwrap_or_default()
    }

    /// The tables' definitions, if a mark has them for exactly this position.
    pub fn definitions_at(&self, position: &Position) -> Option<&str> {
        let marks = self.marks.iter().filter(|mark| mark.checkpoint().position.as_ref() == Some(position));
        marks.map(|mark| mark.field(DEFINITIONS)).find(|definitions| !definitions.is_empty())
    }
}

impl<'a> Marks<'a> {
    pub fn new(cache: &'a Cache, name: &'a str) -> Self {
        Self { cache, name }
    }

    pub async fn read(&self) -> Result<MarkSnapshot, Error> {
        let map = match self.cache.redis.refresh().await {
            Ok(map) => map,
            // Sentinels that are unavailable don't stop the primary that they named last.
            Err(_) => self.cache.redis.map().await?,
        };
        let (mut marks, mut unavailable) = (Vec::new(), None);
        for result in join_all(map.nodes.iter().map(|node| self.read_node(node))).await {
            match result {
                Ok(mark) => marks.push(mark),
                Err(error @ Error::Unavailable(_)) => unavailable = Some(error),
                Err(error) => return Err(error),
            }
        }
        match unavailable {
            Some(error) if marks.is_empty() => Err(error),
            _ => Ok(MarkSnapshot { marks, is_whole: unavailable.is_none() && map.is_whole() }),
        }
    }

    /// Records an adoption beside whatever a leader writes. Returns false if a mark has gone meanwhile.
    pub async fn record_adoption(&self, found: &MarkSnapshot, adoption: &str) -> Result<bool, Error> {
        let record = |Mark { node, .. }: &Mark| {
            script(include_str!("adopt.lua"), &[&mark::key(self.name, node)]).arg(adoption).take()
        };
        Ok(!self.cache.require_all::<bool>(found.marks.iter().map(record)).await?.contains(&false))
    }

    pub(super) async fn read_node(&self, node: &Node) -> Result<Mark, Error> {
        let key = mark::key(self.name, node);
        let foreign = || {
            Error::Misconfigured(format!(
                "the key {key:?} is not a mark that this release can read; upgrade, or choose another `name`"
            ))
        };
        let (identity, now_ms, fields) = match self.run(node, &[]).await {
            Err(Error::Refused(why)) if why.contains("WRONGTYPE") => Err(foreign()),
            other => other,
        }?;
        let found = Mark { node: node.clone(), identity, now: Duration::from_millis(now_ms), fields };
        if !found.fields.is_empty() && found.field("version") != mark::VERSION.to_string() {
            return Err(foreign());
        }
        Ok(found)
    }

    pub(super) async fn run<T: FromRedisValue>(&self, node: &Node, arguments: &[String]) -> Result<T, Error> {
        let mut link = self.cache.redis.link(&node.address, self.cache.db).await?;
        let mut command = script(include_str!("mark.lua"), &[&mark::key(self.name, node)]);
        command.arg(link.generation).arg(arguments);
        Ok(self.cache.redis.ask(&mut link, command).await?)
    }
}

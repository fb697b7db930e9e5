//! Models of the log, Redis and Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::change::{LogFile, Position, RuleId};
use crate::engine::{Checkpoint, Fetched, Record, Time};

/// The kinds of transaction in the model log. Each changes one key, which is the index of its entry.
#[derive(Clone, Copy, PartialEq)]
pub enum LogEntry {
    /// An ordinary transaction.
    Commit,
    /// The prepare of an XA transaction.
    Prepare,
    /// The commit of the XA transaction that was prepared at this index.
    XaCommit(usize),
}

/// An entry of the log, with when it was written and when readers can first see it.
pub struct Logged {
    pub entry: LogEntry,
    pub rule: RuleId,
    pub at: Time,
    pub visible_at: Time,
}

/// A model of MySQL's binlog, in which a position is the index of an entry.
#[derive(Default)]
pub struct Log {
    pub entries: Vec<Logged>,
    /// Entries before this one are purged.
    pub first: usize,
}

impl Log {
    pub fn position(offset: usize) -> Position {
        Position {
            file: Arc::new(LogFile { server: "s".into(), name: "log.1".into(), born: 0 }),
            offset: offset as u64,
            gtids: None,
        }
    }

    /// Each committed change, with its key.
    pub fn committed(&self) -> impl Iterator<Item = (usize, &Logged)> {
        self.entries.iter().enumerate().filter_map(|(index, logged)| match logged.entry {
            LogEntry::Commit => Some((index, logged)),
            LogEntry::XaCommit(key) => Some((key, logged)),
            LogEntry::Prepare => None,
        })
    }
}

/// Something that the daemon did to Redis.
pub enum Effect {
    Deleted(usize),
    /// A rule was swept, by a pass that began at this time.
    Swept(RuleId, Time),
    /// An item was added to the Bloom filter.
    Added(usize),
    /// The filter was withdrawn, to come back with every row that the table has.
    Rebuilt,
    Marked(Checkpoint),
}

/// A model of Redis as a history of effects, so that a rollback can drop the latest ones.
pub struct Redis {
    pub history: Vec<(Time, Effect)>,
}

impl Redis {
    /// The checkpoint that was written last.
    pub fn checkpoint(&self) -> Checkpoint {
        let mark = self.history.iter().rev().find_map(|(_, effect)| {
            if let Effect::Marked(checkpoint) = effect { Some(checkpoint) } else { None }
        });
        mark.cloned().unwrap_or_default()
    }

    fn since(&self, time: Time) -> &[(Time, Effect)] {
        &self.history[self.history.partition_point(|(at, _)| *at < time)..]
    }

    /// Whether the Bloom filter has received the change's item.
    pub fn filter_has(&self, key: usize, logged: &Logged) -> bool {
        self.since(logged.at).iter().any(|(_, effect)| {
            matches!(effect, Effect::Rebuilt) || matches!(effect, Effect::Added(added) if *added == key)
        })
    }

    /// The times, from the change on, at which its key was surely removed.
    pub fn removals(&self, key: usize, logged: &Logged) -> impl Iterator<Item = Time> {
        self.since(logged.at).iter().filter_map(move |(at, effect)| match effect {
            Effect::Deleted(deleted) if *deleted == key => Some(*at),
            Effect::Swept(rule, began) if *rule == logged.rule && *began >= logged.at => Some(*began),
            _ => None,
        })
    }
}

/// A model of Kafka, with one topic for each delay.
#[derive(Default)]
pub struct Kafka {
    pub topics: BTreeMap<Duration, Vec<Record>>,
}

impl Kafka {
    pub fn store(&mut self, delay: Duration, records: Vec<Record>) -> Vec<i64> {
        let topic = self.topics.entry(delay).or_default();
        let first = topic.len() as i64;
        topic.extend(records);
        (first..topic.len() as i64).collect()
    }

    pub fn fetch(&self, delay: Duration, offset: i64) -> Fetched {
        self.topics
            .get(&delay)
            .and_then(|topic| topic.get(offset as usize))
            .cloned()
            .map_or(Fetched::Lost, Fetched::Record)
    }
}

//! What the log's reader hands to the engine.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Additions, Keys, Position, Sweep, TargetKind};

/// A rule's index in the config.
pub type RuleId = usize;

/// Stands for all the queries of tracked reads wherever a rule is needed. A sweep of it deletes their tokens.
pub const STAMPS: RuleId = RuleId::MAX;

/// Identifies one entry of a rule's `keys`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TemplateId {
    pub rule: RuleId,
    /// Its place in `keys`.
    pub target: usize,
}

/// An XA transaction's name as the log prints it.
pub type Xid = Vec<u8>;

/// Which of a key's two deletes is meant: the immediate one, or the one after the rule's delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Round {
    First,
    Second,
}

impl Round {
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Second => "second",
        }
    }
}

/// What is done with an entry of [`Keys`]. A delete goes straight to Redis, whereas a lookup or a refresh
/// first needs a query to MySQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    /// The entry is a target of this kind: a key, or a pair of a key and its part.
    Delete(TargetKind),
    /// The entry is a row, whose keys this rule's lookup has to find.
    Lookup(RuleId),
    /// The entry is a pair of a key and what this target's `value` query needs to replace it.
    Refresh { rule: RuleId, target: u32 },
    /// The entry names a group of keys, which the key index has to find.
    Groups,
    /// The entry is a key, whose other spellings the key index has to find.
    Spellings,
    /// The entry is a stamp or a token of tracked reads. It is deleted like a key, but never waits in Kafka.
    Stamps,
}

impl Op {
    /// The delete of a whole key.
    pub const UNLINK: Self = Self::Delete(TargetKind::KEY);

    /// The key that an entry names, and its part if it has one. `None` if it stands for keys yet to be found.
    pub fn key_and_part(self, entry: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
        match self {
            Self::Delete(kind) if kind.part.is_some() => {
                let (key, part) = Keys::split_pair(entry);
                Some((key, Some(part)))
            }
            Self::Delete(_) | Self::Stamps => Some((entry, None)),
            Self::Refresh { .. } => Some((Keys::split_pair(entry).0, None)),
            Self::Lookup(_) | Self::Groups | Self::Spellings => None,
        }
    }

    pub fn needs_key_index(self) -> bool {
        matches!(self, Self::Groups | Self::Spellings)
    }

    /// Whether its entries mean the same under any config, so that they can wait in Kafka.
    pub fn can_be_stored(self) -> bool {
        matches!(self, Self::Delete(_) | Self::Spellings)
    }
}

/// Where keys live, and how long their second delete waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub db: u32,
    pub delay: Duration,
    pub op: Op,
}

/// The stale keys of one route.
#[derive(Clone, Debug)]
pub struct Job {
    pub route: Route,
    pub keys: Keys,
    /// The rules that made `keys`: those to sweep if the keys have to be forgotten.
    pub rules: BTreeSet<RuleId>,
    pub sweep: Sweep,
    latest_template: Option<TemplateId>,
}

/// The keys, sweeps and Bloom filter additions that some changes call for.
#[derive(Clone, Debug, Default)]
pub struct Stale {
    pub jobs: Vec<Job>,
    pub additions: Additions,
    /// When the first of the changes was committed: since 1970, by MySQL's clock.
    pub committed: Option<Duration>,
    /// See [`Self::is_new_stamp`].
    pub wide_stamps: BTreeSet<(u16, Option<usize>)>,
}

impl Stale {
    /// True only the first time for a query's token, or for the stamp of one of its families. Row after row
    /// deletes those, and a batch needs each just once.
    pub fn is_new_stamp(&mut self, query: u16, family: Option<usize>) -> bool {
        self.wide_stamps.insert((query, family))
    }

    #[inline(always)]
    pub fn keys_of(&mut self, template: TemplateId, route: Route) -> &mut Keys {
        let job = self.job(route);
        let latest = job.latest_template.replace(template);
        if latest != Some(template) {
            if latest.is_none_or(|latest| latest.rule != template.rule) {
                job.rules.insert(template.rule);
            }
            job.keys.count_for(Some(template.into()));
        }
        &mut job.keys
    }

    /// For entries that belong to no one template, such as the rows that wait for a lookup.
    pub fn entries_of(&mut self, rule: RuleId, route: Route) -> &mut Keys {
        self.keys_of(TemplateId { rule, target: 0 }, route)
    }

    /// Sweeps of all kinds of target share their passes.
    pub fn sweep(&mut self, route: Route) -> &mut Sweep {
        &mut self.job(Route { op: Op::UNLINK, ..route }).sweep
    }

    #[inline(always)]
    fn job(&mut self, route: Route) -> &mut Job {
        let index = match self.jobs.first() {
            Some(first) if first.route == route => 0,
            _ => self.jobs.iter().position(|job| job.route == route).unwrap_or_else(|| self.add_job(route)),
        };
        &mut self.jobs[index]
    }

    #[cold]
    fn add_job(&mut self, route: Route) -> usize {
        let (keys, rules, sweep) = Default::default();
        self.jobs.push(Job { route, keys, rules, sweep, latest_template: None });
        self.jobs.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.additions.is_empty() && self.jobs.iter().all(|job| job.keys.is_empty() && job.sweep.is_empty())
    }

    /// The bytes of its keys and items.
    pub fn size(&self) -> usize {
        self.jobs.iter().map(|job| job.keys.size()).sum::<usize>() + self.additions.size()
    }
}

/// How far the log has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The last transaction boundary that was reached.
    pub edge: Position,
    /// False while a schema change may still turn up which shows that earlier rows were misread.
    pub settled: bool,
}

/// The effects of some consecutive changes, and how far into the log they reach.
#[derive(Clone, Debug)]
pub struct Batch {
    pub stale: Stale,
    /// Set if the changes belong to an XA transaction, which may commit much later or never.
    pub xa: Option<Xid>,
    /// Whether the changes all belong to one long transaction, which later commits may overtake.
    pub is_bulk: bool,
    pub progress: Progress,
}

/// One message from the log's reader to the engine. Each continues from the position at which the one
/// before it ended.
#[derive(Clone, Debug)]
pub enum Step {
    Changes(Batch),
    XaEnded {
        xid: Xid,
        committed: bool,
        progress: Progress,
    },
    /// The log can't be followed from the last position: reading goes on from this one.
    Jumped(Position),
    /// From the last position on, and until this is sent with `false`, a later statement may show that rows
    /// were misread. Only a reader that reads those rows again would know, so the checkpoint stays.
    PinCheckpoint(bool),
}

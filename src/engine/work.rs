//! Deletes that have yet to land, and the places that they hold.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Time;
use crate::change::{Cause, Job, Keys, Op, PackedKeys, Position, Round, Route, RuleId, Sweep};

/// Keys are merged into pieces of up to this many bytes.
const PIECE_BYTES: usize = 64 << 10;
/// What a piece costs beside its keys.
const OVERHEAD_BYTES: usize = 256;

/// What would bring a piece of work back after a crash.
#[derive(Clone, Debug)]
pub enum ResumePoint {
    /// Only a sweep of every rule.
    Everything,
    Log {
        step: u64,
        position: Position,
        /// When the first change after it was committed, if that is known.
        committed: Option<Time>,
    },
    Kafka {
        delay: Duration,
        offset: i64,
    },
}

impl ResumePoint {
    /// Becomes the older of the two, if one hold can stand for both.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let other_is_older = match (&*self, other) {
            (Self::Kafka { delay, offset }, Self::Kafka { delay: other_delay, offset: other })
                if delay == other_delay =>
            {
                other < offset
            }
            (Self::Kafka { .. }, _) | (_, Self::Kafka { .. }) => return false,
            _ => other.step() < self.step(),
        };
        if other_is_older {
            self.clone_from(other);
        }
        true
    }

    pub fn step(&self) -> u64 {
        match self {
            Self::Log { step, .. } => *step,
            Self::Everything | Self::Kafka { .. } => 0,
        }
    }

    pub fn committed(&self) -> Option<Time> {
        if let Self::Log { committed, .. } = self { *committed } else { None }
    }

    /// The same place, for changes that were committed at that time.
    pub fn dated(mut self, time: Option<Time>) -> Self {
        if let Self::Log { committed, .. } = &mut self {
            *committed = time;
        }
        self
    }

    pub fn position(&self) -> Option<&Position> {
        match self {
            Self::Log { position, .. } => Some(position),
            Self::Everything | Self::Kafka { .. } => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Payload {
    Keys(Arc<Keys>),
    Packed { keys: Arc<PackedKeys>, count: usize },
    Sweep(Sweep),
}

#[derive(Clone, Debug)]
pub struct Work {
    pub resume_point: ResumePoint,
    pub route: Route,
    pub round: Round,
    /// The rules that made the keys. Kafka does not keep them.
    pub rules: BTreeSet<RuleId>,
    pub payload: Payload,
}

impl Work {
    pub fn of(job: Job, resume_point: ResumePoint) -> impl Iterator<Item = Self> {
        let work = |rules, payload| Self {
            resume_point: resume_point.clone(),
            route: job.route,
            round: Round::First,
            rules,
            payload,
        };
        let keys = (!job.keys.is_empty()).then(|| work(job.rules, Payload::Keys(Arc::new(job.keys))));
        let sweep = (!job.sweep.is_empty()).then(|| work(BTreeSet::new(), Payload::Sweep(job.sweep)));
        keys.into_iter().chain(sweep)
    }

    pub fn sweep(&self) -> Option<&Sweep> {
        if let Payload::Sweep(sweep) = &self.payload { Some(sweep) } else { None }
    }

    pub fn is_sweep(&self) -> bool {
        self.sweep().is_some()
    }

    pub fn size(&self) -> usize {
        OVERHEAD_BYTES
            + match &self.payload {
                Payload::Keys(keys) => keys.size(),
                Payload::Packed { keys, .. } => keys.0.len(),
                Payload::Sweep(sweep) => sweep.size(),
            }
    }

    pub fn key_count(&self) -> usize {
        match &self.payload {
            Payload::Keys(keys) => keys.len(),
            Payload::Packed { count, .. } => *count,
            Payload::Sweep(_) => 0,
        }
    }

    /// Takes on the other's load and hold, or gives it back.
    pub fn absorb(&mut self, other: Self) -> Option<Self> {
        let fits = match (&self.payload, &other.payload) {
            (Payload::Keys(keys), Payload::Keys(more)) => keys.size() + more.size() <= PIECE_BYTES,
            (Payload::Sweep(_), Payload::Sweep(_)) => true,
            _ => false,
        };
        if !(fits
            && self.route == other.route
            && self.round == other.round
            && self.resume_point.absorb(&other.resume_point))
        {
            return Some(other);
        }
        self.rules.extend(other.rules);
        match (&mut self.payload, other.payload) {
            (Payload::Keys(keys), Payload::Keys(more)) => Arc::make_mut(keys).append(&more),
            (Payload::Sweep(sweep), Payload::Sweep(more)) => sweep.merge(more),
            _ => unreachable!("only loads of one kind fit together"),
        }
        None
    }

    /// The keys in their packed form, which they keep. `None` for a sweep, or for huge keys.
    pub fn pack(&mut self) -> Option<Arc<PackedKeys>> {
        if let Payload::Keys(keys) = &self.payload
            && keys.size() <= PackedKeys::MAX_UNPACKED
        {
            self.payload = Payload::Packed { keys: Arc::new(keys.pack()), count: keys.len() };
        }
        match &self.payload {
            Payload::Packed { keys, .. } => Some(keys.clone()),
            Payload::Keys(_) | Payload::Sweep(_) => None,
        }
    }

    /// The keys in their plain form, which they keep. `None` for a sweep.
    pub fn unpack(&mut self) -> Option<Arc<Keys>> {
        if let Payload::Packed { keys, .. } = &self.payload {
            self.payload =
                Payload::Keys(Arc::new(keys.unpack().expect("packed here, or checked when fetched")));
        }
        match &self.payload {
            Payload::Keys(keys) => Some(keys.clone()),
            Payload::Packed { .. } | Payload::Sweep(_) => None,
        }
    }

    /// Forgets the keys, for a sweep of the rules that made them.
    pub fn collapse(mut self) -> Self {
        if !self.is_sweep() {
            let mut sweep = Sweep::default();
            std::mem::take(&mut self.rules).into_iter().for_each(|rule| sweep.add_all(rule, Cause::Overflow));
            (self.payload, self.route.op) = (Payload::Sweep(sweep), Op::UNLINK);
        }
        self
    }
}

/// A queue of work that merges what it is given into few, large pieces.
#[derive(Debug, Default)]
pub struct WorkQueue {
    keys: VecDeque<Work>,
    sweeps: Vec<Work>,
    key_bytes: usize,
}

impl WorkQueue {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.sweeps.is_empty()
    }

    /// The memory that its keys take.
    pub fn size(&self) -> usize {
        self.key_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.keys.iter().chain(&self.sweeps)
    }

    pub fn push(&mut self, work: Work) {
        /// Enough for the routes of any usual config to take turns.
        const RECENT: usize = 16;
        if work.is_sweep() {
            let left = self.sweeps.iter_mut().try_fold(work, |work, sweep| sweep.absorb(work));
            return self.sweeps.extend(left);
        }
        self.key_bytes += work.size();
        match self.keys.iter_mut().rev().take(RECENT).try_fold(work, |work, piece| piece.absorb(work)) {
            Some(work) => self.keys.push_back(work),
            None => self.key_bytes -= OVERHEAD_BYTES,
        }
    }

    /// The oldest piece of keys that is wanted.
    pub fn pop_keys(&mut self, wanted: impl Fn(&Work) -> bool) -> Option<Work> {
        self.keys.remove(self.keys.iter().position(wanted)?).inspect(|work| self.key_bytes -= work.size())
    }

    /// The sweeps that can share a pass with the one that has waited longest.
    pub fn pop_sweeps(&mut self) -> Vec<Work> {
        let db = self.sweeps.first().map(|work| work.route.db);
        self.sweeps.extract_if(.., |work| Some(work.route.db) == db).collect()
    }

    pub fn collapse(&mut self) {
        while let Some(work) = self.pop_keys(|_| true) {
            self.push(work.collapse());
        }
    }
}

impl Extend<Work> for WorkQueue {
    fn extend<I: IntoIterator<Item = Work>>(&mut self, work: I) {
        work.into_iter().for_each(|work| self.push(work));
    }
}

impl IntoIterator for WorkQueue {
    type Item = Work;
    type IntoIter = std::iter::Chain<std::collections::vec_deque::IntoIter<Work>, std::vec::IntoIter<Work>>;

    fn into_iter(self) -> Self::IntoIter {
        self.keys.into_iter().chain(self.sweeps)
    }
}

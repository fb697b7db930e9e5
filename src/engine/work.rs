//! Unfinished deletes and sweeps, and the points from which a replay would recreate them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Time;
use crate::change::{Cause, Job, Keys, Op, PackedKeys, Position, Round, Route, RuleId, STAMPS, Sweep};

/// Keys are merged into pieces of up to this many bytes.
const PIECE_BYTES: usize = 64 << 10;
/// The memory that a piece of work takes beside its keys.
const OVERHEAD_BYTES: usize = 256;

/// Where a new leader would have to start in order to recreate a piece of work after a crash.
#[derive(Clone, Debug)]
pub enum ResumePoint {
    /// No replay would recreate it. Only a sweep of every rule would cover it.
    Everything,
    /// A position in the log, just before the change that caused the work.
    Log {
        /// The number of the engine's step that read the change.
        step: u64,
        position: Position,
        /// When the first change after it was committed, if that is known.
        committed: Option<Time>,
    },
    /// A record in the Kafka topic for this delay.
    Kafka { delay: Duration, offset: i64 },
}

impl ResumePoint {
    /// Becomes the older of the two points and returns true, if a replay from that one covers both.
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

    /// The step that caused the work. It is 0, before all steps, for work that did not come from the log.
    pub fn step(&self) -> u64 {
        match self {
            Self::Log { step, .. } => *step,
            Self::Everything | Self::Kafka { .. } => 0,
        }
    }

    /// When the change was committed, if that is known.
    pub fn committed(&self) -> Option<Time> {
        if let Self::Log { committed, .. } = self { *committed } else { None }
    }

    /// The same point, with this commit time.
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

/// What a piece of work deletes: keys, keys in their compact form, or whatever a sweep matches.
#[derive(Clone, Debug)]
pub enum Payload {
    Keys(Arc<Keys>),
    Packed { keys: Arc<PackedKeys>, count: usize },
    Sweep(Sweep),
}

/// A batch of keys or a sweep, on its way through the two rounds.
#[derive(Clone, Debug)]
pub struct Work {
    pub resume_point: ResumePoint,
    pub route: Route,
    pub round: Round,
    /// Whether it is in its first round and comes from a long transaction, so that other work may overtake it.
    pub is_bulk: bool,
    /// The rules that made the keys, to be swept if the keys must be dropped. Empty for work from Kafka.
    pub rules: BTreeSet<RuleId>,
    pub payload: Payload,
}

impl Work {
    /// The first round of a job: one piece for its keys and one for its sweep, where it has them.
    pub fn of(job: Job, resume_point: ResumePoint, is_bulk: bool) -> impl Iterator<Item = Self> {
        let work = |rules, payload| Self {
            resume_point: resume_point.clone(),
            route: job.route,
            round: Round::First,
            is_bulk,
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

    /// Whether tracked reads depend on it.
    pub fn is_for_stamps(&self) -> bool {
        self.rules.contains(&STAMPS) || self.sweep().is_some_and(|sweep| sweep.rules.contains_key(&STAMPS))
    }

    /// The bytes of memory that it takes, roughly.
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

    /// Merges `other` into this piece, or returns it if the two can't be merged.
    pub fn absorb(&mut self, other: Self) -> Option<Self> {
        let fits = match (&self.payload, &other.payload) {
            (Payload::Keys(keys), Payload::Keys(more)) => {
                keys.size() + more.size() <= PIECE_BYTES && self.is_bulk == other.is_bulk
            }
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
            _ => unreachable!("only payloads of one kind fit together"),
        }
        None
    }

    /// Packs the keys in place and returns them. `None` for a sweep, or for keys too large to pack.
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

    /// Unpacks the keys in place and returns them. `None` for a sweep.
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

    /// Frees the keys' memory by replacing them with a sweep of the rules that made them.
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
    /// The memory that keys take: those of small commits, and those of bulk work.
    key_bytes: [usize; 2],
    /// Bulk work and other work take turns, so that neither can starve the other.
    is_turn_of_bulk: bool,
}

impl WorkQueue {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.sweeps.is_empty()
    }

    /// The memory that its keys take.
    pub fn size(&self) -> usize {
        self.key_bytes.iter().sum()
    }

    /// The part of [`Self::size`] that bulk work takes.
    pub fn bulk_size(&self) -> usize {
        self.key_bytes[usize::from(true)]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.keys.iter().chain(&self.sweeps)
    }

    /// Adds work, merging it into an existing piece if one fits.
    pub fn push(&mut self, work: Work) {
        /// How many of the newest pieces are tried. It covers the interleaved routes of any usual config.
        const RECENT: usize = 16;
        if work.is_sweep() {
            let unmerged = self.sweeps.iter_mut().try_fold(work, |work, sweep| sweep.absorb(work));
            if let Some(work) = unmerged {
                self.sweeps.push(work);
            }
            return;
        }
        let key_bytes = &mut self.key_bytes[usize::from(work.is_bulk)];
        *key_bytes += work.size();
        match self.keys.iter_mut().rev().take(RECENT).try_fold(work, |work, piece| piece.absorb(work)) {
            Some(work) => self.keys.push_back(work),
            None => *key_bytes -= OVERHEAD_BYTES,
        }
    }

    /// Removes the oldest piece of keys for which `wanted` holds, of the kind whose turn it is if there is one.
    pub fn pop_keys(&mut self, wanted: impl Fn(&Work) -> bool) -> Option<Work> {
        let oldest = |is_bulk: bool| {
            let has_any = self.key_bytes[usize::from(is_bulk)] > 0;
            has_any.then(|| self.keys.iter().position(|work| work.is_bulk == is_bulk && wanted(work)))?
        };
        let index = oldest(self.is_turn_of_bulk).or_else(|| oldest(!self.is_turn_of_bulk))?;
        let work = self.keys.remove(index)?;
        self.key_bytes[usize::from(work.is_bulk)] -= work.size();
        self.is_turn_of_bulk = !work.is_bulk;
        Some(work)
    }

    /// Removes the oldest sweep and all others of its database, which can share one pass.
    pub fn pop_sweeps(&mut self) -> Vec<Work> {
        let db = self.sweeps.first().map(|work| work.route.db);
        self.sweeps.extract_if(.., |work| Some(work.route.db) == db).collect()
    }

    /// Replaces all keys by sweeps.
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

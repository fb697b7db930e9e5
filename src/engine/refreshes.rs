//! Keys that wait for their new values. Meanwhile the old ones are served, so the wait is short.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Time;
use super::work::{Work, WorkQueue};
use crate::change::{Round, Route};

/// When waiting refreshes take more than this, they all become deletes.
const MAX_BYTES: usize = 16 << 20;

/// The refreshes of one round and route.
#[derive(Default)]
struct RefreshQueue {
    /// By when its keys must be replaced or deleted. Set by the first poll that finds it.
    overdue_at: Option<Time>,
    work: WorkQueue,
}

/// Keys whose values are to be reloaded, queued by round and route.
#[derive(Default)]
pub struct Refreshes(BTreeMap<(Round, Route), RefreshQueue>);

/// How long a refresh may take before it becomes a delete.
struct Limits {
    /// With its wait in the queue.
    in_all: Duration,
    /// For one batch.
    to_load: Duration,
}

impl Limits {
    /// The first round is short, since old values are served until it ends. The second can fill in the values
    /// that the first had no time for.
    fn of(round: Round) -> Self {
        let [in_all, to_load] = if round == Round::First { [1000, 500] } else { [8000, 3000] };
        Self { in_all: Duration::from_millis(in_all), to_load: Duration::from_millis(to_load) }
    }
}

impl Refreshes {
    pub fn push(&mut self, work: Work) {
        self.0.entry((work.round, work.route)).or_default().work.push(work);
    }

    /// Removes the most urgent work for which `may_start` holds, and says how long it may take.
    pub fn pop(&mut self, may_start: impl Fn(&Work) -> bool, now: Time) -> Option<(Work, Duration)> {
        let startable = self.0.iter_mut().filter(|(_, queue)| queue.work.iter().any(&may_start));
        let (&name, queue) = startable.min_by_key(|(_, queue)| queue.overdue_at)?;
        let work = queue.work.pop_keys(&may_start)?;
        let time_left = queue.overdue_at.map_or(Duration::MAX, |at| at.saturating_sub(now));
        if queue.work.is_empty() {
            self.0.remove(&name);
        }
        let time_limit = Limits::of(work.round).to_load.min(time_left);
        Some((work, time_limit))
    }

    /// Work that has waited too long, or takes too much room, and is to be deleted instead.
    pub fn take_overdue(&mut self, now: Time) -> impl Iterator<Item = Work> {
        let is_full = self.0.values().map(|queue| queue.work.size()).sum::<usize>() > MAX_BYTES;
        let is_overdue = move |(round, _): &(Round, Route), queue: &mut RefreshQueue| {
            is_full || *queue.overdue_at.get_or_insert(now + Limits::of(*round).in_all) <= now
        };
        self.0.extract_if(.., is_overdue).flat_map(|(_, queue)| queue.work)
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.0.values().filter_map(|queue| queue.overdue_at).min()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.0.values().flat_map(|queue| queue.work.iter())
    }
}

//! Keys that wait for their new values. Meanwhile the old ones are served, so the wait is short.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Time;
use super::work::{Work, WorkQueue};
use crate::change::{Round, Route};

/// When waiting refreshes take more than this, they all become deletes.
const MAX_BYTES: usize = 8 << 20;

/// The refreshes of one round and route.
#[derive(Default)]
struct RefreshQueue {
    /// When the work will have waited too long. Set by the first poll that finds it.
    overdue_at: Option<Time>,
    work: WorkQueue,
}

/// Keys whose values are to be reloaded, queued by round and route.
#[derive(Default)]
pub struct Refreshes(BTreeMap<(Round, Route), RefreshQueue>);

/// How long a refresh may wait before it becomes a delete. The second round is less urgent, so it can fill in
/// the values that the first had no time for.
fn max_wait(round: Round) -> Duration {
    Duration::from_millis(if round == Round::First { 500 } else { 5000 })
}

impl Refreshes {
    pub fn push(&mut self, work: Work) {
        self.0.entry((work.round, work.route)).or_default().work.push(work);
    }

    /// Removes the most urgent work among the queues for which `is_free` holds.
    pub fn pop(&mut self, is_free: impl Fn(Round, Route) -> bool) -> Option<Work> {
        let free = self.0.iter_mut().filter(|((round, route), _)| is_free(*round, *route));
        let (&name, queue) = free.min_by_key(|(_, queue)| queue.overdue_at)?;
        let work = queue.work.pop_keys(|_| true);
        if queue.work.is_empty() {
            self.0.remove(&name);
        }
        work
    }

    /// Work that has waited too long, or takes too much room, and is to be deleted instead.
    pub fn take_overdue(&mut self, now: Time) -> impl Iterator<Item = Work> {
        let is_full = self.0.values().map(|queue| queue.work.size()).sum::<usize>() > MAX_BYTES;
        let is_overdue = move |(round, _): &(Round, Route), queue: &mut RefreshQueue| {
            is_full || *queue.overdue_at.get_or_insert(now + max_wait(*round)) <= now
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

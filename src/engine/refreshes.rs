//! Keys that wait for their new values. Meanwhile the old ones are served, so the wait is short.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Time;
use super::work::{Work, WorkQueue};
use crate::change::{Round, Route};

const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Line {
    /// When it has waited too long. Set by the first poll that finds it.
    overdue_at: Option<Time>,
    work: WorkQueue,
}

#[derive(Default)]
pub struct Refreshes(BTreeMap<(Round, Route), Line>);

/// A second round is in less of a hurry, and so fills in the values that the first had no time for.
fn patience(round: Round) -> Duration {
    Duration::from_millis(if round == Round::First { 500 } else { 5000 })
}

impl Refreshes {
    pub fn push(&mut self, work: Work) {
        self.0.entry((work.round, work.route)).or_default().work.push(work);
    }

    /// The most urgent piece among the lines that are free.
    pub fn pop(&mut self, is_free: impl Fn(Round, Route) -> bool) -> Option<Work> {
        let free = self.0.iter_mut().filter(|((round, route), _)| is_free(*round, *route));
        let (&name, line) = free.min_by_key(|(_, line)| line.overdue_at)?;
        let work = line.work.pop_keys(|_| true);
        if line.work.is_empty() {
            self.0.remove(&name);
        }
        work
    }

    /// Work that has waited too long, or takes too much room, and is to be deleted instead.
    pub fn take_overdue(&mut self, now: Time) -> impl Iterator<Item = Work> {
        let is_full = self.0.values().map(|line| line.work.size()).sum::<usize>() > MAX_BYTES;
        let is_overdue = move |(round, _): &(Round, Route), line: &mut Line| {
            is_full || *line.overdue_at.get_or_insert(now + patience(*round)) <= now
        };
        self.0.extract_if(.., is_overdue).flat_map(|(_, line)| line.work)
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.0.values().filter_map(|line| line.overdue_at).min()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.0.values().flat_map(|line| line.work.iter())
    }
}

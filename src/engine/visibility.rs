//! Work that has had its first round, and waits until readers can see its commit.

use std::collections::BTreeMap;
use std::time::Duration;

use super::work::{Work, WorkQueue};
use super::{Action, Ticket, Time};

/// The least time between two fences. A replica that lags keeps many waiting, and they grow sparser.
const INTERVAL: Duration = Duration::from_millis(100);
const MAX_DENSE: usize = 50;
const SPARSE_INTERVAL: Duration = Duration::from_millis(300);
const MAX_WAITING: usize = 1000;

#[derive(Default)]
pub struct VisibilityWaits {
    /// For the next fence.
    unseen: WorkQueue,
    /// Each with when it was sent.
    waiting: BTreeMap<Ticket, (Time, WorkQueue)>,
    waiting_bytes: usize,
    last: (Ticket, Time),
}

impl VisibilityWaits {
    pub fn extend(&mut self, work: impl IntoIterator<Item = Work>) {
        self.unseen.extend(work);
    }

    pub fn next_at(&self) -> Option<Time> {
        let interval = if self.waiting.len() < MAX_DENSE { INTERVAL } else { SPARSE_INTERVAL };
        (!self.unseen.is_empty() && self.waiting.len() < MAX_WAITING).then_some(self.last.1 + interval)
    }

    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) {
        if self.next_at().is_some_and(|at| at <= now) {
            self.last = (self.last.0 + 1, now);
            self.waiting_bytes += self.unseen.size();
            self.waiting.insert(self.last.0, (now, std::mem::take(&mut self.unseen)));
            actions.push(Action::AwaitVisibility { ticket: self.last.0 });
        }
    }

    /// A fence vouches for the work of those before it too.
    pub fn passed(&mut self, ticket: Ticket) -> WorkQueue {
        let mut visible = WorkQueue::default();
        for (_, (_, queue)) in self.waiting.extract_if(..=ticket, |_, _| true) {
            self.waiting_bytes -= queue.size();
            visible.extend(queue);
        }
        visible
    }

    /// When the fence that has waited longest was sent.
    pub fn oldest(&self) -> Option<Time> {
        self.waiting.values().next().map(|(sent, _)| *sent)
    }

    pub fn size(&self) -> usize {
        self.unseen.size() + self.waiting_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.waiting.values().map(|(_, queue)| queue).chain([&self.unseen]).flat_map(WorkQueue::iter)
    }

    /// Turns all keys into sweeps. Those that wait for a fence share one, at the latest fence that has
    /// been sent. Sweeps stay where they are, so that a later overflow does not put them off again.
    pub fn collapse(&mut self) {
        let mut sweeps = WorkQueue::default();
        for (_, queue) in self.waiting.values_mut() {
            sweeps.extend(std::iter::from_fn(|| queue.pop_keys(|_| true)).map(Work::collapse));
        }
        if let Some((_, latest)) = self.waiting.values_mut().next_back() {
            latest.extend(sweeps);
        }
        self.unseen.collapse();
        self.waiting_bytes = 0;
    }
}

//! Work that is due: queued for Redis, in flight, or refused and waiting for a retry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::refreshes::Refreshes;
use super::work::{Payload, ResumePoint, Work, WorkQueue};
use super::{Action, FindResult, Ticket, Time};
use crate::change::{Keys, Op, Round, Route, RuleId, Stale, Sweep};

/// Batches in flight, for each round. What arrives meanwhile merges into the next batch.
const MAX_IN_FLIGHT: usize = 4;
/// Once this many bytes of first deletes wait, up to [`MAX_BACKLOG_IN_FLIGHT`] batches are sent, so that Redis
/// stays busy while the daemon reads the log.
const BACKLOG_BYTES: usize = 32 << 10;
const MAX_BACKLOG_IN_FLIGHT: usize = 16;
/// Bytes of keys that wait for their turn, for each round. Bulk work does not count here or in the next limit:
/// the log is read on past it, to reach the commits behind.
const MAX_QUEUED: usize = 128 << 10;
/// The bytes of tags, or of entries for the key index, that may wait before the log is paused.
const MAX_QUEUED_SLOW: usize = 4 << 20;
/// The bytes of lookups that may wait before further ones become sweeps.
const MAX_QUEUED_LOOKUPS: usize = 16 << 20;
/// Sweeps that arrive during a pass wait to share the next one. If the running pass takes longer than this,
/// and they are for other rules, the next pass starts beside it.
const LONG_PASS: Duration = Duration::from_secs(1);
const MAX_PASSES: usize = 3;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(2);

/// The error that second deletes from Kafka were lost. Records name no rules, so every rule must be swept.
pub struct LostDeletes;

/// The queues of keys. Each has its own limit of actions in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queue {
    First,
    Second,
    /// Refused keys have a queue of their own, so that they hold up no others.
    Retry,
    /// Tags and lookups are also kept apart, because a single one may take long.
    Tags,
    Lookups,
    /// What needs the key index is kept apart, so that keys which rows name never wait for it.
    FirstIndexed,
    SecondIndexed,
    /// These wait in [`Refreshes`].
    Refreshes,
}

impl Queue {
    fn of(round: Round) -> Self {
        if round == Round::First { Self::First } else { Self::Second }
    }
}

/// Batches the work that is due into actions, and retries what Redis refuses.
///
/// [`Self::extend`] queues work and [`Self::poll`] starts it. Outcomes go to [`Self::deleted`],
/// [`Self::swept`] and [`Self::looked_up`].
#[derive(Default)]
pub struct Ready {
    /// Indexed by [`Queue`].
    queues: [WorkQueue; 7],
    refreshes: Refreshes,
    in_flight: BTreeMap<Ticket, (Queue, Work)>,
    last_ticket: Ticket,
    sweeps: WorkQueue,
    /// The work of each running pass. A pass is one scan of a database, shared by several sweeps.
    passes: BTreeMap<Ticket, Vec<Work>>,
    last_pass_began: Time,
    /// Work that Redis refused, which waits until `retry_at`.
    parked: WorkQueue,
    sweep_refused: bool,
    /// Whether parked work waits for a build of the key index. That is worth a pause, rather than a sweep.
    awaits_index_build: bool,
    retry_at: Time,
    retry_pause: Duration,
}

impl Ready {
    fn queued(&self, queue: Queue) -> usize {
        self.queues[queue as usize].size()
    }

    fn queued_without_bulk(&self, queue: Queue) -> usize {
        self.queued(queue) - self.queues[queue as usize].bulk_size()
    }

    /// Whether there is room for another step of the log.
    pub fn takes_more(&self) -> bool {
        self.queued_without_bulk(Queue::First) < MAX_QUEUED
            && self.queued_without_bulk(Queue::Tags) < MAX_QUEUED_SLOW
            && self.queued_without_bulk(Queue::FirstIndexed) < MAX_QUEUED_SLOW
            && !self.is_paused_for_index()
    }

    /// The memory that waiting bulk work takes.
    pub fn bulk_bytes(&self) -> usize {
        self.queues.iter().map(WorkQueue::bulk_size).sum()
    }

    /// Whether there is room for more work from the delay queue.
    pub fn takes_second_round(&self) -> bool {
        self.queued(Queue::Second) < MAX_QUEUED
            && self.queued_without_bulk(Queue::Tags) < 2 * MAX_QUEUED_SLOW
            && self.queued(Queue::SecondIndexed) < MAX_QUEUED_SLOW
            && !self.is_paused_for_index()
    }

    fn is_paused_for_index(&self) -> bool {
        self.awaits_index_build && self.parked.size() + self.queued(Queue::Retry) > 2 * MAX_QUEUED_SLOW
    }

    pub fn extend(&mut self, work: impl IntoIterator<Item = Work>) {
        for work in work {
            let queue = match (work.route.op, work.round) {
                (Op::Refresh { .. }, _) => Queue::Refreshes,
                (Op::Lookup(_), _) => Queue::Lookups,
                (op, Round::First) if op.needs_key_index() => Queue::FirstIndexed,
                (op, Round::Second) if op.needs_key_index() => Queue::SecondIndexed,
                (Op::Delete(kind), _) if kind.lists_keys => Queue::Tags,
                (_, round) => Queue::of(round),
            };
            if work.is_sweep() {
                self.sweeps.push(work);
            } else if queue == Queue::Refreshes {
                self.refreshes.push(work);
            } else if queue == Queue::Lookups && self.queued(queue) > MAX_QUEUED_LOOKUPS {
                self.sweeps.push(work.collapse());
            } else {
                self.queues[queue as usize].push(work);
            }
        }
    }

    /// Starts as much of the queued work as the limits allow.
    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) {
        if !self.parked.is_empty() && self.retry_at <= now {
            for work in std::mem::take(&mut self.parked) {
                if work.is_sweep() {
                    self.sweeps.push(work)
                } else {
                    self.queues[Queue::Retry as usize].push(work)
                }
            }
        }
        for work in self.refreshes.take_overdue(now) {
            self.queues[Queue::of(work.round) as usize].push(work);
        }
        let limits = [
            (Queue::First, MAX_IN_FLIGHT),
            (Queue::Second, MAX_IN_FLIGHT),
            (Queue::FirstIndexed, MAX_IN_FLIGHT),
            (Queue::SecondIndexed, MAX_IN_FLIGHT),
            (Queue::Retry, 1),
            (Queue::Tags, 2),
            (Queue::Lookups, MAX_IN_FLIGHT),
            (Queue::Refreshes, MAX_IN_FLIGHT),
        ];
        for (queue, limit) in limits {
            while let Some((mut work, time_limit)) = self.next_of(queue, limit, now)
                && let Some(keys) = work.unpack()
            {
                self.last_ticket += 1;
                let (ticket, Route { db, op, .. }) = (self.last_ticket, work.route);
                let (round, committed) = (work.round, work.resume_point.committed());
                actions.push(match op {
                    Op::Lookup(rule) => Action::LookUp {
                        ticket,
                        rule,
                        rows: keys,
                        since: work.resume_point.position().cloned(),
                    },
                    _ if let Some(time_limit) = time_limit => {
                        Action::Refresh { ticket, route: work.route, entries: keys, round, time_limit }
                    }
                    op if op.needs_key_index() => {
                        Action::Find { ticket, db, op, entries: keys, round, committed }
                    }
                    op => Action::Delete { ticket, db, op, keys, round, committed },
                });
                self.in_flight.insert(ticket, (queue, work));
            }
        }
        if self.next_pass_at().is_some_and(|at| at <= now) {
            self.last_pass_began = now;
            actions.push(self.start_pass());
        }
    }

    /// Removes a queue's next batch, unless `limit` are in flight. A refresh comes with its time limit.
    fn next_of(&mut self, queue: Queue, limit: usize, now: Time) -> Option<(Work, Option<Duration>)> {
        let busy = || self.in_flight.values().filter(|(from, _)| *from == queue).map(|(_, work)| work);
        // A rule's queries run one batch at a time, so that a slow rule leaves room for the others. Full batches
        // run in twos: MySQL then works on one while the daemon and Redis work on the other.
        let may_query = |work: &Work| {
            let own = busy().filter(|other| (other.round, other.route) == (work.round, work.route));
            own.count() < if work.size() >= BACKLOG_BYTES { 2 } else { 1 }
        };
        if queue == Queue::Refreshes {
            let (work, time_limit) =
                self.refreshes.pop(|work| busy().count() < limit && may_query(work), now)?;
            return Some((work, Some(time_limit)));
        }
        let is_backlog = queue == Queue::First && self.queued(queue) >= BACKLOG_BYTES;
        let limit = if is_backlog { MAX_BACKLOG_IN_FLIGHT } else { limit };
        if self.queued(queue) == 0 || busy().count() >= limit {
            return None;
        }
        // Lookups yield more first deletes, so they pause while that queue is full.
        let ahead = [self.queued_without_bulk(Queue::First), self.queued(Queue::First)];
        let may_look_up = |work: &Work| may_query(work) && ahead[usize::from(work.is_bulk)] < MAX_QUEUED;
        let work =
            self.queues[queue as usize].pop_keys(|work| queue != Queue::Lookups || may_look_up(work))?;
        Some((work, None))
    }

    /// Queues the keys that a lookup found, with the resume point of the rows that it was for.
    pub fn looked_up(&mut self, ticket: Ticket, found: Vec<Stale>) {
        if let Some((_, lookup)) = self.in_flight.remove(&ticket) {
            found.into_iter().for_each(|stale| self.queue_found(stale, &lookup));
        }
    }

    fn queue_found(&mut self, found: Stale, cause: &Work) {
        let work_of = |job| Work::of(job, cause.resume_point.clone(), cause.is_bulk);
        self.extend(found.jobs.into_iter().flat_map(work_of));
    }

    fn start_pass(&mut self) -> Action {
        let pass = self.sweeps.pop_sweeps();
        let (mut all, mut round) = (Sweep::default(), Round::Second);
        for work in &pass {
            if let Some(sweep) = work.sweep() {
                all.merge(sweep.clone());
                round = round.min(work.round);
            }
        }
        self.last_ticket += 1;
        let (ticket, db) = (self.last_ticket, pass[0].route.db);
        self.passes.insert(ticket, pass);
        Action::Sweep { ticket, db, sweep: all, round }
    }

    fn next_pass_at(&self) -> Option<Time> {
        let at = if self.passes.is_empty() { Time::ZERO } else { self.last_pass_began + LONG_PASS };
        let is_running = |rule: &RuleId| {
            self.passes
                .values()
                .flatten()
                .any(|work| work.sweep().is_some_and(|sweep| sweep.rules.contains_key(rule)))
        };
        let has_other_rules = || {
            self.sweeps
                .iter()
                .filter_map(Work::sweep)
                .flat_map(|sweep| sweep.rules.keys())
                .any(|rule| !is_running(rule))
        };
        if self.passes.len() >= MAX_PASSES || self.sweeps.is_empty() {
            return None;
        }
        (self.passes.is_empty() || has_other_rules()).then_some(at)
    }

    pub fn wake_at(&self) -> Option<Time> {
        let retry_at = (!self.parked.is_empty()).then_some(self.retry_at);
        [retry_at, self.next_pass_at(), self.refreshes.wake_at()].into_iter().flatten().min()
    }

    /// Ends a delete or refresh, and parks the refused keys. Returns the work that goes on to a second round.
    pub fn deleted(&mut self, ticket: Ticket, refused: Keys, now: Time) -> Option<Work> {
        let (queue, mut work) = self.in_flight.remove(&ticket)?;
        if !refused.is_empty() {
            // Refused keys come in the order in which they were sent.
            let mut unmatched = refused.iter().peekable();
            let deleted = work.unpack()?.iter().filter(|key| unmatched.next_if_eq(key).is_none()).collect();
            work.payload = Payload::Keys(Arc::new(deleted));
        }
        self.settle(queue, work, refused, now)
    }

    /// Ends a search of the key index. Returns the work that goes on to a second round.
    pub fn found(&mut self, ticket: Ticket, result: FindResult, now: Time) -> Option<Work> {
        let (queue, mut work) = self.in_flight.remove(&ticket)?;
        work.payload = Payload::Keys(Arc::new(result.done));
        self.queue_found(result.found, &work);
        // Until the postponed work is through, new entries that find the index built say nothing about it.
        let has_retries = self.retried().any(|work| work.route.op.needs_key_index());
        self.awaits_index_build =
            result.awaits_build || self.awaits_index_build && has_retries && result.postponed.is_empty();
        if !result.sweep.is_empty() {
            let route = Route { op: Op::UNLINK, ..work.route };
            self.sweeps.push(Work { route, payload: Payload::Sweep(result.sweep), ..work.clone() });
        }
        self.settle(queue, work, result.postponed, now)
    }

    /// Parks the entries that have to be tried again, and returns the second round of those that are `done`.
    fn settle(&mut self, queue: Queue, done: Work, left: Keys, now: Time) -> Option<Work> {
        if !left.is_empty() {
            self.park(Work { payload: Payload::Keys(Arc::new(left)), ..done.clone() }, now);
        } else if queue == Queue::Retry {
            self.retry_pause = Duration::ZERO;
        }
        Some(done).filter(|done| done.key_count() > 0).and_then(next_round)
    }

    /// Ends a pass, and parks its work if it was incomplete. Returns the work that goes on to a second round.
    pub fn swept(&mut self, ticket: Ticket, complete: bool, now: Time) -> Vec<Work> {
        let pass = self.passes.remove(&ticket).unwrap_or_default();
        let is_retry_queued = self.sweep_refused && self.sweeps.iter().any(Work::is_sweep);
        self.sweep_refused = !complete || is_retry_queued || self.parked.iter().any(Work::is_sweep);
        if complete {
            return pass.into_iter().filter_map(next_round).collect();
        }
        for work in pass {
            self.park(work, now);
        }
        Vec::new()
    }

    /// Sets refused work aside for a retry, with exponential backoff.
    fn park(&mut self, work: Work, now: Time) {
        if self.parked.is_empty() {
            self.retry_pause = (self.retry_pause * 2).clamp(FIRST_RETRY, MAX_RETRY);
            self.retry_at = now + self.retry_pause;
        }
        self.parked.push(work);
    }

    /// Turns refused keys into sweeps, once they take more than `limit` bytes.
    pub fn collapse_parked(&mut self, limit: usize) -> Result<(), LostDeletes> {
        let retrying = &mut self.queues[Queue::Retry as usize];
        if self.parked.size() + retrying.size() <= limit || self.awaits_index_build {
            return Ok(());
        }
        let all = std::mem::take(&mut self.parked).into_iter().chain(std::mem::take(retrying));
        let (from_kafka, from_log): (Vec<_>, Vec<_>) =
            all.partition(|work| matches!(work.resume_point, ResumePoint::Kafka { .. }));
        self.parked.extend(from_log.into_iter().map(Work::collapse));
        if from_kafka.is_empty() { Ok(()) } else { Err(LostDeletes) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        let all_queues = self.queues.iter().chain([&self.sweeps, &self.parked]);
        all_queues
            .flat_map(WorkQueue::iter)
            .chain(self.refreshes.iter())
            .chain(self.in_flight.values().map(|(_, work)| work))
            .chain(self.passes.values().flatten())
    }

    /// The oldest step whose first deletes are not all done.
    pub fn oldest_first_round(&self) -> Option<u64> {
        self.iter().filter(|work| work.round == Round::First).map(|work| work.resume_point.step()).min()
    }

    /// Whether a delete or sweep that Redis refused, or that waits for the key index, has yet to succeed.
    pub fn is_refused(&self) -> bool {
        self.sweep_refused || self.retried().any(|work| !work.is_sweep())
    }

    /// How many refused keys have yet to be deleted, including those being retried now.
    pub fn parked_keys(&self) -> usize {
        self.retried().filter(|work| !work.route.op.needs_key_index()).map(Work::key_count).sum()
    }

    fn retried(&self) -> impl Iterator<Item = &Work> {
        let in_flight =
            self.in_flight.values().filter(|(queue, _)| *queue == Queue::Retry).map(|(_, work)| work);
        self.parked.iter().chain(self.queues[Queue::Retry as usize].iter()).chain(in_flight)
    }
}

/// The second round of finished work, or `None` if that was its second.
fn next_round(mut work: Work) -> Option<Work> {
    // Second deletes are not counted by template, so the keys of several templates can share a command.
    if let Payload::Keys(keys) = &mut work.payload {
        Arc::make_mut(keys).forget_templates();
    }
    (work.round == Round::First).then_some(Work { round: Round::Second, is_bulk: false, ..work })
}

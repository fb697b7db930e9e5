//! Decides what to delete and when, and how far the checkpoint may advance. The engine does no I/O and reads
//! no clock: steps of the log, outcomes and the time go in, and actions come out.
//!
//! Every stale key is deleted twice: at once, and again after a delay, in case a reader has meanwhile cached
//! a value that it loaded before the commit. So a piece of [`Work`] passes through four stages:
//!
//! 1. `ready` sends its first round of deletes.
//! 2. `visibility` keeps it until readers can see its commit.
//! 3. `delayed` keeps it, in memory or in Kafka, until its delay has passed.
//! 4. `ready` sends its second round.
//!
//! At every stage the work carries a [`ResumePoint`], from which a replay would recreate it. The checkpoint
//! is the oldest of these. It is derived from the work that exists, so it can't pass unfinished work.

mod barrier;
mod checkpoint;
mod delayed;
mod feed;
mod kafka_backlog;
mod prepared;
mod protocol;
mod ready;
mod refreshes;
mod rest;
mod visibility;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use barrier::Barriers;
pub use checkpoint::{Checkpoint, OffsetRange};
use delayed::Delayed;
use feed::Feed;
use prepared::Prepared;
pub use protocol::{Action, BarrierState, Fetched, FindResult, Outcome, Record, Ticket, Time};
use ready::Ready;
pub use rest::{RESTING_BEAT, Ticks};
use visibility::VisibilityWaits;
use work::{Payload, ResumePoint, Work};

use crate::change::{
    Additions, Batch, Cause, Position, Progress, Round, Route, RuleId, STAMPS, SourceState, Stale, Step,
    Sweep,
};

/// How often the checkpoint is written, and how often a barrier begins if no reader asks for one.
pub const BEAT: Duration = Duration::from_millis(500);
/// When waiting keys outgrow their memory, the log is paused if they will be done within this time. Otherwise
/// they are replaced by sweeps.
const SOON: Duration = Duration::from_secs(5);

/// The parts of the config that the engine needs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The database and delay of each rule, for when every rule must be swept.
    pub routes: BTreeMap<RuleId, Route>,
    /// The number of Bloom filters.
    pub filters: usize,
    /// Whether second deletes wait in Kafka instead of in memory.
    pub kafka: bool,
    /// Bytes of keys that may wait for their second delete, or in bulk for their first.
    pub memory: usize,
}

/// A snapshot of the engine's backlog, for metrics and health checks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    /// Keys in memory that wait for their second delete.
    pub waiting_keys: usize,
    pub waiting_bytes: usize,
    /// Keys that Redis refused to delete, and that will be retried.
    pub parked_keys: usize,
    /// Whether a delete or sweep that Redis refused has yet to succeed.
    pub refused: bool,
    /// XA transactions that are prepared, and not yet committed or rolled back.
    pub prepared_xa: usize,
    /// Records in Kafka that wait for their time.
    pub kafka_records: u64,
    /// Whether second deletes have waited long for a commit to become visible.
    pub visibility_is_stuck: bool,
    /// The time since the newest barrier that has passed began.
    pub lag: Duration,
    /// The same for the barriers of Bloom filters, which wait for no sweep.
    pub filter_lag: Duration,
    /// Whether it rests, and so begins barriers less often.
    pub is_resting: bool,
    /// The age of the oldest commit whose unfinished work keeps the checkpoint back.
    pub oldest_hold: Duration,
}

/// The state machine that turns changes into deletes, sweeps and checkpoints, for one term of a leader.
///
/// Create it with [`Self::new`] from the checkpoint in the mark, and then loop:
///
/// 1. Call [`Self::poll`], and start each [`Action`] that it yields. Actions may run concurrently.
/// 2. Wait for the next input: an action's [`Outcome`], which goes to [`Self::finish`]; a step of the log,
///    which goes to [`Self::read`] while [`Self::has_room`]; or the time [`Self::wake_at`].
///
/// The engine may be dropped at any moment. A new one that starts from the last checkpoint written redoes all
/// that was unfinished.
pub struct Engine {
    settings: Settings,
    /// The number of the latest step. Work is ordered by it, as positions in different logs don't compare.
    step: u64,
    /// How far the log has been read. `None` until the reader has said where it starts.
    progress: Option<Progress>,
    /// How far earlier leaders read this log. An XA transaction that ended before that, and whose start is
    /// not replayed, has already had both of its deletes.
    seen: Option<Position>,
    /// The MySQL server's state, to be stored in checkpoints.
    source: Option<Arc<SourceState>>,
    /// Why everything is swept when the reader next starts with no position.
    cause_of_jump: Cause,
    /// Whether first deletes that are sent outside this engine are still unfinished.
    awaits_other_deletes: bool,
    /// See [`Step::PinCheckpoint`].
    pinned_by_reader: Option<ResumePoint>,
    prepared: Prepared,
    feed: Feed,
    ready: Ready,
    visibility: VisibilityWaits,
    delayed: Delayed,
    barriers: Barriers,
    /// The barrier state that is being written to the mark, if a write is in flight.
    marking: Option<BarrierState>,
    /// The barrier state that the mark is known to contain.
    marked: BarrierState,
    /// When the last checkpoint was taken.
    last_beat: Time,
    /// Set while it rests.
    ticks: Option<Ticks>,
}

impl Engine {
    /// Starts from a stored checkpoint. If that refers to records in Kafka and Kafka is no longer configured,
    /// those second deletes are lost, so every rule is swept.
    pub fn new(settings: Settings, from: Checkpoint, now: Time) -> Self {
        let mut engine = Self {
            step: 1,
            progress: from.position.map(|edge| Progress { edge, settled: false }),
            seen: from.seen,
            source: from.source,
            cause_of_jump: Cause::NoMark,
            awaits_other_deletes: false,
            pinned_by_reader: None,
            prepared: Prepared::default(),
            feed: Feed::default(),
            ready: Ready::default(),
            visibility: VisibilityWaits::default(),
            delayed: Delayed::new(
                settings.kafka,
                settings.memory,
                if settings.kafka { &from.topics } else { &[] },
            ),
            barriers: Barriers::new(
                from.applied_ms.map_or(now, Duration::from_millis),
                settings.routes.contains_key(&STAMPS),
            ),
            marking: None,
            marked: BarrierState::default(),
            last_beat: now.saturating_sub(BEAT),
            ticks: None,
            settings,
        };
        if !engine.settings.kafka && !from.topics.is_empty() {
            engine.sweep_everything(Cause::LostRecords);
        }
        engine
    }

    /// Whether the next step of the log may be read.
    pub fn has_room(&self) -> bool {
        let bytes = self.waiting_bytes() + self.ready.bulk_bytes();
        self.ready.takes_more() && self.feed.takes_more() && bytes <= self.settings.memory
    }

    /// Takes in the next step of the log, and queues the work that it causes.
    pub fn read(&mut self, step: Step) {
        let resume_point = self.resume_point();
        self.step += 1;
        match step {
            Step::Changes(Batch { stale, xa, is_bulk, progress }) => {
                let resume_point = resume_point.dated(stale.committed);
                let work =
                    stale.jobs.into_iter().flat_map(|job| Work::of(job, resume_point.clone(), is_bulk));
                match xa {
                    Some(xid) => {
                        self.prepared.add(xid, &resume_point, work, stale.additions, self.settings.memory / 4)
                    }
                    None => {
                        self.ready.extend(work);
                        self.feed.push(&resume_point, stale.additions);
                    }
                }
                self.advance(progress);
            }
            Step::XaEnded { xid, committed, progress } => {
                let is_past_seen = self.seen.as_ref().is_none_or(|seen| !progress.edge.is_within(seen));
                match self.prepared.remove(&xid) {
                    Some(transaction) if committed => {
                        // The work's time is that of the prepare, which says nothing of the commit.
                        let undated =
                            |work: Work| Work { resume_point: work.resume_point.dated(None), ..work };
                        self.ready.extend(transaction.work.into_iter().map(undated));
                        self.feed.push(&transaction.resume_point, transaction.additions);
                    }
                    None if committed && is_past_seen => self.invalidate_everything(Cause::UnseenXa),
                    _ => {}
                }
                self.advance(progress);
            }
            Step::PinCheckpoint(true) => {
                self.pinned_by_reader.get_or_insert(resume_point);
            }
            Step::PinCheckpoint(false) => self.pinned_by_reader = None,
            Step::Jumped(edge) => {
                // The skipped changes are unknown, so only a sweep that begins now covers them.
                let had_position = self.progress.is_some();
                self.progress = Some(Progress { edge, settled: false });
                let cause = if had_position { Cause::LostLog } else { self.cause_of_jump };
                self.invalidate_everything(cause);
                self.seen = None;
                // These transactions may have ended in the skipped part. If one commits later, it counts as
                // unseen and causes a sweep.
                self.prepared = Prepared::default();
                self.barriers.forget_end();
            }
        }
    }

    /// Queues work that no step of the log caused. Barriers wait for it, but a replay would not restore it.
    pub fn add(&mut self, stale: Stale) {
        let resume_point = self.resume_point();
        self.step += 1;
        self.ready.extend(stale.jobs.into_iter().flat_map(|job| Work::of(job, resume_point.clone(), false)));
        self.feed.push(&resume_point, stale.additions);
    }

    /// Forgets the position because the log lacks some changes. Checkpoints have no position until a new
    /// reader has jumped to the log's end and the resulting sweep is done.
    pub fn abandon_position(&mut self, cause: Cause) {
        self.progress = None;
        self.cause_of_jump = cause;
        self.barriers.forget_end();
    }

    /// Sets the MySQL server's state that later checkpoints store.
    pub fn record_source(&mut self, source: SourceState) {
        self.source = Some(source.into());
    }

    /// Tells the engine whether first deletes are under way outside it. While they are, no barrier passes for
    /// deletes.
    pub fn await_other_deletes(&mut self, awaits: bool) {
        self.awaits_other_deletes = awaits;
    }

    /// Returns true, once, if the log was reset under the reader. The caller must then restart the reader at
    /// the log's end.
    pub fn take_log_reset(&mut self) -> bool {
        self.barriers.take_log_reset()
    }

    /// Begins the next barrier early, because a reader is waiting for it.
    pub fn hurry_barrier(&mut self) {
        self.barriers.hurry();
    }

    /// Takes in the outcome of an action that [`Self::poll`] yielded.
    pub fn finish(&mut self, outcome: Outcome, now: Time) {
        match outcome {
            Outcome::Deleted { ticket, refused } => {
                self.visibility.extend(self.ready.deleted(ticket, refused, now))
            }
            Outcome::Found { ticket, result } => {
                self.visibility.extend(self.ready.found(ticket, *result, now))
            }
            Outcome::LookedUp { ticket, found } => self.ready.looked_up(ticket, found),
            Outcome::Swept { ticket, complete } => {
                self.visibility.extend(self.ready.swept(ticket, complete, now))
            }
            Outcome::Visible { ticket } => self.delayed.extend(self.visibility.passed(ticket), now),
            Outcome::Stored { delay, offsets } => {
                let is_unfinished =
                    || self.ready.iter().any(|work| matches!(work.resume_point, ResumePoint::Kafka { .. }));
                if self.delayed.stored(delay, offsets, now, is_unfinished).is_err() {
                    self.sweep_everything(Cause::LostRecords);
                }
            }
            Outcome::Fetched { delay, offset, fetched } => {
                if self.delayed.fetched(delay, offset, fetched, now).is_err() {
                    self.sweep_everything(Cause::LostRecords);
                }
            }
            Outcome::Fed => self.feed.fed(),
            Outcome::LogEnd { end, is_of_primary } => {
                self.barriers.found_end(end, is_of_primary, self.progress.as_ref(), self.step)
            }
            Outcome::Marked => self.marked = self.marking.take().unwrap_or(self.marked),
        }
    }

    /// Appends the actions that should start now. Call it after each input, and at [`Self::wake_at`].
    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) {
        self.collapse_if_stuck(now);
        while self.ready.takes_second_round()
            && let Some(work) = self.delayed.pop_due(now)
        {
            self.ready.extend([work]);
        }
        self.ready.poll(now, actions);
        self.feed.poll(actions);
        self.delayed.poll(now, actions);
        let work = self.visibility.iter().chain(self.ready.iter()).chain(self.delayed.iter());
        let oldest_stamp =
            || work.filter(|work| work.is_for_stamps()).map(|work| work.resume_point.step()).min();
        self.visibility.is_awaited = self.barriers.pass_stamps(oldest_stamp);
        self.visibility.poll(now, actions);

        // Step 0 precedes every barrier, so it blocks them all.
        let oldest_first_round =
            || if self.awaits_other_deletes { Some(0) } else { self.ready.oldest_first_round() };
        self.barriers.pass(oldest_first_round, || self.feed.resume_points().map(ResumePoint::step).min());
        self.barriers.poll(now, self.ticks, self.marked, self.progress.as_ref(), actions);
        self.poll_mark(now, actions);
    }

    /// Writes the mark when a checkpoint is due or the barriers have moved, one write at a time.
    fn poll_mark(&mut self, now: Time, actions: &mut Vec<Action>) {
        let barrier = self.barriers.state();
        let is_checkpoint_due = now >= self.next_beat();
        if self.marking.is_none() && (is_checkpoint_due || barrier != self.marked) {
            let mut checkpoint = None;
            if is_checkpoint_due {
                checkpoint = Some(self.checkpoint());
                self.last_beat = now;
            }
            self.marking = Some(barrier);
            actions.push(Action::Mark { barrier, checkpoint });
        }
    }

    fn next_beat(&self) -> Time {
        self.ticks.map_or(self.last_beat + BEAT, |ticks| ticks.next_beat(self.last_beat))
    }

    /// With `ticks`, it writes checkpoints and begins unasked barriers only at those. Nothing else is delayed.
    pub fn rest(&mut self, ticks: Option<Ticks>) {
        self.ticks = ticks;
    }

    /// When to call [`Self::poll`] again if no input comes first.
    pub fn wake_at(&self, now: Time) -> Time {
        let times = [
            self.marking.is_none().then(|| self.next_beat()),
            self.visibility.next_at(),
            self.ready.wake_at(),
            self.delayed.next_due().filter(|_| self.ready.takes_second_round()),
            self.barriers.begin_at(self.ticks),
        ];
        times.into_iter().flatten().fold(now + RESTING_BEAT, Time::min)
    }

    /// From where a successor must read the log and Kafka to restore all unfinished work.
    pub fn checkpoint(&self) -> Checkpoint {
        let mut oldest = self.resume_point();
        let mut offsets = BTreeMap::new();
        for resume_point in self.resume_points() {
            if let ResumePoint::Kafka { delay, offset } = *resume_point {
                let least = offsets.entry(delay).or_insert(offset);
                *least = offset.min(*least);
            } else {
                oldest.absorb(resume_point);
            }
        }
        Checkpoint {
            position: oldest.position().cloned(),
            seen: checkpoint::furthest(self.seen.clone(), self.edge().cloned()),
            applied_ms: Some(self.barriers.applied_until().as_millis() as u64),
            topics: self.delayed.ranges(&offsets),
            source: self.source.clone(),
        }
    }

    /// Whether any delete or sweep, of either round, is unfinished. Records still in Kafka don't count.
    pub fn has_work(&self) -> bool {
        self.work().next().is_some()
    }

    /// Whether any work has yet to finish its first round.
    pub fn has_first_deletes(&self) -> bool {
        self.ready.oldest_first_round().is_some()
    }

    /// Whether a sweep whose cause satisfies `is_chosen` has yet to finish its second round.
    pub fn is_sweeping(&self, is_chosen: impl Fn(Cause) -> bool) -> bool {
        self.work().filter_map(Work::sweep).flat_map(|sweep| &sweep.causes).any(|&cause| is_chosen(cause))
    }

    /// The barriers' current state, which may be ahead of what the mark says.
    pub fn barrier(&self) -> BarrierState {
        self.barriers.state()
    }

    pub fn gauges(&self, now: Time) -> Gauges {
        let waiting = self.visibility.iter().chain(self.delayed.iter());
        Gauges {
            waiting_keys: waiting.map(Work::key_count).sum(),
            waiting_bytes: self.waiting_bytes(),
            parked_keys: self.ready.parked_keys(),
            refused: self.ready.is_refused(),
            visibility_is_stuck: self.is_visibility_stuck(now),
            prepared_xa: self.prepared.len(),
            kafka_records: self.delayed.kafka_records(),
            lag: now.saturating_sub(self.barriers.applied_until()),
            filter_lag: now.saturating_sub(self.barriers.fed_until()),
            is_resting: self.ticks.is_some(),
            oldest_hold: now
                .saturating_sub(self.resume_points().filter_map(ResumePoint::committed).min().unwrap_or(now)),
        }
    }

    fn work(&self) -> impl Iterator<Item = &Work> {
        self.visibility.iter().chain(self.ready.iter()).chain(self.delayed.iter())
    }

    /// The resume points of everything that keeps the checkpoint back.
    fn resume_points(&self) -> impl Iterator<Item = &ResumePoint> {
        self.work()
            .map(|work| &work.resume_point)
            .chain(self.prepared.resume_points())
            .chain(self.feed.resume_points())
            .chain(&self.pinned_by_reader)
    }

    /// How far the log has been read.
    pub fn edge(&self) -> Option<&Position> {
        self.progress.as_ref().map(|progress| &progress.edge)
    }

    /// The resume point for work that the next step causes.
    fn resume_point(&self) -> ResumePoint {
        self.edge().map_or(ResumePoint::Everything, |edge| ResumePoint::Log {
            step: self.step + 1,
            position: edge.clone(),
            committed: None,
        })
    }

    fn advance(&mut self, progress: Progress) {
        if self.edge().is_some_and(|edge| edge.file.server != progress.edge.file.server) {
            self.barriers.forget_end();
        }
        self.barriers.reached(&progress, self.step);
        self.progress = Some(progress);
    }

    /// Sweeps every rule and has every Bloom filter rebuilt, because unknown rows have changed.
    fn invalidate_everything(&mut self, cause: Cause) {
        self.sweep_everything(cause);
        let mut additions = Additions::default();
        for filter in 0..self.settings.filters {
            additions.to(filter).unknown = true;
        }
        self.feed.push(&ResumePoint::Everything, additions);
    }

    fn sweep_everything(&mut self, cause: Cause) {
        let mut sweeps = BTreeMap::<Route, Sweep>::new();
        for (&rule, &route) in &self.settings.routes {
            sweeps.entry(route).or_default().add_all(rule, cause);
        }
        let work = |(route, sweep)| Work {
            resume_point: ResumePoint::Everything,
            route,
            round: Round::First,
            is_bulk: false,
            rules: BTreeSet::new(),
            payload: Payload::Sweep(sweep),
        };
        self.ready.extend(sweeps.into_iter().map(work));
    }

    fn is_visibility_stuck(&self, now: Time) -> bool {
        self.visibility.oldest().is_some_and(|sent| now > sent + SOON)
    }

    fn waiting_bytes(&self) -> usize {
        self.visibility.size() + self.delayed.size()
    }

    /// Replaces keys by sweeps where the keys take too much memory and will not be done soon.
    fn collapse_if_stuck(&mut self, now: Time) {
        if self.ready.collapse_parked(self.settings.memory / 4).is_err() {
            self.sweep_everything(Cause::Overflow);
        }
        if self.waiting_bytes() <= self.settings.memory {
            return;
        }
        if self.is_visibility_stuck(now) {
            self.visibility.collapse();
        }
        self.delayed.collapse_after(now + SOON);
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

//! What is due, what is done, and what is safe to mark. Pure: steps of the log, outcomes and the
//! time go in; actions come out.
//!
//! A piece of [`Work`] goes from `ready` through its first round, waits in `visibility` until readers
//! can see its commit, waits in `delayed` (or in Kafka) for its delay, and goes through `ready`
//! again. Wherever it is, it holds the place that it came from, and the mark gets the oldest.

mod barrier;
mod checkpoint;
mod delayed;
mod feed;
mod kafka_backlog;
mod prepared;
mod protocol;
mod ready;
mod refreshes;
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
pub use protocol::{Action, BarrierState, Fetched, Outcome, Record, Ticket, Time};
use ready::Ready;
use visibility::VisibilityWaits;
use work::{Payload, ResumePoint, Work};

use crate::change::{
    Additions, Batch, Cause, Position, Progress, Round, Route, RuleId, SourceState, Stale, Step, Sweep,
};

/// How often the mark is rewritten, and the log's end looked up, when nobody asks.
pub const BEAT: Duration = Duration::from_millis(500);
/// Work that will be done within this time is worth pausing the log for. Other work, if it
/// outgrows memory, becomes a sweep.
const SOON: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    pub routes: BTreeMap<RuleId, Route>,
    pub filters: usize,
    pub kafka: bool,
    /// Bytes of keys that may wait for their second delete.
    pub memory: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub waiting_keys: usize,
    pub waiting_bytes: usize,
    pub parked_keys: usize,
    /// Whether Redis has refused keys or a sweep that have yet to land.
    pub refused: bool,
    pub prepared_xa: usize,
    pub kafka_records: u64,
    /// Whether second deletes have waited long for a commit to become visible.
    pub visibility_is_stuck: bool,
    /// Since the start of the newest barrier that has passed.
    pub lag: Duration,
    /// Since the oldest commit whose unfinished work holds the position.
    pub oldest_hold: Duration,
}

pub struct Engine {
    settings: Settings,
    /// Counts steps, so that "older" needs no comparison of positions from different logs.
    step: u64,
    /// `None` until the reader has said where it starts.
    progress: Option<Progress>,
    /// How far earlier leaders read this log. Each XA transaction that ended before that, and whose
    /// start is not read again, has had both of its deletes.
    seen: Option<Position>,
    source: Option<Arc<SourceState>>,
    /// Why everything is swept when the reader next starts with no position.
    cause_of_jump: Cause,
    /// Whether first deletes that this engine does not know of are still to land.
    awaits_other_deletes: bool,
    /// See [`Step::PinCheckpoint`].
    pinned_by_reader: Option<ResumePoint>,
    prepared: Prepared,
    feed: Feed,
    ready: Ready,
    visibility: VisibilityWaits,
    delayed: Delayed,
    barriers: Barriers,
    /// What the mark that is being written says of barriers.
    marking: Option<BarrierState>,
    marked: BarrierState,
    next_beat: Time,
}

impl Engine {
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
            barriers: Barriers::new(from.applied_ms.map_or(now, Duration::from_millis)),
            marking: None,
            marked: BarrierState::default(),
            next_beat: now,
            settings,
        };
        if !engine.settings.kafka && !from.topics.is_empty() {
            engine.sweep_everything(Cause::LostRecords);
        }
        engine
    }

    /// Whether the next step of the log may be read.
    pub fn has_room(&self) -> bool {
        self.ready.takes_more() && self.feed.takes_more() && self.waiting_bytes() <= self.settings.memory
    }

    pub fn read(&mut self, step: Step) {
        let resume_point = self.resume_point();
        self.step += 1;
        match step {
            Step::Changes(Batch { stale, xa, progress }) => {
                let resume_point = resume_point.dated(stale.committed);
                let work = stale.jobs.into_iter().flat_map(|job| Work::of(job, resume_point.clone()));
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
                let is_news = self.seen.as_ref().is_none_or(|seen| !progress.edge.is_within(seen));
                match self.prepared.remove(&xid) {
                    Some(transaction) if committed => {
                        // What is known is when it was prepared.
                        let undated =
                            |work: Work| Work { resume_point: work.resume_point.dated(None), ..work };
                        self.ready.extend(transaction.work.into_iter().map(undated));
                        self.feed.push(&transaction.resume_point, transaction.additions);
                    }
                    None if committed && is_news => self.invalidate_everything(Cause::UnseenXa),
                    _ => {}
                }
                self.advance(progress);
            }
            Step::PinCheckpoint(true) => _ = self.pinned_by_reader.get_or_insert(resume_point),
            Step::PinCheckpoint(false) => self.pinned_by_reader = None,
            Step::Jumped(edge) => {
                // Only a sweep that begins now covers all that lies before the new edge.
                let before = self.progress.replace(Progress { edge, settled: false });
                self.invalidate_everything(if before.is_some() {
                    Cause::LostLog
                } else {
                    self.cause_of_jump
                });
                self.seen = None;
                // Their ends may lie in the part that was skipped. A commit still to come will sweep.
                self.prepared = Prepared::default();
                self.barriers.forget_end();
            }
        }
    }

    /// Takes on work that no step of the log caused. Barriers wait for it, but a replay would not restore it.
    pub fn add(&mut self, stale: Stale) {
        let resume_point = self.resume_point();
        self.step += 1;
        self.ready.extend(stale.jobs.into_iter().flat_map(|job| Work::of(job, resume_point.clone())));
        self.feed.push(&resume_point, stale.additions);
    }

    /// The log lacks some changes. Nothing is trusted until a new reader has jumped to its end.
    pub fn abandon_position(&mut self, cause: Cause) {
        (self.progress, self.cause_of_jump) = (None, cause);
        self.barriers.forget_end();
    }

    /// What checkpoints say of the server from now on.
    pub fn record_source(&mut self, source: SourceState) {
        self.source = Some(source.into());
    }

    /// While this is set, no barrier passes for deletes.
    pub fn await_other_deletes(&mut self, awaits: bool) {
        self.awaits_other_deletes = awaits;
    }

    /// True, once, when the log was reset under the reader, which must then jump to its end.
    pub fn take_log_reset(&mut self) -> bool {
        self.barriers.take_log_reset()
    }

    /// A reader waits for a barrier.
    pub fn hurry_barrier(&mut self) {
        self.barriers.hurry();
    }

    pub fn finish(&mut self, outcome: Outcome, now: Time) {
        match outcome {
            Outcome::Deleted { ticket, refused } => {
                self.visibility.extend(self.ready.deleted(ticket, refused, now))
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

    /// Appends what should be done now. Call it after each input, and at [`Self::wake_at`].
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
        self.visibility.poll(now, actions);

        let oldest_first_round =
            || if self.awaits_other_deletes { Some(0) } else { self.ready.oldest_first_round() };
        self.barriers.pass(oldest_first_round, || self.feed.resume_points().map(ResumePoint::step).min());
        self.barriers.poll(now, self.marked, self.progress.as_ref(), actions);
        let barrier = self.barriers.state();
        if self.marking.is_none() && (now >= self.next_beat || barrier != self.marked) {
            let checkpoint = (now >= self.next_beat).then(|| self.checkpoint());
            if checkpoint.is_some() {
                self.next_beat = now + BEAT;
            }
            self.marking = Some(barrier);
            actions.push(Action::Mark { barrier, checkpoint });
        }
    }

    pub fn wake_at(&self, now: Time) -> Time {
        let times = [
            self.marking.is_none().then_some(self.next_beat),
            self.visibility.next_at(),
            self.ready.wake_at(),
            self.delayed.next_due().filter(|_| self.ready.takes_second_round()),
            self.barriers.begin_at(),
        ];
        times.into_iter().flatten().fold(now + BEAT, Time::min)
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

    pub fn has_work(&self) -> bool {
        self.work().next().is_some()
    }

    pub fn has_first_deletes(&self) -> bool {
        self.ready.oldest_first_round().is_some()
    }

    /// Whether a sweep with a chosen cause has yet to end its second round.
    pub fn is_sweeping(&self, is_chosen: impl Fn(Cause) -> bool) -> bool {
        self.work().filter_map(Work::sweep).flat_map(|sweep| &sweep.causes).any(|&cause| is_chosen(cause))
    }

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
            oldest_hold: now
                .saturating_sub(self.resume_points().filter_map(ResumePoint::committed).min().unwrap_or(now)),
        }
    }

    fn work(&self) -> impl Iterator<Item = &Work> {
        self.visibility.iter().chain(self.ready.iter()).chain(self.delayed.iter())
    }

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

    /// The hold of work that the next step causes.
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

    fn invalidate_everything(&mut self, cause: Cause) {
        self.sweep_everything(cause);
        let mut additions = Additions::default();
        (0..self.settings.filters).for_each(|filter| additions.to(filter).unknown = true);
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

    /// Trades keys for sweeps where the keys take too much memory and can't soon be let go.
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

//! Barriers, which prove to a reader that everything committed before some moment has been applied.
//!
//! A barrier's number is written to the mark before MySQL is asked where its log ends. So whoever
//! reads `begun = n` knows that barrier `n + 1` will cover every commit made until then.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Action, BEAT, BarrierState, Ticks, Time};
use crate::change::{LogEnd, Position, Progress};

/// A request that comes while a barrier is under way is one of a crowd. The next barrier then begins this long
/// after that one, so that the crowd shares it, and MySQL is not asked without pause.
const CROWD_INTERVAL: Duration = Duration::from_millis(5);
/// The most barriers that may wait at once, as during a long sweep. Past this, a new one replaces the newest,
/// whose commits it also covers.
const MAX_WAITING: usize = 64;

/// How far the newest barrier has got.
enum Stage {
    /// The log has been read up to the barrier's end, or the barrier was abandoned. The next may begin.
    Idle,
    /// Its number is being written to the mark.
    Announcing,
    /// MySQL is being asked where its log ends.
    Asking {
        /// How far the log had been read when MySQL was asked. The answer can't lie before that.
        read_to: Option<Position>,
    },
    /// The reader has yet to reach this end.
    Reading(LogEnd),
    /// The log ends before what was already read, so it must have been reset.
    LogWasReset,
}

/// A barrier whose end of the log has been read.
#[derive(Clone, Copy)]
struct Waiting {
    number: u64,
    began: Time,
    /// The step with which the log's end was read.
    step: u64,
}

/// Barriers that wait for the work of earlier steps to finish, oldest first.
#[derive(Default)]
struct WaitingBarriers(VecDeque<Waiting>);

impl WaitingBarriers {
    fn push(&mut self, barrier: Waiting) {
        self.0.truncate(MAX_WAITING - 1);
        self.0.push_back(barrier);
    }

    /// Removes the barriers that precede the oldest unfinished step, and returns the newest of them.
    fn pass(&mut self, oldest_unfinished: impl FnOnce() -> Option<u64>) -> Option<Waiting> {
        // Finding the oldest step walks all the work, so it is skipped when no barrier waits.
        if self.0.is_empty() {
            return None;
        }
        let oldest = oldest_unfinished().unwrap_or(u64::MAX);
        let mut newest = None;
        while let Some(barrier) = self.0.pop_front_if(|barrier| barrier.step < oldest) {
            newest = Some(barrier);
        }
        newest
    }
}

/// Begins barriers one after another, and tracks which have passed.
///
/// For each barrier, [`Self::poll`] begins it and, once the mark shows its number, asks for the log's end.
/// [`Self::found_end`] takes the answer, [`Self::reached`] notices when the reader gets there, and
/// [`Self::pass`] passes the barrier when the work up to there is done.
pub struct Barriers {
    state: BarrierState,
    stage: Stage,
    /// When the newest barrier began.
    began: Time,
    /// How soon after that the next one should begin, if it is not to wait for [`BEAT`].
    hurried: Option<Duration>,
    for_deletes: WaitingBarriers,
    for_filters: WaitingBarriers,
    /// `None` without tracked reads.
    for_stamps: Option<WaitingBarriers>,
    /// Whether the newest barrier's end came from a primary. Any other server may lack commits.
    is_of_primary: bool,
    /// Everything committed before this moment has had its first delete.
    applied_until: Time,
    /// Every item committed before this moment is in the Bloom filters.
    fed_until: Time,
}

impl Barriers {
    pub fn new(applied_until: Time, has_stamps: bool) -> Self {
        Self {
            state: BarrierState::default(),
            stage: Stage::Idle,
            began: Time::ZERO,
            hurried: None,
            for_deletes: WaitingBarriers::default(),
            for_filters: WaitingBarriers::default(),
            for_stamps: has_stamps.then(WaitingBarriers::default),
            is_of_primary: true,
            applied_until,
            fed_until: applied_until,
        }
    }

    pub fn state(&self) -> BarrierState {
        self.state
    }

    pub fn applied_until(&self) -> Time {
        self.applied_until
    }

    pub fn fed_until(&self) -> Time {
        self.fed_until
    }

    pub fn hurry(&mut self) {
        let is_alone = matches!(self.stage, Stage::Idle);
        self.hurried.get_or_insert(if is_alone { Duration::ZERO } else { CROWD_INTERVAL });
    }

    /// When the next barrier may begin, or `None` while the newest has yet to reach its end of the log.
    pub fn begin_at(&self, ticks: Option<Ticks>) -> Option<Time> {
        matches!(self.stage, Stage::Idle).then(|| match ticks {
            _ if let Some(interval) = self.hurried => self.began + interval,
            Some(ticks) => ticks.next_barrier(self.began),
            None => self.began + BEAT,
        })
    }

    /// Begins a barrier, or asks for its end of the log. `marked` is what the mark is known to say.
    pub fn poll(
        &mut self,
        now: Time,
        ticks: Option<Ticks>,
        marked: BarrierState,
        progress: Option<&Progress>,
        actions: &mut Vec<Action>,
    ) {
        match self.stage {
            Stage::Idle if self.begin_at(ticks).is_some_and(|at| at <= now) => {
                self.state.begun += 1;
                self.stage = Stage::Announcing;
                self.began = now;
                self.hurried = None;
            }
            Stage::Announcing if marked.begun == self.state.begun => {
                self.stage = Stage::Asking { read_to: progress.map(|progress| progress.edge.clone()) };
                actions.push(Action::FindLogEnd);
            }
            _ => {}
        }
    }

    pub fn take_log_reset(&mut self) -> bool {
        let was_reset = matches!(self.stage, Stage::LogWasReset);
        if was_reset {
            self.stage = Stage::Idle;
        }
        was_reset
    }

    /// Takes MySQL's answer to [`Action::FindLogEnd`]. An end in another server's log abandons the barrier.
    pub fn found_end(&mut self, end: LogEnd, is_of_primary: bool, progress: Option<&Progress>, step: u64) {
        let Stage::Asking { read_to } = &self.stage else { return };
        self.is_of_primary = is_of_primary;
        self.stage = match read_to {
            // A reader that is connected to a log when it is reset may never be told.
            Some(read_to) if read_to.file.server == end.server && end.point() < read_to.point() => {
                Stage::LogWasReset
            }
            Some(read_to) if read_to.file.server == end.server => Stage::Reading(end),
            _ => {
                if read_to.is_none() && progress.is_some() {
                    self.hurried = Some(CROWD_INTERVAL);
                }
                Stage::Idle
            }
        };
        if let Some(progress) = progress {
            self.reached(progress, step);
        }
    }

    /// Abandons the newest barrier's end, because the reader has moved to another log.
    pub fn forget_end(&mut self) {
        match &mut self.stage {
            Stage::Asking { read_to } => *read_to = None,
            Stage::Reading(_) | Stage::LogWasReset | Stage::Idle => {
                self.stage = Stage::Idle;
                self.hurried = Some(CROWD_INTERVAL);
            }
            Stage::Announcing => {}
        }
    }

    /// Notes the reader's progress. Once that reaches the barrier's end, the barrier waits only for work.
    pub fn reached(&mut self, progress: &Progress, step: u64) {
        if matches!(&self.stage, Stage::Reading(end) if progress.settled && progress.edge.point() >= end.point())
        {
            self.stage = Stage::Idle;
            let barrier = Waiting { number: self.state.begun, began: self.began, step };
            self.for_deletes.push(barrier);
            self.for_stamps.iter_mut().for_each(|waiting| waiting.push(barrier));
            if self.is_of_primary {
                self.for_filters.push(barrier);
            }
        }
    }

    /// Passes the barriers that precede the oldest step with unfinished work on stamps, of either round.
    /// Returns whether one is left waiting.
    pub fn pass_stamps(&mut self, oldest_unfinished: impl FnOnce() -> Option<u64>) -> bool {
        let Some(waiting) = &mut self.for_stamps else { return false };
        if let Some(barrier) = waiting.pass(oldest_unfinished) {
            (self.state.stamps, self.state.stamps_until) = (barrier.number, barrier.began);
        }
        !waiting.0.is_empty()
    }

    /// Passes the barriers whose work is done. The arguments give the oldest step with unfinished first
    /// deletes, and the oldest with items that are not yet in the Bloom filters.
    pub fn pass(&mut self, first_deletes: impl FnOnce() -> Option<u64>, items: impl FnOnce() -> Option<u64>) {
        if let Some(barrier) = self.for_deletes.pass(first_deletes) {
            self.state.deletes = barrier.number;
            self.applied_until = barrier.began;
        }
        if let Some(barrier) = self.for_filters.pass(items) {
            self.state.filters = barrier.number;
            self.fed_until = barrier.began;
        }
    }
}

//! Barriers: proof that all which was committed before some moment has been applied.
//!
//! A barrier's number is written to the mark before MySQL is asked where its log ends. So whoever
//! reads `begun = n` knows that barrier `n + 1` will cover every commit made until then.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Action, BEAT, BarrierState, Time};
use crate::change::{LogEnd, Position, Progress};

/// However many readers ask, MySQL is asked no more often than this.
const MIN_INTERVAL: Duration = Duration::from_millis(5);
/// Barriers that wait for deletes, as during a long sweep. Past this the newest stands for more.
const MAX_WAITING: usize = 64;

/// How far the newest barrier has got.
enum Stage {
    /// The log has been read to its end, or it was given up.
    Over,
    Announcing,
    /// `floor` is how far the log had been read when MySQL was asked.
    Asking {
        floor: Option<Position>,
    },
    Reading(LogEnd),
    LogWasReset,
}

#[derive(Clone, Copy)]
struct Waiting {
    number: u64,
    began: Time,
    /// The step with which the log's end was read.
    step: u64,
}

/// Barriers whose end of the log has been read, and that wait for its work to land.
#[derive(Default)]
struct Gate(VecDeque<Waiting>);

impl Gate {
    fn push(&mut self, barrier: Waiting) {
        self.0.truncate(MAX_WAITING - 1);
        self.0.push_back(barrier);
    }

    /// Passes those that lie before the oldest unfinished step, and returns the newest of them.
    fn pass(&mut self, oldest_unfinished: impl FnOnce() -> Option<u64>) -> Option<Waiting> {
        let oldest = self.0.front().map(|_| oldest_unfinished().unwrap_or(u64::MAX))?;
        std::iter::from_fn(|| self.0.pop_front_if(|barrier| barrier.step < oldest)).last()
    }
}

pub struct Barriers {
    state: BarrierState,
    stage: Stage,
    began: Time,
    hurried: bool,
    for_deletes: Gate,
    for_filters: Gate,
    /// Whether the newest barrier's end of the log is a primary's. Any other may lack commits.
    is_of_primary: bool,
    /// All that was committed before this moment has had its first delete.
    applied_until: Time,
}

impl Barriers {
    pub fn new(applied_until: Time) -> Self {
        Self {
            state: BarrierState::default(),
            stage: Stage::Over,
            began: Time::ZERO,
            hurried: false,
            for_deletes: Gate::default(),
            for_filters: Gate::default(),
            is_of_primary: true,
            applied_until,
        }
    }

    pub fn state(&self) -> BarrierState {
        self.state
    }

    pub fn applied_until(&self) -> Time {
        self.applied_until
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    pub fn begin_at(&self) -> Option<Time> {
        matches!(self.stage, Stage::Over).then(|| self.began + if self.hurried { MIN_INTERVAL } else { BEAT })
    }

    /// `marked` is what the mark is known to say.
    pub fn poll(
        &mut self,
        now: Time,
        marked: BarrierState,
        progress: Option<&Progress>,
        actions: &mut Vec<Action>,
    ) {
        match self.stage {
            Stage::Over if self.begin_at().is_some_and(|at| at <= now) => {
                self.state.begun += 1;
                (self.stage, self.began, self.hurried) = (Stage::Announcing, now, false);
            }
            Stage::Announcing if marked.begun == self.state.begun => {
                self.stage = Stage::Asking { floor: progress.map(|progress| progress.edge.clone()) };
                actions.push(Action::FindLogEnd);
            }
            _ => {}
        }
    }

    pub fn take_log_reset(&mut self) -> bool {
        let was_reset = matches!(self.stage, Stage::LogWasReset);
        if was_reset {
            self.stage = Stage::Over;
        }
        was_reset
    }

    pub fn found_end(&mut self, end: LogEnd, is_of_primary: bool, progress: Option<&Progress>, step: u64) {
        let Stage::Asking { floor } = &self.stage else { return };
        self.is_of_primary = is_of_primary;
        self.stage = match floor {
            // A reader that is connected to a log when it is reset may never be told.
            Some(floor) if floor.file.server == end.server && end.point() < floor.point() => {
                Stage::LogWasReset
            }
            Some(floor) if floor.file.server == end.server => Stage::Reading(end),
            _ => {
                self.hurried |= floor.is_none() && progress.is_some();
                Stage::Over
            }
        };
        if let Some(progress) = progress {
            self.reached(progress, step);
        }
    }

    /// The reader has moved to another log, of which an end found earlier says nothing.
    pub fn forget_end(&mut self) {
        match &mut self.stage {
            Stage::Asking { floor } => *floor = None,
            Stage::Reading(_) | Stage::LogWasReset | Stage::Over => {
                (self.stage, self.hurried) = (Stage::Over, true)
            }
            Stage::Announcing => {}
        }
    }

    pub fn reached(&mut self, progress: &Progress, step: u64) {
        if matches!(&self.stage, Stage::Reading(end) if progress.settled && progress.edge.point() >= end.point())
        {
            self.stage = Stage::Over;
            let barrier = Waiting { number: self.state.begun, began: self.began, step };
            self.for_deletes.push(barrier);
            if self.is_of_primary {
                self.for_filters.push(barrier);
            }
        }
    }

    /// Each argument gives the oldest step with such work still to land.
    pub fn pass(&mut self, first_deletes: impl FnOnce() -> Option<u64>, items: impl FnOnce() -> Option<u64>) {
        if let Some(barrier) = self.for_deletes.pass(first_deletes) {
            (self.state.deletes, self.applied_until) = (barrier.number, barrier.began);
        }
        if let Some(barrier) = self.for_filters.pass(items) {
            self.state.filters = barrier.number;
        }
    }
}

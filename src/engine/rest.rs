//! The slower pace of an engine that has nothing to do.

use std::time::Duration;

use super::Time;

/// How often a resting engine writes the checkpoint. A standby's patience is three times as long.
pub const RESTING_BEAT: Duration = Duration::from_secs(1);
/// How often a resting engine begins a barrier that no reader has asked for.
const RESTING_BARRIER: Duration = Duration::from_secs(2);

/// The ticks at which a resting engine does its routine work, so that one wake-up serves for all of it.
#[derive(Clone, Copy)]
pub struct Ticks {
    /// The time of any one tick.
    pub origin: Time,
}

impl Ticks {
    pub fn next_beat(self, last: Time) -> Time {
        self.next(last, RESTING_BEAT)
    }

    pub(super) fn next_barrier(self, last: Time) -> Time {
        self.next(last, RESTING_BARRIER)
    }

    fn next(self, last: Time, period: Duration) -> Time {
        let Some(elapsed) = last.checked_sub(self.origin) else { return self.origin };
        last + period - Duration::from_nanos_u128(elapsed.as_nanos() % period.as_nanos())
    }
}

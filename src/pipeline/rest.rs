//! Lets one of several pairs rest while it has no work, so that many idle pairs cost little.
//!
//! A change or a reader's request wakes it as quickly as ever. Only its routine work is done less often, and
//! all at the same tick.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::election::Clock;
use crate::engine::{RESTING_BEAT, Ticks};

/// Whether a pair rests. Routine tasks pause through it.
#[derive(Default)]
pub struct Rest(Cell<Option<(Clock, Ticks)>>);

impl Rest {
    pub fn set(&self, clock: Clock, ticks: Option<Ticks>) {
        self.0.set(ticks.map(|ticks| (clock, ticks)));
    }

    /// The end of a pause of this length. In a rest, that is the nearest tick that is still to come.
    pub fn end_of(&self, pause: Duration) -> Instant {
        match self.0.get() {
            Some((clock, ticks)) => {
                clock.instant(ticks.next_beat(clock.now() + pause.saturating_sub(RESTING_BEAT / 2)))
            }
            None => Instant::now() + pause,
        }
    }

    pub async fn sleep(&self, pause: Duration) {
        sleep_until(self.end_of(pause)).await;
    }
}

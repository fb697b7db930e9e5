use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Spreads work over time, with a little slack for coarse timers and for small jobs.
pub struct Pace {
    /// When all that has been booked will have had its time.
    booked_until: Mutex<Option<Instant>>,
    /// Idle time that may be caught up on.
    slack: Duration,
}

impl Pace {
    pub fn new(slack: Duration) -> Self {
        Self { booked_until: Mutex::default(), slack }
    }

    /// Waits for the time of earlier bookings to pass, and books this much more.
    pub async fn book(&self, time: Duration) {
        self.book_by(time, None).await;
    }

    /// The same, unless the wait would pass the deadline. Returns whether it has booked.
    pub async fn book_by(&self, time: Duration, deadline: impl Into<Option<Instant>>) -> bool {
        let now = Instant::now();
        let earliest = now.checked_sub(self.slack).unwrap_or(now);
        let turn = {
            let mut until = self.booked_until.lock().expect("no holder panics");
            let turn = until.map_or(earliest, |until| until.max(earliest));
            if turn > now && deadline.into().is_some_and(|deadline| turn > deadline) {
                return false;
            }
            *until = Some(turn + time);
            turn
        };
        if turn > now {
            sleep_until(turn).await;
        }
        true
    }
}

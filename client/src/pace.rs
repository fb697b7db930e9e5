//! Rate limiting.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A rate limiter. Each caller books the time that its work is worth, and waits until earlier bookings have
/// run out.
pub struct Pace {
    /// When the bookings made so far run out.
    booked_until: Mutex<Option<Instant>>,
    /// Idle time that may be caught up on.
    slack: Duration,
}

impl Pace {
    /// Up to `slack` of idle time may be caught up on, which allows for coarse timers and small jobs.
    pub fn new(slack: Duration) -> Self {
        Self { booked_until: Mutex::default(), slack }
    }

    /// Waits for the time of earlier bookings to pass, and books this much more.
    pub async fn book(&self, time: Duration) {
        self.book_by(time, None).await;
    }

    /// Like [`Self::book`], but returns false at once, booking nothing, if the wait would pass the deadline.
    pub async fn book_by(&self, time: Duration, deadline: impl Into<Option<Instant>>) -> bool {
        let now = Instant::now();
        let earliest = now.checked_sub(self.slack).unwrap_or(now);
        let start = {
            let mut until = self.booked_until.lock().expect("no holder panics");
            let start = until.map_or(earliest, |until| until.max(earliest));
            if start > now && deadline.into().is_some_and(|deadline| start > deadline) {
                return false;
            }
            *until = Some(start + time);
            start
        };
        if start > now {
            sleep_until(start).await;
        }
        true
    }
}

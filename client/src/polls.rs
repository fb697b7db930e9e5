//! The pace at which a reader asks whether a barrier has passed.

use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

/// A barrier usually passes sooner than a timer can fire, so the polls have no pause for this long.
const EAGER_TIME: Duration = Duration::from_millis(2);
/// Only a few waits of a process are eager at once, so that a crowd of them does not burden Redis.
static EAGER_WAITS: Semaphore = Semaphore::const_new(3);
const PAUSE_STEP: Duration = Duration::from_micros(100);
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// Spaces the polls of one wait: not at all at first, and then more and more.
pub(crate) struct Polls {
    eager: Option<SemaphorePermit<'static>>,
    began: Instant,
    /// How many pauses there have been.
    pub pauses: u32,
}

impl Polls {
    pub fn begin() -> Self {
        Self { eager: EAGER_WAITS.try_acquire().ok(), began: Instant::now(), pauses: 0 }
    }

    pub async fn pause(&mut self) {
        if self.began.elapsed() > EAGER_TIME {
            self.eager = None;
        }
        if self.eager.is_none() {
            tokio::time::sleep(MAX_PAUSE.min(PAUSE_STEP * self.pauses)).await;
            self.pauses += 1;
        }
    }
}

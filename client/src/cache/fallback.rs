//! Loads without a lease. They are limited, so that an outage of Redis does not overload the database.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::flights::{Flights, Turn};
use super::{Found, Options};
use crate::Pace;

/// When a key's last load began, and what it found if it has succeeded.
type Loaded = (Instant, Option<Found>);

/// Limits the rate and the concurrency of loads without a lease.
///
/// Call [`Self::admit`] before a load and, if that gives a permit, [`Permit::share`] after it.
pub struct Fallback {
    running: Semaphore,
    pace: Pace,
    interval: Duration,
    wait: Duration,
    longest_load: Duration,
    flights: Flights<Vec<u8>, Loaded>,
}

/// Whether a caller may load without a lease.
pub enum Admission<'a> {
    /// No load is needed: this is from one that began after the call, and so is as fresh as the caller's own.
    Shared(Found),
    /// The caller may load.
    Load(Permit<'a>),
    /// The limits allowed no load in time.
    Overloaded,
}

/// The right to run one load. It counts against the concurrency limit until it is dropped.
pub struct Permit<'a> {
    began: Instant,
    turn: Option<Turn<Vec<u8>, Loaded>>,
    _running: SemaphorePermit<'a>,
}

impl Permit<'_> {
    /// Ends the load and, if it was of a single key, gives the result to the callers who wait for it.
    pub fn share(mut self, found: &[Found]) {
        if let (Some(turn), [found]) = (&mut self.turn, found) {
            *turn.answer = Some((self.began, Some(found.clone())));
        }
    }
}

impl Fallback {
    pub fn new(options: &Options) -> Self {
        let (rate, at_once) = (options.fallback_per_second.get(), options.fallback_concurrency.get());
        Self {
            running: Semaphore::new((at_once as usize).min(Semaphore::MAX_PERMITS)),
            pace: Pace::new(Duration::ZERO),
            // Loads that begin late can bunch up, by as many as run at once, so the rate leaves room for
            // those.
            interval: Duration::from_secs(1) / rate.saturating_sub(at_once).max(rate.div_ceil(2)),
            wait: options.fallback_wait,
            longest_load: options.lease,
            flights: Flights::default(),
        }
    }

    /// Waits until the limits allow a load. Calls for a single key share their loads, so that a hot key does
    /// not use up the limits.
    pub async fn admit(&self, only_key: Option<&[u8]>) -> Admission<'_> {
        let asked = Instant::now();
        let mut turn = match only_key {
            Some(key) => timeout(self.longest_load, self.flights.turn(key.to_vec())).await.ok(),
            None => None,
        };
        match turn.as_mut().map(|turn| &mut *turn.answer) {
            Some(Some((began, Some(found)))) if *began > asked => return Admission::Shared(found.clone()),
            // That load failed. Its waiters now load concurrently, so that they don't fail one after another.
            Some(Some((began, None))) if *began > asked => turn = None,
            Some(answer) => *answer = Some((Instant::now(), None)),
            None => {}
        }
        let deadline = Instant::now().checked_add(self.wait);
        match timeout(self.wait, self.running.acquire()).await {
            Ok(Ok(running)) if self.pace.book_by(self.interval, deadline).await => {
                Admission::Load(Permit { began: Instant::now(), turn, _running: running })
            }
            _ => Admission::Overloaded,
        }
    }
}

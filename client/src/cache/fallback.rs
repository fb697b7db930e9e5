//! Loads that no lease governs. Caps keep the database up while Redis is down.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::flights::{Flights, Turn};
use super::{Found, Options};
use crate::Pace;

/// A key's last load, with when it began.
type Loaded = (Instant, Found);

pub struct Fallback {
    running: Semaphore,
    pace: Pace,
    interval: Duration,
    wait: Duration,
    flights: Flights<Vec<u8>, Loaded>,
}

pub enum Admission<'a> {
    /// From a load that began after the call, and so is as good as its own.
    Shared(Found),
    Load(Permit<'a>),
    Overloaded,
}

pub struct Permit<'a> {
    began: Instant,
    turn: Option<Turn<Vec<u8>, Loaded>>,
    _running: SemaphorePermit<'a>,
}

impl Permit<'_> {
    pub fn share(mut self, found: &[Found]) {
        if let (Some(turn), [found]) = (&mut self.turn, found) {
            *turn.answer = Some((self.began, found.clone()));
        }
    }
}

impl Fallback {
    pub fn new(options: &Options) -> Self {
        let (rate, at_once) = (options.fallback_per_second.get(), options.fallback_concurrency.get());
        Self {
            running: Semaphore::new((at_once as usize).min(Semaphore::MAX_PERMITS)),
            pace: Pace::new(Duration::ZERO),
            // Loads that begin late bunch up, by at most as many as run at once.
            interval: Duration::from_secs(1) / rate.saturating_sub(at_once).max(rate.div_ceil(2)),
            wait: options.fallback_wait,
            flights: Flights::default(),
        }
    }

    /// Calls for just one key share their loads, so that a hot key does not use up the caps.
    pub async fn admit(&self, only_key: Option<&[u8]>) -> Admission<'_> {
        let asked = Instant::now();
        let queue = async {
            let turn = match only_key {
                Some(key) => Some(self.flights.turn(key.to_vec()).await),
                None => None,
            };
            if let Some((began, found)) = turn.as_ref().and_then(|turn| turn.answer.as_ref())
                && *began > asked
            {
                return Admission::Shared(found.clone());
            }
            let running = self.running.acquire().await.expect("it is never closed");
            // Those who give up must not book time, or a crowd would use it all and load nothing.
            if !self.pace.book_by(self.interval, asked + self.wait).await {
                return Admission::Overloaded;
            }
            Admission::Load(Permit { began: Instant::now(), turn, _running: running })
        };
        timeout(self.wait, queue).await.unwrap_or(Admission::Overloaded)
    }
}

//! The right to fill one key. It is stored in that key, so a delete takes it away.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::time::{sleep, timeout};

use super::entry::{FILL, LEASE, Token, jittered};
use super::flights::{Flights, Turn};
use super::store::{Store, Unusable};
use super::{Found, Key};
use crate::deployment::script;

/// An entry is due for a refresh after this share of its life.
const REFRESH_AFTER: f64 = 0.8;
const MAX_POLL: Duration = Duration::from_millis(20);

/// What came of a lease; `None` if it ended with nothing loaded.
type Ending = Option<Found>;

/// Tasks share a load only by having seen its lease in Redis. So none joins one that a delete overtook
/// before it asked.
pub struct Leases {
    store: Arc<Store>,
    flights: Flights<Token, Ending>,
}

pub enum Claim {
    Found(Found),
    Won(Lease),
    /// Another caller is loading.
    Taken(Token),
}

/// Dropping it gives it up.
pub struct Lease {
    store: Arc<Store>,
    key: Vec<u8>,
    token: Token,
    /// `None` once there is nothing to give up.
    turn: Option<Turn<Token, Ending>>,
    /// What others are served meanwhile, if this is a refresh.
    pub old: Option<Found>,
}

impl Leases {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, flights: Flights::default() }
    }

    /// An entry of a `doubted` age counts as missing.
    pub async fn claim(&self, key: &[u8], doubted: Option<Range<Duration>>) -> Result<Claim, Unusable> {
        let token = [(); _].map(|()| fastrand::alphanumeric() as u8);
        // Made first, in case the caller is cancelled while the script is on its way.
        let turn = Some(self.flights.turn(token).await);
        let mut lease = Lease { store: self.store.clone(), key: key.to_vec(), token, turn, old: None };
        let mut command = script(LEASE, &[key]);
        command.arg(&token).arg(milliseconds(self.store.options.lease).max(1));
        command.arg(doubted.map(|ages| (milliseconds(ages.start), milliseconds(ages.end))));
        let entry = self.store.entry(command).await?.ok_or(Unusable)?;
        if entry.lease == Some(token) {
            lease.old = entry.found;
            return Ok(Claim::Won(lease));
        }
        lease.turn = None;
        entry.found.map(Claim::Found).or(entry.lease.map(Claim::Taken)).ok_or(Unusable)
    }

    /// Waits for another caller's lease to end. One task polls for all, unless the load runs here.
    pub async fn wait(&self, key: &[u8], token: Token) -> Result<Ending, Unusable> {
        let follow = async {
            let (mut turn, mut pause) = (self.flights.turn(token).await, Duration::ZERO);
            while turn.answer.is_none() {
                pause = MAX_POLL.min(pause + pause / 4 + Duration::from_micros(500));
                sleep(pause).await;
                *turn.answer = match self.store.entry(Cmd::get(key)).await? {
                    Some(entry) if entry.lease == Some(token) => None,
                    // An entry that has taken its place has yet to be judged.
                    _ => Some(None),
                };
            }
            Ok(turn.answer.clone().flatten())
        };
        timeout(self.store.options.lease, follow).await.unwrap_or(Ok(None))
    }
}

impl Lease {
    fn end(&self) -> Cmd {
        script(FILL, &[&self.key]).arg(&self.token).take()
    }

    /// Returns false if the lease was gone.
    pub async fn fill(mut self, key: &Key<'_>, found: &Found) -> bool {
        let options = &self.store.options;
        let (kind, ttl) = match found {
            Some(_) => ("v", key.ttl.unwrap_or(options.ttl)),
            None => ("n", options.not_found_ttl),
        };
        let (ttl, mut command) = (jittered(ttl), self.end());
        command
            .arg(kind)
            .arg(milliseconds(ttl))
            .arg(milliseconds(ttl.mul_f64(REFRESH_AFTER)))
            .arg(found.as_deref());
        let reply = self.store.send(command).await;
        if let Some(turn) = &mut self.turn {
            *turn.answer = Some(Some(found.clone()));
        }
        self.turn.take_if(|_| reply.is_ok());
        !matches!(reply, Ok(Value::Int(0)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((mut turn, runtime)) = self.turn.take().zip(tokio::runtime::Handle::try_current().ok()) {
            let (store, give_up) = (self.store.clone(), self.end());
            runtime.spawn(async move {
                let _ = store.send(give_up).await;
                turn.answer.get_or_insert(None);
                drop(turn);
            });
        }
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().min(1 << 42) as u64
}

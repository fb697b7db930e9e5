//! Whether the daemon is close enough behind MySQL for entries to be used.

use std::sync::RwLock;
use std::time::Duration;

use tokio::time::Instant;

use super::register_key;
use super::scripts::{SYNC, TRUST, number};
use crate::cache::milliseconds;
use crate::cache::store::{Store, Unusable};
use crate::polls::Polls;

/// How long a bad verdict stands.
const DISTRUST: Duration = Duration::from_millis(100);

/// The error is the reason why entries can't be used.
type Verdict = Result<(), &'static str>;

/// The latest verdict, and until when it stands.
#[derive(Default)]
pub(super) struct Trust {
    latest: RwLock<Option<(Instant, Verdict)>>,
    asking: tokio::sync::Mutex<()>,
}

impl Trust {
    fn standing(&self) -> Option<Verdict> {
        let (until, verdict) = (*self.latest.read().expect("no holder panics"))?;
        (Instant::now() < until).then_some(verdict)
    }

    pub async fn check(&self, store: &Store) -> Verdict {
        match self.standing() {
            Some(verdict) => verdict,
            None => Box::pin(self.ask(store)).await,
        }
    }

    async fn ask(&self, store: &Store) -> Verdict {
        let _turn = self.asking.lock().await;
        if let Some(verdict) = self.standing() {
            return verdict;
        }
        let (asked, options) = (Instant::now(), &store.options);
        let reply = TRUST.run(store, &[register_key(&options.name)], milliseconds(options.max_lag)).await;
        let distrust = |reason| (Instant::now() + DISTRUST, Err(reason));
        let (until, verdict) = match reply.as_deref() {
            Ok([state, time]) if state == b"trusted" => {
                (asked + Duration::from_millis(number(time).unwrap_or(0)), Ok(()))
            }
            Ok([state, _]) if state == b"lagging" => distrust("lagging"),
            Ok(_) => distrust("no_daemon"),
            Err(Unusable) => distrust("redis"),
        };
        *self.latest.write().expect("no holder panics") = Some((until, verdict));
        verdict
    }
}

/// Waits until every commit so far has deleted its stamps, and returns false if that can't be known.
pub(super) async fn wait_for_barrier(store: &Store) -> bool {
    let (name, mut ticket, mut polls) = (&store.options.name, Vec::new(), Polls::begin());
    loop {
        match SYNC.run(store, &[register_key(name)], (name, &ticket)).await.as_deref() {
            Ok([state, next]) if state == b"wait" => ticket.clone_from(next),
            reply => return matches!(reply, Ok([state, _]) if state == b"done"),
        }
        polls.pause().await;
    }
}

//! In-process copies of hot entries, which Redis invalidates through client-side tracking.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, PushInfo, PushKind, Value};
use tokio::time::timeout;

use super::{Entry, Found};
use crate::Redis;
use crate::deployment::Address;

/// No copy is used for longer, which bounds the harm of a connection that dies in silence.
const MAX_AGE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const OVERHEAD_BYTES: usize = 160;

/// The local copies of one server's hot entries, and the connection on which it invalidates them.
pub struct Local {
    redis: Redis,
    address: Address,
    max_bytes: usize,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    connection: Option<MultiplexedConnection>,
    last_connected: Option<Instant>,
    copies: HashMap<Vec<u8>, LocalCopy>,
    bytes: usize,
}

/// A local copy. An empty one is inserted before the key is read, so that an invalidation which arrives
/// during the read has something to remove.
struct LocalCopy {
    asked: Instant,
    until: Instant,
    found: Option<Found>,
    bytes: usize,
}

impl State {
    fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.copies.remove(key).map_or(0, |copy| copy.bytes);
    }

    fn clear(&mut self) {
        self.copies = HashMap::new();
        self.bytes = 0;
    }

    fn disconnect(&mut self) {
        self.clear();
        self.connection = None;
    }
}

impl Local {
    pub fn new(redis: Redis, address: Address, max_bytes: usize) -> Arc<Self> {
        Arc::new(Self { redis, address, max_bytes, state: RwLock::default() })
    }

    fn state(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().expect("no holder panics")
    }

    /// The key's copy, if it has one that has not expired.
    pub fn get(&self, key: &[u8]) -> Option<Found> {
        let state = self.state.read().expect("no holder panics");
        state.copies.get(key).filter(|copy| copy.until > Instant::now())?.found.clone()
    }

    /// Reads a key with tracking, and keeps a copy. `None` if that gave no entry, for whatever reason.
    pub async fn fetch(self: &Arc<Self>, key: &[u8], limit: Duration) -> Option<Entry> {
        let asked = Instant::now();
        let mut connection = self.reserve(key, asked)?;
        let reply = timeout(limit, connection.send_packed_command(&Cmd::get(key))).await;
        let mut state = self.state();
        let entry = match reply {
            Ok(Ok(Value::BulkString(raw))) => Entry::parse(raw),
            Ok(Ok(_)) => None,
            _ => {
                state.disconnect();
                None
            }
        };
        if state.copies.get(key).is_some_and(|copy| copy.asked == asked) {
            state.remove(key);
            let (found, time_left) = entry.as_ref().map(|entry| (entry.found.clone(), entry.time_left()))?;
            let bytes = found.iter().flatten().map(|value| value.len()).sum::<usize>();
            let copy = LocalCopy { asked, until: asked + time_left.min(MAX_AGE), found, bytes };
            self.insert(&mut state, key, copy);
        }
        entry
    }

    /// Inserts an empty copy, and returns the connection to read it over. `None` if there is no connection
    /// yet, or no room, or another task is reading the key.
    fn reserve(self: &Arc<Self>, key: &[u8], asked: Instant) -> Option<MultiplexedConnection> {
        let mut state = self.state();
        if state.connection.is_none() && state.last_connected.is_none_or(|at| at + RETRY_PAUSE < asked) {
            state.last_connected = Some(asked);
            tokio::spawn(self.clone().connect());
        }
        let connection = state.connection.clone()?;
        if state.copies.get(key).is_some_and(|copy| copy.until > asked) {
            return None;
        }
        state.remove(key);
        let copy = LocalCopy { asked, until: asked + MAX_AGE, found: None, bytes: 0 };
        self.insert(&mut state, key, copy).then_some(connection)
    }

    /// Returns whether there was room.
    fn insert(&self, state: &mut State, key: &[u8], mut copy: LocalCopy) -> bool {
        copy.bytes += OVERHEAD_BYTES + key.len();
        let fits = state.bytes + copy.bytes <= self.max_bytes;
        if fits {
            state.bytes += copy.bytes;
            state.copies.insert(key.to_vec(), copy);
        }
        fits
    }

    async fn connect(self: Arc<Self>) {
        let weak = Arc::downgrade(&self);
        let on_push = move |push| {
            if let Some(local) = weak.upgrade() {
                local.on_push(&push);
            }
            Ok::<_, Infallible>(())
        };
        if let Ok(connection) = self.redis.tracking(&self.address, &[], on_push).await {
            let mut state = self.state();
            state.clear();
            state.connection = Some(connection);
        }
    }

    fn on_push(&self, push: &PushInfo) {
        let mut state = self.state();
        match (&push.kind, &push.data[..]) {
            (PushKind::Invalidate, [Value::Array(keys)]) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        state.remove(key);
                    }
                }
            }
            (PushKind::Disconnection, _) => state.disconnect(),
            // The database was flushed.
            _ => state.clear(),
        }
    }

    pub fn remove_expired(&self) {
        let mut state = self.state();
        let now = Instant::now();
        state.bytes -=
            state.copies.extract_if(|_, copy| copy.until <= now).map(|(_, copy)| copy.bytes).sum::<usize>();
    }
}

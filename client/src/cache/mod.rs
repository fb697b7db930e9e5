//! A read-through cache on Redis, in which no race, burst or outage leaves a stale value or floods the
//! database.
//!
//! ```no_run
//! # async fn select_product(id: u64) -> std::io::Result<Option<String>> { Ok(None) }
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use unstale_client::{Cache, Key, Redis, bloom::Filter};
//!
//! let redis = Redis::open("redis://cache:6379")?;
//! let cache = Cache::new(&redis);
//! let product = cache.get("product:42", || select_product(42)).await?;
//!
//! let products = Filter::new(&redis, "unstale", "products");
//! let product = cache.get(Key::new("product:43").guarded(&products, "43"), || select_product(43)).await?;
//! # Ok(())
//! # }
//! ```

mod entry;
mod fallback;
mod flights;
mod get;
mod key;
mod lease;
mod local;
mod options;
mod read_counts;
mod stats;
mod store;

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use redis::RedisResult;
use tokio::time::Instant;

pub use self::entry::{Entry, jittered};
use self::fallback::Fallback;
use self::get::Step;
pub use self::key::Key;
use self::lease::Leases;
pub use self::options::Options;
pub use self::stats::Stats;
use self::store::Store;
use crate::{Redis, barrier};

/// A value, or `None` for "not found".
pub type Found = Option<Bytes>;

/// Why a read failed. A failure of Redis is not an error: the loader is called instead.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error<E> {
    /// The loader failed.
    #[error("{0}")]
    Load(E),
    /// Redis can't be used, and the fallback limits in [`Options`] allow no more loads.
    #[error("the cache can't be used, and the database has all the loads that the caps allow")]
    Overloaded,
}

/// A read-through cache on Redis. Make one for the process, and clone it for each task.
///
/// Read with [`Self::get`] or [`Self::get_many`]. A request that must see its own write calls [`Self::sync`]
/// after its commit, and reads through the handle that this returns.
#[derive(Clone)]
pub struct Cache {
    shared: Arc<Shared>,
    /// When [`Self::sync`] was called, if this handle came from it.
    synced_at: Option<Instant>,
}

struct Shared {
    store: Arc<Store>,
    leases: Leases,
    fallback: Fallback,
    stats: Stats<stats::Counter>,
}

impl Cache {
    /// A cache with the default [`Options`]. Needs a Tokio runtime.
    pub fn new(redis: &Redis) -> Self {
        Self::with_options(redis, Options::default())
    }

    /// A cache with these options. Needs a Tokio runtime.
    pub fn with_options(redis: &Redis, options: Options) -> Self {
        let fallback = Fallback::new(&options);
        let store = Store::start(redis, options);
        let shared = Shared { leases: Leases::new(store.clone()), store, fallback, stats: Stats::default() };
        Self { shared: Arc::new(shared), synced_at: None }
    }

    /// The key's value, from the cache or else from `load`, which returns `None` if there is none.
    ///
    /// `load` must read the database as it is when it is called: not in a transaction that began earlier.
    pub async fn get<'k, V, E, F>(
        &self,
        key: impl Into<Key<'k>>,
        load: impl FnOnce() -> F,
    ) -> Result<Found, Error<E>>
    where
        V: Into<Bytes>,
        F: Future<Output = Result<Option<V>, E>>,
    {
        let key = key.into();
        let step = match self.read_cached(&key).await {
            Step::Done(found) => return Ok(found),
            step => step,
        };
        let mut load = Some(load);
        let load = |_| load.take().expect("a key is loaded once")().map_ok(|found| vec![found.map(V::into)]);
        Ok(Box::pin(self.finish(&[key], vec![step], load)).await?.pop().flatten())
    }

    /// The value for each id, in order. `load` gets the ids that are missing, and returns those that it
    /// finds. It is called again if another caller's load comes to nothing.
    pub async fn get_many<'k, I, K, V, E, F>(
        &self,
        ids: &[I],
        key_of: impl Fn(&I) -> K,
        mut load: impl FnMut(Vec<I>) -> F,
    ) -> Result<Vec<Found>, Error<E>>
    where
        I: Clone + Eq + Hash,
        K: Into<Key<'k>>,
        V: Into<Bytes>,
        F: Future<Output = Result<HashMap<I, V>, E>>,
    {
        let keys = Vec::from_iter(ids.iter().map(|id| key_of(id).into()));
        let steps = join_all(keys.iter().map(|key| self.read_cached(key))).await;
        let load = |indexes: Vec<usize>| {
            load(indexes.iter().map(|&index| ids[index].clone()).collect()).map_ok(move |found| {
                let found: HashMap<I, Bytes> =
                    found.into_iter().map(|(id, value)| (id, value.into())).collect();
                indexes.into_iter().map(|index| found.get(&ids[index]).cloned()).collect()
            })
        };
        self.finish(&keys, steps, load).await
    }

    /// Waits until the daemon has caught up, and returns a handle whose reads show all that was
    /// committed before this call. Use it for the request that wrote, and then let it go.
    pub async fn sync(&self, timeout: Duration) -> RedisResult<Self> {
        let store = &self.shared.store;
        let synced_at = Some(Instant::now());
        let Options { name, daemon_db, .. } = &store.options;
        let wait =
            barrier::wait_for_deletes_in(&store.redis, daemon_db.unwrap_or(store.redis.home_db()), name);
        let why = "the daemon is behind or not running, or `name` or `daemon_db` is not its own";
        tokio::time::timeout(timeout, wait)
            .await
            .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, why))??;
        Ok(Self { shared: self.shared.clone(), synced_at })
    }

    /// The counts so far, of this cache and all its clones.
    pub fn stats(&self) -> Stats {
        stats::read(&self.shared.stats)
    }
}

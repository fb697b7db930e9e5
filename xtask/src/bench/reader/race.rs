//! One seeded race of writers and readers, under each way of keeping a cache fresh.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::future::try_join;
use futures_util::stream::FuturesUnordered;
use mysql_async::Pool;
use mysql_async::prelude::Queryable;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};
use unstale_client::cache::Entry;
use unstale_client::{Cache, Redis};

use super::{key, pool, select};
use crate::bench::{Bench, RULE, quantile};

const DELAY: Duration = Duration::from_millis(300);
const SLOW_LOAD: Duration = Duration::from_millis(500);
const SLOW_SHARE: f64 = 0.02;
const LENGTH: Duration = Duration::from_secs(8);
const WRITES: u32 = 4000;
const READS: u32 = 24_000;
/// Attention moves through the rows, and is on a few at a time.
const ROWS: u64 = 1000;
const WINDOW: u64 = 25;
/// A read is stale if it misses a commit that returned this long before it.
const GRACE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Ttl,
    OwnDelete,
    Daemon,
    Library,
}

struct Race {
    way: Way,
    pool: Pool,
    redis: MultiplexedConnection,
    cache: Cache,
    started: Instant,
    /// When each version of each row was committed.
    commits: RefCell<Vec<Vec<Instant>>>,
    loads: Cell<u64>,
}

pub fn run(bench: &Bench, runtime: &Runtime) -> Result<()> {
    println!(
        "\n{WRITES} writes race {READS} reads of {ROWS} rows for {LENGTH:?}. The delay is {DELAY:?}, and {}% of loads take {SLOW_LOAD:?}.\n\
         | | stale reads | keys left stale | loads | median ms | p99 ms |\n| --- | --- | --- | --- | --- | --- |",
        100.0 * SLOW_SHARE
    );
    let ways = [
        (Way::Ttl, "TTL alone"),
        (Way::OwnDelete, "the application's own delete"),
        (Way::Daemon, "the daemon's double delete"),
        (Way::Library, "the daemon and the library"),
    ];
    for (way, name) in ways {
        bench.fresh_table(ROWS + WINDOW, &[])?;
        let mut daemon = bench.daemon(&format!("delete.delay = \"{DELAY:?}\"\n{RULE}"))?;
        if matches!(way, Way::Daemon | Way::Library) {
            daemon.start()?;
        }
        let left = runtime.block_on(race(bench, way, name))?;
        ensure!(
            way == Way::Daemon || (left == 0) == (way == Way::Library),
            "FAILED: {name} left {left} keys stale"
        );
    }
    Ok(())
}

/// Returns how many keys are left stale.
async fn race(bench: &Bench, way: Way, name: &str) -> Result<usize> {
    let race = Race {
        way,
        pool: pool(bench),
        redis: redis::Client::open(bench.redis.url())?.get_multiplexed_async_connection().await?,
        cache: Cache::new(&Redis::open(&bench.redis.url())?),
        started: Instant::now(),
        commits: vec![Vec::new(); (ROWS + WINDOW) as usize].into(),
        loads: Cell::default(),
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |index: u32, count: u32| {
        let id = ROWS * u64::from(index) / u64::from(count) + rng.u64(..WINDOW);
        (race.started + LENGTH * index / count, id, rng.f64() < SLOW_SHARE)
    };
    let writes = FuturesUnordered::from_iter((0..WRITES).map(|index| race.write(draw(index, WRITES))));
    let reads = FuturesUnordered::from_iter((0..READS).map(|index| race.read(draw(index, READS))));
    let (_, reads): (Vec<()>, Vec<_>) = try_join(writes.try_collect(), reads.try_collect()).await?;
    sleep(DELAY * 4).await;

    let mut left = 0;
    for id in 0..ROWS + WINDOW {
        let raw: Option<Vec<u8>> = race.redis.clone().get(key(id)).await?;
        let (cached, row) = (raw.and_then(|raw| Entry::parse(raw)?.found?), select(&race.pool, id).await?);
        left += usize::from(cached.is_some_and(|cached| Some(cached) != row.map(Into::into)));
    }
    let (stale, times): (Vec<bool>, Vec<f64>) = reads.into_iter().unzip();
    println!(
        "| {name} | {} | {left} | {} | {:.2} | {:.1} |",
        stale.into_iter().filter(|stale| *stale).count(),
        race.loads.get(),
        quantile(&times, 0.5),
        quantile(&times, 0.99)
    );
    Ok(left)
}

impl Race {
    async fn write(&self, (at, id, _): (Instant, u64, bool)) -> Result<()> {
        sleep_until(at).await;
        self.pool.get_conn().await?.query_drop(format!("UPDATE t SET v = v + 1 WHERE id = {id}")).await?;
        self.commits.borrow_mut()[id as usize].push(Instant::now());
        if self.way == Way::OwnDelete {
            self.redis.clone().unlink::<_, ()>(key(id)).await?;
        }
        Ok(())
    }

    /// Returns whether it was stale, and its milliseconds.
    async fn read(&self, (at, id, is_slow): (Instant, u64, bool)) -> Result<(bool, f64)> {
        sleep_until(at).await;
        let began = Instant::now();
        let load = async || {
            self.loads.set(self.loads.get() + 1);
            let row = select(&self.pool, id).await;
            if is_slow {
                sleep(SLOW_LOAD).await;
            }
            row
        };
        let mut redis = self.redis.clone();
        let value = if self.way == Way::Library {
            self.cache.get(key(id), load).await?.unwrap_or_default().into()
        } else if let Some(cached) = redis.get(key(id)).await? {
            cached
        } else {
            let row = load().await?.unwrap_or_default();
            redis.set_ex::<_, _, ()>(key(id), &row, 600).await?;
            row.into_bytes()
        };
        let due = self.commits.borrow()[id as usize].partition_point(|committed| *committed + GRACE < began);
        Ok((String::from_utf8(value)?.parse::<usize>()? < due, began.elapsed().as_secs_f64() * 1e3))
    }
}

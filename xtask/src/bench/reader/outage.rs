//! Redis is killed under readers who ask as fast as they are answered.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep};
use unstale_client::Cache;
use unstale_client::cache::Options;
use xtask::servers::Redis;

use super::{key, pool, select};
use crate::bench::{Bench, verdict};

const READERS: usize = 200;
const ROWS: u64 = 1000;
const OUTAGE: Duration = Duration::from_secs(4);

pub fn run(bench: &Bench, runtime: &Runtime) -> Result<()> {
    bench.fresh_table(ROWS, &[])?;
    runtime.block_on(measure(bench, Redis::start(&[])?))
}

async fn measure(bench: &Bench, mut redis: Redis) -> Result<()> {
    let (cache, pool) = (Cache::new(&unstale_client::Redis::open(&redis.url())?), pool(bench));
    let (is_down, is_over, loads) = (Cell::new(false), Cell::new(false), RefCell::new(Vec::new()));
    let (running, most, answered) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let load = async |id| {
        running.set(running.get() + 1);
        if is_down.get() {
            loads.borrow_mut().push(Instant::now());
            most.set(most.get().max(running.get()));
        }
        select(&pool, id).await.inspect(|_| running.set(running.get() - 1))
    };
    let read = async || {
        while !is_over.get() {
            let id = fastrand::u64(..ROWS);
            let is_answered = cache.get(key(id), || load(id)).await.is_ok();
            answered.set(answered.get() + u32::from(is_answered && is_down.get()));
            tokio::task::yield_now().await;
        }
    };
    let kill = async {
        sleep(Duration::from_secs(2)).await;
        redis.kill();
        is_down.set(true);
        sleep(OUTAGE).await;
        is_over.set(true);
    };
    tokio::join!(kill, join_all((0..READERS).map(|_| read())));

    let (loads, caps) = (loads.take(), Options::default());
    let in_second =
        |first: usize| loads[first..].partition_point(|at| *at < loads[first] + Duration::from_secs(1));
    let (peak, most) = ((0..loads.len()).map(in_second).max().unwrap_or(0), most.get());
    println!(
        "Redis killed under {READERS} readers: {} reads are answered in {OUTAGE:?} and {} refused; MySQL sees at most \
         {peak} loads in a second and {most} at once; caps {} and {}: {}",
        answered.get(),
        cache.stats().overloads,
        caps.fallback_per_second,
        caps.fallback_concurrency,
        verdict(
            peak > 0
                && peak <= caps.fallback_per_second.get() as usize
                && most <= caps.fallback_concurrency.get()
        )
    );
    Ok(())
}

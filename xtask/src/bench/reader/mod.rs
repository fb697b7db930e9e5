//! The reader library, beside what applications do without it.

pub mod crowd;
mod hits;
mod outage;
mod race;
pub(super) mod spring;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use mysql_async::prelude::Queryable;
use mysql_async::{OptsBuilder, Pool, PoolConstraints, PoolOpts};
use tokio::runtime::Runtime;
use unstale_client::bloom::Filter;
use unstale_client::{Cache, Key, Redis};

use super::{Bench, verdict};

pub(super) fn run(bench: &Bench) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    race::run(bench, &runtime)?;
    crowd::run(bench)?;
    strangers(bench, &runtime)?;
    hits::run(bench, &runtime)?;
    outage::run(bench, &runtime)
}

fn pool(bench: &Bench) -> Pool {
    let size = PoolOpts::new()
        .with_constraints(PoolConstraints::new(32, 32).unwrap_or_default())
        .with_reset_connection(false);
    Pool::new(OptsBuilder::from_opts(bench.mysql.root_options()).db_name(Some("bench")).pool_opts(size))
}

fn key(id: u64) -> String {
    format!("product:{id}")
}

async fn select(pool: &Pool, id: u64) -> Result<Option<String>, mysql_async::Error> {
    pool.get_conn().await?.query_first(format!("SELECT v FROM t WHERE id = {id}")).await
}

fn strangers(bench: &Bench, runtime: &Runtime) -> Result<()> {
    const IDS: u64 = 100_000;
    bench.fresh_table(IDS, &[])?;
    let mut daemon = bench.daemon("[[bloom]]\nname = \"f\"\ntable = \"bench.t\"\nitem = \"{id}\"\n")?;
    daemon.start()?;
    let loads = runtime.block_on(async {
        let (redis, pool) = (Redis::open(&bench.redis.url())?, pool(bench));
        let (cache, filter) = (Cache::new(&redis), Filter::new(&redis, "unstale", "f"));
        let get = |id: u64| {
            cache.get(Key::new(key(id)).guarded(&filter, id.to_string()), {
                let pool = &pool;
                move || select(pool, id)
            })
        };
        stream::iter(IDS..2 * IDS).map(get).buffer_unordered(1000).try_for_each(async |_| Ok(())).await?;
        anyhow::Ok(cache.stats().loads)
    })?;
    let share = 100.0 * loads as f64 / IDS as f64;
    println!(
        "{IDS} ids that don't exist, at a 1% filter: {share:.2}% are loaded; target 1.2%: {}",
        verdict(share <= 1.2)
    );
    Ok(())
}

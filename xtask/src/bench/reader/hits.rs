//! A hit, one at a time, beside a bare `GET` by the same client library. Rounds alternate.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use redis::AsyncCommands;
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use tokio::runtime::Runtime;
use unstale_client::{Cache, Redis};

use super::key;
use crate::bench::{Bench, quantile, verdict};

const KEYS: u64 = 2000;
const ROUNDS: usize = 41;

pub fn run(bench: &Bench, runtime: &Runtime) -> Result<()> {
    [100, 10_000].into_iter().try_for_each(|bytes| runtime.block_on(measure(bench, bytes)))
}

async fn measure(bench: &Bench, bytes: usize) -> Result<()> {
    bench.redis.ask::<()>("FLUSHALL")?;
    let info =
        bench.redis.url().into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let mut bare = redis::Client::open(info)?.get_multiplexed_async_connection().await?;
    let (cache, keys) = (Cache::new(&Redis::open(&bench.redis.url())?), Vec::from_iter((0..KEYS).map(key)));
    let get = async |key: &String| {
        cache.get(key, async || anyhow::Ok(Some(vec![b'x'; bytes]))).await.map(|found| drop(black_box(found)))
    };
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for (way, times) in times.iter_mut().enumerate() {
            let started = Instant::now();
            for key in &keys {
                match way {
                    0 => get(key).await?,
                    1 => drop(black_box(bare.get::<_, Vec<u8>>(key).await?)),
                    _ => get(&keys[0]).await?,
                }
            }
            times.push(started.elapsed().as_secs_f64() * 1e6 / KEYS as f64);
        }
    }
    ensure!(cache.stats().loads == KEYS, "a hit caused a load");
    let ratio = |way: usize| {
        quantile(&Vec::from_iter(times[way].iter().zip(&times[1]).map(|(ours, bare)| ours / bare)), 0.5)
    };
    let [hit, bare, hot] = times.each_ref().map(|times| quantile(times, 0.5));
    println!(
        "values of {bytes} bytes: a bare GET takes {bare:.1} µs; a hit {hit:.1} ({:.2}x; target 1.1x: {}); \
         a hot key {hot:.2} ({:.0}x faster; target 20x: {})",
        ratio(0),
        verdict(ratio(0) <= 1.1),
        1.0 / ratio(2),
        verdict(ratio(2) <= 0.05)
    );
    Ok(())
}

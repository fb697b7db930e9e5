//! The same backlog into a Cluster and into a single server, each timed from launch until `sync`.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::Cmd;
use xtask::cache::Cache;
use xtask::daemon::Daemon;
use xtask::servers::{Deployment, Topology};

use super::backlog::Backlog;
use super::{Bench, RULE, quantile};

const ROUNDS: usize = 3;

struct Side {
    daemon: Daemon,
    cache: Cache,
    /// Puts the marks back as they were before the backlog.
    rewind: Vec<Cmd>,
    _redis: Deployment,
}

impl Side {
    fn new(bench: &Bench, topology: Topology) -> Result<Self> {
        let redis = Deployment::start(topology)?;
        let (daemon, cache) =
            (Daemon::new(&bench.binary, RULE, bench.mysql.url(), redis.urls())?, Cache::new(&redis.urls())?);
        daemon.run("adopt")?;
        let restore = |key| {
            Ok(redis::cmd("RESTORE")
                .arg(&key)
                .arg(0)
                .arg(cache.one::<Vec<u8>>(redis::cmd("DUMP").arg(&key).take())?)
                .arg("REPLACE")
                .take())
        };
        Ok(Self {
            rewind: cache.marks()?.into_iter().map(restore).collect::<Result<_>>()?,
            daemon,
            cache,
            _redis: redis,
        })
    }

    /// The seconds for an `UNLINK` of each row's key, in plain pipelines.
    fn unlink_each(&self, keys: &[String], rows: u64) -> Result<f64> {
        keys.chunks(10_000).try_for_each(|keys| self.cache.put(keys))?;
        let started = Instant::now();
        for ids in Vec::from_iter(0..rows).chunks(10_000) {
            self.cache.all::<()>(ids.iter().map(|id| Cmd::unlink(format!("product:{id}"))))?;
        }
        Ok(started.elapsed().as_secs_f64())
    }

    fn clear(&mut self, keys: &[String]) -> Result<f64> {
        keys.chunks(10_000).try_for_each(|keys| self.cache.put(keys))?;
        self.cache.all::<()>(self.rewind.clone())?;
        let started = Instant::now();
        self.daemon.launch()?;
        self.daemon.run("sync")?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(
            self.daemon.metric("deletes_found_total")? == keys.len() as f64,
            "not every cached key was deleted"
        );
        self.daemon.kill();
        Ok(seconds)
    }
}

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    let rows = 5e5 * scale;
    let mut sql = Backlog::new("", rows, 100).prepare(bench)?;
    let mut sides = [Side::new(bench, Topology::Single)?, Side::new(bench, Topology::Cluster)?];
    sql.run("CALL churn()")?;
    let (keys, mut times) = (
        Vec::from_iter((0..rows as u64).step_by(10).map(|id| format!("product:{id}"))),
        [Vec::new(), Vec::new()],
    );
    let mut floors = Vec::new();
    for _ in 0..ROUNDS {
        floors.push(sides[1].unlink_each(&keys, rows as u64)?);
        for (side, times) in sides.iter_mut().zip(&mut times) {
            times.push(side.clear(&keys)?);
        }
    }
    let [single, cluster] = times.map(|times| quantile(&times, 0.5));
    println!(
        "\n{rows} rows in 100-row commits: one server {single:.2} s; \
         a Cluster of three with replicas {cluster:.2} s ({:.1}x), and {:.1}x an UNLINK for each key",
        cluster / single,
        cluster / quantile(&floors, 0.5)
    );
    Ok(())
}

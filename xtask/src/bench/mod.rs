//! Each figure is measured beside its floor, in the same run.

mod backlog;
mod bloom;
mod cluster;
mod commands;
mod features;
mod figures;
mod key_index;
mod latency;
mod learn;
mod memory;
mod overtaking;
mod pairs;
pub mod peers;
mod product;
mod queries;
pub mod reader;
mod sweep;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::daemon::{self, Daemon};
use xtask::servers::{Flavor, Mysql, Redis, Sql};

#[derive(clap::Args)]
pub struct Options {
    /// Only these parts. `peers` runs only when named
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// Multiplies the size of each backlog, and of the large filter
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[command(flatten)]
    peers: peers::Options,
    /// Measure this binary, and build nothing
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Backlog,
    Rules,
    Queries,
    Features,
    Cluster,
    Latency,
    Overtaking,
    Index,
    Memory,
    Pairs,
    Bloom,
    Reader,
    /// The end of `reader`, by itself
    Spring,
    Sweep,
    Commands,
    Learn,
    Product,
    Peers,
}

pub fn run(options: Options) -> Result<()> {
    let binary = options.binary.clone().map_or_else(|| daemon::build(true), Ok)?;
    // The other side of each comparison runs in this process, so it must be optimised too.
    if cfg!(debug_assertions) && options.binary.is_none() {
        return Err(Command::new(binary.with_file_name("xtask"))
            .args(std::env::args_os().skip(1))
            .exec()
            .into());
    }
    let tuning = ["--innodb-buffer-pool-size=2G", "--innodb-redo-log-capacity=2G", peers::OLD_PASSWORDS];
    let bench = Bench { binary, mysql: Mysql::start(Flavor::mysql(), &tuning)?, redis: Redis::start(&[])? };
    let cores = std::thread::available_parallelism()?;
    println!("{}, Redis and the daemon share {cores} cores, on loopback and without TLS.", Flavor::mysql());
    let wanted = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wanted(Part::Backlog) {
        backlog::run(&bench, backlog::of_rows(options.scale))?;
    }
    if wanted(Part::Rules) {
        backlog::run(&bench, backlog::of_rules(options.scale))?;
    }
    if wanted(Part::Queries) {
        queries::run(&bench, options.scale)?;
    }
    if wanted(Part::Features) {
        features::run(&bench, options.scale)?;
    }
    if wanted(Part::Cluster) {
        cluster::run(&bench, options.scale)?;
    }
    if wanted(Part::Latency) {
        latency::run(&bench)?;
    }
    if wanted(Part::Overtaking) {
        overtaking::run(&bench, options.scale)?;
    }
    if wanted(Part::Index) {
        key_index::run(&bench, options.scale)?;
    }
    if wanted(Part::Memory) {
        memory::run(&bench)?;
    }
    if wanted(Part::Pairs) {
        pairs::run(&bench)?;
    }
    if wanted(Part::Sweep) {
        sweep::run(&bench, options.scale)?;
    }
    if wanted(Part::Reader) {
        reader::run(&bench)?;
    }
    if wanted(Part::Reader) || wanted(Part::Spring) {
        reader::spring::run(&bench)?;
    }
    if wanted(Part::Commands) {
        commands::run(&bench, options.scale)?;
    }
    if wanted(Part::Learn) {
        learn::run(&bench, options.scale)?;
    }
    if wanted(Part::Bloom) {
        bloom::run(&bench, options.scale)?;
    }
    if wanted(Part::Product) {
        product::run(&bench, options.scale)?;
    }
    if options.parts.contains(&Part::Peers) {
        peers::run(&bench, &options.peers, options.scale)?;
    }
    Ok(())
}

struct Bench {
    binary: PathBuf,
    mysql: Mysql,
    redis: Redis,
}

const RULE: &str = "[[rule]]\ntable = \"bench.t\"\nkeys = [\"product:{id}\"]\n";

impl Bench {
    /// Empties both servers, and makes `bench.t` with ids from 0 and a counter `v`.
    /// `columns` has the definition and the value of each further column.
    fn fresh_table(&self, rows: u64, columns: &[(String, &str)]) -> Result<Sql> {
        redis::cmd("FLUSHALL").exec(&mut self.redis.connect()?)?;
        let mut sql = self.mysql.root()?;
        let definitions: String = columns.iter().map(|(definition, _)| format!(", {definition}")).collect();
        let values: String = columns.iter().map(|(_, value)| format!(", {value}")).collect();
        let (recursion, logs) = match self.mysql.flavor {
            Flavor::Mysql(_) => ("cte_max_recursion_depth", "BINARY LOGS AND GTIDS"),
            Flavor::Mariadb => ("max_recursive_iterations", "MASTER"),
        };
        sql.run(&format!(
            "SET sql_log_bin = 0, {recursion} = {rows}; DROP DATABASE IF EXISTS bench; CREATE DATABASE bench; USE bench;
             CREATE TABLE t (id BIGINT PRIMARY KEY, v INT NOT NULL{definitions});
             INSERT INTO t WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n + 1 < {rows}) SELECT n, 0{values} FROM s;
             SET sql_log_bin = 1; RESET {logs}"
        ))?;
        Ok(sql)
    }

    /// A daemon that has adopted the cache, and is not running.
    fn daemon(&self, config: &str) -> Result<Daemon> {
        let daemon = Daemon::new(&self.binary, config, self.mysql.url(), self.redis.url())?;
        daemon.run("adopt")?;
        Ok(daemon)
    }

    /// Caches every `step`th row.
    fn cache(&self, rows: u64, step: usize) -> Result<()> {
        self.put("product", rows, step)
    }

    fn put(&self, prefix: &str, rows: u64, step: usize) -> Result<()> {
        let (mut redis, ids) = (self.redis.connect()?, Vec::from_iter((0..rows).step_by(step)));
        for ids in ids.chunks(10_000) {
            redis::cmd("MSET")
                .arg(Vec::from_iter(ids.iter().map(|id| (format!("{prefix}:{id}"), "cached"))))
                .exec(&mut redis)?;
        }
        Ok(())
    }

    /// Fails unless exact deletes have left only the mark.
    fn expect_cleared(&self, daemon: &Daemon) -> Result<()> {
        let keys: u64 = redis::cmd("DBSIZE").query(&mut self.redis.connect()?)?;
        ensure!(keys == 1, "{} keys were not deleted", keys - 1);
        ensure!(daemon.metric("sweeps_total")? == 0.0, "the daemon swept:\n{}", daemon.log());
        Ok(())
    }
}

/// The value below which this share of the values lie.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

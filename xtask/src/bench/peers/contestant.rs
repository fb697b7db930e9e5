//! The daemon and the peers, started, paused and watched in one way.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::TypedCommands;
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::daemon::Daemon;
use xtask::process::Process;
use xtask::servers::{Kafka, Sql};
use xtask::{mark, wait_for};

use super::consumers::Consumer;
use super::{excuse, sysbench};
use crate::bench::backlog::with_queue;
use crate::bench::{Bench, RULE};

pub struct Entrant<'a> {
    pub name: String,
    pub program: Program<'a>,
}

pub enum Program<'a> {
    Unstale(Option<&'a Kafka>),
    Peer(Consumer),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Unstale,
    Peer,
    Floor,
}

/// What a peer is tuned for. The daemon has no such settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Throughput,
    Latency,
}

pub enum Running {
    Unstale { daemon: Daemon, mark: String },
    Peer { process: Process, _folder: TempDir },
}

impl Entrant<'_> {
    pub fn role(&self) -> Role {
        if matches!(self.program, Program::Peer(_)) { Role::Peer } else { Role::Unstale }
    }

    pub fn has_jit(&self) -> bool {
        matches!(self.program, Program::Peer(Consumer { has_jit: true, .. }))
    }

    /// A peer's failure is noted. The daemon's ends the run.
    pub fn outcome<T>(
        &self,
        absent: &mut Vec<String>,
        workload: &str,
        result: Result<T>,
    ) -> Result<Option<T>> {
        match self.role() {
            Role::Peer => Ok(excuse(absent, &self.name, &format!("failed on {workload}"), result)),
            _ => result.map(Some),
        }
    }

    /// Starts it at the log's end, and waits until it deletes.
    pub fn start(&self, bench: &Bench, goal: Goal) -> Result<Running> {
        let (mut sql, mut redis) = (bench.mysql.root()?, bench.redis.connect()?);
        let mut running = match &self.program {
            Program::Unstale(kafka) => {
                // Under one name, they would elect a leader.
                let name = if kafka.is_some() { "kafka" } else { "embedded" };
                let more = if goal == Goal::Latency { sysbench::RULE } else { "" };
                let mut daemon =
                    bench.daemon(&with_queue(&format!("name = \"{name}\"\n{RULE}{more}"), *kafka))?;
                daemon.start()?;
                Running::Unstale { daemon, mark: format!("{name}:mark") }
            }
            Program::Peer(consumer) => {
                let (folder, (file, offset)) = (tempfile::tempdir()?, log_end(&mut sql)?);
                let mut command = Command::new(&consumer.program);
                command.current_dir(&folder).args(&consumer.args);
                command.args([bench.mysql.port, bench.redis.port].map(|port| port.to_string()));
                command.args([file, offset.to_string()]);
                command.arg(if goal == Goal::Latency { "latency" } else { "throughput" });
                Running::Peer {
                    process: Process::spawn(&mut command, &folder.path().join("log"))?,
                    _folder: folder,
                }
            }
        };
        // Some ask for themselves where the log ends, so one change might come too early.
        redis.set("product:1", "cached")?;
        let mut next_change = Instant::now();
        running.process().wait_until("its first delete", || {
            if next_change <= Instant::now() {
                next_change += Duration::from_millis(250);
                let _ = sql.run("UPDATE bench.t SET v = v + 1 WHERE id = 1");
            }
            redis.exists("product:1") == Ok(false)
        })?;
        running.settle(bench)?;
        Ok(running)
    }
}

impl Running {
    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Unstale { daemon, .. } => daemon.process(),
            Self::Peer { process, .. } => process,
        }
    }

    /// Waits for the daemon's second deletes, which would take keys that are cached for later changes.
    pub fn settle(&mut self, bench: &Bench) -> Result<()> {
        let Self::Unstale { daemon, mark } = self else { return Ok(()) };
        let (mut sql, mut redis) = (bench.mysql.root()?, bench.redis.connect()?);
        wait_for("the second deletes", || {
            let checkpoint: Value =
                serde_json::from_str(&redis.hget(&*mark, "checkpoint")?.context("no mark")?)?;
            Ok(mark::is_at_log_end(&checkpoint, &mut sql)? && checkpoint["lanes"] == json!([]))
        })?;
        ensure!(daemon.metric("sweeps_total")? == 0.0, "the daemon swept:\n{}", daemon.log());
        daemon.wait_for_readyz(200, "")
    }
}

/// The file and the offset.
pub fn log_end(sql: &mut Sql) -> Result<(String, u64)> {
    let (file, offset, _encrypted): (_, _, String) = sql.value("SHOW BINARY LOGS")?;
    Ok((file, offset))
}

/// Maxwell would resume from a log that has been reset since.
pub fn forget_positions(sql: &mut Sql) -> Result<()> {
    sql.run("SET sql_log_bin = 0; DROP DATABASE IF EXISTS maxwell; SET sql_log_bin = 1")
}

//! The daemon and the peers, started, paused and watched in one way.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::TypedCommands;
use tempfile::TempDir;
use xtask::daemon::Daemon;
use xtask::process::{Process, Signal};
use xtask::servers::{Kafka, Sql};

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

/// A contestant between turns, or in one.
///
/// A peer is paused between turns, so that it stays warm. A daemon serves for one turn, and is launched for it
/// under a new name: its second deletes would take the keys that are cached for a later turn.
pub enum Running {
    Unstale(Daemon),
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

    /// Sets it at the log's end, to go on from there when it is resumed.
    pub fn prepare(&self, bench: &Bench, goal: Goal) -> Result<Running> {
        match &self.program {
            Program::Unstale(kafka) => {
                let more = if goal == Goal::Latency { sysbench::RULE } else { "" };
                let config = format!("name = \"bench{}\"\n{RULE}{more}", serial_number());
                bench.daemon(&with_queue(&config, *kafka)).map(Running::Unstale)
            }
            Program::Peer(consumer) => {
                let (folder, (file, offset)) = (tempfile::tempdir()?, log_end(&mut bench.mysql.root()?)?);
                let mut command = Command::new(&consumer.program);
                command.current_dir(&folder).args(&consumer.args);
                command.args([bench.mysql.port, bench.redis.port].map(|port| port.to_string()));
                command.args([file, offset.to_string()]);
                command.arg(if goal == Goal::Latency { "latency" } else { "throughput" });
                let process = Process::spawn(&mut command, &folder.path().join("log"))?;
                let mut running = Running::Peer { process, _folder: folder };
                running.catch_up(bench)?;
                running.pause()?;
                Ok(running)
            }
        }
    }
}

impl Running {
    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Unstale(daemon) => daemon.process(),
            Self::Peer { process, .. } => process,
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        match self {
            Self::Unstale(daemon) => daemon.launch(),
            Self::Peer { process, .. } => process.signal(Signal::CONT),
        }
    }

    pub fn pause(&mut self) -> Result<()> {
        if let Self::Unstale(daemon) = self {
            // It would delete the keys by a sweep too, or without its broker.
            daemon.wait_for_readyz(200, "")?;
            ensure!(daemon.metric("sweeps_total")? == 0.0, "the daemon swept:\n{}", daemon.log());
        }
        self.process().signal(Signal::STOP)
    }

    /// Waits until it deletes the key of a new row. All other contestants must be paused.
    pub fn catch_up(&mut self, bench: &Bench) -> Result<()> {
        let (mut sql, mut redis) = (bench.mysql.root()?, bench.redis.connect()?);
        let id = (1 << 40) + serial_number();
        let (key, mut next_change) = (format!("product:{id}"), Instant::now());
        redis.set(&key, "cached")?;
        self.process().wait_until("it has caught up", || {
            // Some ask for themselves where the log ends, so one change might come too early.
            if next_change <= Instant::now() {
                next_change += Duration::from_millis(250);
                let _ = sql.run(&format!(
                    "INSERT INTO bench.t (id, v) VALUES ({id}, 0) ON DUPLICATE KEY UPDATE v = v + 1"
                ));
            }
            redis.exists(&key) == Ok(false)
        })
    }
}

fn serial_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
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

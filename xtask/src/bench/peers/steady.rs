//! From commit to delete under a steady load, one contestant at a time; and the daemon at rest.

use std::time::Duration;

use anyhow::Result;
use redis::TypedCommands;
use xtask::servers::Sql;

use super::contestant::{Entrant, Goal, Role, Running, forget_positions};
use super::sysbench::Sysbench;
use super::{Field, ROUNDS, excuse};
use crate::bench::Bench;
use crate::bench::backlog::Backlog;
use crate::bench::latency::measure_ids;

/// Enough single-row commits for a JIT to compile what each one runs.
const WARM_UP_COMMITS: f64 = 30_000.0;
const COMMITS_A_ROUND: f64 = 4000.0;
const IDLE_WINDOW: Duration = Duration::from_secs(4);

/// Each list has a figure for each round.
pub struct Figures {
    pub name: String,
    pub role: Role,
    /// The median and the p99 in ms: alone, and beside sysbench.
    pub latency: [Vec<[f64; 2]>; 2],
    pub resident_mebibytes: Vec<f64>,
    pub idle_cpu_percent: Vec<f64>,
}

struct Load<'a> {
    bench: &'a Bench,
    sql: Sql,
    sysbench: Option<Sysbench>,
    rows: u64,
    commits: u32,
}

pub fn run(bench: &Bench, field: &mut Field, scale: f64) -> Result<Vec<Figures>> {
    let share = scale.clamp(0.1, 1.0);
    let warm_up = Backlog::new("", WARM_UP_COMMITS * share, 1);
    let mut sql = warm_up.prepare(bench)?;
    forget_positions(&mut sql)?;
    let sysbench = excuse(&mut field.absent, "sysbench", "can't be run", Sysbench::prepare(bench));
    let mut load =
        Load { bench, sql, sysbench, rows: warm_up.rows, commits: (COMMITS_A_ROUND * share) as u32 };

    let mut results = Vec::new();
    for entrant in &field.entrants {
        eprintln!("steady load: {}", entrant.name);
        results.extend(entrant.outcome(&mut field.absent, "steady load", load.run(entrant, share))?);
    }
    results.push(load.measure("the writer's own UNLINK", Role::Floor, None)?);
    Ok(results)
}

impl Load<'_> {
    fn run(&mut self, entrant: &Entrant, share: f64) -> Result<Figures> {
        let mut running = entrant.start(self.bench, Goal::Latency)?;
        let (mut redis, last) = (self.bench.redis.connect()?, format!("product:{}", self.rows - 1));
        redis.set(&last, "cached")?;
        self.sql.run("CALL churn()")?;
        running.process().wait_until("the warm-up's end", || redis.exists(&last) == Ok(false))?;
        running.settle(self.bench)?;

        let mut figures = self.measure(&entrant.name, entrant.role(), Some(&mut running))?;
        running.settle(self.bench)?;
        if entrant.role() == Role::Unstale {
            let window = IDLE_WINDOW.mul_f64(share);
            for _ in 0..ROUNDS {
                let before = running.process().cpu_seconds()?;
                std::thread::sleep(window);
                let used = running.process().cpu_seconds()? - before;
                figures.idle_cpu_percent.push(100.0 * used / window.as_secs_f64());
            }
        }
        Ok(figures)
    }

    /// With no contestant, the writer deletes its own keys.
    fn measure(&mut self, name: &str, role: Role, mut running: Option<&mut Running>) -> Result<Figures> {
        let (mut next_id, mut resident_mebibytes, writer_deletes) = (0, Vec::new(), running.is_none());
        let mut rounds = || {
            let mut latency = Vec::new();
            // Each round has rows of its own, which no second delete of an earlier one reaches.
            for round in 0..=ROUNDS {
                let ids = next_id..next_id + if round == 0 { self.commits / 2 } else { self.commits };
                next_id = ids.end;
                latency.push(measure_ids(self.bench, &mut self.sql, ids, writer_deletes)?);
                if let Some(running) = running.as_mut().filter(|_| round > 0) {
                    resident_mebibytes.push(running.process().mebibytes("VmRSS:")?);
                }
            }
            anyhow::Ok(latency.split_off(1))
        };
        let alone = rounds()?;
        let sysbench = self.sysbench.as_ref().filter(|_| !writer_deletes);
        let loaded = sysbench.map(|sysbench| sysbench.during(self.bench, rounds)).transpose()?;
        let latency = [alone, loaded.unwrap_or_default()];
        Ok(Figures { name: name.into(), role, latency, resident_mebibytes, idle_cpu_percent: Vec::new() })
    }
}

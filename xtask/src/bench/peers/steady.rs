//! From commit to delete under a steady load, in rounds of a turn for each contestant; and the daemon at rest.

use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::servers::Sql;

use super::contestant::{Entrant, Goal, Role, Running, forget_positions};
use super::rounds::{Better, Scores, Standings};
use super::sysbench::Sysbench;
use super::{Field, excuse};
use crate::bench::Bench;
use crate::bench::backlog::Backlog;
use crate::bench::latency::{PER_SECOND, measure_ids};

/// Enough single-row commits for a JIT to compile what each one runs.
const WARM_UP_COMMITS: f64 = 30_000.0;
/// The commits of a turn that are timed, and those before them that are not.
const TIMED_COMMITS: u32 = 1000;
const LEAD_IN: u32 = 250;
/// As long as the default delay, so that the daemon is timed while it makes second deletes too.
const DAEMON_LEAD_IN: u32 = 2 * PER_SECOND;
pub const TIME_FOR_ROUNDS: Duration = Duration::from_secs(115);
const IDLE_WINDOW: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Results {
    /// The name of each load, with everyone's figures under it.
    pub loads: Vec<(&'static str, Vec<Figures>)>,
    /// For each of the daemon's queues.
    pub idle_cpu_percent: Vec<f64>,
}

/// Each list has a figure for each round. Times are in ms.
pub struct Figures {
    pub p50: Vec<f64>,
    pub p99: Scores,
    pub resident_mebibytes: Vec<f64>,
}

impl Figures {
    fn new(name: &str, role: Role) -> Self {
        Self { p50: Vec::new(), p99: Scores::new(name, role), resident_mebibytes: Vec::new() }
    }
}

pub fn standings(results: &[Figures]) -> Standings<'_> {
    Standings { scores: results.iter().map(|figures| &figures.p99).collect(), better: Better::Lower }
}

struct Stage<'a> {
    bench: &'a Bench,
    sql: Sql,
    /// Of each length, for a small `--scale`.
    share: f64,
    /// For each entrant, its process if it is a peer that has not failed.
    peers: Vec<Option<Running>>,
}

pub fn run(
    bench: &Bench,
    field: &mut Field,
    alone: bool,
    beside_sysbench: bool,
    scale: f64,
) -> Result<Results> {
    eprintln!("latency: starting the contestants");
    let share = scale.clamp(0.1, 1.0);
    let mut sql = Backlog::new("", WARM_UP_COMMITS * share, 1).prepare(bench)?;
    forget_positions(&mut sql)?;
    let sysbench = beside_sysbench.then(|| Sysbench::prepare(bench));
    let sysbench =
        sysbench.and_then(|sysbench| excuse(&mut field.absent, "sysbench", "can't be run", sysbench));
    let (mut stage, mut results) = (Stage { bench, sql, share, peers: Vec::new() }, Results::default());
    stage.warm_up(field)?;
    if alone {
        results.loads.push(("alone", stage.rounds(field, "latency alone", None)?));
    }
    if let Some(sysbench) = &sysbench {
        results
            .loads
            .push(("beside sysbench", stage.rounds(field, "latency beside sysbench", Some(sysbench))?));
    }
    stage.peers.clear();
    for entrant in field.entrants.iter().filter(|entrant| entrant.role() == Role::Unstale) {
        results.idle_cpu_percent.push(stage.idle_cpu_percent(entrant)?);
    }
    Ok(results)
}

impl Stage<'_> {
    /// All follow the same commits at once. The daemon does so for the sake of Kafka's JIT.
    fn warm_up(&mut self, Field { entrants, absent, .. }: &mut Field) -> Result<()> {
        for entrant in &*entrants {
            self.peers.push(entrant.outcome(
                absent,
                "latency",
                entrant.prepare(self.bench, Goal::Latency),
            )?);
        }
        self.peers.iter_mut().flatten().try_for_each(Running::resume)?;
        self.sql.run("CALL churn()")?;
        self.peers.iter_mut().flatten().try_for_each(Running::pause)?;
        for (entrant, slot) in entrants.iter().zip(&mut self.peers) {
            let Some(mut running) = slot.take().filter(|_| entrant.role() == Role::Peer) else { continue };
            let caught_up =
                running.resume().and_then(|()| running.catch_up(self.bench)).and_then(|()| running.pause());
            *slot = entrant.outcome(absent, "latency", caught_up)?.map(|()| running);
        }
        Ok(())
    }

    fn rounds(
        &mut self,
        field: &mut Field,
        workload: &str,
        sysbench: Option<&Sysbench>,
    ) -> Result<Vec<Figures>> {
        let Field { entrants, absent, patience } = field;
        let mut results =
            Vec::from_iter(entrants.iter().map(|entrant| Figures::new(&entrant.name, entrant.role())));
        if sysbench.is_none() {
            results.push(Figures::new("the writer's own UNLINK", Role::Floor));
        }
        let (started, mut round) = (Instant::now(), 0);
        while standings(&results).need_more(started, TIME_FOR_ROUNDS * *patience) {
            for place in standings(&results).order(round) {
                let figures = &mut results[place];
                let Some(entrant) = entrants.get(place) else {
                    self.measure(figures)?;
                    continue;
                };
                let running = match entrant.role() {
                    Role::Peer => self.peers[place].take(),
                    _ => Some(entrant.prepare(self.bench, Goal::Latency)?),
                };
                let Some(mut running) = running else { continue };
                let turn = self.take_turn(&mut running, sysbench, figures);
                if entrant.outcome(absent, workload, turn)?.is_some() && entrant.role() == Role::Peer {
                    self.peers[place] = Some(running);
                }
            }
            round += 1;
            eprintln!("{workload}: round {round} is done");
        }
        results.retain(|figures| !figures.p50.is_empty());
        Ok(results)
    }

    fn take_turn(
        &mut self,
        running: &mut Running,
        sysbench: Option<&Sysbench>,
        figures: &mut Figures,
    ) -> Result<()> {
        running.resume()?;
        running.catch_up(self.bench)?;
        match sysbench {
            Some(sysbench) => sysbench.during(self.bench, || self.measure(figures))?,
            None => self.measure(figures)?,
        }
        figures.resident_mebibytes.push(running.process().mebibytes("VmRSS:")?);
        running.pause()
    }

    fn measure(&mut self, figures: &mut Figures) -> Result<()> {
        let role = figures.p99.role;
        let lead_in = if role == Role::Unstale { DAEMON_LEAD_IN } else { LEAD_IN };
        let [lead_in, timed] =
            [lead_in, TIMED_COMMITS].map(|commits| (f64::from(commits) * self.share) as u32);
        measure_ids(self.bench, &mut self.sql, 0..lead_in, role == Role::Floor)?;
        let [p50, p99] =
            measure_ids(self.bench, &mut self.sql, lead_in..lead_in + timed, role == Role::Floor)?;
        figures.p50.push(p50);
        figures.p99.values.push(p99);
        Ok(())
    }

    fn idle_cpu_percent(&self, entrant: &Entrant) -> Result<f64> {
        let mut running = entrant.prepare(self.bench, Goal::Latency)?;
        running.resume()?;
        running.catch_up(self.bench)?;
        let (window, before) = (IDLE_WINDOW.mul_f64(self.share), running.process().cpu_seconds()?);
        std::thread::sleep(window);
        Ok(100.0 * (running.process().cpu_seconds()? - before) / window.as_secs_f64())
    }
}

//! Rows a second through one backlog.
//!
//! All contestants are started, then paused. Each round writes the backlog once, and resumes them in turn,
//! in a new order.
//! One that has not finished in its time is paused there, and goes on from there in the next round.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::TypedCommands;
use xtask::process::{Process, Signal};
use xtask::servers::Kafka;

use super::contestant::{Goal, Role, Running, forget_positions, log_end};
use super::{Field, ROUNDS};
use crate::bench::backlog::{Backlog, Replay, copy_log, read_events, unlink_all};
use crate::bench::{Bench, RULE};

/// One row in this many is cached.
const STEP: usize = 10;
const TURN: Duration = Duration::from_secs(2);
const JIT_WARM_UP: Duration = Duration::from_secs(8);
/// MySQL fills the socket of a paused contestant. So that this is no head start, MySQL is paused for this
/// long before the clock starts, while the contestant reads on.
const RUN_UP: Duration = Duration::from_millis(200);

pub struct Race {
    pub backlog: Backlog,
    pub results: Vec<Figures>,
    /// The daemon's time from launch over that of `mysqlbinlog --raw`: embedded, and with Kafka.
    pub from_launch: [Vec<f64>; 2],
    pub peak_from_launch: f64,
}

/// Each list has a figure for each round.
pub struct Figures {
    pub name: String,
    pub role: Role,
    pub rows_a_second: Vec<f64>,
    pub cpu_micros_a_row: Vec<f64>,
    /// The rows that it was timed on.
    pub rows: Vec<f64>,
    pub peak_mebibytes: Option<f64>,
}

impl Figures {
    fn new(name: &str, role: Role) -> Self {
        let [rows_a_second, cpu_micros_a_row, rows] = [const { Vec::new() }; 3];
        Self { name: name.into(), role, rows_a_second, cpu_micros_a_row, rows, peak_mebibytes: None }
    }

    fn add(&mut self, rows: u64, seconds: f64) {
        self.rows.push(rows as f64);
        self.rows_a_second.push(rows as f64 / seconds);
    }
}

/// How far a contestant has come.
struct Moment {
    at: Instant,
    rows: u64,
    cpu_seconds: f64,
}

struct Turn {
    rows: u64,
    seconds: f64,
    cpu_seconds: f64,
}

pub fn run(bench: &Bench, field: &mut Field, kafka: &Kafka, backlog: Backlog, scale: f64) -> Result<Race> {
    let (Backlog { name: workload, rows, .. }, Field { entrants, absent }) = (&backlog, field);
    eprintln!("{workload}: starting the contestants");
    let mut sql = backlog.prepare(bench)?;
    forget_positions(&mut sql)?;
    let mut runners = Vec::new();
    for entrant in &*entrants {
        if let Some(mut running) =
            entrant.outcome(absent, workload, entrant.start(bench, Goal::Throughput))?
        {
            running.process().signal(Signal::STOP)?;
            runners.push((entrant, running, Figures::new(&entrant.name, entrant.role())));
        }
    }

    let (mut replay, mut order) = (None, fastrand::Rng::with_seed(1));
    for round in 0..=ROUNDS {
        eprintln!("{workload}: round {round} of {ROUNDS}");
        sql.run("FLUSH BINARY LOGS")?;
        if round == ROUNDS {
            replay = Some((Replay::from_here(bench, RULE)?, log_end(&mut sql)?.0));
        }
        sql.run("CALL churn()")?;
        // Whoever goes first shares the machine with what MySQL has yet to flush.
        order.shuffle(&mut runners);
        for (entrant, mut running, mut figures) in std::mem::take(&mut runners) {
            let limit = if round == 0 && entrant.has_jit() { JIT_WARM_UP } else { TURN };
            // The daemon goes to the end, so that its second deletes can be waited for.
            let limit = (entrant.role() == Role::Peer).then(|| limit.mul_f64(scale.max(1.0)));
            let turn = take_turn(bench, &mut running, *rows, limit);
            let Some(turn) = entrant.outcome(absent, workload, turn)? else { continue };
            if round > 0 {
                figures.add(turn.rows, turn.seconds);
                figures.cpu_micros_a_row.push(turn.cpu_seconds * 1e6 / turn.rows as f64);
                figures.peak_mebibytes = Some(running.process().mebibytes("VmHWM:")?);
            }
            runners.push((entrant, running, figures));
        }
    }
    runners.sort_by_key(|(entrant, ..)| entrants.iter().position(|other| other.name == entrant.name));
    let mut results = Vec::from_iter(runners.into_iter().map(|(_, _, figures)| figures));

    let (mut replay, file) = replay.expect("there was a last round");
    let mut floors = ["mysqlbinlog --raw", "the bare event stream", "Redis alone"]
        .map(|name| Figures::new(name, Role::Floor));
    let mut from_launch = [Vec::new(), Vec::new()];
    bench.redis.ask::<()>("FLUSHALL")?;
    for _ in 0..ROUNDS {
        let copy = copy_log(bench, &file)?;
        floors[0].add(*rows, copy);
        floors[1].add(*rows, read_events(bench, &file)?);
        bench.cache(*rows, STEP)?;
        floors[2].add(*rows, unlink_all(bench, *rows)?);
        for (ratios, kafka) in from_launch.iter_mut().zip([None, Some(kafka)]) {
            bench.cache(*rows, STEP)?;
            ratios.push(replay.clear(bench, kafka)? / copy);
        }
    }
    results.extend(floors);
    Ok(Race { backlog, results, from_launch, peak_from_launch: replay.peak_mebibytes })
}

/// Times a paused contestant until the last key is gone, or its time is up.
fn take_turn(bench: &Bench, running: &mut Running, rows: u64, limit: Option<Duration>) -> Result<Turn> {
    let (mut redis, keys) = (bench.redis.connect()?, rows.div_ceil(STEP as u64));
    let bystanders = [format!("product:{rows}"), "other:0".into(), "sbtest:0".into()];
    redis.mset(&bystanders.each_ref().map(|key| (key, "cached")))?;
    bench.cache(rows, STEP)?;
    let full: u64 = redis::cmd("DBSIZE").query(&mut redis)?;
    let (process, mysql) = (running.process(), bench.mysql.process());
    let mut run_until = |process: &mut Process, enough: u64, limit: Option<Duration>| {
        let (started, mut gone) = (Instant::now(), 0);
        process.wait_until("its deletes", || {
            gone = redis::cmd("DBSIZE").query(&mut redis).map_or(0, |size| full.saturating_sub(size));
            gone >= enough || limit.is_some_and(|limit| started.elapsed() >= limit)
        })?;
        anyhow::Ok(Moment {
            at: Instant::now(),
            rows: rows.min(gone * STEP as u64),
            cpu_seconds: process.cpu_seconds()?,
        })
    };

    let resumed = Moment { at: Instant::now(), rows: 0, cpu_seconds: process.cpu_seconds()? };
    process.signal(Signal::CONT)?;
    // It may take the pause for a fault, and connect again.
    run_until(process, 1, None)?;
    mysql.signal(Signal::STOP)?;
    let run_up = run_until(process, keys, Some(RUN_UP));
    mysql.signal(Signal::CONT)?;
    let (start, end) = match run_up? {
        // Only a small `--scale` makes a backlog that fits in the socket.
        run_up if run_up.rows == rows => (resumed, run_up),
        run_up => (run_up, run_until(process, keys, limit)?),
    };
    ensure!(end.rows > start.rows, "it deleted nothing in its turn");
    let turn = Turn {
        rows: end.rows - start.rows,
        seconds: (end.at - start.at).as_secs_f64(),
        cpu_seconds: end.cpu_seconds - start.cpu_seconds,
    };

    running.settle(bench)?;
    running.process().signal(Signal::STOP)?;
    ensure!(
        redis::cmd("EXISTS").arg(&bystanders).query::<usize>(&mut redis)? == bystanders.len(),
        "it deleted the key of a row that did not change"
    );
    let cached: Vec<Option<String>> =
        redis.mget(Vec::from_iter((0..rows).step_by(STEP).map(|id| format!("product:{id}"))))?;
    ensure!(
        is_one_stretch(&Vec::from_iter(cached.iter().map(Option::is_none))),
        "it skipped the keys of changed rows"
    );
    Ok(turn)
}

/// Rows change in order, and the next backlog starts again from the first: so the stretch may wrap round.
fn is_one_stretch(gone: &[bool]) -> bool {
    gone.iter().zip(gone.iter().cycle().skip(1)).filter(|(this, next)| this != next).count() <= 2
}

#[cfg(test)]
mod tests {
    use super::is_one_stretch;

    #[test]
    fn a_skipped_key_breaks_the_stretch() {
        let check = |keys: &str| is_one_stretch(&Vec::from_iter(keys.chars().map(|key| key == 'x')));
        assert!(["xxxxx", "xx...", ".xx..", "x..xx"].into_iter().all(check));
        assert!(!["x.x..", "xx.x.", "x.x.x"].into_iter().any(check));
    }
}

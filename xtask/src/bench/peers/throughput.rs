//! Rows a second through one backlog.
//!
//! In each round, the contestants take a turn each. The daemon reads the backlog from its start. A peer goes on
//! from where it was paused, and the backlog is written again whenever one comes near the log's end.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::TypedCommands;
use xtask::process::{Process, Signal};
use xtask::servers::{Kafka, Sql};
use xtask::wait_for;

use super::Field;
use super::contestant::{Goal, Role, Running, forget_positions, log_end};
use super::rounds::{Better, MAX_ROUNDS, Scores, Standings};
use crate::bench::backlog::{Backlog, Replay, copy_log, read_events, unlink_all};
use crate::bench::figures::number;
use crate::bench::{Bench, RULE};

/// One row in this many is cached.
const STEP: usize = 10;
const TURN: Duration = Duration::from_millis(750);
const JIT_WARM_UP: Duration = Duration::from_secs(8);
/// MySQL fills the socket of a paused contestant. So that this is no head start, MySQL is paused for this
/// long before the clock starts, while the contestant reads on.
const RUN_UP: Duration = Duration::from_millis(200);
pub const TIME_FOR_ROUNDS: Duration = Duration::from_secs(75);
const FLOOR_ROUNDS: usize = 3;

pub struct Race {
    pub backlog: Backlog,
    pub results: Vec<Figures>,
    /// The daemon's time from launch over that of `mysqlbinlog --raw`: embedded, and with Kafka.
    pub from_launch: [Vec<f64>; 2],
    pub peak_from_launch: f64,
}

/// Each list has a figure for each round.
pub struct Figures {
    pub rows_a_second: Scores,
    pub cpu_micros_a_row: Vec<f64>,
    /// The rows that it was timed on.
    pub rows: Vec<f64>,
    pub peak_mebibytes: Option<f64>,
}

impl Figures {
    fn new(name: &str, role: Role) -> Self {
        let rows_a_second = Scores::new(name, role);
        Self { rows_a_second, cpu_micros_a_row: Vec::new(), rows: Vec::new(), peak_mebibytes: None }
    }

    fn add(&mut self, rows: u64, seconds: f64) {
        self.rows.push(rows as f64);
        self.rows_a_second.values.push(rows as f64 / seconds);
    }
}

pub fn standings(results: &[Figures]) -> Standings<'_> {
    Standings {
        scores: results.iter().map(|figures| &figures.rows_a_second).collect(),
        better: Better::Higher,
    }
}

/// The binlog, which holds the backlog any number of times.
struct Log<'a> {
    bench: &'a Bench,
    sql: Sql,
    backlog_rows: u64,
    /// The file of each writing of the backlog.
    files: Vec<String>,
}

/// How far a contestant has come.
struct Moment {
    at: Instant,
    rows: u64,
    cpu_seconds: f64,
}

struct Turn {
    /// Those that were timed.
    rows: u64,
    seconds: f64,
    cpu_seconds: f64,
    /// Those that were read in all, unless the whole backlog was, and perhaps more.
    rows_read: Option<u64>,
}

pub fn run(bench: &Bench, field: &mut Field, kafka: &Kafka, backlog: Backlog) -> Result<Race> {
    let (&Backlog { name: workload, rows, .. }, Field { entrants, absent, patience }) = (&backlog, field);
    eprintln!("{workload}: starting the contestants");
    let mut log = Log { bench, sql: backlog.prepare(bench)?, backlog_rows: rows, files: Vec::new() };
    forget_positions(&mut log.sql)?;
    // For each entrant, the one process of a peer or a daemon for each turn, and the rows that a peer has read.
    let mut runners = Vec::new();
    for entrant in &*entrants {
        let count = if entrant.role() == Role::Peer { 1 } else { 1 + MAX_ROUNDS };
        let prepared =
            (0..count).map(|_| entrant.prepare(bench, Goal::Throughput)).collect::<Result<Vec<_>>>();
        runners.push((entrant.outcome(absent, workload, prepared)?.unwrap_or_default(), 0));
    }
    let (floors, from_launch, peak_from_launch) = log.write_first(kafka)?;

    let mut turn_of = |place: usize, limit: Duration| {
        let (entrant, (processes, read)) = (&entrants[place], &mut runners[place]);
        let Some(mut running) = processes.pop() else { return anyhow::Ok(None) };
        let is_peer = entrant.role() == Role::Peer;
        log.prepare_turn(*read)?;
        let turn = take_turn(bench, &mut running, rows, is_peer.then_some(limit));
        let Some(turn) = entrant.outcome(absent, workload, turn)? else { return Ok(None) };
        let peak_mebibytes = running.process().mebibytes("VmHWM:")?;
        if is_peer {
            *read = turn.rows_read.map_or(log.rows(), |more| *read + more);
            processes.push(running);
        }
        Ok(Some((turn, peak_mebibytes)))
    };
    for (place, entrant) in entrants.iter().enumerate() {
        turn_of(place, if entrant.has_jit() { JIT_WARM_UP } else { TURN })?;
    }
    let mut results =
        Vec::from_iter(entrants.iter().map(|entrant| Figures::new(&entrant.name, entrant.role())));
    let (started, mut round) = (Instant::now(), 0);
    while standings(&results).need_more(started, TIME_FOR_ROUNDS * *patience) {
        for place in standings(&results).order(round) {
            let Some((turn, peak)) = turn_of(place, TURN)? else { continue };
            let figures = &mut results[place];
            figures.add(turn.rows, turn.seconds);
            figures.cpu_micros_a_row.push(turn.cpu_seconds * 1e6 / turn.rows as f64);
            figures.peak_mebibytes = Some(figures.peak_mebibytes.unwrap_or(0.0).max(peak));
            let (rate, cores) = (number(turn.rows as f64 / turn.seconds), turn.cpu_seconds / turn.seconds);
            eprintln!(
                "{workload}, round {}: {}, {rate} rows a second on {cores:.2} cores",
                round + 1,
                entrants[place].name
            );
        }
        round += 1;
    }
    results.retain(|figures| !figures.rows.is_empty());
    results.extend(floors);
    Ok(Race { backlog, results, from_launch, peak_from_launch })
}

impl Log<'_> {
    fn rows(&self) -> u64 {
        self.files.len() as u64 * self.backlog_rows
    }

    /// Writes the backlog, and waits until MySQL has purged and flushed what would compete with a turn.
    fn write(&mut self) -> Result<()> {
        self.files.push(log_end(&mut self.sql)?.0);
        // The binlog is the same, and is written sooner, if commits don't wait for the redo log.
        self.sql.run(
            "SET @flush = @@innodb_flush_log_at_trx_commit; SET GLOBAL innodb_flush_log_at_trx_commit = 0;
             CALL churn(); SET GLOBAL innodb_flush_log_at_trx_commit = @flush; FLUSH BINARY LOGS",
        )?;
        let mysql = self.bench.mysql.process();
        wait_for("MySQL to come to rest", || {
            let before = mysql.cpu_seconds()?;
            std::thread::sleep(Duration::from_millis(300));
            Ok(mysql.cpu_seconds()? - before < 0.025)
        })
    }

    /// Gives the same conditions to each turn, wherever in the log it starts.
    fn prepare_turn(&mut self, rows_read: u64) -> Result<()> {
        // Enough for the turn, and for the socket after it. A dump thread that has reached the log's end would
        // send each later commit in a packet of its own.
        while self.rows() < rows_read + self.backlog_rows * 3 / 2 {
            self.write()?;
        }
        // Some machines drop idle pages from the page cache, and the first to read them would wait for the disk.
        for file in self.files.iter().skip((rows_read / self.backlog_rows) as usize).take(2) {
            let (mut file, mut buffer) = (File::open(self.bench.mysql.data_file(file))?, vec![0; 1 << 18]);
            while file.read(&mut buffer)? > 0 {}
        }
        Ok(())
    }

    /// Writes the backlog for the first time, and measures what reads to the log's end: the floors, and the
    /// daemon's time from launch, with its peak memory.
    fn write_first(&mut self, kafka: &Kafka) -> Result<([Figures; 3], [Vec<f64>; 2], f64)> {
        let (bench, rows) = (self.bench, self.backlog_rows);
        self.sql.run("FLUSH BINARY LOGS")?;
        let (mut replay, (file, _)) = (Replay::from_here(bench, RULE)?, log_end(&mut self.sql)?);
        self.write()?;
        let mut floors = ["mysqlbinlog --raw", "the bare event stream", "Redis alone"]
            .map(|name| Figures::new(name, Role::Floor));
        let mut from_launch = [Vec::new(), Vec::new()];
        // A replay must find no other daemon's mark, so those wait in another database.
        bench.redis.ask::<()>("SWAPDB 0 1")?;
        for _ in 0..FLOOR_ROUNDS {
            let copy = copy_log(bench, &file)?;
            floors[0].add(rows, copy);
            floors[1].add(rows, read_events(bench, &file)?);
            bench.cache(rows, STEP)?;
            floors[2].add(rows, unlink_all(bench, rows)?);
            for (ratios, kafka) in from_launch.iter_mut().zip([None, Some(kafka)]) {
                bench.cache(rows, STEP)?;
                ratios.push(replay.clear(bench, kafka)? / copy);
            }
        }
        bench.redis.ask::<()>("SWAPDB 0 1")?;
        Ok((floors, from_launch, replay.peak_mebibytes))
    }
}

/// Times the daemon until the last key is gone. A peer has a time limit, and stops short of the last key, so
/// that the keys tell how far it has read.
fn take_turn(bench: &Bench, running: &mut Running, rows: u64, limit: Option<Duration>) -> Result<Turn> {
    let (mut redis, keys) = (bench.redis.connect()?, rows.div_ceil(STEP as u64));
    let enough = if limit.is_some() { keys * 9 / 10 } else { keys };
    let bystanders = [format!("product:{rows}"), "other:0".into(), "sbtest:0".into()];
    redis.mset(&bystanders.each_ref().map(|key| (key, "cached")))?;
    bench.cache(rows, STEP)?;
    let full: u64 = redis::cmd("DBSIZE").query(&mut redis)?;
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

    running.resume()?;
    let (process, mysql) = (running.process(), bench.mysql.process());
    let resumed = Moment { at: Instant::now(), rows: 0, cpu_seconds: process.cpu_seconds()? };
    run_until(process, 1, None)?;
    mysql.signal(Signal::STOP)?;
    let run_up = run_until(process, enough, Some(RUN_UP));
    mysql.signal(Signal::CONT)?;
    let (start, end) = match run_up? {
        // Only a small `--scale` makes a backlog that fits in the socket.
        run_up if run_up.rows.div_ceil(STEP as u64) >= enough => (resumed, run_up),
        run_up => (run_up, run_until(process, enough, limit)?),
    };
    running.pause()?;
    ensure!(end.rows > start.rows, "it deleted nothing in its turn");

    ensure!(
        redis::cmd("EXISTS").arg(&bystanders).query::<usize>(&mut redis)? == bystanders.len(),
        "it deleted the key of a row that did not change"
    );
    let cached: Vec<Option<String>> =
        redis.mget(Vec::from_iter((0..rows).step_by(STEP).map(|id| format!("product:{id}"))))?;
    let gone = Vec::from_iter(cached.iter().map(Option::is_none));
    ensure!(is_one_stretch(&gone), "it skipped the keys of changed rows");
    let rows_read = (gone.iter().filter(|gone| **gone).count() * STEP) as u64;
    Ok(Turn {
        rows: end.rows - start.rows,
        seconds: (end.at - start.at).as_secs_f64(),
        cpu_seconds: end.cpu_seconds - start.cpu_seconds,
        rows_read: (rows_read < rows).then_some(rows_read),
    })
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

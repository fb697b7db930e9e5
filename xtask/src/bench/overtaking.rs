//! A small commit just behind one long transaction, beside `mysqlbinlog --raw` copying that transaction.

use std::time::Instant;

use anyhow::Result;
use redis::TypedCommands;
use xtask::wait_for;

use super::backlog::copy_log;
use super::{Bench, RULE, quantile};

const ROUNDS: usize = 3;

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    let rows = (1e6 * scale) as u64;
    let (mut sql, mut redis) = (bench.fresh_table(rows + 1, &[])?, bench.redis.connect()?);
    let mut times = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        // A new daemon, since the second deletes of the last round would take this one's keys.
        sql.run("FLUSH BINARY LOGS")?;
        bench.redis.ask::<()>("FLUSHALL")?;
        let mut daemon = bench.daemon(RULE)?;
        daemon.start()?;
        bench.cache(rows + 1, 1)?;
        sql.run(&format!("BEGIN; UPDATE t SET v = v + 1 WHERE id < {rows}"))?;
        let started = Instant::now();
        sql.run(&format!("COMMIT; UPDATE t SET v = v + 1 WHERE id = {rows}"))?;
        for (times, id) in times.iter_mut().zip([0, rows, rows - 1]) {
            wait_for("a delete", || Ok(!redis.exists(format!("product:{id}"))?))?;
            times.push(started.elapsed().as_secs_f64());
        }
        daemon.kill();
        times[3].push(copy_log(bench, &format!("binlog.{:06}", round + 2))?);
    }
    let [first, small, last, copy] = times.map(|times| quantile(&times, 0.5));
    println!("\nSeconds from the commit of {rows} cached rows: median of {ROUNDS} rounds");
    println!("its first key {first:.2}, its last key {last:.2}; mysqlbinlog --raw takes {copy:.2}");
    println!("the key of a small commit behind it {small:.2} ({:.1}x mysqlbinlog)", small / copy);
    Ok(())
}

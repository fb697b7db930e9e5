//! What query rules cost: on a backlog, and at a start.

use std::time::Instant;

use anyhow::Result;
use redis::TypedCommands;
use xtask::mark::MARK;

use super::forum::{self, QUERIES};
use crate::bench::backlog::{Backlog, Replay};
use crate::bench::{Bench, RULE, quantile, verdict};

const ROUNDS: usize = 7;
/// As a ratio to the time of the rule that is written by hand.
const BACKLOG_TARGET: f64 = 1.1;
const RULES: usize = 1000;
const START_TARGET_SECONDS: f64 = 2.0;

pub fn of_backlog(bench: &Bench, scale: f64) -> Result<()> {
    let backlog = Backlog::new("100-row commits", 2e6 * scale, 100);
    let mut sql = backlog.prepare(bench)?;
    let with_query = |columns| {
        RULE.replace(
            "table = \"bench.t\"",
            &format!("query = \"SELECT {columns} FROM bench.t WHERE id = :id\""),
        )
    };
    let mut runs = Vec::new();
    for (name, config) in
        [("by hand", RULE.into()), ("SELECT *", with_query("*")), ("SELECT v", with_query("v"))]
    {
        bench.redis.connect()?.del(MARK)?;
        runs.push((name, Replay::from_here(bench, &config)?, Vec::new()));
    }
    sql.run("CALL churn()")?;
    for _ in 0..ROUNDS {
        for (_, replay, times) in &mut runs {
            bench.cache(backlog.rows, 10)?;
            times.push(replay.clear(bench, None)?);
        }
    }
    println!("\nA backlog of {} updates, from launch: the median of {ROUNDS} rounds", backlog.rows);
    println!("| rule | seconds | ratio to the rule by hand (its range) | target {BACKLOG_TARGET}x |");
    for (name, _, times) in &runs {
        let ratios = Vec::from_iter(times.iter().zip(&runs[0].2).map(|(time, by_hand)| time / by_hand));
        let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| quantile(&ratios, share));
        let (seconds, met) = (quantile(times, 0.5), verdict(middle <= BACKLOG_TARGET));
        println!("| {name} | {seconds:.2} | {middle:.2}x ({low:.2}-{high:.2}) | {met} |");
    }
    Ok(())
}

pub fn of_start(bench: &Bench) -> Result<()> {
    let mut sql = bench.fresh_table(1, &[])?;
    sql.run(forum::SCHEMA)?;
    let repeated = QUERIES.iter().cycle().zip(0..RULES);
    let of_forum = repeated.map(|((_, key, query), number)| forum::rule(&format!("{number}:{key}"), query));
    let mut of_tables = String::new();
    for number in 0..RULES {
        sql.run(&format!("CREATE TABLE t{number} (id INT PRIMARY KEY, next INT, v INT, KEY (next))"))?;
        let next = (number + 1) % RULES;
        let query =
            format!("SELECT a.v, b.v FROM t{number} a JOIN t{next} b ON b.id = a.next WHERE a.id = :id");
        of_tables += &forum::rule(&format!("{number}:{{id}}"), &query);
    }
    println!("\nFrom launch with {RULES} query rules until `sync` returns: the median of {ROUNDS} rounds");
    println!("| rules | seconds | target {START_TARGET_SECONDS} s |");
    for (name, config) in
        [("the forum's, repeated", of_forum.collect()), ("a join each, over as many tables", of_tables)]
    {
        bench.redis.connect()?.del(MARK)?;
        let (mut daemon, mut times) = (bench.daemon(&config)?, Vec::new());
        for _ in 0..ROUNDS {
            let started = Instant::now();
            daemon.start()?;
            daemon.run("sync")?;
            times.push(started.elapsed().as_secs_f64());
            daemon.stop()?;
        }
        let seconds = quantile(&times, 0.5);
        println!("| {name} | {seconds:.2} | {} |", verdict(seconds <= START_TARGET_SECONDS));
    }
    Ok(())
}

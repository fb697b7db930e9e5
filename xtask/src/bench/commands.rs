//! How long each command takes on many tables, and on many keys.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::daemon::Daemon;

use super::{Bench, RULE};

const ROWS_PER_TABLE: u64 = 10;

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    on_tables(bench, ((5e3 * scale) as u64).max(1))?;
    on_keys(bench, ((5e6 * scale) as u64).max(1))
}

/// Letters, since tables that differ only in a number would be taken for shards.
fn name(number: u64) -> String {
    let letters = number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect::<String>();
    format!("item{letters}")
}

fn on_tables(bench: &Bench, tables: u64) -> Result<()> {
    let keys = tables * ROWS_PER_TABLE;
    println!("\nSeconds for each command on {tables} tables with a rule each, and {keys} keys");
    let (mut sql, mut rules) = (bench.fresh_table(ROWS_PER_TABLE, &[])?, String::new());
    sql.run("SET sql_log_bin = 0")?;
    for table in (0..tables).map(name) {
        sql.run(&format!("CREATE TABLE {table} (id BIGINT PRIMARY KEY, v INT) SELECT id, v FROM t"))?;
        bench.put(&table, ROWS_PER_TABLE, 1)?;
        rules += &format!("[[rule]]\ntable = \"bench.{table}\"\nkeys = [\"{table}:{{id}}\"]\n");
    }
    time_all(bench, &rules, &name(0), (tables, keys))
}

fn on_keys(bench: &Bench, keys: u64) -> Result<()> {
    println!("\nSeconds for each command on one table, and {keys} keys");
    bench.fresh_table(keys, &[])?.run("RENAME TABLE t TO products")?;
    bench.cache(keys, 1)?;
    time_all(bench, &RULE.replace("bench.t", "bench.products"), "products", (1, keys))
}

/// Fails unless each command gives the right answer.
fn time_all(bench: &Bench, rules: &str, table: &str, (templates, keys): (u64, u64)) -> Result<()> {
    let mut daemon = Daemon::new(&bench.binary, "", bench.mysql.url(), bench.redis.url())?;
    let show =
        |label: &str, started: Instant| println!("{label:<22} {:>7.2}", started.elapsed().as_secs_f64());
    let time = |daemon: &Daemon, label: &str, args: &str| {
        let started = Instant::now();
        let report: Value = serde_json::from_str(&daemon.run(&format!("{args} --json"))?)?;
        show(label, started);
        anyhow::Ok(report)
    };
    let draft = time(&daemon, "init", "init")?;
    // The bench's values are no copies of rows, so the rules are found but commented out.
    let found = draft["rules"].as_array().map_or(0, Vec::len);
    ensure!(found as u64 == templates, "init drafted {found} of {templates} templates");

    daemon.write_config(rules)?;
    time(&daemon, "check --offline", "check --offline")?;
    time(&daemon, "check", "check")?;
    ensure!(
        time(&daemon, "explain", &format!("explain {table} id=0"))?["keys"][0]["cached"] == true,
        "no key is explained"
    );
    ensure!(time(&daemon, "sweep --dry-run", "sweep --dry-run")?["matched"] == keys, "the dry run miscounts");

    let (started, mut greeting) = (Instant::now(), String::new());
    let mut tail = daemon.command("tail").stderr(Stdio::piped()).spawn()?;
    let read = BufReader::new(tail.stderr.take().context("it is piped")?).read_line(&mut greeting);
    show("tail, until it reads", started);
    tail.kill().and_then(|()| tail.wait()).and(read)?;
    ensure!(greeting.starts_with("tailing"), "{greeting}");
    time(&daemon, "adopt", "adopt")?;
    let started = Instant::now();
    daemon.start()?;
    show("run, until it is ready", started);
    println!("{:<22} {:>7.0}", "its peak, in MiB", daemon.peak_mebibytes()?);
    time(&daemon, "sync", "sync")?;
    ensure!(time(&daemon, "status", "status")?["running"] == true, "no daemon is seen");
    Ok(())
}

//! What the key index costs, beside plain keys in the same cache.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::TypedCommands;
use xtask::daemon::Daemon;
use xtask::servers::Sql;
use xtask::wait_for;

use super::{Bench, quantile};

const PAGES_PER_ROW: u64 = 10;
const SAMPLES: u64 = 2000;

/// Each kind of key: its name, its template, and a key of the row with this id.
type Kind = (&'static str, &'static str, fn(u64) -> String);
const KINDS: [Kind; 3] = [
    ("plain key", r#""product:{id}""#, |id| format!("product:{id}")),
    ("pattern", r#"{ pattern = "page:{id}:*" }"#, |id| format!("page:{id}:new")),
    ("other spelling", r#""user:{name}""#, |id| format!("user:Row{id}")),
];

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    let (rows, others) = ((2e4 * scale) as u64, (1.8e6 * scale) as u64);
    let indexed = rows * PAGES_PER_ROW;
    println!("\nAmong {} keys, of which {indexed} are the template's", others + indexed);
    println!(
        "| kind | median ms | p99 ms | {rows} rows at once, s | build, s | bytes an entry beyond its key |"
    );
    let mut sql = bench.fresh_table(rows, &[("name VARCHAR(30)".into(), "CONCAT('row', n)")])?;
    bench.put("other", others, 1)?;
    for (name, template, key) in KINDS {
        let rule = format!(
            "delete.delay = \"1h\"\nname = \"{}\"\n[[rule]]\ntable = \"bench.t\"\nkeys = [{template}]",
            name.replace(' ', "-")
        );
        let mut daemon = bench.daemon(&rule)?;
        let filler = Vec::from_iter((rows..rows + indexed).map(|id| (key(id), "cached")));
        filler.chunks(10_000).try_for_each(|keys| anyhow::Ok(bench.redis.connect()?.mset(keys)?))?;
        let started = Instant::now();
        daemon.start()?;
        wait_for("the index", || Ok(name == KINDS[0].0 || daemon.metric("index_ready")? == 1.0))?;
        let build = started.elapsed().as_secs_f64();
        let entry = bytes_per_entry(bench, &mut daemon, key, rows + indexed..rows + 2 * indexed)?;

        let waits =
            Vec::from_iter((0..SAMPLES.min(rows)).map(|id| time_delete(bench, &mut sql, id, &key(id))));
        let waits = waits.into_iter().collect::<Result<Vec<_>>>()?;
        let [median, p99] = [0.5, 0.99].map(|share| quantile(&waits, share));

        let keys = Vec::from_iter((0..rows).map(|id| (key(id), "cached")));
        bench.redis.connect()?.mset(&keys)?;
        sql.run("UPDATE t SET v = v + 1")?;
        let started = Instant::now();
        daemon.run("sync")?;
        let bulk = started.elapsed().as_secs_f64();
        ensure!(
            !bench.redis.connect()?.exists(key(rows - 1))? && daemon.metric("sweeps_total")? == 0.0,
            "{}",
            daemon.log()
        );
        println!("| {name} | {median:.2} | {p99:.2} | {bulk:.3} | {build:.1} | {entry:.0} |");
        daemon.stop()?;
        forget(bench, key, rows..rows + indexed)?;
    }
    Ok(())
}

/// By how much the process grows when more keys are cached, which are then removed again.
fn bytes_per_entry(
    bench: &Bench,
    daemon: &mut Daemon,
    key: fn(u64) -> String,
    ids: std::ops::Range<u64>,
) -> Result<f64> {
    let (entries, memory) = (daemon.metric("index_keys")?, daemon.resident_mebibytes()?);
    if entries == 0.0 {
        return Ok(0.0);
    }
    let (keys, mut redis) =
        (Vec::from_iter(ids.clone().map(|id| (key(id), "cached"))), bench.redis.connect()?);
    for keys in keys.chunks(100) {
        redis.mset(keys)?;
        std::thread::sleep(Duration::from_millis(1));
    }
    wait_for("the new entries", || Ok(daemon.metric("index_keys")? == entries + keys.len() as f64))?;
    let grown = (daemon.resident_mebibytes()? - memory) * f64::from(1 << 20);
    forget(bench, key, ids)?;
    wait_for("the entries to go", || Ok(daemon.metric("index_keys")? == entries))?;
    Ok((grown - keys.iter().map(|(key, _)| key.len() as f64).sum::<f64>()) / keys.len() as f64)
}

fn forget(bench: &Bench, key: fn(u64) -> String, ids: std::ops::Range<u64>) -> Result<()> {
    Vec::from_iter(ids.map(key))
        .chunks(10_000)
        .try_for_each(|keys| Ok(bench.redis.connect()?.del(keys).map(drop)?))
}

/// Caches the key just before its row changes. Returns the milliseconds from sending the change until it is gone.
fn time_delete(bench: &Bench, sql: &mut Sql, id: u64, key: &str) -> Result<f64> {
    let mut redis = bench.redis.connect()?;
    redis.set(key, "cached")?;
    let sent = Instant::now();
    sql.run(&format!("UPDATE t SET v = v + 1 WHERE id = {id}"))?;
    while redis.exists(key)? {
        ensure!(sent.elapsed() < xtask::PATIENCE, "{key} was not deleted");
    }
    Ok(sent.elapsed().as_secs_f64() * 1e3)
}

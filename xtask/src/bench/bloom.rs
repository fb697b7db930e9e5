//! Filling a filter, beside one pipelined `BITFIELD` for each item; its accuracy; asking it; and
//! adding to it from the log.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use redis::TypedCommands;
use unstale_client::barrier::wait_for_deletes;
use unstale_client::bloom::{Answer, Layout};
use xtask::bloom::Asker;
use xtask::cache::Cache;
use xtask::mark::MARK;
use xtask::wait_for;

use super::{Bench, quantile, verdict};

const RATE: f64 = 0.01;
const ABSENT_IDS: u64 = 100_000;
/// The plain way is timed on this many items at most, since its rate is steady.
const PLAIN_ITEMS: u64 = 1_000_000;

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    for rows in [100_000, (1e7 * scale) as u64] {
        println!("\nA filter of {rows} ids at a rate of {RATE}");
        let mut sql = bench.fresh_table(rows, &[])?;
        let mut daemon = bench.daemon(&format!(
            "[[bloom]]\nname = \"f\"\ntable = \"bench.t\"\nitem = \"{{id}}\"\nfalse_positive_rate = {RATE}\n"
        ))?;
        daemon.start()?;
        let fills: Vec<_> =
            (0..3).map(|_| seconds(|| daemon.run("bloom rebuild f").map(drop))).collect::<Result<_>>()?;
        let mut redis = bench.redis.connect()?;
        let layout = redis
            .hget(MARK, "bloom:f")?
            .and_then(|text| Layout::parse(&text))
            .context("the filter has no layout")?;
        let (rate, plain) =
            (rows as f64 / quantile(&fills, 0.5), plain_rate(bench, layout, rows.min(PLAIN_ITEMS))?);
        println!(
            "`bloom rebuild`   {rate:.0} items/s, {:.1}x one BITFIELD each ({plain:.0}); target 5x: {}",
            rate / plain,
            verdict(rate >= 5.0 * plain)
        );

        let bytes: usize = (0..layout.shards)
            .map(|shard| redis.strlen(layout.shard_key("unstale", "f", shard)))
            .sum::<Result<_, _>>()?;
        let size = 8.0 * bytes as f64 / (-(rows as f64) * RATE.ln() / 2_f64.ln().powi(2));
        println!(
            "size              {bytes} bytes, {size:.2}x the textbook's; target 1.5x: {}; the daemon peaked at {:.0} MiB",
            verdict(size <= 1.5),
            daemon.peak_mebibytes()?
        );

        let asker = Asker::new(&bench.redis.url(), "f")?;
        ensure!(asker.absent((0..rows).step_by(rows as usize / 100_000)) == 0, "the filter lies");
        let mut queries =
            || Ok::<_, anyhow::Error>(sql.value::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Questions'")?.1);
        let (before, mut maybes) = (queries()?, 0);
        let all_at_once = seconds(|| {
            let mut tasks = tokio::task::JoinSet::new();
            for (id, filter) in (rows..rows + ABSENT_IDS).map(|id| (id, asker.filter.clone())) {
                tasks.spawn_on(async move { filter.ask(id.to_string()).await }, asker.runtime.handle());
            }
            maybes = asker
                .runtime
                .block_on(tasks.join_all())
                .into_iter()
                .filter(|answer| *answer == Answer::Maybe)
                .count();
            Ok(())
        })?;
        let measured = maybes as f64 / ABSENT_IDS as f64;
        println!(
            "{ABSENT_IDS} absent ids, each from a task of its own: {all_at_once:.2} s, {} queries to MySQL",
            queries()? - before - 1
        );
        println!(
            "false positives   {measured:.4}; target {}: {}",
            1.2 * RATE,
            verdict(measured <= 1.2 * RATE)
        );

        let median_ms = |call: &mut dyn FnMut(u64) -> Result<()>| {
            let times: Vec<_> = (0..500).map(|id| seconds(|| call(id))).collect::<Result<_>>()?;
            anyhow::Ok(1e3 * quantile(&times, 0.5))
        };
        let get = median_ms(&mut |id| Ok(redis.get(id).map(drop)?))?;
        let [maybe, absent] = [0, rows].map(|first| {
            median_ms(&mut |id| {
                asker.absent([first + id]);
                Ok(())
            })
        });
        let query = median_ms(&mut |id| sql.run(&format!("SELECT * FROM t WHERE id = {}", rows + id)))?;
        let Cache { redis: deployment, runtime } = Cache::new(&bench.redis.url())?;
        let sync = median_ms(&mut |_| Ok(runtime.block_on(wait_for_deletes(&deployment, "unstale"))?))?;
        let (maybe, absent) = (maybe?, absent?);
        println!(
            "one at a time     maybe {maybe:.3} ms, absent {absent:.2} ms, sync {sync:.2} ms; target under 1: {}",
            verdict(absent.max(sync) < 1.0)
        );
        println!("                  a bare GET {get:.3} ms, a query by the primary key {query:.3} ms");

        // Few enough to fit into the filter as it is.
        let added = rows / 10;
        daemon.stop()?;
        sql.run(&format!("INSERT INTO t SELECT id + 2 * {rows}, v FROM t LIMIT {added}"))?;
        let catch_up = seconds(|| {
            daemon.launch()?;
            wait_for("the filter to answer", || Ok(asker.is_serving()))
        })?;
        ensure!(asker.absent((2 * rows..2 * rows + added).step_by(10)) == 0, "the filter lies");
        println!(
            "{added} inserts, from launch: {catch_up:.2} s, {:.1}x as fast as one BITFIELD each",
            added as f64 / catch_up / plain
        );
    }
    Ok(())
}

fn seconds(call: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    call().map(|()| started.elapsed().as_secs_f64())
}

/// Items a second, with nothing read from MySQL.
fn plain_rate(bench: &Bench, layout: Layout, items: u64) -> Result<f64> {
    let mut redis = bench.redis.connect()?;
    let time = seconds(|| {
        for first in (0..items).step_by(1000) {
            let mut pipeline = redis::pipe();
            for hash in (first..first + 1000).map(|id| layout.spelling.hash(id.to_string().as_bytes())) {
                let command = pipeline.cmd("BITFIELD").arg(format!("plain:{}", layout.shard_of(hash)));
                layout
                    .offsets(hash)
                    .fold(command, |command, offset| command.arg("SET").arg("u1").arg(offset).arg(1));
            }
            pipeline.exec(&mut redis)?;
        }
        Ok(())
    })?;
    Ok(items as f64 / time)
}

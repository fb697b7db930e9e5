//! From commit to delete under a steady load, beside a writer that deletes its own key.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::TypedCommands;
use xtask::PATIENCE;
use xtask::servers::Sql;

use super::{Bench, RULE, quantile, verdict};

pub const PER_SECOND: u32 = 1000;
pub const COMMITS: u32 = 10 * PER_SECOND;

pub fn run(bench: &Bench) -> Result<()> {
    println!(
        "\nAt {PER_SECOND} commits a second: ms from sending the UPDATE until Redis announces the delete"
    );
    let mut sql = bench.fresh_table(COMMITS.into(), &[])?;
    let own = measure(bench, &mut sql, true)?;
    let mut running = bench.daemon(RULE)?;
    running.start()?;
    let daemon = measure(bench, &mut sql, false)?;

    println!("the writer's own UNLINK  median {:.2}  p99 {:.2}", own[0], own[1]);
    let ratios = format!("({:.2}x and {:.2}x)", daemon[0] / own[0], daemon[1] / own[1]);
    let met = verdict(daemon[0] <= 1.2 && daemon[1] < 5.0);
    println!(
        "unstale                  median {:.2}  p99 {:.2}  {ratios}  target near 1 and under 5: {met}",
        daemon[0], daemon[1]
    );
    Ok(())
}

/// The median and the 99th percentile.
pub fn measure(bench: &Bench, sql: &mut Sql, writer_deletes: bool) -> Result<[f64; 2]> {
    measure_ids(bench, sql, 0..COMMITS, writer_deletes)
}

/// With one commit for each of these rows.
pub fn measure_ids(bench: &Bench, sql: &mut Sql, ids: Range<u32>, writer_deletes: bool) -> Result<[f64; 2]> {
    let (first, commits) = (ids.start, ids.len());
    let announce = |events| {
        redis::cmd("CONFIG")
            .arg(&["SET", "notify-keyspace-events", events])
            .exec(&mut bench.redis.connect()?)
            .map_err(anyhow::Error::from)
    };
    let entries = Vec::from_iter(ids.clone().map(|id| (format!("product:{id}"), "cached")));
    bench.redis.connect()?.mset(&entries)?;
    announce("Kg")?;
    let (mut writer, mut listener) = (bench.redis.connect()?, bench.redis.connect()?);
    let mut deletes = listener.as_pubsub();
    deletes.psubscribe("__keyspace@0__:product:*")?;
    deletes.set_read_timeout(Some(PATIENCE))?;

    let (sent, deleted) = std::thread::scope(|scope| {
        let listen = scope.spawn(move || {
            let mut deleted = Vec::new();
            while deleted.len() < commits {
                let message = deletes.get_message()?;
                deleted.extend(
                    message
                        .get_channel_name()
                        .rsplit(':')
                        .next()
                        .and_then(|id| Some((id.parse::<usize>().ok()?, Instant::now()))),
                );
            }
            anyhow::Ok(deleted)
        });
        let (start, mut sent) = (Instant::now(), Vec::new());
        for id in ids {
            std::thread::sleep(
                (start + Duration::from_secs(1) * (id - first) / PER_SECOND)
                    .saturating_duration_since(Instant::now()),
            );
            sent.push(Instant::now());
            sql.run(&format!("UPDATE t SET v = v + 1 WHERE id = {id}"))?;
            if writer_deletes {
                writer.unlink(format!("product:{id}"))?;
            }
        }
        anyhow::Ok((sent, listen.join().ok().context("the listener panicked")??))
    })?;
    announce("")?;
    let wait = |(id, at): (usize, Instant)| {
        let waited = at.checked_duration_since(*sent.get(id.checked_sub(first as usize)?)?)?;
        Some(waited.as_secs_f64() * 1e3)
    };
    let milliseconds: Option<Vec<_>> = deleted.into_iter().map(wait).collect();
    let milliseconds = milliseconds.context("a key was deleted before its row changed")?;
    Ok([0.5, 0.99].map(|share| quantile(&milliseconds, share)))
}

//! Slow loaders race with writers and evictions. MySQL's own answers are the oracle. `SEED=n` draws others.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use redis::Cmd;

use super::*;

const ROUNDS: usize = 4;
const IDS: i64 = 5;
const QUERIES: [&str; 5] = [
    "SELECT v FROM t WHERE id = ?",
    "SELECT id, v FROM items WHERE owner = ? ORDER BY id",
    "SELECT t.v, i.v FROM items i JOIN t ON t.id = i.owner WHERE i.id = ?",
    "SELECT t.id, SUM(i.v) FROM t LEFT JOIN items i ON i.owner = t.id WHERE t.id IN (?, 1) GROUP BY t.id ORDER BY 1",
    "SELECT i.id FROM items i WHERE i.v = ? AND NOT EXISTS (SELECT 1 FROM t WHERE t.id = i.owner AND t.v > 2) ORDER BY 1",
];

fn random_write(rng: &mut Rng) -> String {
    let [a, b, c] = [(); 3].map(|()| rng.i64(0..IDS));
    match rng.u8(..10) {
        0 => format!("DELETE FROM t WHERE id = {a}"),
        1 => format!("DELETE FROM items WHERE id = {a}"),
        2..5 => format!("INSERT INTO t VALUES ({a}, {b}) ON DUPLICATE KEY UPDATE v = {b}"),
        5..8 => format!("INSERT IGNORE INTO items VALUES ({a}, {b}, {c})"),
        _ => format!(
            "BEGIN; UPDATE IGNORE items SET owner = {b}, v = {c} WHERE id = {a}; UPDATE t SET v = {a} WHERE id = {c}; COMMIT"
        ),
    }
}

fn race(topology: Topology) -> Result<()> {
    let seed = std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    let (mut stage, mut rng) = (Stage::new(topology, "")?, Rng::with_seed(seed));
    stage.sql.run(
        "CREATE TABLE items (id INT PRIMARY KEY, owner INT, v INT, FOREIGN KEY (owner) REFERENCES t (id) ON DELETE CASCADE)",
    )?;
    QUERIES.iter().try_for_each(|sql| stage.register(sql, &[0.into()]))?;
    let (mut writer, mut hits) = (stage.mysql.root()?, 0);
    writer.run("USE c")?;
    for _ in 0..ROUNDS {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for mut rng in [(); 6].map(|()| rng.fork()) {
                let (Stage { cache, pool, server, runtime, .. }, is_over) = (&stage, &is_over);
                scope.spawn(move || {
                    while !is_over.load(Ordering::Relaxed) {
                        let (query, id, pause) = (rng.usize(..QUERIES.len()), rng.i64(0..IDS), rng.u64(..20));
                        let load = |reads| async move {
                            let rows = select(&reads, server, pool, QUERIES[query], &[id.into()]).await;
                            tokio::time::sleep(Duration::from_millis(pause)).await;
                            Ok::<_, Infallible>(Some(rows))
                        };
                        runtime.block_on(cache.get_tracked(format!("{query}:{id}"), load)).unwrap();
                    }
                });
            }
            let written = (0..8).try_for_each(|_| {
                writer.run(&random_write(&mut rng))?;
                // The writer reads its own write, while others fill the same keys.
                let (query, id) = (rng.usize(..QUERIES.len()), rng.i64(0..IDS));
                let got =
                    stage.get_from(&stage.synced()?, &format!("{query}:{id}"), QUERIES[query], &[id.into()]);
                let expected = stage.runtime.block_on(rows(&stage.pool, QUERIES[query], &[id.into()]));
                anyhow::ensure!(
                    got.rows == expected,
                    "seed {seed}: {query}:{id} has {got:?}, not {expected}"
                );
                let victim = rng.choice(stage.keys("unstale:{[0-9]*")?);
                stage.redis.all::<()>(victim.map(Cmd::unlink)).map(drop)
            });
            is_over.store(true, Ordering::Relaxed);
            written
        })?;
        let synced = stage.synced()?;
        for ((query, sql), id) in
            QUERIES.iter().enumerate().flat_map(|query| (0..IDS).map(move |id| (query, id)))
        {
            let got = stage.get_from(&synced, &format!("{query}:{id}"), sql, &[id.into()]);
            assert_eq!(
                got.rows,
                stage.runtime.block_on(rows(&stage.pool, sql, &[id.into()])),
                "seed {seed}: {sql}, {id}"
            );
            hits += usize::from(got.is_hit);
        }
    }
    assert!(hits > ROUNDS * 5, "only {hits} hits were checked: {:?}", stage.cache.uncached());
    Ok(())
}

#[test]
fn no_race_leaves_a_stale_entry_on_a_single_server() -> Result<()> {
    race(Topology::Single)
}

#[test]
fn no_race_leaves_a_stale_entry_on_a_cluster() -> Result<()> {
    race(Topology::Cluster)
}

//! One huge transaction, through both of its deletes.

use anyhow::Result;
use xtask::process::free_port;
use xtask::wait_for;

use super::{Bench, RULE, verdict};

const ROWS: u64 = 3_000_000;
pub const TARGET_MIB: f64 = 128.0;

pub fn run(bench: &Bench) -> Result<()> {
    println!("\nOne transaction of {ROWS} rows: peak memory (target under {TARGET_MIB} MiB)");
    let mut sql = bench.fresh_table(ROWS, &[("token CHAR(32)".into(), "MD5(n)")])?;
    let random_keys =
        RULE.replace("\"product:{id}\"", "\"product:{id}\", \"token:{token}\", \"product:{id}:card:{v}\"");
    for (name, config, keys_per_row) in
        [("1 key a row", RULE, 1), ("4 keys a row, one of them random", &random_keys, 4)]
    {
        redis::cmd("FLUSHALL").exec(&mut bench.redis.connect()?)?;
        bench.cache(ROWS, 10)?;
        let mut daemon = bench.daemon(config)?;
        daemon.start()?;
        sql.run("UPDATE t SET v = v + 1")?;
        wait_for("the second deletes", || {
            Ok(daemon.metric("deletes_total{round=\"second\"}")? >= (ROWS * keys_per_row) as f64)
        })?;
        bench.expect_cleared(&daemon)?;
        let peak = daemon.peak_mebibytes()?;
        println!("{name:<34} {peak:>4.0} MiB  {}", verdict(peak < TARGET_MIB));
    }

    // The keys can't be let go, so they give way to a sweep.
    redis::cmd("FLUSHALL").exec(&mut bench.redis.connect()?)?;
    let mut daemon =
        bench.daemon(&format!("mysql.replicas = [\"mysql://127.0.0.1:{}\"]\n{random_keys}", free_port()?))?;
    daemon.start()?;
    sql.run("UPDATE t SET v = v + 1")?;
    daemon.run("sync --timeout 60s")?;
    let peak = daemon.peak_mebibytes()?;
    println!("{:<34} {peak:>4.0} MiB  {}", "the same with a replica down", verdict(peak < TARGET_MIB));
    Ok(())
}

//! How long `learn` takes to analyse its recording, and the memory that it needs, as the traffic grows.

use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::daemon::Daemon;
use xtask::process::Signal;
use xtask::shop::{CLIENTS, Learning, Shop};

use super::Bench;

const PRODUCTS: u64 = 100_000;
/// The shop sends about this many commands for a request.
const COMMANDS_PER_REQUEST: f64 = 2.0;

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    println!("\n| Redis commands | log rows | analysis, s | reading the log alone, s | ratio | peak MiB |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for commands in [100_000.0 * scale, 1_000_000.0 * scale] {
        let mut root = bench.mysql.root()?;
        bench.redis.ask::<()>("FLUSHALL")?;
        root.run("SET GLOBAL general_log = OFF; TRUNCATE mysql.general_log")?;
        let shop = Shop::open(&bench.mysql, &[bench.redis.port], PRODUCTS)?;
        let daemon = Daemon::new(&bench.binary, "", bench.mysql.url(), bench.redis.url())?;
        let mut learning = Learning::start(&daemon, "-o learned.toml")?;
        shop.run(CLIENTS, (commands / COMMANDS_PER_REQUEST) as u64 / CLIENTS)?;

        learning.process.signal(Signal::INT)?;
        let (started, mut peak) = (Instant::now(), 0.0);
        xtask::wait_for("the analysis", || {
            Ok(learning.process.mebibytes("VmHWM:").map(|now| peak = now).is_err())
        })?;
        let analysis = started.elapsed().as_secs_f64();
        ensure!(learning.process.wait_for_exit()?.success(), "{}", learning.file("learn.log")?);
        let config = learning.file("learned.toml")?;
        ensure!(config.contains("\"product:{id}\"") && !config.contains("\"stock:{id}\""), "{config}");

        root.run("SET GLOBAL general_log = OFF")?;
        let started = Instant::now();
        let rows = root.rows::<(u64, Vec<u8>)>("SELECT thread_id, argument FROM mysql.general_log")?.len();
        let floor = started.elapsed().as_secs_f64();
        let seen = config.split(' ').nth(6).unwrap_or_default();
        println!("| {seen} | {rows} | {analysis:.1} | {floor:.1} | {:.1} | {peak:.0} |", analysis / floor);
    }
    bench.redis.ask::<()>("FLUSHALL")?;
    bench.mysql.root()?.run("TRUNCATE mysql.general_log; DROP DATABASE shop")
}

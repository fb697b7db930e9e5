//! Sixteen sources and three caches, beside one of each.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use xtask::daemon::{Daemon, server_lists};
use xtask::servers::{Flavor, Mysql, Redis};

use super::memory::TARGET_MIB;
use super::{Bench, RULE, latency, verdict};

const SETTLING_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(10);
const TARGET_IDLE_PERCENT: f64 = 3.0;

pub fn run(bench: &Bench) -> Result<()> {
    println!(
        "\nSeveral pairs. One source has {} commits a second; the others share an idle server",
        latency::PER_SECOND
    );
    let idle = Mysql::start(Flavor::mysql(), &["--max-connections=1000"])?;
    idle.root()?.run("CREATE DATABASE bench; CREATE TABLE bench.t (id BIGINT PRIMARY KEY)")?;
    let more_caches = [Redis::start(&[])?, Redis::start(&[])?];
    for (sources, caches) in [(1, 1), (16, 3)] {
        let mut sql = bench.fresh_table(latency::COMMITS.into(), &[])?;
        let mut source_urls = vec![idle.url(); sources];
        source_urls[0] = bench.mysql.url();
        let cache_urls = [bench.redis.url(), more_caches[0].url(), more_caches[1].url()];
        let config = server_lists(&source_urls, &cache_urls[..caches]) + RULE;
        let mut daemon = Daemon::with_own_servers(&bench.binary, &config)?;
        daemon.run("adopt")?;
        daemon.start()?;
        // Pairs rest once their start is over.
        sleep(SETTLING_TIME);
        let before = daemon.process().cpu_seconds()?;
        sleep(IDLE_TIME);
        let percent = (daemon.process().cpu_seconds()? - before) / IDLE_TIME.as_secs_f64() * 100.0;
        let [median, p99] = latency::measure(bench, &mut sql, false)?;
        let memory = daemon.resident_mebibytes()?;
        println!(
            "{sources:>2} x {caches}: {memory:.0} MiB ({}), {percent:.1}% of a core when idle ({}), \
             commit to delete {median:.2} ms, p99 {p99:.2} ms",
            verdict(memory < TARGET_MIB),
            verdict(percent < TARGET_IDLE_PERCENT)
        );
        daemon.stop()?;
    }
    Ok(())
}

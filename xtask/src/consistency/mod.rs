//! Races writers and cache-aside readers through faults, then compares every cached key with MySQL.
//!
//! The tables are those of `migrations/003_consistency_test.sql`, under `compose/config.toml`.

mod workload;

use std::time::Duration;

use anyhow::{Result, ensure};
pub use workload::{Counts, Workload};

/// How long the load runs before, between and after faults.
const PHASE: Duration = Duration::from_secs(2);

/// Where the consistency test finds MySQL and Redis.
pub struct Servers {
    /// For an account that may write.
    pub mysql: mysql_async::Opts,
    /// Separated by spaces.
    pub redis_urls: String,
}

/// A service that the test kills and starts again.
#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Daemon,
    Redis,
    Kafka,
}

/// Runs the test. `crash` must kill the service, and return once it is back. The test fails unless the daemon
/// leaves no stale key and both controls, one without the daemon and one without a delay, do.
pub fn run(servers: &Servers, mut crash: impl FnMut(Victim) -> Result<()>) -> Result<()> {
    let rest = || {
        std::thread::sleep(PHASE);
        Ok(())
    };
    let guarded = Workload::new(servers, "guarded")?.run(|| {
        for victim in [Victim::Daemon, Victim::Redis, Victim::Kafka] {
            rest()?;
            crash(victim)?;
            println!("killed and restarted: {victim:?}");
        }
        rest().and(rest())
    })?;
    println!("with unstale, through faults: {guarded}");
    let unwatched = Workload::new(servers, "unwatched")?.run(rest)?;
    println!("control, no daemon:           {unwatched}");
    let undelayed = Workload::new(servers, "undelayed")?.run(rest)?;
    println!("control, no delay:            {undelayed}");

    let filter = guarded.filter.unwrap_or_default();
    ensure!(guarded.stale == 0 && filter.false_absents == 0, "FAILED: the daemon broke a promise");
    ensure!(
        guarded.checked > 0 && filter.served > 0,
        "FAILED: nothing was cached, or the filter never answered"
    );
    ensure!(
        unwatched.stale > 0 && undelayed.stale > 0,
        "FAILED: a control found no stale key, so the test proves nothing"
    );
    println!("PASSED");
    Ok(())
}

//! The consistency workload on real servers, under a seeded schedule of faults.

mod pairs;
mod stage;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use stage::{Fault, Stage};
use xtask::consistency::{Counts, Workload};
use xtask::daemon;
use xtask::servers::Topology;

const FAULTS_PER_ROUND: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5.0)]
    minutes: f64,
    /// Chooses the faults; random by default
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, value_enum, default_value = "cluster")]
    redis: Topology,
    /// Two sources and two single Redis servers, instead of one source and one deployment
    #[arg(long, conflicts_with = "redis")]
    pairs: bool,
    /// Test this binary, instead of building one
    #[arg(long)]
    binary: Option<std::path::PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}, Redis: {:?}", if options.pairs { Topology::Single } else { options.redis });
    // A copy, so that a build during a long run does not change what is being tested.
    let folder = tempfile::tempdir()?;
    let binary = folder.path().join("unstale");
    std::fs::copy(options.binary.map_or_else(|| daemon::build(true), Ok)?, &binary)?;
    let length = Duration::try_from_secs_f64(options.minutes * 60.0)?;
    if options.pairs {
        return pairs::run(&binary, seed, length);
    }
    let mut stage = Stage::set(&binary, options.redis)?;
    let result = play(&mut stage, seed, length);
    result.with_context(|| format!("seed {seed}; the daemons logged:\n{}", stage.log_tails()))
}

fn play(stage: &mut Stage, seed: u64, length: Duration) -> Result<()> {
    let (mut rng, servers, started) = (fastrand::Rng::with_seed(seed), stage.servers(), Instant::now());
    let (mut total, mut survived) = (Counts::default(), 0);
    while started.elapsed() < length {
        let faults = [(); FAULTS_PER_ROUND]
            .map(|()| rng.choice(Fault::value_variants()).copied().unwrap_or(Fault::KillDaemon));
        let round = Workload::new(&servers, "guarded")?.run(|| {
            for fault in faults {
                std::thread::sleep(Duration::from_millis(rng.u64(300..3000)));
                stage.suffer(fault, &mut rng).with_context(|| format!("{fault:?}"))?;
            }
            Ok(())
        });
        let round = round.with_context(|| format!("after {faults:?}"))?;
        let (filter, memory) = (round.filter.unwrap_or_default(), stage.survivor().resident_mebibytes()?);
        println!(
            "{:>5.0}s {faults:?}: {} stale, {} false absent, {memory:.0} MiB",
            started.elapsed().as_secs_f64(),
            round.stale,
            filter.false_absents
        );
        survived += FAULTS_PER_ROUND;
        (total.writes, total.reads, total.checked) =
            (total.writes + round.writes, total.reads + round.reads, total.checked + round.checked);
        total.longest_staleness = total.longest_staleness.max(round.longest_staleness);
        total.filter.get_or_insert_default().inserted += filter.inserted;
        ensure!(round.stale == 0 && filter.false_absents == 0, "FAILED: the daemon broke a promise");
    }
    println!("{survived} faults survived; {total}");
    println!("the daemon that was never killed peaked at {:.0} MiB", stage.survivor().peak_mebibytes()?);
    Ok(())
}

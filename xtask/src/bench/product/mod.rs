//! The whole product as a user feels it: a read-heavy application under each way of caching its queries.

mod application;
mod contestant;
mod oracle;
mod workload;

use std::time::Duration;

use anyhow::{Result, ensure};

use self::application::Strategy;
use self::contestant::{Contestant, READERS, Turn, WRITERS, WRITES_A_SECOND};
use self::oracle::GRACE;
use super::Bench;
use super::figures::{heading, median, number, row, spread};

const ROUNDS: usize = 3;
const WARM_UP: Duration = Duration::from_secs(3);
/// As long as the daemon's default delay, so that second deletes cost hits while the clock runs.
const LEAD_IN: Duration = Duration::from_secs(2);
const TIMED: Duration = Duration::from_millis(2500);

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let [warm_up, lead_in, timed] = [WARM_UP, LEAD_IN, TIMED].map(|time| time.mul_f64(scale));
    let mut entries = Vec::new();
    for strategy in Strategy::ALL {
        entries.push((Contestant::new(bench, &runtime, strategy)?, Vec::new()));
    }
    runtime.block_on(async {
        for (contestant, _) in &mut entries {
            contestant.take_turn(warm_up, Duration::ZERO).await?;
        }
        for round in 0..ROUNDS {
            eprintln!("product: round {} of {ROUNDS}", round + 1);
            let mut order = Vec::from_iter(&mut entries);
            fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
            for (contestant, turns) in order {
                turns.push(contestant.take_turn(lead_in, timed).await?);
            }
        }
        // The last turn's second deletes.
        tokio::time::sleep(LEAD_IN).await;
        print_heading();
        for (mut contestant, turns) in entries {
            let left_stale = contestant.entries_left_stale().await?;
            report(contestant.application.strategy, &turns, left_stale)?;
        }
        Ok(())
    })
}

fn print_heading() {
    let title = format!(
        "A shop with {READERS} readers, and {WRITERS} writers that make {WRITES_A_SECOND} commits a second"
    );
    let columns = [
        "",
        "requests a second",
        "hits",
        "SELECTs for 1,000 requests",
        "MySQL's CPU ms for 1,000 requests",
        "stale reads",
        "entries left stale",
        "commits a second",
    ];
    println!(
        "\nRates are medians of {ROUNDS} rounds, with the range. A read is stale if it misses a commit that \
         returned {GRACE:?} before it began."
    );
    heading(&title, &columns);
}

fn report(strategy: Strategy, turns: &[Turn], left_stale: usize) -> Result<()> {
    let each = |figure: fn(&Turn) -> f64| Vec::from_iter(turns.iter().map(figure));
    let total = |figure| each(figure).iter().sum::<f64>();
    let (requests, stale_reads) = (total(|turn| turn.requests), total(|turn| turn.stale_reads));
    row(&[
        &strategy.name(),
        &spread(&each(|turn| turn.requests / turn.seconds)),
        &format!("{:.1}%", 100.0 * (1.0 - total(|turn| turn.loads) / requests).max(0.0)),
        &number(1e3 * total(|turn| turn.selects) / requests),
        &number(1e6 * total(|turn| turn.mysql_cpu_seconds) / requests),
        &format!("{stale_reads} of {requests} ({:.3}%)", 100.0 * stale_reads / requests),
        &left_stale.to_string(),
        &number(median(&each(|turn| turn.writes / turn.seconds))),
    ]);
    // These two are the controls.
    match strategy {
        Strategy::MysqlAlone => ensure!(stale_reads == 0.0, "the oracle calls MySQL's own answers stale"),
        Strategy::Ttl => {
            ensure!(stale_reads > 0.0 && left_stale > 0, "the oracle finds nothing stale behind a TTL")
        }
        _ => {}
    }
    Ok(())
}

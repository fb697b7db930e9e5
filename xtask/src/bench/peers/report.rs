//! The figures and the targets, as Markdown.

use super::contestant::Role;
use super::rounds::{MAX_ROUNDS, Standings, TIGHT, TRIAL_ROUNDS};
use super::steady;
use super::throughput::{self, Race};
use crate::bench::backlog::{EMBEDDED_TARGET, KAFKA_TARGET};
use crate::bench::figures::{heading, interval, median, number, row, spread};
use crate::bench::{latency, memory, verdict};

/// As ratios to the fastest peer's rate.
const BULK_TARGET: f64 = 7.0;
const SINGLE_ROW_TARGET: f64 = 4.0;
/// As a ratio to the p99 without Kafka: the same, as nearly as a tight interval can tell.
const KAFKA_P99_TARGET: f64 = 1.0 + TIGHT;
const STEADY_TARGET_MIB: f64 = 32.0;
const IDLE_TARGET_PERCENT: f64 = 1.0;

pub fn print(races: &[Race], steady: &steady::Results, absent: &[String]) {
    println!(
        "\nFigures are medians of rounds, with a 95% confidence interval in round brackets, or else the range in \
         square ones. Ratios are taken within each round.\n\
         Rounds go on until the intervals of the daemon, the best peer and their ratio are within {}%. They \
         also end after {MAX_ROUNDS}, or after `--patience` times {:?} for a rate and {:?} for a latency.\n\
         A peer that is out of contention stops, after {TRIAL_ROUNDS} rounds at the earliest.",
        100.0 * TIGHT,
        throughput::TIME_FOR_ROUNDS,
        steady::TIME_FOR_ROUNDS,
    );
    races.iter().for_each(print_race);
    steady.loads.iter().for_each(|(load, results)| print_steady(load, results));
    heading("Targets", &["", "target", "measured", ""]);
    print_speed_targets(races);
    print_latency_targets(steady);
    print_resource_targets(races, steady);
    if !absent.is_empty() {
        println!("\n### Failures, after which there are no figures\n");
        absent.iter().for_each(|reason| println!("- {reason}"));
    }
}

fn print_race(Race { backlog, results, .. }: &Race) {
    let title = format!("{}: {} rows", backlog.name, number(backlog.rows as f64));
    heading(&title, &["", "rounds", "rows a second", "CPU µs a row", "peak MiB", "rows timed a round"]);
    for figures in results {
        row(&[
            &figures.rows_a_second.name,
            &figures.rows.len().to_string(),
            &spread(&figures.rows_a_second.values),
            &spread(&figures.cpu_micros_a_row),
            &figures.peak_mebibytes.map(number).unwrap_or_default(),
            &number(median(&figures.rows)),
        ]);
    }
    print_tightness(&throughput::standings(results));
}

fn print_steady(load: &str, results: &[steady::Figures]) {
    let title =
        format!("Commit to delete in ms, at {} commits a second, {load}", number(latency::PER_SECOND.into()));
    heading(&title, &["", "rounds", "p50", "p99", "steady MiB"]);
    for steady::Figures { p50, p99, resident_mebibytes } in results {
        row(&[
            &p99.name,
            &p50.len().to_string(),
            &spread(p50),
            &spread(&p99.values),
            &spread(resident_mebibytes),
        ]);
    }
    print_tightness(&steady::standings(results));
}

fn print_tightness(standings: &Standings) {
    if !standings.are_tight() {
        println!("\nThe rounds ended before the intervals were tight.");
    }
}

fn print_speed_targets(races: &[Race]) {
    for Race { backlog, results, .. } in races {
        let least = if backlog.rows_per_commit == 1 { SINGLE_ROW_TARGET } else { BULK_TARGET };
        let (standings, goal) =
            (throughput::standings(results), format!("at least {least}x the fastest peer"));
        let ratios = standings.best_peer().map(|peer| (standings.scores[0].over(peer), &*peer.name));
        ratio_target(backlog.name, &goal, ratios, |ratio| ratio >= least);
    }
    for (index, (queue, most)) in
        [("embedded", EMBEDDED_TARGET), ("with Kafka", KAFKA_TARGET)].into_iter().enumerate()
    {
        for Race { backlog, from_launch, .. } in races {
            target(
                &format!("{} from launch, {queue}", backlog.name),
                &format!("at most {most:.1}x the time of `mysqlbinlog --raw`"),
                &spread(&from_launch[index]),
                median(&from_launch[index]) <= most,
            );
        }
    }
}

fn print_latency_targets(steady: &steady::Results) {
    for (load, results) in &steady.loads {
        let standings = steady::standings(results);
        let (embedded, with_kafka) = (standings.scores[0], standings.scores[1]);
        let ratios = standings.best_peer().map(|peer| (embedded.over(peer), &*peer.name));
        ratio_target(&format!("p99 {load}"), "no peer is lower", ratios, |ratio| ratio <= 1.0);
        ratio_target(
            &format!("p99 with Kafka, {load}"),
            &format!("as without Kafka: at most {KAFKA_P99_TARGET:.1}x"),
            Some((with_kafka.over(embedded), &embedded.name)),
            |ratio| ratio <= KAFKA_P99_TARGET,
        );
    }
}

/// Each is judged by the worse of the two queues.
fn print_resource_targets(races: &[Race], steady: &steady::Results) {
    let under = |name, limit: f64, unit, figures: Vec<f64>| {
        if let Some(worst) = figures.into_iter().reduce(f64::max) {
            target(name, &format!("under {limit}{unit}"), &format!("{}{unit}", number(worst)), worst < limit);
        }
    };
    let all = steady.loads.iter().flat_map(|(_, results)| results);
    let resident = all
        .filter(|figures| figures.p99.role == Role::Unstale)
        .map(|figures| median(&figures.resident_mebibytes));
    under("memory in steady running", STEADY_TARGET_MIB, " MiB", resident.collect());
    let all = races.iter().flat_map(|race| &race.results);
    let peaks = all
        .filter(|figures| figures.rows_a_second.role == Role::Unstale)
        .filter_map(|figures| figures.peak_mebibytes)
        .chain(races.iter().map(|race| race.peak_from_launch));
    under("memory at the worst", memory::TARGET_MIB, " MiB", peaks.collect());
    under("idle CPU", IDLE_TARGET_PERCENT, "%", steady.idle_cpu_percent.clone());
}

/// The median of the ratios to the named contestant decides. An interval that holds the target is pointed out.
fn ratio_target(name: &str, goal: &str, ratios: Option<(Vec<f64>, &str)>, meets: impl Fn(f64) -> bool) {
    let Some((ratios, other)) = ratios else {
        return row(&[name, goal, "nothing to compare with", "unknown"]);
    };
    let is_clear = interval(&ratios).is_some_and(|[low, high]| meets(low) == meets(high));
    let outcome =
        format!("{}{}", verdict(meets(median(&ratios))), if is_clear { "" } else { ", but not clearly" });
    row(&[name, goal, &format!("{} times {other}", spread(&ratios)), &outcome]);
}

fn target(name: &str, goal: &str, measured: &str, is_met: bool) {
    row(&[name, goal, measured, verdict(is_met)]);
}

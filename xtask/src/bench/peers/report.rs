//! The figures and the targets, as Markdown.

use super::contestant::Role;
use super::throughput::Race;
use super::{ROUNDS, steady, sysbench};
use crate::bench::backlog::{EMBEDDED_TARGET, KAFKA_TARGET};
use crate::bench::{latency, memory, quantile, verdict};

const STEADY_TARGET_MIB: f64 = 32.0;
const IDLE_TARGET_PERCENT: f64 = 1.0;

pub fn print(races: &[Race], steady: &[steady::Figures], absent: &[String]) {
    println!("\nFigures are medians of {ROUNDS} rounds, with the lowest and the highest in brackets.");
    println!("Rows in a run-up are not timed, and a slow peer is timed on as many as it reads in its turn.");
    races.iter().for_each(print_race);
    print_steady(steady);
    heading("Targets", &["", "target", "measured", ""]);
    print_speed_targets(races);
    print_steady_targets(races, steady);
    if !absent.is_empty() {
        println!("\n### Not measured, and so left out of the targets\n");
        absent.iter().for_each(|reason| println!("- {reason}"));
    }
}

fn print_race(Race { backlog, results, .. }: &Race) {
    let title = format!("{}: {} rows", backlog.name, number(backlog.rows as f64));
    heading(&title, &["", "rows a second", "CPU µs a row", "peak MiB", "rows timed a round"]);
    for figures in results {
        row(&[
            &figures.name,
            &spread(&figures.rows_a_second),
            &spread(&figures.cpu_micros_a_row),
            &figures.peak_mebibytes.map(number).unwrap_or_default(),
            &number(median(&figures.rows)),
        ]);
    }
}

fn print_steady(steady: &[steady::Figures]) {
    let title = format!(
        "Commit to delete in ms, at {} commits a second: alone, and with {} more from sysbench",
        number(latency::PER_SECOND.into()),
        sysbench::PER_SECOND
    );
    heading(&title, &["", "p50", "p99", "p50, sysbench", "p99, sysbench", "steady MiB", "idle CPU %"]);
    for figures in steady {
        let latency = |load, which| spread(&percentiles(figures, load, which));
        let (memory, idle) = (spread(&figures.resident_mebibytes), spread(&figures.idle_cpu_percent));
        row(&[&figures.name, &latency(0, 0), &latency(0, 1), &latency(1, 0), &latency(1, 1), &memory, &idle]);
    }
}

fn print_speed_targets(races: &[Race]) {
    for Race { backlog, results, .. } in races {
        let least = if backlog.rows_per_commit == 1 { 3.0 } else { 5.0 };
        let peers = results.iter().filter(|figures| figures.role == Role::Peer);
        let fastest =
            peers.map(|peer| (median(&peer.rows_a_second), &peer.name)).max_by(|a, b| a.0.total_cmp(&b.0));
        let outcome = fastest.map(|(rate, name)| {
            let ratio = median(&results[0].rows_a_second) / rate;
            (format!("{ratio:.2}x {name}"), ratio >= least)
        });
        target(backlog.name, &format!("at least {least}x the fastest peer"), outcome);
    }
    for (index, (queue, most)) in
        [("embedded", EMBEDDED_TARGET), ("with Kafka", KAFKA_TARGET)].into_iter().enumerate()
    {
        for Race { backlog, from_launch, .. } in races {
            target(
                &format!("{} from launch, {queue}", backlog.name),
                &format!("at most {most:.1}x the time of `mysqlbinlog --raw`"),
                Some((spread(&from_launch[index]), median(&from_launch[index]) <= most)),
            );
        }
    }
}

fn print_steady_targets(races: &[Race], steady: &[steady::Figures]) {
    for (load, name) in ["p99 from commit to delete", "the same with sysbench"].into_iter().enumerate() {
        let p99 = |figures| median(&percentiles(figures, load, 1));
        let peers =
            steady.iter().filter(|figures| figures.role == Role::Peer && !figures.latency[load].is_empty());
        let outcome = peers.min_by(|a, b| p99(a).total_cmp(&p99(b))).map(|peer| {
            let (ours, theirs) = (p99(&steady[0]), p99(peer));
            (format!("{ours:.2} ms; {} {theirs:.2} ms", peer.name), ours <= theirs)
        });
        target(name, "no peer is lower", outcome);
    }

    let under = |name, limit: f64, unit, figures: Vec<f64>| {
        let worst = quantile(&figures, 1.0);
        target(
            name,
            &format!("under {limit}{unit}"),
            Some((format!("{}{unit}", number(worst)), worst < limit)),
        );
    };
    // The worse of the two queues.
    let ours = || steady.iter().filter(|figures| figures.role == Role::Unstale);
    let resident = ours().map(|figures| median(&figures.resident_mebibytes));
    under("memory in steady running", STEADY_TARGET_MIB, " MiB", resident.collect());
    let results = races.iter().flat_map(|race| &race.results).filter(|figures| figures.role == Role::Unstale);
    let peaks = results
        .filter_map(|figures| figures.peak_mebibytes)
        .chain(races.iter().map(|race| race.peak_from_launch));
    under("memory at the worst", memory::TARGET_MIB, " MiB", peaks.collect());
    under(
        "idle CPU",
        IDLE_TARGET_PERCENT,
        "%",
        ours().map(|figures| median(&figures.idle_cpu_percent)).collect(),
    );
}

fn percentiles(figures: &steady::Figures, load: usize, which: usize) -> Vec<f64> {
    figures.latency[load].iter().map(|round| round[which]).collect()
}

fn target(name: &str, target: &str, outcome: Option<(String, bool)>) {
    match outcome {
        Some((measured, met)) => row(&[name, target, &measured, verdict(met)]),
        None => row(&[name, target, "nothing to compare with", "unknown"]),
    }
}

fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    row(&vec!["---"; columns.len()]);
}

fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

fn spread(values: &[f64]) -> String {
    if values.is_empty() {
        return String::new();
    }
    let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| number(quantile(values, share)));
    format!("{middle} ({low}-{high})")
}

/// About three figures, with commas between thousands.
pub fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let unit = 10_f64.powf(value.log10().floor() - 2.0);
            let mut digits = format!("{:.0}", (value / unit).round() * unit);
            (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
            digits
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_figures() {
        let printed = [0.0, 0.456, 12.34, 123.4, 999.9, 12_345.0, 456_789.0, 2_814_000.0].map(super::number);
        assert_eq!(printed, ["0.00", "0.46", "12.3", "123", "1,000", "12,300", "457,000", "2,810,000"]);
    }
}

//! Reads the mark, so it works wherever the config does.

use std::time::Duration;

use anyhow::Context;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::{ConfigFile, Output};
use crate::change::Position;
use crate::config::PipelineConfig;
use crate::pipeline::coverage;
use crate::redis::{Cache, MarkSnapshot, Marks};
use crate::telemetry::{FilterLine, IndexReport, LAG_ALERT, Summary, TemplateLine};

/// The options of `unstale status`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    running: bool,
    leader: Option<&'a str>,
    /// `None` if there is no mark.
    mark_age_seconds: Option<f64>,
    /// How far the log has been read.
    position: Option<Position>,
    /// From where a successor would read it.
    resumes_from: Option<Position>,
    lag_seconds: Option<f64>,
    /// What the leader is not doing of this config, if anything.
    unserved: Option<String>,
    /// `None` if nobody leads, or the leader has given none that this release can read.
    #[serde(flatten)]
    work: Option<Summary>,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    options.file.for_each_pair(options.output, async |config| show(&options, config).await).await
}

async fn show(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let redis = Cache::new(&config.redis);
    let found = Marks::new(&redis, &config.name).read().await.with_context(|| config.redis.to_string())?;
    let report = Report::of(&found, &config);
    let line = |(label, text): &(&str, String)| {
        // Faults quote servers, whose words must not steer the terminal.
        format!("{label:<10}{}", text.replace(char::is_control, " "))
    };
    let text = Vec::from_iter(report.lines(&found).iter().map(line)).join("\n");
    options.output.print(&serde_json::to_value(&report)?, &text);
    Ok(())
}

impl<'a> Report<'a> {
    fn of(found: &'a MarkSnapshot, config: &PipelineConfig) -> Self {
        let (checkpoint, running) = (found.checkpoint(), found.is_led());
        let lag = checkpoint.applied_ms.map(|at| found.now().saturating_sub(Duration::from_millis(at)));
        Self {
            running,
            leader: found.leader().filter(|_| running),
            mark_age_seconds: found.exists().then(|| found.age().as_secs_f64()),
            position: checkpoint.seen.or(checkpoint.position.clone()),
            resumes_from: checkpoint.position,
            lag_seconds: lag.map(|lag| lag.as_secs_f64()),
            unserved: coverage::unserved(config, found).filter(|_| running),
            work: Summary::decode(found.summary()).filter(|_| running),
        }
    }

    fn lines(&self, found: &MarkSnapshot) -> Vec<(&'static str, String)> {
        let leader = match (self.leader, &self.work, self.mark_age_seconds.map(span)) {
            (Some(leader), Some(work), _) => {
                let host = work.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
                format!("{leader}{host}, release {}, up {}", work.release, span(work.uptime_seconds as f64))
            }
            (Some(leader), ..) => format!("{leader}, which is starting or of another release"),
            (None, _, None) => "none: no daemon is running, and Redis has no mark of one".into(),
            (None, _, Some(age)) if found.leader().is_some() => {
                format!("none: no daemon is running; the last one fell silent {age} ago")
            }
            (None, _, Some(age)) => format!("none: no daemon is running; the mark was left free {age} ago"),
        };
        let position = match (&self.position, &self.resumes_from) {
            (Some(read), Some(held)) if read == held => read.to_string(),
            (Some(read), Some(held)) => format!("{read}; a restart would resume from {held}"),
            (Some(read), None) => format!("{read}; a restart would sweep every rule"),
            (None, _) => "none, so a start sweeps every rule".into(),
        };
        let mut lines = vec![("leader", leader)];
        lines.extend(self.work.as_ref().and_then(|work| work.page.clone()).map(|page| ("page", page)));
        lines.push(("position", position));
        lines.extend(self.lag_seconds.map(|lag| ("lag", describe_lag(lag))));
        lines.extend(self.work.iter().flat_map(describe));
        lines.extend(self.unserved.clone().map(|why| ("unserved", why)));
        if !found.is_whole {
            lines.push(("redis", "a primary does not answer; this is what the others have".into()));
        }
        lines
    }
}

fn describe(work: &Summary) -> Vec<(&'static str, String)> {
    let Summary { queue, totals, .. } = work;
    let mut waiting = format!("{} in {}", count(queue.keys as u64, "key"), HumanBytes(queue.bytes as u64));
    for (number, what) in
        [(queue.kafka_records, "Kafka record"), (queue.prepared_xa as u64, "prepared XA transaction")]
    {
        waiting.extend((number > 0).then(|| format!(", {}", count(number, what))));
    }
    if work.oldest_hold_seconds > 0.0 {
        waiting += &format!("; the oldest unfinished change is {} old", span(work.oldest_hold_seconds));
    }
    let round =
        |name, deletes, found| format!("{} {name}, {} found a key", HumanCount(deletes), HumanCount(found));
    let deletes = [
        round("first", totals.first_deletes, totals.first_found),
        round("second", totals.second_deletes, totals.second_found),
    ];
    let sweeps = work.sweeps.iter().map(|sweep| {
        let mut about =
            Vec::from_iter((sweep.rules > sweep.tables.len()).then(|| format!("{} rules", sweep.rules)));
        about.extend(sweep.rule_names.iter().map(|name| format!("\"{name}\"")));
        let more = if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
        let age = span(sweep.seconds_ago as f64);
        let when = if sweep.running > 0 { format!("running for {age}") } else { format!("{age} ago") };
        // A leader of an earlier release gives no reason.
        let reason = if sweep.reason.is_empty() { sweep.causes.join(", ") } else { sweep.reason.clone() };
        format!(
            "{reason} on {}{more}: {} removed, {when}",
            sweep.tables.join(", "),
            count(sweep.deleted, "key")
        )
    });
    let filters = work.filters.iter().map(describe_filter);
    let more_filters = (work.filters_left_out > 0).then(|| format!("and {} more", work.filters_left_out));
    let more_templates =
        (work.templates_left_out > 0).then(|| format!("and {} more", work.templates_left_out));
    let sections = [
        ("deletes", deletes.into()),
        ("templates", work.templates.iter().map(describe_template).chain(more_templates).collect()),
        ("queue", vec![waiting]),
        ("refused", Vec::from_iter((work.refused_keys > 0).then(|| count(work.refused_keys as u64, "key")))),
        ("sweeps", sweeps.collect()),
        ("filters", filters.chain(more_filters).collect()),
        ("faults", work.faults.iter().map(|(part, why)| format!("{part}: {why}")).collect()),
    ];
    let mut lines = Vec::new();
    for (label, texts) in sections {
        let mut texts = texts.into_iter();
        lines.push((label, texts.next().unwrap_or("none".into())));
        lines.extend(texts.map(|text| ("", text)));
    }
    lines.extend(
        work.reload_problem.iter().map(|why| ("reload", format!("the old config still applies: {why}"))),
    );
    lines.extend(work.index.as_ref().map(|index| ("index", describe_index(index))));
    lines.extend(work.tracked_queries.map(|queries| ("readers", format!("queries followed: {queries}"))));
    lines
}

fn describe_lag(seconds: f64) -> String {
    let limit = LAG_ALERT.as_secs_f64();
    if seconds > limit {
        format!(
            "{}, past the alert level of {}: changes since then may be stale in the cache",
            span(seconds),
            span(limit)
        )
    } else {
        span(seconds)
    }
}

fn describe_filter(filter: &FilterLine) -> String {
    let state = match filter {
        FilterLine { ready: false, building: true, .. } => {
            "being built, and answers `maybe` until then".into()
        }
        FilterLine { ready: false, .. } => "not ready, and answers `maybe`".into(),
        FilterLine { behind: true, .. } => "answers `maybe` until the daemon has caught up".into(),
        FilterLine { building, .. } => format!(
            "ready{}, about {} in {}, {:.2}% false positives",
            if *building { " and being rebuilt" } else { "" },
            count(filter.items, "item"),
            HumanBytes(filter.bytes),
            filter.false_positive_rate * 100.0
        ),
    };
    format!("{}: {state}", filter.name)
}

fn describe_template(line: &TemplateLine) -> String {
    let TemplateLine { rule, table, template, deletes, .. } = line;
    let counts = match line.found {
        None => format!("{} sent", HumanCount(*deletes)),
        Some(_) if line.never_finds => {
            format!(
                "{}, and none found a key; compare its spelling with the cache",
                count(*deletes, "delete")
            )
        }
        Some(found) => format!("{}, {} found", count(*deletes, "delete"), HumanCount(found)),
    };
    format!("{template} (rule {rule}, {table}): {counts}")
}

fn describe_index(index: &IndexReport) -> String {
    let size = format!("{} in {}", count(index.keys as u64, "key"), HumanBytes(index.bytes as u64));
    match &index.problem {
        _ if index.ready => format!("ready, with {size}"),
        Some(problem) => format!("not available, so {problem}"),
        None => format!("being built, with {size} so far"),
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// To a tenth of a second while that matters.
fn span(seconds: f64) -> String {
    if seconds < 10.0 {
        format!("{}s", (seconds * 10.0).round() / 10.0)
    } else {
        humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
    }
}

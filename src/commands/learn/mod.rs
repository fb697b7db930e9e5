//! `unstale learn`: watches an application, and writes the rules for its cache or checks those of the config.
//!
//! [`record`] keeps a sample of the traffic, [`infer`] works out what each family of keys is made from, and
//! [`rules`] turns that into rules and compares them with the config's.

mod check;
mod infer;
mod libraries;
mod output;
mod record;
mod rules;

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use self::infer::family::{Families, Family};
use self::infer::reruns::Reruns;
use self::record::Recording;
use self::record::tables::Tables;
use self::rules::Report;
use super::drafting::{Drafting, remark_on_secrets};
use super::terminal::{self, counted, remark};
use super::{Output, servers};
use crate::config::{PipelineConfig, Rewritten, parse_duration};
use crate::mysql::Session;
use crate::pipeline::preflight;

/// The options of `unstale learn`.
#[derive(clap::Args)]
pub struct Options {
    /// Write no config, and exit 1 if the traffic shows a gap in the rules
    #[arg(long, conflicts_with = "destination")]
    check: bool,
    /// Listen for this long, such as 10m, instead of until Ctrl-C
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    drafting: Drafting,
    #[command(flatten)]
    output: Output,
}

/// Returns the exit code.
pub async fn run(options: Options) -> anyhow::Result<u8> {
    let (config, start) = options.drafting.load()?;
    let (recording, _reminder) =
        record::record(&config, list_tables(&config).await?, options.duration).await?;

    let progress = terminal::progress("analysing the traffic");
    let blame = |error| servers::blame(&config, error);
    let mut reruns = Reruns::new(Session::open(&config.mysql).await.map_err(blame)?, &recording.statements);
    let families = Families::of(&recording, &mut reruns).await.map_err(blame)?;
    let mut findings = infer::findings(&recording, &families, reruns).await.map_err(blame)?;
    if options.check {
        findings.iter_mut().for_each(infer::Finding::forget_doubtful_queries);
    }
    let report = rules::report(&config, &recording, &findings).await?;
    drop(progress);

    for (family, why) in &report.endangered {
        remark(format!("warning: a rule names {}, which is no copy: {why}", family.title(config.redis.db())));
    }
    match options.check {
        true => Ok(print_check(&options, &config, &report)),
        false => write_config(&options, (&config, &start), &recording, &report),
    }
}

/// Fails for a rule that does not fit, since it could not be compared with the traffic afterwards.
async fn list_tables(config: &PipelineConfig) -> anyhow::Result<Tables> {
    let _progress = terminal::progress("reading the schema");
    let (findings, catalog) = preflight::schema(config, &Rc::default()).await?;
    findings.problems.into_result()?;
    let listed = match catalog {
        Some(mut catalog) => catalog.list().await.map_err(|error| servers::blame(config, error))?,
        None => Vec::new(),
    };
    Ok(Tables::new(&Vec::from_iter(listed.into_iter().map(|(name, _)| name))))
}

fn to_json(config: &PipelineConfig, report: &Report) -> serde_json::Value {
    let home_db = config.redis.db();
    let listed = |all: &[(&Family, String)]| {
        Vec::from_iter(all.iter().map(|(family, why)| json!({ "family": family.title(home_db), "why": why })))
    };
    json!({
        "copies": Vec::from_iter(report.learned.iter().map(|learned| learned.family.title(home_db))),
        "gaps": check::shortfalls(report, home_db),
        "unexplained": listed(&report.unexplained),
        "unread_tables": Vec::from_iter(report.unread_tables.iter().map(|(table, _)| table.to_string())),
    })
}

fn print_check(options: &Options, config: &PipelineConfig, report: &Report) -> u8 {
    let shortfalls = check::shortfalls(report, config.redis.db());
    let mut lines = Vec::from_iter(shortfalls.iter().map(|shortfall| format!("gap: {}", shortfall.message)));
    lines.extend(
        report.unexplained.iter().map(|(family, why)| {
            format!("note: {} is not explained: {why}", family.title(config.redis.db()))
        }),
    );
    let is_ok = shortfalls.is_empty() && !report.learned.is_empty();
    lines.push(match (shortfalls.len(), report.learned.len()) {
        (0, 0) => format!("nothing was checked, since {NO_FILLS}"),
        (0, copies) => format!("ok: the rules cover all {copies} families of copies that the traffic filled"),
        (gaps, _) => format!(
            "{} in the rules; `unstale learn -o FILE` adds those that are missing",
            counted(gaps as u64, "gap")
        ),
    });
    options
        .output
        .print(&terminal::merged(to_json(config, report), json!({ "ok": is_ok })), &lines.join("\n"));
    u8::from(!is_ok)
}

const NO_FILLS: &str = "no key was filled from a query; start the application with an empty cache";

fn write_config(
    options: &Options,
    (config, start): (&PipelineConfig, &Rewritten),
    recording: &Recording,
    report: &Report,
) -> anyhow::Result<u8> {
    let rules = output::new_rules(report, config.redis.db());
    let text = output::config(start, recording, report, &rules, config.redis.db());
    if !options.drafting.save(&text)? || options.output.json {
        options
            .output
            .print(&terminal::merged(to_json(config, report), json!({ "config": text })), text.trim_end());
    }
    remark(format!(
        "learned {}, and listed {} as not explained; read the config, then run `unstale check`",
        counted(rules.len() as u64, "new rule"),
        counted(report.unexplained.len() as u64, "key shape")
    ));
    if report.learned.is_empty() {
        remark(format!("warning: {NO_FILLS}"));
    }
    remark_on_secrets(start);
    Ok(0)
}

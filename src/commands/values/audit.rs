//! `unstale audit`: compares cached values with what their queries give now.

use std::num::NonZeroUsize;

use serde_json::json;

use super::inspection::Inspection;
use super::{Scope, report};
use crate::commands::pairs::{self, Delivery};
use crate::commands::servers;
use crate::commands::{ConfigFile, Output, terminal};
use crate::config::PipelineConfig;
use crate::pipeline::value::{AuditFindings, Auditor, OtherSources};
use crate::redis::Cache;
use crate::rules::readable;

/// The options of `unstale audit`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Check this many keys, drawn at random, instead of all
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Replace the stale entries
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    let audit = async |config| audit(&options, config).await;
    pairs::for_each(&options.file.load()?, options.output, Delivery::InOrder, audit).await
}

async fn audit(options: &Options, config: PipelineConfig) -> anyhow::Result<u8> {
    let cache = Cache::new(&config.redis);
    let all = servers::require(&config, &cache).await?;
    let (tables, paced) = options.scope.open(&config).await?;
    let auditor = Auditor {
        servers: tables.servers(&cache),
        name: &config.name,
        other_sources: OtherSources::of(&config.pair),
        repairs: options.repair,
    };
    let bar = terminal::progress("looking for entries");
    let progress = |AuditFindings { checked, stale, .. }: &AuditFindings| {
        bar.set_message(format!("checked {checked} entries, of which {stale} are stale"))
    };
    let inspection = Inspection::new(auditor, &tables, paced, &progress).run(&all, options.sample);
    let AuditFindings { checked, stale, repaired, examples: listed, failures } =
        inspection.await.map_err(|error| error.at(&config))?;
    drop(bar);

    let mut text = String::from_iter(listed.iter().map(|key| format!("stale  {}\n", readable(key))));
    text += &format!("{stale} of {checked} entries are stale");
    text += &match stale {
        0 => String::new(),
        _ if !options.repair => "; --repair replaces them".into(),
        _ if repaired == stale => ", and have been repaired".into(),
        _ => format!(
            ", and {repaired} have been repaired; the others changed or failed meanwhile, so audit again"
        ),
    };
    let keys = Vec::from_iter(listed.iter().map(|key| terminal::bytes_json(key)));
    options
        .output
        .print(&json!({ "checked": checked, "stale": stale, "repaired": repaired, "keys": keys }), &text);
    report(failures)?;
    Ok(u8::from(stale > repaired))
}

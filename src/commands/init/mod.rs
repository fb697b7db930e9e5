//! `unstale init`: drafts a config from the keys that are in Redis.

mod draft;

use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::Output;
use super::pairs::PairChoice;
use super::terminal::{self, counted, remark};
use crate::config::Config;

/// The arguments of `unstale init`.
#[derive(clap::Args)]
pub struct Options {
    /// Such as mysql://unstale@db:3306. The password is safer in UNSTALE_MYSQL__PASSWORD
    #[arg(long, value_name = "URL")]
    mysql: Option<String>,
    /// Such as redis://cache:6379. The password is safer in UNSTALE_REDIS__PASSWORD
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// A config to start from, which needs no rule [default: config.toml, if there is one]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write the draft to this new file, instead of standard output
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    destination: Option<PathBuf>,
    /// How many keys to sample in each Redis database
    #[arg(long, value_name = "KEYS", default_value = "100000")]
    sample: NonZeroUsize,
    #[command(flatten)]
    choice: PairChoice,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    if let Some(path) = &options.destination {
        ensure!(!path.exists(), "{} exists, and a draft replaces no file; name a new one", path.display());
    }
    let path = options.config.as_deref().or(Some(Path::new("config.toml")).filter(|path| path.exists()));
    let (config, start) = Config::load_for_draft(path, [("mysql", options.mysql), ("redis", options.redis)])?;
    let config = options.choice.only(config)?;
    let progress = terminal::progress("reading the schema");
    let draft = draft::make(&config, options.sample.get(), &progress).await?;
    drop(progress);

    let text = draft.to_toml(&start.text, config.redis.db());
    if let Some(path) = &options.destination {
        File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("{} can't be written", path.display()))?;
    }
    if options.output.json || options.destination.is_none() {
        let json = json!({
            "config": text, "sampled": draft.sampled, "covered": draft.covered,
            "rules": draft.guesses, "unmatched": draft.unmatched,
        });
        options.output.print(&json, text.trim_end());
    }

    draft.problems.0.iter().for_each(|problem| remark(format!("warning: {problem}")));
    let doubtful = draft.guesses.iter().filter(|guess| guess.doubt.is_some()).count();
    let live = draft.guesses.len() - doubtful;
    remark(format!(
        "drafted {} from {}, and left {doubtful} commented out; read the draft, then run `unstale check`",
        counted(live as u64, "template"),
        counted(draft.sampled as u64, "key")
    ));
    remark("key names don't show all that a value is made from; for complete rules, run `unstale learn`");
    if live == 0 && config.rules.tables().next().is_none() {
        remark(
            "warning: no cached value proves to be a copy of a row, so the draft has no rule; uncomment or write one",
        );
    }
    if !start.omitted.is_empty() {
        remark(format!("the draft has no password; set {}", start.omitted.join(" and ")));
    }
    Ok(())
}

//! `unstale init`: drafts a config from the keys that are in Redis.

mod draft;

use std::num::NonZeroUsize;

use serde_json::json;

use super::Output;
use super::drafting::{Drafting, remark_on_secrets};
use super::terminal::{self, counted, remark};

/// The arguments of `unstale init`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    drafting: Drafting,
    /// How many keys to sample in each Redis database
    #[arg(long, value_name = "KEYS", default_value = "100000")]
    sample: NonZeroUsize,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (config, start) = options.drafting.load()?;
    let progress = terminal::progress("reading the schema");
    let draft = draft::make(&config, options.sample.get(), &progress).await?;
    drop(progress);

    let text = draft.to_toml(&start.text, config.redis.db());
    if !options.drafting.save(&text)? || options.output.json {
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
    remark_on_secrets(&start);
    Ok(())
}

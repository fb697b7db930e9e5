//! `unstale warm`: loads the value of every row into the cache.

use std::time::Instant;

use anyhow::Context;
use serde_json::json;

use super::{Scope, report};
use crate::change::Keys;
use crate::commands::servers;
use crate::commands::{ConfigFile, Output, terminal};
use crate::config::PipelineConfig;
use crate::pipeline::value::Filled;
use crate::redis::Cache;

/// The options of `unstale warm`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    options.file.for_each_pair(options.output, async |config| warm(&options, config).await).await
}

async fn warm(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let (cache, started, mut filled) = (Cache::new(&config.redis), Instant::now(), Filled::default());
    servers::require(&config, &cache).await?;
    let (tables, paced) = options.scope.open(&config).await?;
    let bar = terminal::bar("rows", tables.guess_rows().await.with_context(|| config.mysql.to_string())?);
    let fill = async |route, entries: &Keys, rows: usize| {
        let Some(values) = tables.servers(&cache).values(route) else { return Ok(()) };
        let (first, mut done) = (bar.position(), 0);
        for batch in Vec::from_iter(entries.iter()).chunks(paced.batch()) {
            paced.wait(batch.len()).await;
            values.fill(&Keys::from_iter(batch), &mut filled).await?;
            done += batch.len();
            bar.set_position(first + (rows * done / entries.len()) as u64);
        }
        Ok(())
    };
    tables.scan(tables.chosen.iter(), fill).await.map_err(|error| error.at(&config))?;
    drop(bar);
    let (Filled { stored, empty, changed, failures }, seconds) = (filled, started.elapsed().as_secs_f64());
    options.output.print(
        &json!({ "stored": stored, "empty": empty, "changed": changed, "failed": failures.count, "seconds": seconds }),
        &format!(
            "stored {stored} keys in {seconds:.1} s; {empty} have no value, and {changed} changed meanwhile"
        ),
    );
    report(failures)
}

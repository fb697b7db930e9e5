use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde_json::json;
use unstale_client::Pace;

use super::{ConfigFile, Output, terminal};
use crate::change::Keys;
use crate::config::Config;
use crate::jobs::check;
use crate::jobs::value::{Failures, Filled, Tables};
use crate::redis::Cache;
use crate::rules::TablePattern;

/// What `warm` and `audit` go through, and how fast.
#[derive(clap::Args)]
pub struct Scope {
    /// Only the keys of this table, such as shop.products
    table: Option<TablePattern>,
    /// The most queries to run in a second [default: keys_per_second under [sweep]]
    #[arg(long, value_name = "N")]
    keys_per_second: Option<NonZeroU32>,
}

/// Hands out batches at the chosen rate.
pub struct Paced {
    pace: Pace,
    rate: u32,
}

impl Paced {
    /// A tenth of a second's worth.
    pub fn batch(&self) -> usize {
        (self.rate as usize).div_ceil(10).min(2000)
    }

    pub async fn wait(&self, keys: usize) {
        self.pace.book(Duration::from_secs(keys as u64) / self.rate).await;
    }
}

impl Scope {
    pub async fn open(&self, config: &Config) -> anyhow::Result<(Tables, Paced)> {
        let tables =
            Tables::read(config, self.table.as_ref()).await.with_context(|| config.mysql.to_string())?;
        if tables.chosen.is_empty() {
            bail!(
                "no rule{} has a key with a `value`; write one like \
                 {{ key = \"card:{{id}}\", value = \"SELECT name FROM shop.products WHERE id = :id\" }}",
                self.table.as_ref().map_or_else(String::new, |table| format!(" for `{table}`"))
            );
        }
        let rate = self.keys_per_second.unwrap_or(config.sweep_keys_per_second).get();
        Ok((tables, Paced { pace: Pace::new(Duration::from_millis(100)), rate }))
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let config = options.file.load()?;
    let (cache, started, mut filled) = (Cache::new(&config.redis), Instant::now(), Filled::default());
    check::require(&config, &cache).await?;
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

pub fn report(failures: Failures) -> anyhow::Result<()> {
    let Some(example) = failures.example else { return Ok(()) };
    bail!("{} had to be left out; {example}", terminal::counted(failures.count, "key"))
}

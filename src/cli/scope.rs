//! What `warm` and `audit` share.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, bail};
use unstale_client::Pace;

use super::tables::Choice;
use super::terminal;
use crate::config::Config;
use crate::jobs::value::{Failures, Tables};

/// What they go through, and how fast.
#[derive(clap::Args)]
pub struct Scope {
    /// Only the keys of this table, such as shop.products, or just products
    table: Option<Choice>,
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
        let only = match &self.table {
            Some(choice) => Some(choice.pattern(config).await?),
            None => None,
        };
        let tables = Tables::read(config, only.as_ref()).await.with_context(|| config.mysql.to_string())?;
        if tables.chosen.is_empty() {
            bail!(
                "no rule{} has a key with a `value`; write one like \
                 {{ key = \"card:{{id}}\", value = \"SELECT name FROM shop.products WHERE id = :id\" }}",
                only.map_or_else(String::new, |table| format!(" for `{table}`"))
            );
        }
        let rate = self.keys_per_second.unwrap_or(config.sweep_keys_per_second).get();
        Ok((tables, Paced { pace: Pace::new(Duration::from_millis(100)), rate }))
    }
}

pub fn report(failures: Failures) -> anyhow::Result<()> {
    let Some(example) = failures.example else { return Ok(()) };
    bail!("{} had to be left out; {example}", terminal::counted(failures.count, "key"))
}

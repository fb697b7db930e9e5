//! `warm` and `audit`, which go through the keys that have a `value` query, and what they share.

pub mod audit;
mod inspection;
mod paced;
mod rows;
pub mod warm;

use std::num::NonZeroU32;

use anyhow::{Context, bail};
use paced::Paced;
use rows::Tables;

use super::pairs::Inapplicable;
use super::tables::Choice;
use super::terminal;
use crate::config::PipelineConfig;
use crate::pipeline::value::Failures;

/// What they go through, and how fast.
#[derive(clap::Args)]
pub struct Scope {
    /// Only the keys of this table, such as shop.products, or just products
    table: Option<Choice>,
    /// The most keys to load in a second [default: keys_per_second under [sweep]]
    #[arg(long, value_name = "N")]
    keys_per_second: Option<NonZeroU32>,
}

impl Scope {
    pub async fn open(&self, config: &PipelineConfig) -> anyhow::Result<(Tables, Paced)> {
        let only = match &self.table {
            Some(choice) => Some(choice.pattern(config).await?),
            None => None,
        };
        let tables = Tables::read(config, only.as_ref()).await.with_context(|| config.mysql.to_string())?;
        if tables.chosen.is_empty() {
            bail!(Inapplicable(format!(
                "no rule{} has a key with a `value`; write one like \
                 {{ key = \"card:{{id}}\", value = \"SELECT name FROM shop.products WHERE id = :id\" }}",
                only.map_or_else(String::new, |table| format!(" for `{table}`"))
            )));
        }
        Ok((tables, Paced::new(self.keys_per_second.unwrap_or(config.sweep_keys_per_second))))
    }
}

pub fn report(failures: Failures) -> anyhow::Result<()> {
    let Some(example) = failures.example else { return Ok(()) };
    bail!("{} had to be left out; {example}", terminal::counted(failures.count, "key"))
}

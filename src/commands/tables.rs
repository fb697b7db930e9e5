//! The mapped tables that a command's argument names.

use std::rc::Rc;
use std::str::FromStr;

use anyhow::bail;

use crate::commands::pairs::Inapplicable;
use crate::commands::servers;
use crate::config::PipelineConfig;
use crate::mysql::Session;
use crate::pipeline::schema::{Catalog, Table};
use crate::rules::{TablePattern, suggest};

/// A table argument of a command, with or without its database.
#[derive(Clone)]
pub enum Choice {
    Pattern(Box<TablePattern>),
    /// A name without its database.
    Bare(String),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(if text.contains('.') { Self::Pattern(Box::new(text.parse()?)) } else { Self::Bare(text.into()) })
    }
}

impl Choice {
    pub async fn pattern(&self, config: &PipelineConfig) -> anyhow::Result<TablePattern> {
        match self {
            Self::Pattern(pattern) => Ok(TablePattern::clone(pattern)),
            Self::Bare(name) => {
                let table = named(&read(config).await?, name)?;
                table.name().to_string().parse().map_err(anyhow::Error::msg)
            }
        }
    }
}

pub async fn read(config: &PipelineConfig) -> anyhow::Result<Catalog> {
    let read = async {
        Catalog::read(Session::open(&config.mysql).await?, config.rules.clone(), Rc::default()).await
    };
    read.await.map_err(|error| servers::blame(config, error))
}

/// The one table that is meant, with or without its database.
pub fn named(catalog: &Catalog, name: &str) -> anyhow::Result<Rc<Table>> {
    let is_named = |table: &&Rc<Table>| {
        [&table.name().to_string(), &table.name().table]
            .into_iter()
            .any(|known| known == name || catalog.ignores_case() && known.eq_ignore_ascii_case(name))
    };
    let spelled = |table: &Rc<Table>| {
        if name.contains('.') { table.name().to_string() } else { table.name().table.clone() }
    };
    match Vec::from_iter(catalog.mapped().filter(is_named))[..] {
        [only] => Ok(only.clone()),
        [] => {
            let hint = suggest(name, catalog.mapped().map(spelled));
            bail!(Inapplicable(format!("no rule maps `{}`; {hint}", name.escape_debug())))
        }
        [first, ..] => {
            bail!("several databases have that table; name one, as in {:?}", first.name().to_string())
        }
    }
}

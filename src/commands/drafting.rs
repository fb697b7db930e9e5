//! What the commands that write a config share: the config that they start from, and the file that they write.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::pairs::PairChoice;
use super::terminal::remark;
use crate::config::{Config, PipelineConfig, Rewritten};

/// The options that name the servers and the files.
#[derive(clap::Args)]
pub struct Drafting {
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
    #[command(flatten)]
    choice: PairChoice,
}

impl Drafting {
    /// The config to start from. It fails now if the draft could not be saved later.
    pub fn load(&self) -> anyhow::Result<(PipelineConfig, Rewritten)> {
        if let Some(path) = &self.destination {
            ensure!(
                !path.exists(),
                "{} exists, and a draft replaces no file; name a new one",
                path.display()
            );
            File::create_new(path)
                .and_then(|_| std::fs::remove_file(path))
                .with_context(|| format!("{} can't be written", path.display()))?;
        }
        let path = self.config.as_deref().or(Some(Path::new("config.toml")).filter(|path| path.exists()));
        let (config, start) =
            Config::load_for_draft(path, [("mysql", self.mysql.clone()), ("redis", self.redis.clone())])?;
        Ok((self.choice.only(config)?, start))
    }

    /// Writes the draft to its file. Returns false if there is none, so that it belongs on standard output.
    pub fn save(&self, text: &str) -> anyhow::Result<bool> {
        let Some(path) = &self.destination else { return Ok(false) };
        File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("{} can't be written", path.display()))?;
        Ok(true)
    }
}

/// Says which secrets of the starting config the draft lacks.
pub fn remark_on_secrets(start: &Rewritten) {
    if !start.omitted.is_empty() {
        remark(format!("the draft has no password; set {}", start.omitted.join(" and ")));
    }
}

//! `unstale run`: the daemon.

use std::path::PathBuf;

/// The options of `unstale run`.
#[derive(clap::Args)]
pub struct Options {
    /// The config file
    #[arg(long, short, value_name = "FILE", default_value = "config.toml")]
    config: PathBuf,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    crate::supervisor::run(options.config).await
}

//! `unstale run`: the daemon.

use super::ConfigFile;

/// The options of `unstale run`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    crate::supervisor::run(options.file.config).await
}

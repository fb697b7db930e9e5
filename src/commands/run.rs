//! `unstale run`: the daemon.

use super::ConfigFile;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    crate::supervisor::run(options.file.config).await
}

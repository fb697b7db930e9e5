use super::{ConfigFile, logging};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let config = options.file.load()?;
    logging::start(&config.log);
    crate::daemon::run(config, options.file.config).await
}

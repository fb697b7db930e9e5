use anyhow::{Context, bail};
use serde_json::json;

use super::{ConfigFile, Output, terminal};
use crate::engine::Checkpoint;
use crate::jobs::check;
use crate::mysql::current_position;
use crate::redis::{Cache, Marks};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let config = options.file.load()?;
    let redis = Cache::new(&config.redis);
    let progress = terminal::progress("checking the servers");
    check::require(&config, &redis).await?;
    drop(progress);

    let position = current_position(&config.mysql).await.with_context(|| config.mysql.to_string())?;
    let checkpoint = Checkpoint { position: Some(position.clone()), ..Checkpoint::default() };
    let marks = Marks::new(&redis, &config.name);
    let claim = async {
        let found = marks.read().await?;
        if found.exists() {
            Ok(None)
        } else if !found.is_whole {
            Err(crate::redis::Error::Away("a node is away".into()))
        } else {
            marks.claim(&found, "", &checkpoint).await
        }
    };
    if claim.await.with_context(|| config.redis.to_string())?.is_none() {
        bail!(
            "{} already has a mark, and adopting would skip the changes since; `unstale run` resumes from it",
            config.redis
        );
    }
    options.output.print(
        &json!({ "position": position }),
        &format!("adopted the cache as of {position}; `unstale run` goes on from there"),
    );
    Ok(())
}

use anyhow::Context;
use serde_json::json;

use super::{ConfigFile, Output};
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
    let found = Marks::new(&redis, &config.name).read().await.with_context(|| config.redis.to_string())?;
    let (leader, position) = (found.leader().filter(|_| found.is_led()), found.checkpoint().seen);
    let shown = position.as_ref().map_or("none".into(), ToString::to_string);
    options.output.print(
        &json!({ "leader": leader, "position": position }),
        &format!("leader    {}\nposition  {shown}", leader.unwrap_or("none")),
    );
    Ok(())
}

//! How commands ask the servers. Unlike the daemon, they give up at once.

use std::rc::Rc;

use crate::config::{PipelineConfig, Problem, Problems};
use crate::mysql::Error;
use crate::pipeline::preflight;
use crate::redis::Cache;
use crate::rules::Bindings;

/// For a command that gives up at once: a wrong account is bad configuration, and the rest a failure.
pub fn blame(config: &PipelineConfig, error: Error) -> anyhow::Error {
    match error {
        Error::Misconfigured(problems) => problems.into(),
        Error::Denied { .. } => Problems::from(Problem::new(&config.mysql, error.to_string())).into(),
        _ => anyhow::Error::new(error).context(config.mysql.to_string()),
    }
}

/// For commands that need both servers now. Returns the shapes of the rules' keys.
pub async fn require(config: &PipelineConfig, cache: &Cache) -> anyhow::Result<Rc<Bindings>> {
    let bindings = Rc::default();
    let (mysql, redis) = tokio::join!(preflight::mysql(config, &bindings), preflight::redis(config, cache));
    Problems(
        [&mysql, &redis].into_iter().flatten().flat_map(|findings| findings.problems.0.clone()).collect(),
    )
    .into_result()?;
    mysql.and(redis)?;
    Ok(bindings)
}

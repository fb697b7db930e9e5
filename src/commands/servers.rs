//! How commands ask the servers. Unlike the daemon, they give up at once.

use std::collections::HashSet;
use std::rc::Rc;

use crate::change::RuleId;
use crate::config::{PipelineConfig, Problem, Problems};
use crate::mysql::Error;
use crate::pipeline::preflight;
use crate::redis::Cache;
use crate::rules::{Bindings, Owner};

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
    require_for_rules(config, cache, |_| true).await
}

/// The same, for a command that the problems of the other rules do not hinder.
pub async fn require_for_rules(
    config: &PipelineConfig,
    cache: &Cache,
    is_needed: impl Fn(RuleId) -> bool,
) -> anyhow::Result<Rc<Bindings>> {
    let bindings = Rc::default();
    let (mysql, redis) = tokio::join!(preflight::mysql(config, &bindings), preflight::redis(config, cache));
    let other_rules = config.rules.iter().filter(|(rule, _)| !is_needed(*rule));
    let other_places = other_rules.map(|(rule, _)| &config.places[&Owner::Rule(rule)]);
    let other_places =
        HashSet::<_>::from_iter(other_places.flat_map(|places| places.targets.iter().chain([&places.table])));
    let problems = [&mysql, &redis].into_iter().flatten().flat_map(|findings| &findings.problems.0);
    Problems(problems.filter(|problem| !other_places.contains(&problem.place)).cloned().collect())
        .into_result()?;
    mysql.and(redis)?;
    Ok(bindings)
}

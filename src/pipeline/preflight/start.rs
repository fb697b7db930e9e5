//! Holds the config against the servers before the first term, and before a reload.
//!
//! A first start refuses any problem. Once there is a mark, a cache depends on this daemon, so it refuses only
//! what stops every rule and will not pass.

use std::collections::HashSet;
use std::rc::Rc;

use super::{Unavailable, other_shapes, unavailable};
use crate::change::TemplateId;
use crate::config::{Findings, PipelineConfig, Problems};
use crate::pipeline::Pipeline;
use crate::pipeline::coverage::Coverage;
use crate::pipeline::preflight;
use crate::redis::{Cache, Marks};
use crate::rules::Bindings;
use crate::telemetry::Component;

/// Waits for servers that are away. Kafka is not waited for: the embedded queue stands in.
pub async fn check_servers(pipeline: &Pipeline) -> Result<(), Problems> {
    let config = &pipeline.config;
    let check_mysql = async || {
        pipeline.retry(Component::Mysql, async || preflight::mysql(config, &pipeline.bindings).await).await
    };
    let check_redis = async {
        judge(
            pipeline.retry(Component::Redis, async || preflight::redis(config, &pipeline.redis).await).await,
        )?;
        let read =
            async || pipeline.marks().read().await.map_err(|error| format!("{}: {error}", config.redis));
        Ok::<_, Problems>(pipeline.retry(Component::Redis, read).await)
    };
    let (findings, mark) = tokio::try_join!(async { Ok(check_mysql().await) }, check_redis)?;
    judge(if mark.exists() { without_survivable(pipeline, findings, check_mysql).await } else { findings })?;

    pipeline.sweeper.key_types.sample_rows().await;
    let check_shapes =
        async || other_shapes_of_new_templates(config, &pipeline.redis, &pipeline.bindings).await;
    judge(pipeline.retry(Component::Redis, check_shapes).await)
}

/// Waits out a failover, and logs the problems that only some rules have.
async fn without_survivable(
    pipeline: &Pipeline,
    mut findings: Findings,
    check_mysql: impl AsyncFn() -> Findings,
) -> Findings {
    let mut attempts = pipeline.attempts(Component::Mysql);
    while findings.may_be_failover {
        attempts.failed(&findings.problems).await;
        findings = check_mysql().await;
    }
    attempts.succeeded();

    let server = pipeline.config.mysql.to_string();
    let (of_server, of_rules): (Vec<_>, Vec<_>) =
        findings.problems.0.into_iter().partition(|problem| problem.place == server);
    for problem in of_rules {
        tracing::error!(place = problem.place, why = problem.message, "going on with the other rules");
    }
    Findings { problems: Problems(of_server), ..findings }
}

/// For a config that is to replace a running one. It fails on any problem, and asks once.
pub async fn check_for_reload(pipeline: &Pipeline) -> Result<Result<(), Problems>, Unavailable> {
    let Pipeline { config, bindings, redis, .. } = pipeline;
    let (mut findings, of_redis) =
        tokio::try_join!(preflight::mysql(config, bindings), preflight::redis(config, redis))?;
    findings.merge(of_redis);
    if findings.problems.0.is_empty() {
        findings.merge(other_shapes_of_new_templates(config, redis, bindings).await?);
        pipeline.sweeper.key_types.sample_rows().await;
    }
    Ok(judge(findings))
}

/// Looks for keys of other shapes under the templates that the mark has not vouched for: all, if there is none.
async fn other_shapes_of_new_templates(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
) -> Result<Findings, Unavailable> {
    let mark =
        Marks::new(cache, &config.name).read().await.map_err(|error| unavailable(&config.redis, error))?;
    let new = Coverage::of(config, bindings).missing_from(&Coverage::recorded_in(&mark));
    let key = |id: &TemplateId| (id.rule, config.rules.rules[id.rule].targets[id.target].key.text());
    let new = HashSet::<_>::from_iter(new.iter().map(key));
    other_shapes(config, cache, bindings, |rule, key| !mark.exists() || new.contains(&(rule, key.text())))
        .await
}

/// Logs the warnings, and fails on the problems.
fn judge(findings: Findings) -> Result<(), Problems> {
    for warning in &findings.warnings.0 {
        tracing::warn!(place = warning.place, "{}", warning.message);
    }
    findings.problems.into_result()
}

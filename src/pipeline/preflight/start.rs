//! Checks the config against the servers before the first term, and before a reload.
//!
//! A first start refuses any problem. Once there is a mark, a cache depends on this daemon, so it refuses only
//! what stops every rule and will not pass.

use super::{Unavailable, unavailable};
use crate::config::{Findings, PipelineConfig, Problems};
use crate::pipeline::{Pipeline, preflight};
use crate::telemetry::Component;

/// Waits for servers that are unavailable. Kafka is not waited for: the embedded queue stands in.
pub async fn check_servers(pipeline: &Pipeline) -> Result<(), Problems> {
    let config = &pipeline.config;
    let check_mysql = async || {
        pipeline.retry(Component::Mysql, async || preflight::mysql(config, &pipeline.bindings).await).await
    };
    let check_redis = async {
        let check = async || preflight::usable_redis(config, &pipeline.redis).await;
        judge(config, pipeline.retry(Component::Redis, check).await)?;
        let read =
            async || pipeline.marks().read().await.map_err(|error| format!("{}: {error}", config.redis));
        let mark = pipeline.retry(Component::Redis, read).await;
        if !mark.exists() {
            let check = async || preflight::redis(config, &pipeline.redis).await;
            judge(config, pipeline.retry(Component::Redis, check).await)?;
        }
        Ok::<_, Problems>(mark)
    };
    let (findings, mark) = tokio::try_join!(async { Ok(check_mysql().await) }, check_redis)?;
    judge(
        config,
        if mark.exists() { without_survivable(pipeline, findings, check_mysql).await } else { findings },
    )?;

    pipeline.sweeper.key_types.sample_rows().await;
    let check_shapes = async || pipeline.shape_guard.check_new_templates(pipeline, &mark).await;
    let mut findings = pipeline.retry(Component::Redis, check_shapes).await;
    if mark.exists() {
        for problem in findings.problems.0.drain(..) {
            tracing::error!(place = problem.place, why = problem.message, "its sweeps will be held back");
        }
    }
    judge(config, findings)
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
        let mark = pipeline.marks().read().await.map_err(|error| unavailable(&config.redis, error))?;
        findings.merge(pipeline.shape_guard.check_new_templates(pipeline, &mark).await?);
        pipeline.sweeper.key_types.sample_rows().await;
    }
    Ok(judge(config, findings))
}

/// Logs the warnings, and fails on the problems.
fn judge(config: &PipelineConfig, mut findings: Findings) -> Result<(), Problems> {
    config.name_rules_in(&mut findings.warnings);
    config.name_rules_in(&mut findings.problems);
    for warning in &findings.warnings.0 {
        tracing::warn!(place = warning.place, "{}", warning.message);
    }
    findings.problems.into_result()
}

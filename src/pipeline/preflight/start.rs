//! Checks the config against the servers before the first term, and before a reload.
//!
//! A first start refuses any problem. Once there is a mark, a cache depends on this daemon, so it refuses only
//! what stops every rule and will not pass. So does a reload that changes no rule.

use super::{Unavailable, unavailable};
use crate::config::{Findings, PipelineConfig, Problems};
use crate::pipeline::{Pipeline, preflight};
use crate::redis::MarkSnapshot;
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
    let findings = pipeline.retry(Component::Redis, check_shapes).await;
    judge(config, if mark.exists() { with_sweeps_held_back(findings) } else { findings })
}

/// Logs the problems with other keys under a template, in place of failing on them.
fn with_sweeps_held_back(mut findings: Findings) -> Findings {
    for problem in findings.problems.0.drain(..) {
        tracing::error!(place = problem.place, why = problem.message, "its sweeps will be held back");
    }
    findings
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
    without_problems_of_rules(&pipeline.config, findings)
}

/// Logs them instead, unless the server has a problem too.
fn without_problems_of_rules(config: &PipelineConfig, findings: Findings) -> Findings {
    let server = config.mysql.to_string();
    let (of_server, of_rules): (Vec<_>, Vec<_>) =
        findings.problems.0.into_iter().partition(|problem| problem.place == server);
    for problem in of_rules.iter().filter(|_| of_server.is_empty()) {
        tracing::error!(place = problem.place, why = problem.message, "going on with the other rules");
    }
    Findings { problems: Problems(of_server), ..findings }
}

/// For a config that is to replace the `running` one, or to start beside other pairs. It asks once.
pub async fn check_for_reload(
    pipeline: &Pipeline,
    running: Option<&PipelineConfig>,
) -> Result<Result<(), Problems>, Unavailable> {
    let Pipeline { config, bindings, redis, .. } = pipeline;
    let (mut findings, mut of_redis) =
        tokio::try_join!(preflight::mysql(config, bindings), preflight::usable_redis(config, redis))?;
    let mut mark = None;
    if of_redis.problems.0.is_empty() {
        mark = Some(pipeline.marks().read().await.map_err(|error| unavailable(&config.redis, error))?);
    }
    // Refusing the same rules would mend nothing, and would keep out new certificates.
    let is_like_restart = running.is_some_and(|running| running.has_same_work(config))
        && mark.as_ref().is_some_and(MarkSnapshot::exists);
    if is_like_restart {
        findings = without_problems_of_rules(config, findings);
    } else {
        of_redis = preflight::redis(config, redis).await?;
    }
    findings.merge(of_redis);
    if findings.problems.0.is_empty() {
        let mark = mark.ok_or_else(|| unavailable(&config.redis, "its answers have changed"))?;
        let of_shapes = pipeline.shape_guard.check_new_templates(pipeline, &mark).await?;
        findings.merge(if is_like_restart { with_sweeps_held_back(of_shapes) } else { of_shapes });
        pipeline.sweeper.key_types.sample_rows().await;
    }
    // A config that is refused is checked again and again.
    if !findings.problems.0.is_empty() {
        findings.warnings.0.clear();
    }
    Ok(judge(config, findings))
}

/// Logs the warnings, and fails on the problems.
fn judge(config: &PipelineConfig, mut findings: Findings) -> Result<(), Problems> {
    for found in [&mut findings.warnings, &mut findings.problems] {
        PipelineConfig::name_rules_in(std::slice::from_ref(config), found);
    }
    for warning in &findings.warnings.0 {
        tracing::warn!(place = warning.place, "{}", warning.message);
    }
    findings.problems.into_result()
}

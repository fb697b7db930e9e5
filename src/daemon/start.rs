//! Holds the config against the servers before the first term.
//!
//! A first start refuses any problem. Once there is a mark, a cache depends on this daemon, so it refuses only
//! what stops every rule and will not pass.

use super::{Daemon, judge};
use crate::config::{Findings, Problems};
use crate::http::Part;
use crate::jobs::check;

/// Waits for servers that are away. Kafka is not waited for: the embedded queue stands in.
pub async fn check_servers(daemon: &Daemon) -> Result<(), Problems> {
    let config = &daemon.config;
    let check_mysql =
        async || daemon.retry(Part::Mysql, async || check::mysql(config, &daemon.bindings).await).await;
    let check_redis = async {
        judge(daemon.retry(Part::Redis, async || check::redis(config, &daemon.redis).await).await)?;
        let read = async || daemon.marks().read().await.map_err(|error| format!("{}: {error}", config.redis));
        Ok::<_, Problems>(daemon.retry(Part::Redis, read).await)
    };
    let (findings, mark) = tokio::try_join!(async { Ok(check_mysql().await) }, check_redis)?;
    judge(if mark.exists() { without_survivable(daemon, findings, check_mysql).await } else { findings })?;

    daemon.sweeper.key_types.sample_rows().await;
    let check_shapes =
        async || check::mark::other_shapes_of_new_templates(config, &daemon.redis, &daemon.bindings).await;
    judge(daemon.retry(Part::Redis, check_shapes).await)
}

/// Waits out a failover, and logs the problems that only some rules have.
async fn without_survivable(
    daemon: &Daemon,
    mut findings: Findings,
    check_mysql: impl AsyncFn() -> Findings,
) -> Findings {
    let mut attempts = daemon.attempts(Part::Mysql);
    while findings.may_be_failover {
        attempts.failed(&findings.problems).await;
        findings = check_mysql().await;
    }
    attempts.succeeded();

    let server = daemon.config.mysql.to_string();
    let (of_server, of_rules): (Vec<_>, Vec<_>) =
        findings.problems.0.into_iter().partition(|problem| problem.place == server);
    for problem in of_rules {
        tracing::error!(place = problem.place, why = problem.message, "going on with the other rules");
    }
    Findings { problems: Problems(of_server), ..findings }
}

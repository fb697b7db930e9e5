//! What `check` asks beyond what a start needs: of the log, of Redis's rights and of its eviction policy.

use std::time::Duration;

use humantime::format_duration;

use crate::config::{Findings, PipelineConfig};
use crate::mysql::{self, Retention, Session};
use crate::pipeline::preflight;
use crate::redis::{self, Cache, MarkSnapshot, Need};
use crate::rules::TargetKind;

/// An outage that starts at night should not outlast the log.
const SHORT_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

pub async fn log(
    config: &PipelineConfig,
    session: &mut Session,
    mark: Option<&MarkSnapshot>,
) -> Result<Findings, mysql::Error> {
    let (mut findings, place) = (Findings::default(), &config.mysql);
    let longest_delay = config.rules.delays().pop_last().unwrap_or_default();
    let keeps =
        |time| format!("the log is kept for {}", format_duration(time).to_string().replace("day", " day"));
    match session.retention().await? {
        Retention::RdsDefault => findings.warnings.add(
            place,
            "RDS keeps no log, so any pause of the daemon may end in a sweep; \
             CALL mysql.rds_set_configuration('binlog retention hours', 72)",
        ),
        Retention::For(time) if time < SHORT_RETENTION.max(longest_delay * 2) => findings.warnings.add(
            place,
            format!(
                "{}, and a daemon that is down for longer has to sweep; \
                 raise the retention, as with SET GLOBAL binlog_expire_logs_seconds = 259200",
                keeps(time)
            ),
        ),
        Retention::For(time) => findings
            .advice
            .add(place, format!("{}: the daemon can be down that long without a sweep", keeps(time))),
        Retention::Forever => findings.advice.add(place, "the log is kept until it is purged by hand"),
    }
    if let Some(suspicion) = session.unlogged_writes().await? {
        findings.problems.add(place, suspicion);
    }
    if let Some(position) = mark.and_then(|mark| mark.checkpoint().position)
        && position.file.server == session.log_end().await?.server
        && !session.has_log_file(&position.file.name).await?
    {
        findings.warnings.add(
            place,
            format!(
                "the mark is at {position}, which the log no longer has, so the next start sweeps every rule; \
                 `unstale sweep --dry-run` counts the keys"
            ),
        );
    }
    Ok(findings)
}

pub async fn commands(config: &PipelineConfig, cache: &Cache) -> Result<Findings, redis::Error> {
    let required = [
        (Need::Mark, true, "the mark needs"),
        (
            Need::Hashes,
            config.rules.has_target(|kind| matches!(kind, TargetKind::Hash(_))),
            "`hash` targets need",
        ),
        (Need::Tags, config.rules.has_target(|kind| matches!(kind, TargetKind::Tag)), "`tag` targets need"),
        (
            Need::Streams,
            config.rules.has_target(|kind| matches!(kind, TargetKind::Stream(_))),
            "`stream` targets need",
        ),
        (Need::Values, config.rules.has_target(TargetKind::is_value), "keys with a `value` need"),
        (Need::Filters, !config.rules.blooms.is_empty(), "filters need"),
        (Need::Cluster, cache.redis.map().await?.is_cluster(), "sweeps of a Cluster need"),
    ];
    let helpful = [
        (Need::Identity, "the daemon replays from its mark after every reconnect"),
        (Need::Barriers, "`sync` takes up to a second, and `bloom rebuild` does not work"),
    ];
    let mut findings = Findings::default();
    for (need, _, who) in required.into_iter().filter(|(_, is_needed, _)| *is_needed) {
        let missing = cache.missing_commands(&config.name, need).await?.join(" ");
        if !missing.is_empty() {
            findings.problems.add(
                &config.redis,
                format!("{who} commands that are refused; allow {missing} with ACL SETUSER"),
            );
        }
    }
    for (need, harm) in helpful {
        let missing = cache.missing_commands(&config.name, need).await?.join(" ");
        if !missing.is_empty() {
            findings.warnings.add(
                &config.redis,
                format!("commands are refused, so {harm}; allow {missing} with ACL SETUSER"),
            );
        }
    }
    Ok(findings)
}

pub async fn eviction(config: &PipelineConfig, cache: &Cache) -> Result<Findings, redis::Error> {
    let (mut findings, place) = (Findings::default(), &config.redis);
    if let Some(why) = preflight::evictable_tags(config, cache).await? {
        findings.problems.add(place, why);
        return Ok(findings);
    }
    let Some(eviction) = cache.eviction().await? else {
        findings
            .advice
            .add(place, "the eviction policy is not shown; a volatile-* one spares the daemon's own keys");
        return Ok(findings);
    };
    let policy = format!("maxmemory-policy is {}", eviction.policy.escape_debug());
    let (has_tags, has_filters) =
        (config.rules.has_target(|kind| matches!(kind, TargetKind::Tag)), !config.rules.blooms.is_empty());
    const FIX: &str = "use volatile-lru, and give cached keys a TTL";
    match eviction.policy.split('-').next() {
        _ if !eviction.has_limit => findings.advice.add(place, format!("{policy}, and with no maxmemory nothing is evicted")),
        Some("allkeys") if has_filters => findings.warnings.add(
            place,
            format!("{policy}, so a filter can be evicted, and says `maybe` until it is rebuilt; {FIX}"),
        ),
        Some("allkeys") => findings.advice.add(
            place,
            format!("{policy}, so the mark can be evicted while no daemon runs, and the next start sweeps; {FIX}"),
        ),
        Some("volatile") if has_tags => findings.advice.add(
            place,
            format!("{policy}, so a tag's set with a TTL can be evicted before the keys that it lists; give it none"),
        ),
        Some("volatile") => findings.advice.add(place, format!("{policy}, which spares the daemon's own keys")),
        _ => findings.advice.add(place, format!("{policy}: a full Redis refuses readers' fills, and deletes go on")),
    }
    Ok(findings)
}

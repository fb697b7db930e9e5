//! Checks a config against the server's part in replication.

use std::time::Duration;

use tokio::time::timeout;

use crate::config::{Findings, PipelineConfig, Problem};
use crate::mysql::{Error, Replication, Session};
use crate::pipeline::bloom::grants::hidden_tables;
use crate::rules::Owner;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);

/// Why the server can't show that a row is absent, if it can't.
pub fn no_primary(replication: &Replication) -> Option<&'static str> {
    if !replication.applies_others_writes {
        None
    } else if replication.group.is_some() && !replication.is_read_only {
        Some(
            "this is one of several primaries, so a filter would call rows absent that another already has; \
             use a single primary, or remove [[bloom]]",
        )
    } else {
        Some(
            "this is a replica, so a filter would call rows absent that the primary already has; \
             tail the primary, or remove [[bloom]]",
        )
    }
}

/// What keeps each filter from being trusted on this server.
pub(super) async fn filters(config: &PipelineConfig, session: &mut Session) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let place = |id| &config.places[&Owner::Bloom(id)].table;
    if !config.rules.blooms.is_empty()
        && let Some(why) = no_primary(&session.probe().await?.replication)
    {
        findings.problems.add(place(0), format!("{}: {why}", config.mysql));
    }
    for (id, bloom) in config.rules.blooms.iter().enumerate() {
        findings
            .problems
            .0
            .extend(hidden_tables(session, bloom).await?.map(|why| Problem::new(place(id), why)));
    }
    Ok(findings)
}

/// A warning, if some of the replicas that are connected to the tailed server are not in the config.
pub async fn unlisted_replicas(config: &PipelineConfig, connected: &[Option<String>]) -> Option<Problem> {
    let mut unlisted = connected.to_vec();
    for replica in &config.mysql.replicas {
        if unlisted.is_empty() {
            break;
        }
        let Ok(Ok(session)) = timeout(CONNECT_LIMIT, Session::open(replica)).await else { continue };
        let place =
            unlisted.iter().position(|known| known.as_ref().is_none_or(|id| id == session.identity()));
        place.map(|place| unlisted.remove(place));
    }
    let names = Vec::from_iter(unlisted.iter().flatten().map(|id| id.escape_debug().to_string()));
    let which = match unlisted.len() {
        0 => return None,
        count if names.is_empty() => format!("{count}, counting other programs that read the log"),
        _ => names.join(", "),
    };
    let message = format!(
        "replicas are connected that are not listed ({which}); if readers fill the cache from one, a lag \
         longer than the delay leaves keys stale, so add its URL to `replicas` under [mysql]"
    );
    Some(Problem::new(&config.mysql, message))
}

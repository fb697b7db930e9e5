//! Checks a config against replication: the tailed server's own, and that of the replicas which readers use.

use crate::config::{Findings, PipelineConfig};
use crate::mysql::{Error, Session, Stall};
use crate::pipeline::preflight::replication::unlisted_replicas;
use crate::pipeline::preflight::{Unavailable, unavailable};
use crate::pipeline::visible::ReadServers;

/// Whether the tailed server gets its source's changes, and whether its own replicas are listed.
pub async fn inspect(config: &PipelineConfig, session: &mut Session) -> Result<Findings, Error> {
    let (mut findings, replication) = (Findings::default(), session.probe().await?.replication);
    match replication.stall {
        // A promoted replica may keep its channels.
        Some(Stall::Stopped) if !replication.is_read_only => findings.warnings.add(
            &config.mysql,
            "replication is set up and stopped; unless this server has been promoted, its log lacks the \
             primary's changes, so START REPLICA",
        ),
        Some(stall) => findings.problems.add(&config.mysql, stall.explain()),
        None => {}
    }
    findings.warnings.0.extend(unlisted_replicas(config, &session.connected_replicas().await?).await);
    Ok(findings)
}

/// A replica that is unavailable holds second deletes back, which the daemon shows; it does not stop it.
pub async fn listed_replicas(config: &PipelineConfig) -> Result<Findings, Unavailable> {
    let (servers, mut findings) = (ReadServers::new(config), Findings::default());
    let committed = servers.wait_for_primary().await.ok().flatten();
    for (replica, place) in servers.replicas.iter().zip(&config.mysql.replicas) {
        let Some(committed) = &committed else { break };
        match replica.with(async |session| session.has_applied(committed).await).await {
            Err(error @ (Error::Denied { .. } | Error::Failed(_))) => {
                findings.problems.add(place, error.to_string())
            }
            Err(error) => return Err(unavailable(place, error)),
            Ok(_) => {}
        }
    }
    Ok(findings)
}

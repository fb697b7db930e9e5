//! Whose mark it is. A daemon may take over the mark of its own MySQL server, or of one that its server
//! has succeeded in a failover or a move. The mark of an unrelated server belongs to another daemon that
//! has the same `name`.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::change::SourceState;
use crate::config::{PipelineConfig, Problem};
use crate::engine::Checkpoint;
use crate::mysql::{self, Probe, Session, Stall, identity_fits};
use crate::redis::MarkSnapshot;

/// A leader that passed a barrier this recently is in touch with its server.
const RECENT: Duration = Duration::from_secs(2);
const GREETING_LIMIT: Duration = Duration::from_millis(500);

/// How a daemon's MySQL server relates to the one that a mark is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It is the same server, or one of them replicates from the other, or the mark names none yet.
    Related,
    /// It was a replica of the marked server and no longer is: either its successor, or a clone.
    FormerReplica {
        /// Whether the marked server has transactions that it lacks.
        has_diverged: bool,
    },
    /// Nothing ties them together, and the marked server may be gone.
    Unknown,
    /// Nothing ties them together, and the marked server is still in service.
    Stranger,
}

/// The server that a mark is about, if it names one.
pub fn marked_server(checkpoint: &Checkpoint) -> Option<SourceState> {
    let position = checkpoint.seen.as_ref().or(checkpoint.position.as_ref());
    let of_position =
        position.map(|at| SourceState { server: at.file.server.clone(), ..SourceState::default() });
    checkpoint.source.as_deref().cloned().or(of_position)
}

/// Asks only the daemon's own server. Also returns that server's state.
pub async fn relation(
    session: &mut Session,
    mark: &MarkSnapshot,
) -> Result<(Relation, SourceState), mysql::Error> {
    let checkpoint = mark.checkpoint();
    let Probe { state: ours, replication, .. } = session.probe().await?;
    let Some(theirs) = marked_server(&checkpoint) else { return Ok((Relation::Related, ours)) };
    if identity_fits(&theirs.server, &ours.server) || (theirs.group.is_some() && theirs.group == ours.group) {
        return Ok((Relation::Related, ours));
    }

    let position = checkpoint.position.as_ref();
    let has_history = match position {
        Some(position) => session.has_history_of(position).await?,
        None => false,
    };
    let relation = if has_history || theirs.replicates_with(&ours) {
        let is_replica = replication.applies_others_writes && replication.stall != Some(Stall::Stopped);
        if is_replica
            || theirs.is_replica
            || session.connected_replicas().await?.contains(&Some(theirs.server))
        {
            Relation::Related
        } else {
            let has_gtids =
                position.and_then(|at| at.gtids.as_deref()).is_some_and(|gtids| !gtids.is_empty());
            Relation::FormerReplica { has_diverged: has_gtids && !has_history }
        }
    } else {
        let lag = checkpoint.applied_ms.map(|at| mark.now().saturating_sub(Duration::from_millis(at)));
        let is_in_service = mark.is_led() && lag.is_some_and(|lag| lag < RECENT);
        if is_in_service { Relation::Stranger } else { Relation::Unknown }
    };
    Ok((relation, ours))
}

impl Relation {
    /// Whether it takes the marked server itself to tell a successor from a stranger.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unknown | Self::FormerReplica { has_diverged: true })
    }
}

/// Settles an open relation: the marked server is a stranger if a server greets at its address, unless this
/// daemon's server has that address now.
///
/// It opens a connection and sends nothing, since the address comes from Redis. MySQL counts that against
/// the host, so ask only once.
pub async fn settle(relation: Relation, config: &PipelineConfig, theirs: &SourceState) -> Relation {
    let greeting = async { TcpStream::connect(&theirs.address).await?.peek(&mut [0]).await };
    let is_stranger = relation.is_open()
        && theirs.address != config.mysql.address()
        && matches!(timeout(GREETING_LIMIT, greeting).await, Ok(Ok(1)));
    if is_stranger { Relation::Stranger } else { relation }
}

/// The problem, if the mark belongs to the daemon of another server. For a command, which asks once.
pub async fn foreign_mark(
    config: &PipelineConfig,
    session: &mut Session,
    mark: &MarkSnapshot,
) -> Result<Option<Problem>, mysql::Error> {
    let Some(theirs) = marked_server(&mark.checkpoint()) else { return Ok(None) };
    let (relation, _) = relation(session, mark).await?;
    let is_foreign = settle(relation, config, &theirs).await == Relation::Stranger;
    Ok(is_foreign.then(|| Problem::new(&config.redis, explain(config, &theirs))))
}

/// The cause and the fix, for a mark that belongs to the daemon of another server.
pub fn explain(config: &PipelineConfig, theirs: &SourceState) -> String {
    let address = if theirs.address.is_empty() { String::new() } else { format!(" at {}", theirs.address) };
    format!(
        "the mark under the name `{}` is that of a daemon which tails another MySQL server ({}{}); \
         give this one a `name` of its own, or, if this server replaces that one, stop that daemon and run \
         `unstale adopt --replace`, then `unstale sweep`",
        config.name,
        theirs.server.escape_debug(),
        address.escape_debug()
    )
}

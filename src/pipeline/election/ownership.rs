//! Whose mark it is. A daemon may take over the mark of its own MySQL server, or of one that its server
//! has succeeded in a failover or a move. The mark of an unrelated server belongs to another daemon that
//! has the same `name`.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::change::SourceState;
use crate::config::{PipelineConfig, Problem};
use crate::engine::Checkpoint;
use crate::mysql::{self, Session, identity_fits};
use crate::redis::MarkSnapshot;

/// A leader that passed a barrier this recently is in touch with its server.
const RECENT: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_millis(500);

/// How a daemon's MySQL server relates to the one that a mark is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It is the same server, or one of them replicates from the other, or the mark names none yet.
    Related,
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
    let (checkpoint, ours) = (mark.checkpoint(), session.probe().await?.state);
    let Some(theirs) = marked_server(&checkpoint) else { return Ok((Relation::Related, ours)) };
    let mut is_related = identity_fits(&theirs.server, &ours.server) || theirs.replicates_with(&ours);
    if let Some(position) = checkpoint.position.as_ref().filter(|_| !is_related) {
        is_related = session.has_history_of(position).await?;
    }

    let lag = checkpoint.applied_ms.map(|at| mark.now().saturating_sub(Duration::from_millis(at)));
    let is_in_service = mark.is_led() && lag.is_some_and(|lag| lag < RECENT);
    let relation = match (is_related, is_in_service) {
        (true, _) => Relation::Related,
        (false, true) => Relation::Stranger,
        (false, false) => Relation::Unknown,
    };
    Ok((relation, ours))
}

/// Settles [`Relation::Unknown`]: a server at the marked address has replaced the marked one, and so has
/// any other, once nothing answers there.
///
/// It opens a connection and sends nothing. MySQL counts that against the host, so ask only once.
pub async fn is_still_in_service(theirs: &SourceState, ours: &SourceState) -> bool {
    let greets = async {
        let stream = TcpStream::connect(&theirs.address).await?;
        stream.peek(&mut [0]).await
    };
    theirs.address != ours.address && matches!(timeout(ANSWER_LIMIT, greets).await, Ok(Ok(1)))
}

/// The problem, if the mark belongs to the daemon of another server. For a command, which asks once.
pub async fn foreign_mark(
    config: &PipelineConfig,
    session: &mut Session,
    mark: &MarkSnapshot,
) -> Result<Option<Problem>, mysql::Error> {
    let Some(theirs) = marked_server(&mark.checkpoint()) else { return Ok(None) };
    let is_foreign = match relation(session, mark).await? {
        (Relation::Related, _) => false,
        (Relation::Unknown, ours) => is_still_in_service(&theirs, &ours).await,
        (Relation::Stranger, _) => true,
    };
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

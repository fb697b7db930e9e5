//! What a daemon that does not lead makes of the mark: whether it may take it, and whether the leader is
//! doing its work meanwhile.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::change::SourceState;
use crate::mysql::{Reconnecting, identity_fits};
use crate::pipeline::Pipeline;
use crate::pipeline::coverage;
use crate::pipeline::election::ownership::{self, Relation};
use crate::redis::MarkSnapshot;
use crate::telemetry::{Component, Fault};

const COMPARE_INTERVAL: Duration = Duration::from_secs(3);
/// A takeover does not wait long for MySQL. An idle MariaDB needs a second, until its next heartbeat, to
/// show that it has another server's history.
const COMPARE_LIMIT: Duration = Duration::from_secs(2);

/// Lasts until the daemon leads.
pub struct Standby<'a> {
    pipeline: &'a Pipeline,
    mysql: Reconnecting,
    /// The last comparison of the marked server with this daemon's.
    comparison: Option<Comparison>,
    asked_at: Option<Instant>,
    stranger_fault: Fault,
    /// A hash of what the mark said of the leader's rules when they were compared with this daemon's.
    rules_compared: Option<u64>,
    rules_fault: Fault,
}

/// How the marked server and this daemon's were found to relate.
struct Comparison {
    theirs: SourceState,
    ours: SourceState,
    relation: Relation,
}

impl<'a> Standby<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self {
            pipeline,
            mysql: Reconnecting::new(&pipeline.config.mysql),
            comparison: None,
            asked_at: None,
            stranger_fault: pipeline.status.health.fault(Component::Rules),
            rules_compared: None,
            rules_fault: pipeline.status.health.fault(Component::Rules),
        }
    }

    /// For a mark that another daemon is writing.
    pub async fn observe(&mut self, mark: &MarkSnapshot) {
        if self.is_comparison_due() {
            self.compare_servers(mark).await;
        }
        let rules = (
            mark.term(),
            mark.summary().is_empty(),
            mark.recorded_rules(),
            coverage::shows_fault_of_rules(mark),
        );
        let rules = BuildHasherDefault::<DefaultHasher>::default().hash_one(rules);
        if self.is_stranger() {
            self.rules_fault.clear();
            self.rules_compared = None;
        } else if self.rules_compared.replace(rules) != Some(rules) {
            self.rules_fault.set(coverage::unserved(&self.pipeline.config, mark));
        }
    }

    /// For a mark that is free. A stranger leaves a missing mark alone too, since its owner writes it again.
    pub async fn may_take(&mut self, mark: &MarkSnapshot) -> bool {
        let Some(marked) = ownership::marked_server(&mark.checkpoint()) else { return !self.is_stranger() };
        // A replica may have been detached since the last comparison.
        let is_settled = self.comparison.as_ref().is_some_and(|known| {
            known.theirs.server == marked.server
                && (known.relation == Relation::Stranger || known.ours.server == marked.server)
        });
        if !is_settled || self.is_comparison_due() {
            self.compare_servers(mark).await;
        }
        let Some(comparison) = self.comparison.as_mut().filter(|known| known.theirs.server == marked.server)
        else {
            // MySQL does not answer, so its address has to do.
            return marked.address == self.pipeline.config.mysql.address();
        };
        comparison.relation =
            ownership::settle(comparison.relation, &self.pipeline.config, &comparison.theirs).await;
        self.show();
        !self.is_stranger()
    }

    /// Whether the marked server is this daemon's, or one that it has replicated with. `None` if MySQL has
    /// not answered.
    pub fn is_related(&self, mark: &MarkSnapshot) -> Option<bool> {
        let Some(marked) = ownership::marked_server(&mark.checkpoint()) else { return Some(true) };
        let known = self.comparison.as_ref().filter(|known| known.theirs.server == marked.server)?;
        Some(matches!(known.relation, Relation::Related | Relation::FormerReplica { .. }))
    }

    fn is_comparison_due(&self) -> bool {
        self.asked_at.is_none_or(|at| at.elapsed() > COMPARE_INTERVAL)
    }

    fn is_stranger(&self) -> bool {
        self.stranger().is_some()
    }

    /// The marked server, if it is a stranger.
    fn stranger(&self) -> Option<&SourceState> {
        self.comparison
            .as_ref()
            .filter(|known| known.relation == Relation::Stranger)
            .map(|known| &known.theirs)
    }

    async fn compare_servers(&mut self, mark: &MarkSnapshot) {
        let Some(theirs) = ownership::marked_server(&mark.checkpoint()) else { return };
        self.asked_at = Some(Instant::now());
        let ask = self.mysql.with(async |session| ownership::relation(session, mark).await);
        let Ok(Ok((mut relation, ours))) = timeout(COMPARE_LIMIT, ask).await else { return };
        // A daemon that restarts leaves its mark free for a moment, and its server is no less in service.
        if let Some(before) = self.comparison.as_ref().filter(|_| relation.is_open())
            && identity_fits(&before.theirs.server, &theirs.server)
            && before.ours.server == ours.server
        {
            relation = match (before.relation, relation) {
                (Relation::Stranger, _) => Relation::Stranger,
                // Whatever tied the two together is gone.
                (Relation::Related, Relation::Unknown) => Relation::FormerReplica { has_diverged: false },
                (before, Relation::Unknown) => before,
                (_, now) => now,
            };
        }
        self.comparison = Some(Comparison { theirs, ours, relation });
        self.show();
    }

    fn show(&mut self) {
        let why = self.stranger().map(|theirs| ownership::explain(&self.pipeline.config, theirs));
        self.stranger_fault.set(why);
    }
}

//! Finds the log's end for each barrier, and notices on the way what the log does not show: replication
//! that has stopped, transactions that were not logged, and a new time zone.
//!
//! While the log is known to lack changes it gives no end, so no barrier passes and a fault shows.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::promotion::Promotion;
use super::restores::Restores;
use super::time_zone::{self, ZonedTemplates};
use crate::change::{Gtids, LogEnd, Position, SourceState};
use crate::mysql::{Error, Probe, Reconnecting, Session, may_have_moved, unlogged_replica};
use crate::pipeline::Pipeline;
use crate::pipeline::preflight::replication::no_primary;
use crate::telemetry::{Component, Fault};

const POLL: Duration = Duration::from_millis(10);
const PEERS_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PEERS: usize = 64;
/// How long after a reset of the log the reader's GTIDs can't be relied on. At first they are those of the
/// old log, and then they include whatever a restore set before the reader started again.
const AFTER_RESET: Duration = Duration::from_secs(5);

/// The log's end, and what has happened to the server since the last report.
pub struct SourceReport {
    pub end: LogEnd,
    /// Whether no other server can have a commit that this one lacks.
    pub is_of_primary: bool,
    pub state: SourceState,
    /// Whether writes have been made that the log lacks.
    pub has_unlogged_writes: bool,
    /// If the time zone has changed, the templates and filters that depend on it.
    pub time_zone_change: Option<ZonedTemplates>,
}

/// Watches the tailed server for one term.
pub struct SourceWatch<'a> {
    pipeline: &'a Pipeline,
    session: Reconnecting,
    /// How far the log has been read.
    edge: RefCell<Option<Position>>,
    history: Mutex<History>,
}

/// What earlier probes have found.
struct History {
    /// As last reported, in this term or an earlier one.
    reported: Option<SourceState>,
    promotion: Promotion,
    peers_read_at: Option<Instant>,
    restores: Restores,
    last_end: Option<LogEnd>,
    reset_at: Option<Instant>,
    filter_fault: Fault,
}

impl<'a> SourceWatch<'a> {
    /// `marked` is what the mark says of the server.
    pub fn new(pipeline: &'a Pipeline, marked: Option<SourceState>) -> Self {
        let history = History {
            reported: marked,
            promotion: Promotion::default(),
            peers_read_at: None,
            restores: Restores::default(),
            last_end: None,
            reset_at: None,
            filter_fault: pipeline.status.health.fault(Component::Filters),
        };
        Self {
            pipeline,
            session: Reconnecting::new(&pipeline.config.mysql),
            edge: RefCell::default(),
            history: Mutex::new(history),
        }
    }

    pub fn note_edge(&self, edge: Option<&Position>) {
        self.edge.replace(edge.cloned());
    }

    /// Tries until the server answers, and its log can be relied on.
    pub async fn report(&self) -> SourceReport {
        let look = async |session: &mut Session| self.look(session, &mut *self.history.lock().await).await;
        loop {
            match self.pipeline.ask(&self.session, look).await {
                Some(report) => return report,
                None => sleep(POLL).await,
            }
        }
    }

    /// `None` if it can't tell before more of the log has been read.
    async fn look(
        &self,
        session: &mut Session,
        history: &mut History,
    ) -> Result<Option<SourceReport>, Error> {
        let probe = session.probe().await?;
        self.pipeline.reached.send_replace(probe.end.server.clone());
        self.pipeline.catch_up.note_end(&probe.end);
        let is_of_primary = self.judge_for_filters(&probe, &mut history.filter_fault);
        history.note_end(&probe.end);

        let earlier =
            history.reported.clone().filter(|state| may_have_moved(&state.server, &probe.state.server));
        let was_replica = earlier.as_ref().is_some_and(|state| state.is_replica);
        if let Some(stall) = history.promotion.stall(session, &probe, was_replica).await? {
            return Err(Error::Unavailable(stall.explain().into()));
        }
        if probe.replication.applies_others_writes
            && let Some(setting) = session.replica_logging_off().await?
        {
            // With GTIDs, what it applies shows among the purged ones.
            if earlier.is_some() && session.own_and_applied_transactions().await?.is_none() {
                history.restores.require_sweep();
            }
            return Err(Error::Unavailable(unlogged_replica(setting)));
        }
        let has_gained = if history.restores.needs_sweep() {
            false
        } else {
            let follows_reset = history.reset_at.is_some_and(|at| at.elapsed() < AFTER_RESET);
            let Some(has_gained) = self.has_gained_unlogged(&probe, earlier.as_ref(), follows_reset) else {
                return Ok(None);
            };
            has_gained
        };
        history.restores.wait_for_end(session, has_gained).await?;

        let Probe { mut state, end, .. } = probe;
        let earlier_peers = earlier.into_iter().flat_map(|state| state.peers);
        if history.peers_read_at.is_none_or(|at| at.elapsed() > PEERS_INTERVAL) {
            state.peers.extend(session.connected_replicas().await?.into_iter().flatten());
            history.peers_read_at = Some(Instant::now());
        }
        // A replica disconnects just before it is promoted.
        state.peers.extend(earlier_peers.take(MAX_PEERS.saturating_sub(state.peers.len())));

        let time_zone_change = match &history.reported {
            Some(reported) if reported.time_zone != state.time_zone => {
                Some(time_zone::dependents(&self.pipeline.config).await?)
            }
            _ => None,
        };
        history.reported = Some(state.clone());
        let has_unlogged_writes = history.restores.take_sweep();
        Ok(Some(SourceReport { end, is_of_primary, state, has_unlogged_writes, time_zone_change }))
    }

    /// Returns whether filters may say `absent` on this server's word.
    fn judge_for_filters(&self, probe: &Probe, fault: &mut Fault) -> bool {
        // Writers may have gone to a new primary already.
        let read_only =
            probe.replication.is_read_only.then_some("it is read_only, so filters can't vouch for it");
        let why_not = no_primary(&probe.replication).or(read_only);
        let config = &self.pipeline.config;
        fault.set(
            why_not.filter(|_| !config.rules.blooms.is_empty()).map(|why| format!("{}: {why}", config.mysql)),
        );
        why_not.is_none()
    }

    /// Whether the server has gained transactions that its log never had. They look like those of a file
    /// that has just been purged, so this is `None` until the reader has caught up.
    fn has_gained_unlogged(
        &self,
        probe: &Probe,
        earlier: Option<&SourceState>,
        follows_reset: bool,
    ) -> Option<bool> {
        let mut explained = earlier.map(|state| state.purged.clone()).unwrap_or_default();
        if explained.contains(&probe.state.purged) {
            return Some(false);
        }
        if follows_reset {
            return Some(true);
        }
        let edge = self.edge.borrow();
        let edge = edge.as_ref().filter(|edge| edge.file.server == probe.end.server)?;
        match &edge.gtids {
            Some(read) => explained.extend(read),
            None if earlier.is_none() => return Some(false),
            None => {}
        }
        if explained.contains(&probe.state.purged) {
            return Some(false);
        }
        (edge.point() >= probe.end.point()).then_some(true)
    }
}

impl History {
    /// An end that has gone back shows a reset of the log. That empties `gtid_purged`, so a dump may then
    /// set it to the very GTIDs that it had before.
    fn note_end(&mut self, end: &LogEnd) {
        let before = self.last_end.replace(end.clone());
        if before.is_some_and(|before| before.server == end.server && end.point() < before.point()) {
            self.reset_at = Some(Instant::now());
            if let Some(reported) = &mut self.reported {
                reported.purged = Gtids::default();
            }
        }
    }
}

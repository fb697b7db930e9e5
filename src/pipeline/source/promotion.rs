//! Tells a replica whose replication has stopped from one that has been promoted and keeps its channels.

use std::time::Duration;

use tokio::time::Instant;

use crate::change::{Gtids, LogPoint};
use crate::mysql::{Error, Probe, Session, Stall};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Tracks whether a writable server whose replication does not run has become a primary.
#[derive(Default)]
pub struct Promotion {
    was_read_only: bool,
    /// Taken since the applier last worked, because its writes count among the row writes too.
    baseline: Option<Writes>,
    is_promoted: bool,
    warned_at: Option<Instant>,
}

/// How much a server had written at one moment.
struct Writes {
    progress: Progress,
    row_writes: u64,
}

/// What a server has committed.
enum Progress {
    Gtids {
        own: Gtids,
        applied: Gtids,
    },
    /// Without GTIDs, the log's end will do, once nothing is being applied.
    LogEnd(LogPoint),
}

impl Writes {
    /// `None` if the server's own writes can't be told from those that it applies.
    async fn read(session: &mut Session, probe: &Probe) -> Result<Option<Self>, Error> {
        let progress = match session.own_and_applied_transactions().await? {
            Some((own, applied)) => Progress::Gtids { own, applied },
            None if probe.replication.stall == Some(Stall::Stopped) => Progress::LogEnd(probe.end.point()),
            None => return Ok(None),
        };
        Ok(Some(Self { progress, row_writes: session.row_writes().await? }))
    }

    /// Whether clients have written rows since the baseline. The log alone can't say, since `ANALYZE TABLE`
    /// and `FLUSH PRIVILEGES` move it too. `None` if the applier or a restart has changed the count.
    fn has_client_writes_since(&self, baseline: &Self) -> Option<bool> {
        let has_committed = match (&baseline.progress, &self.progress) {
            (Progress::LogEnd(before), Progress::LogEnd(now)) => before != now,
            (
                Progress::Gtids { own: own_before, applied: applied_before },
                Progress::Gtids { own, applied },
            ) if applied_before.contains(applied) => own_before != own,
            _ => return None,
        };
        let row_writes = self.row_writes.checked_sub(baseline.row_writes)?;
        Some(has_committed && row_writes > 0)
    }
}

impl Promotion {
    /// The probe's stall, unless the server has become a primary: its `read_only` was turned off, or a client
    /// has written a row. `was_replica` says that its replication has been seen running.
    pub async fn stall(
        &mut self,
        session: &mut Session,
        probe: &Probe,
        was_replica: bool,
    ) -> Result<Option<Stall>, Error> {
        let replication = &probe.replication;
        let stall = match replication.stall {
            Some(stall @ (Stall::Stopped | Stall::Disconnected)) if !replication.is_read_only => stall,
            stall => {
                // The first write may come before replication is seen stopped.
                let is_writable_replica = replication.applies_others_writes && !replication.is_read_only;
                let baseline = if is_writable_replica { Writes::read(session, probe).await? } else { None };
                *self = Self { was_read_only: replication.is_read_only, baseline, ..Self::default() };
                return Ok(stall);
            }
        };

        self.is_promoted |= self.was_read_only || (stall == Stall::Stopped && !was_replica);
        if !self.is_promoted {
            let now = Writes::read(session, probe).await?;
            let both = now.as_ref().zip(self.baseline.as_ref());
            match both.and_then(|(now, baseline)| now.has_client_writes_since(baseline)) {
                Some(has_writes) => self.is_promoted = has_writes,
                None => self.baseline = now,
            }
        }
        if !self.is_promoted {
            return Ok(Some(stall));
        }
        self.warn_if_due(&probe.state.address);
        Ok(None)
    }

    /// A promotion is only inferred, so the operator hears of it for as long as the channel exists.
    fn warn_if_due(&mut self, address: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(
                server = address,
                "replication is set up and not running, and this server is taken for a promoted primary; \
                 if it is one, RESET REPLICA ALL, and otherwise START REPLICA, or keys will stay stale"
            );
        }
    }
}

//! Notices writes that bypass the log, such as those of a dump that is being restored, and waits for
//! their end. A dump sets `gtid_purged` first and writes its rows afterwards, so an earlier sweep would not do.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::mysql::{Error, RestoreCounters, Session};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The unlogged writes that have been noticed on the tailed server, and not yet swept for.
#[derive(Default)]
pub struct Restores {
    needs_sweep: bool,
    /// The sessions that may still be making unlogged writes, by their thread ids.
    awaited: BTreeSet<u64>,
    checked_at: Option<Instant>,
    /// The server's identity and its counters, as of the last check.
    counters: Option<(String, RestoreCounters)>,
}

impl Restores {
    pub fn needs_sweep(&self) -> bool {
        self.needs_sweep
    }

    pub fn require_sweep(&mut self) {
        self.needs_sweep = true;
    }

    /// Returns whether a sweep is needed, and leaves it to the caller.
    pub fn take_sweep(&mut self) -> bool {
        std::mem::take(&mut self.needs_sweep)
    }

    /// Fails while a session is making unlogged writes. `has_gained` says that `gtid_purged` has just grown
    /// by transactions that the log never had.
    pub async fn wait_for_end(&mut self, session: &mut Session, has_gained: bool) -> Result<(), Error> {
        let is_restoring = self.check_if_due(session).await?;
        if !has_gained && !is_restoring && self.awaited.is_empty() {
            return Ok(());
        }

        let now = session.unlogged_sessions().await?;
        self.awaited.retain(|thread| now.others.contains(thread));
        if has_gained && now.restores.is_empty() {
            self.awaited.extend(now.others);
        }
        self.awaited.extend(now.restores);
        self.needs_sweep |= has_gained || !self.awaited.is_empty();
        if self.awaited.is_empty() {
            return Ok(());
        }
        Err(Error::Unavailable(
            "a session is writing with sql_log_bin = 0, as when a dump is restored; \
             every rule is swept when it ends"
                .into(),
        ))
    }

    /// Looks for restores that leave `gtid_purged` as it was. Returns whether one is running.
    async fn check_if_due(&mut self, session: &mut Session) -> Result<bool, Error> {
        if self.checked_at.is_some_and(|at| at.elapsed() < CHECK_INTERVAL) {
            return Ok(false);
        }
        // A short restore begins and ends between two checks, and shows only in the counters.
        if let Some(now) = session.restore_counters().await? {
            let before = self.counters.replace((session.identity().to_owned(), now));
            self.needs_sweep |= before.is_some_and(|(server, before)| {
                server == session.identity() && now.show_forced_restore_since(before)
            });
        }
        let is_restoring = session.is_restoring_dump().await?;
        self.needs_sweep |= is_restoring;
        self.checked_at = Some(Instant::now());
        Ok(is_restoring)
    }
}

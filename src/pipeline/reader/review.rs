//! What the reader does between transactions: catches up with the catalog, and retries unread definitions.

use std::time::Duration;

use tokio::time::Instant;

use super::Reader;
use crate::change::Cause;
use crate::mysql::Error;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The log waits while the server is asked, so retries take no more than this part of the time.
const PAUSE_PER_RETRY_TIME: u32 = 10;

impl Reader {
    /// Forgets the table maps. Call it only between transactions, since the rows of one need its maps.
    pub(super) fn take_new_definitions(&mut self) {
        self.tables.clear();
        self.note_new_definitions();
        self.catch_up();
    }

    pub(super) fn note_new_definitions(&mut self) {
        self.is_behind = true;
        self.catalog.take_rederived().into_iter().for_each(|rule| self.sweep_rule(rule));
        self.retry_at =
            self.catalog.has_retries().then(|| self.retry_at.unwrap_or(Instant::now() + RETRY_PAUSE));
        self.source.mismatch.send_replace(self.catalog.fault_report());
    }

    /// Once the edge is past the catalog, confirms earlier rows and sweeps what had to wait for a definition.
    fn catch_up(&mut self) {
        if self.log.edge().point() < self.catalog.latest_read() {
            return;
        }
        self.is_behind = false;
        // A table map may be bound to a definition from before a lock.
        self.tables.clear();
        self.history.catch_up(&self.catalog, self.log.edge().point());
        for name in self.history.take_missed_cascades(&self.catalog) {
            self.catalog.sweep_table(&name, Cause::SchemaChange, &mut self.stale);
            self.sweep_cascades(&name);
        }
        for rule in self.source.bindings.take_owed() {
            self.sweep_rule(rule);
        }
    }

    /// Moves the edge to the end of the transaction that has just been read.
    pub(super) fn reach_edge(&mut self) {
        self.log.reach_edge();
        self.transaction_bytes = 0;
        if self.is_behind {
            self.catch_up();
        }
    }

    pub(super) async fn retry_if_due(&mut self) -> Result<(), Error> {
        // Each reading puts off the moment at which the reader has caught up.
        if !self.is_behind && self.retry_at.is_some_and(|at| at <= Instant::now()) {
            Box::pin(self.retry()).await?;
        }
        Ok(())
    }

    async fn retry(&mut self) -> Result<(), Error> {
        self.flush().await;
        let started = Instant::now();
        self.catalog.retry().await?;
        self.retry_at = Some(Instant::now() + RETRY_PAUSE.max(started.elapsed() * PAUSE_PER_RETRY_TIME));
        self.take_new_definitions();
        Ok(())
    }
}

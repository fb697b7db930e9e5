//! Sends the engine what has gone stale, how far the log has been read, and how XA transactions end.

use super::Reader;
use crate::change::{Batch, Progress, Stale, Step, Xid};

impl Reader {
    /// An XA transaction's keys go in batches of their own, since it may commit much later or never.
    pub(super) async fn start_xa(&mut self, xid: Xid) {
        self.flush().await;
        self.source.bindings.followed.iter().for_each(|followed| followed.start_xa(&xid));
        self.xa = Some(xid);
    }

    /// The end of a transaction, which if it is XA may only have been prepared.
    pub(super) async fn end_transaction(&mut self, is_committed: bool) {
        if let Some(xid) = self.xa.clone() {
            // Sent even with no keys, so that its commit is not taken for that of an unseen transaction.
            self.flushed = None;
            self.flush().await;
            self.xa = None;
            if is_committed {
                self.end_xa(xid, true).await;
            }
        }
    }

    pub(super) async fn end_xa(&mut self, xid: Xid, committed: bool) {
        self.source
            .bindings
            .followed
            .iter()
            .for_each(|followed| followed.end_xa(&xid, committed, &mut self.stale));
        self.flush().await;
        self.log.reach_edge();
        let progress = self.progress();
        self.send(Step::XaEnded { xid, committed, progress }).await;
    }

    /// A long transaction's keys go in batches of their own, so that those of small commits can overtake them.
    pub(super) async fn set_bulk(&mut self, is_bulk: bool) {
        self.flush().await;
        self.is_bulk = is_bulk;
    }

    pub(super) fn progress(&mut self) -> Progress {
        let edge = self.log.edge().point();
        self.source.journal.borrow_mut().reach(edge);
        let is_caught_up = edge >= self.catalog.latest_read();
        let settled = is_caught_up && self.source.bindings.blocked_by_lock().is_empty();
        Progress { edge: self.log.edge_with_gtids(is_caught_up), settled }
    }

    /// Sends the current batch, unless it has no keys and the reader has made no progress.
    pub(super) async fn flush(&mut self) {
        let bindings = &self.source.bindings;
        self.stale.jobs.iter().for_each(|job| bindings.note_sweep(&job.sweep));
        let must_pin = self.history.may_yet_need_sweep() || bindings.owes_sweep_soon();
        let was_pinned = self.pins_checkpoint.replace(must_pin);
        if must_pin && was_pinned != Some(true) {
            self.send(Step::PinCheckpoint(true)).await;
        }
        let progress = self.progress();
        if !self.stale.is_empty() || self.flushed.as_ref() != Some(&progress) {
            self.flushed = Some(progress.clone());
            let next = Stale { committed: self.committed, ..Stale::default() };
            let stale = std::mem::replace(&mut self.stale, next);
            self.send(Step::Changes(Batch { stale, xa: self.xa.clone(), is_bulk: self.is_bulk, progress }))
                .await;
        }
        if !must_pin && was_pinned != Some(false) {
            self.send(Step::PinCheckpoint(false)).await;
        }
    }

    pub(super) fn send(&self, step: Step) -> impl Future<Output = ()> + use<> {
        let steps = self.steps.clone();
        // If nobody listens, this task is about to be ended.
        async move { drop(steps.send(step).await) }
    }
}

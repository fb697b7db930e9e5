//! The GTIDs of all that lies before the reader's edge.

use std::sync::Arc;

use crate::change::{Gtids, Origin, Position};

/// Collects the GTIDs of the transactions that have been read, by which a position is found after a failover.
pub struct GtidTracker {
    read: Arc<Gtids>,
    /// Whether `read` has every transaction before the edge.
    is_whole: bool,
    /// What the server had when the reader connected. It all lies before the edge once the reader has
    /// caught up.
    at_connect: Option<Gtids>,
    /// The transaction after the edge, if one has begun, with its GTID if it has one.
    open: Option<Option<(Origin, u64)>>,
}

impl GtidTracker {
    pub fn new(from: Option<&Position>, at_connect: Option<Gtids>) -> Self {
        let read = from.and_then(|from| from.gtids.clone());
        Self { is_whole: read.is_some(), read: read.unwrap_or_default(), at_connect, open: None }
    }

    pub fn begin(&mut self, gtid: Option<(Origin, u64)>) {
        self.open = Some(gtid);
    }

    pub fn reach_edge(&mut self) {
        match self.open.take() {
            Some(Some((origin, number))) => Arc::make_mut(&mut self.read).insert(origin, number..=number),
            Some(None) => self.is_whole = false,
            None => {}
        }
    }

    pub fn before_edge(&mut self, is_caught_up: bool) -> Option<Arc<Gtids>> {
        if let Some(gtids) = self.at_connect.take_if(|_| is_caught_up) {
            Arc::make_mut(&mut self.read).extend(&gtids);
            self.is_whole = true;
        }
        self.is_whole.then(|| self.read.clone())
    }
}

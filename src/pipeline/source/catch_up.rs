//! Whether the reader had read all of a server's log when it lost that server.
//!
//! If it had not, a failover may have lost commits that readers have cached and no log will ever show.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::time::Instant;

use crate::change::{LogEnd, Position};

/// A log's end is asked for twice a second, so one older than this was not watched.
const RECENT: Duration = Duration::from_secs(2);
/// During a switchover, the address leads to the old server and the new in turn.
const SERVERS_KEPT: usize = 4;

/// Remembers where each server's log last ended, for the life of the process and through reloads.
#[derive(Default)]
pub struct CatchUp {
    /// Where each of the latest servers last said that its log ends, and when.
    ends: RefCell<Vec<(LogEnd, Instant)>>,
    /// When the reader's connection failed, unless it has connected again.
    lost_at: Cell<Option<Instant>>,
}

impl CatchUp {
    pub fn note_end(&self, end: &LogEnd) {
        let mut ends = self.ends.borrow_mut();
        ends.retain(|(known, _)| known.server != end.server);
        ends.insert(0, (end.clone(), Instant::now()));
        ends.truncate(SERVERS_KEPT);
    }

    pub fn note_connected(&self) {
        self.lost_at.set(None);
    }

    pub fn note_lost(&self) {
        self.lost_at.set(Some(Instant::now()));
    }

    /// Forgets the ends, for when the server may be taking commits that this process is not reading.
    pub fn forget(&self) {
        self.ends.borrow_mut().clear();
    }

    pub fn was_caught_up(&self, last_read: &Position) -> bool {
        let lost_at = self.lost_at.get().unwrap_or_else(Instant::now);
        self.ends.borrow().iter().any(|(end, asked_at)| {
            end.server == last_read.file.server
                && end.point() <= last_read.point()
                && *asked_at + RECENT > lost_at
        })
    }
}

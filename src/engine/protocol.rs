//! What the engine asks for, and what it is told.

use std::sync::Arc;
use std::time::Duration;

use super::Checkpoint;
use crate::change::{Additions, Keys, LogEnd, Op, PackedKeys, Round, Route, RuleId, Stale, Sweep};

/// Since the Unix epoch, on a clock that successive leaders share and that never jumps.
pub type Time = Duration;

pub type Ticket = u64;

/// Each action is answered by one [`Outcome`], however long that takes.
#[derive(Debug)]
pub enum Action {
    Delete {
        ticket: Ticket,
        db: u32,
        op: Op,
        keys: Arc<Keys>,
        round: Round,
        /// The oldest commit that the keys stem from, if that is known.
        committed: Option<Time>,
    },
    LookUp {
        ticket: Ticket,
        rule: RuleId,
        rows: Arc<Keys>,
    },
    /// Replace each key's value, or else delete it. The outcome is that of a delete.
    Refresh {
        ticket: Ticket,
        route: Route,
        entries: Arc<Keys>,
        round: Round,
    },
    /// One pass over a database.
    Sweep {
        ticket: Ticket,
        db: u32,
        sweep: Sweep,
        round: Round,
    },
    /// Wait until readers can see every commit that is in the log now.
    AwaitVisibility {
        ticket: Ticket,
    },
    Store {
        delay: Duration,
        records: Vec<Record>,
    },
    Fetch {
        delay: Duration,
        offset: i64,
    },
    /// Put items in the Bloom filters.
    Feed(Additions),
    FindLogEnd,
    /// Without a checkpoint, the last one stands.
    Mark {
        barrier: BarrierState,
        checkpoint: Option<Checkpoint>,
    },
}

#[derive(Debug)]
pub enum Outcome {
    Deleted {
        ticket: Ticket,
        refused: Keys,
    },
    LookedUp {
        ticket: Ticket,
        found: Vec<Stale>,
    },
    /// Not complete if Redis refused a part of it.
    Swept {
        ticket: Ticket,
        complete: bool,
    },
    Visible {
        ticket: Ticket,
    },
    /// The records' offsets, unless Kafka failed to take them all.
    Stored {
        delay: Duration,
        offsets: Option<Vec<i64>>,
    },
    Fetched {
        delay: Duration,
        offset: i64,
        fetched: Fetched,
    },
    Fed,
    LogEnd {
        end: LogEnd,
        /// Whether no other server can have a commit that this one lacks. Only then may filters say `absent`.
        is_of_primary: bool,
    },
    Marked,
}

/// Second deletes, as Kafka keeps them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// In whole milliseconds.
    pub due: Time,
    pub db: u32,
    pub op: Op,
    pub keys: Arc<PackedKeys>,
}

#[derive(Debug)]
pub enum Fetched {
    Record(Record),
    /// Expired, deleted or unreadable.
    Lost,
}

/// Barriers are numbered from 1 within a leader's term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BarrierState {
    /// No later barrier has yet asked MySQL where its log ends.
    pub begun: u64,
    /// All that was committed before this barrier began has had its first delete or sweep.
    pub deletes: u64,
    /// The same for the filters, which do not wait for sweeps.
    pub filters: u64,
}

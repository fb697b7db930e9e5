//! The messages between the engine and the code that does its I/O.

use std::sync::Arc;
use std::time::Duration;

use super::Checkpoint;
use crate::change::{Additions, Keys, LogEnd, Op, PackedKeys, Position, Round, Route, RuleId, Stale, Sweep};

/// The time since the Unix epoch, on a clock that successive leaders share and that never jumps.
pub type Time = Duration;

/// A number that pairs an [`Outcome`] with the [`Action`] that it answers.
pub type Ticket = u64;

/// I/O that the engine asks its caller to do. The caller answers each action with exactly one [`Outcome`],
/// retrying for as long as that takes.
#[derive(Debug)]
pub enum Action {
    /// Delete keys, or the parts of them that `op` names. Answered by [`Outcome::Deleted`].
    Delete {
        ticket: Ticket,
        db: u32,
        op: Op,
        keys: Arc<Keys>,
        round: Round,
        /// The oldest commit that the keys stem from, if that is known.
        committed: Option<Time>,
    },
    /// Run a rule's query to find the keys of changed rows. Answered by [`Outcome::LookedUp`].
    LookUp {
        ticket: Ticket,
        rule: RuleId,
        rows: Arc<Keys>,
        /// A position in the log before all of the changes, if one is known.
        since: Option<Position>,
    },
    /// Find the entries' keys in the key index, and delete them. Answered by [`Outcome::Found`].
    Find { ticket: Ticket, db: u32, op: Op, entries: Arc<Keys>, round: Round, committed: Option<Time> },
    /// Replace each key's value in time, or else delete the key. Answered by [`Outcome::Deleted`].
    Refresh { ticket: Ticket, route: Route, entries: Arc<Keys>, round: Round, time_limit: Duration },
    /// Scan one Redis database, and delete what the sweep matches. Answered by [`Outcome::Swept`].
    Sweep { ticket: Ticket, db: u32, sweep: Sweep, round: Round },
    /// Wait until readers can see every commit that is in the log now. Answered by [`Outcome::Visible`].
    AwaitVisibility { ticket: Ticket },
    /// Append records to the Kafka topic for this delay. Answered by [`Outcome::Stored`].
    Store { delay: Duration, records: Vec<Record> },
    /// Read one record from the Kafka topic for this delay. Answered by [`Outcome::Fetched`].
    Fetch { delay: Duration, offset: i64 },
    /// Add items to the Bloom filters. Answered by [`Outcome::Fed`].
    Feed(Additions),
    /// Ask MySQL where its log ends. Answered by [`Outcome::LogEnd`].
    FindLogEnd,
    /// Write the mark, keeping its last checkpoint if none is given. Answered by [`Outcome::Marked`].
    Mark { barrier: BarrierState, checkpoint: Option<Checkpoint> },
}

/// The result of an [`Action`].
#[derive(Debug)]
pub enum Outcome {
    Deleted {
        ticket: Ticket,
        /// The keys that Redis did not delete, in the order in which they were sent.
        refused: Keys,
    },
    LookedUp {
        ticket: Ticket,
        found: Vec<Stale>,
    },
    Found {
        ticket: Ticket,
        result: Box<FindResult>,
    },
    Swept {
        ticket: Ticket,
        /// False if Redis refused a part of the sweep.
        complete: bool,
    },
    Visible {
        ticket: Ticket,
    },
    Stored {
        delay: Duration,
        /// The records' offsets, or `None` if Kafka did not take them all.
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

/// What became of the entries of an [`Action::Find`].
#[derive(Debug, Default)]
pub struct FindResult {
    /// Those whose keys have been deleted.
    pub done: Keys,
    /// Those to be tried again, because Redis refused a key or the index is not ready.
    pub postponed: Keys,
    /// Keys of theirs that are not plain keys, and have yet to go through both rounds.
    pub found: Stale,
    /// Stands for the rest, which have to do without the index.
    pub sweep: Sweep,
    /// Whether entries were postponed for a build of the index, which ends by itself.
    pub awaits_build: bool,
}

/// A batch of second deletes, as stored in Kafka.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// When the deletes are due, in whole milliseconds.
    pub due: Time,
    pub db: u32,
    pub op: Op,
    pub keys: Arc<PackedKeys>,
}

/// What Kafka had at a requested offset.
#[derive(Debug)]
pub enum Fetched {
    Record(Record),
    /// The record has expired, was deleted or is unreadable.
    Lost,
}

/// The progress of barriers, as published in the mark. They are numbered from 1 within a leader's term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BarrierState {
    /// The newest barrier that has begun. No later one has yet asked MySQL where its log ends.
    pub begun: u64,
    /// Everything committed before this barrier began has had its first delete or sweep.
    pub deletes: u64,
    /// Everything committed before this barrier began is in the Bloom filters. It does not wait for sweeps.
    pub filters: u64,
    /// Everything committed before this barrier began has had both deletes of its stamps.
    pub stamps: u64,
    /// When that barrier began.
    pub stamps_until: Time,
}

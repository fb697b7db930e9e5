//! The part of the mark from which a leader resumes. Its fields are a stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::change::{Position, SourceState};

/// Where a new leader must start reading the log and Kafka in order to redo all unfinished work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Where to resume the log. Without a position, nothing in the cache can be trusted.
    pub position: Option<Position>,
    /// How far the log has been read.
    pub seen: Option<Position>,
    /// Everything committed before this time, in milliseconds since the epoch, has had its first delete.
    pub applied_ms: Option<u64>,
    /// The unfinished records of each Kafka topic.
    #[serde(rename = "lanes")]
    pub topics: Vec<OffsetRange>,
    /// The MySQL server, as it was when its log's end was last asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<SourceState>>,
}

impl Checkpoint {
    /// Makes a replay start no later than the position.
    pub fn go_back_to(&mut self, position: &Position) {
        self.position = self.position.take().and_then(|own| older(own, position.clone()));
    }

    /// Combines two checkpoints into one whose replay does all that a replay from either would.
    pub fn covering(mut self, other: Self) -> Self {
        for theirs in other.topics {
            match self.topics.iter_mut().find(|ours| ours.delay_ms == theirs.delay_ms) {
                Some(ours) => {
                    let start = ours.start.min(theirs.start);
                    if theirs.end > ours.end {
                        *ours = theirs;
                    }
                    ours.start = start;
                }
                None => self.topics.push(theirs),
            }
        }
        // Keep the older state of the server: a change since then may still need a sweep.
        let source = if self.applied_ms <= other.applied_ms { self.source } else { other.source };
        Self {
            source,
            position: self.position.zip(other.position).and_then(|(a, b)| older(a, b)),
            seen: furthest(self.seen, other.seen),
            applied_ms: self.applied_ms.min(other.applied_ms),
            topics: self.topics,
        }
    }
}

/// The earlier of two positions, or `None` if neither is known to precede the other.
fn older(a: Position, b: Position) -> Option<Position> {
    if a.is_within(&b) { Some(a) } else { b.is_within(&a).then_some(b) }
}

/// The later of two positions. If they can't be compared, the second wins.
pub(super) fn furthest(first: Option<Position>, second: Option<Position>) -> Option<Position> {
    match (first, second) {
        (Some(first), Some(second)) if second.is_within(&first) => Some(first),
        (first, second) => second.or(first),
    }
}

/// The unfinished records of one Kafka topic, from `start` up to but excluding `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRange {
    /// The delay that the topic serves.
    pub delay_ms: u64,
    pub start: i64,
    pub end: i64,
    /// When the record before `end` is due. A mismatch reveals that the topic was recreated and refilled.
    pub last_due_ms: u64,
}

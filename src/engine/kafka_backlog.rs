//! The records of one delay's topic that are still to be done.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::ready::LostDeletes;
use super::work::{Payload, ResumePoint, Work};
use super::{Fetched, OffsetRange, Time};
use crate::change::{Round, Route};

/// Bytes of records that are fetched before they are due, so that a pause of Kafka's delays none.
const READ_AHEAD: usize = 1 << 20;

/// Tracks the unfinished offsets of one Kafka topic, and notices if its records are lost.
///
/// A record is [`Self::stored`], requested by [`Self::fetch`], delivered to [`Self::fetched`], and taken by
/// [`Self::pop`] when it is due.
#[derive(Default)]
pub struct KafkaBacklog {
    /// The first offset that has not been fetched.
    next: i64,
    /// Just past the last record that Kafka acknowledged. Work that is not acknowledged still keeps the log's
    /// checkpoint back.
    end: i64,
    /// When the record before `end` is due.
    last_due: Time,
    /// Set when the offsets come from a checkpoint, until a fetch shows whether the topic was recreated.
    unverified: bool,
    fetching: bool,
    fetched: VecDeque<(Time, Work)>,
    fetched_bytes: usize,
}

impl KafkaBacklog {
    /// Continues with the records that a checkpoint lists.
    pub fn resume(range: &OffsetRange) -> Self {
        Self {
            next: range.start,
            end: range.end,
            last_due: Duration::from_millis(range.last_due_ms),
            unverified: true,
            ..Self::default()
        }
    }

    /// Whether records may be stored. Before the topic is verified, they could hide that it was recreated.
    pub fn takes_records(&self) -> bool {
        !self.unverified
    }

    /// Notes that Kafka acknowledged a record. An offset before `end` means that the topic was recreated,
    /// which is an error if any of its records was unfinished. `is_unfinished` tells whether one that has
    /// already left this backlog is.
    pub fn stored(
        &mut self,
        offset: i64,
        due: Time,
        is_unfinished: impl Fn() -> bool,
    ) -> Result<(), LostDeletes> {
        let lost = offset < self.end && (self.records() > 0 || is_unfinished());
        if lost || self.next >= self.end {
            self.next = offset;
        }
        self.end = offset + 1;
        self.last_due = due;
        if lost { Err(LostDeletes) } else { Ok(()) }
    }

    /// The offset to fetch next. An unverified topic is first checked by its last record.
    fn wanted(&self) -> i64 {
        if self.unverified { self.end - 1 } else { self.next }
    }

    /// Starts a fetch if one is needed, and returns its offset.
    pub fn fetch(&mut self) -> Option<i64> {
        if self.fetching || self.wanted() >= self.end || self.fetched_bytes >= READ_AHEAD {
            return None;
        }
        self.fetching = true;
        Some(self.wanted())
    }

    /// Takes a fetched record. If it is missing, corrupt or not the one that was stored, the rest of the
    /// topic is given up.
    pub fn fetched(
        &mut self,
        delay: Duration,
        offset: i64,
        fetched: Fetched,
        now: Time,
    ) -> Result<(), LostDeletes> {
        self.fetching = false;
        if offset != self.wanted() {
            return Ok(());
        }
        self.unverified = false;
        let found = match fetched {
            Fetched::Record(record) if offset + 1 < self.end || record.due == self.last_due => {
                record.keys.unpack().map(|keys| (keys.len(), record))
            }
            _ => None,
        };
        let Some((count, record)) = found else {
            self.next = self.end;
            return Err(LostDeletes);
        };
        if offset != self.next {
            // The last record was fetched only to verify the topic.
            return Ok(());
        }
        self.next += 1;
        let work = Work {
            resume_point: ResumePoint::Kafka { delay, offset },
            route: Route { db: record.db, delay, op: record.op },
            round: Round::Second,
            is_bulk: false,
            rules: BTreeSet::new(),
            payload: Payload::Packed { keys: record.keys, count },
        };
        self.fetched_bytes += work.size();
        // The commit is already visible, so one delay from now is enough, whatever the clock of an earlier
        // leader said.
        self.fetched.push_back((record.due.min(now + delay), work));
        Ok(())
    }

    pub fn next_due(&self) -> Option<Time> {
        self.fetched.front().map(|(due, _)| *due)
    }

    pub fn pop(&mut self) -> Option<Work> {
        let (_, work) = self.fetched.pop_front()?;
        self.fetched_bytes -= work.size();
        Some(work)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.fetched.iter().map(|(_, work)| work)
    }

    /// The offsets for a checkpoint, if any record is left. `unfinished` is the oldest one in progress.
    pub fn range(&self, delay: Duration, unfinished: Option<i64>) -> Option<OffsetRange> {
        let start = unfinished.map_or(self.next, |unfinished| unfinished.min(self.next));
        let (delay_ms, last_due_ms) = (delay.as_millis() as u64, self.last_due.as_millis() as u64);
        (start < self.end).then_some(OffsetRange { delay_ms, start, end: self.end, last_due_ms })
    }

    /// How many records wait, fetched or not.
    pub fn records(&self) -> u64 {
        (self.end - self.next).max(0) as u64 + self.fetched.len() as u64
    }
}

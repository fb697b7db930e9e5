//! The records of one delay's topic that are still to be done.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::ready::Forgotten;
use super::work::{Payload, ResumePoint, Work};
use super::{Fetched, OffsetRange, Time};
use crate::change::{Round, Route};

/// Bytes of records that are fetched before they are due, so that a pause of Kafka's delays none.
const READ_AHEAD: usize = 1 << 20;

#[derive(Default)]
pub struct KafkaBacklog {
    /// The first offset that has not been fetched.
    next: i64,
    /// Just past the last record that Kafka acknowledged. Later ones still hold the log's position.
    end: i64,
    last_due: Time,
    /// The range is from a mark, and the topic has yet to show that it is still the same one.
    unverified: bool,
    fetching: bool,
    fetched: VecDeque<(Time, Work)>,
    fetched_bytes: usize,
}

impl KafkaBacklog {
    pub fn resume(range: &OffsetRange) -> Self {
        Self {
            next: range.start,
            end: range.end,
            last_due: Duration::from_millis(range.last_due_ms),
            unverified: true,
            ..Self::default()
        }
    }

    /// New records would hide that the topic was made anew.
    pub fn takes_records(&self) -> bool {
        !self.unverified
    }

    /// An offset from before the end means that the topic was made anew. `is_unfinished` tells whether a
    /// record that has left the lane is still unfinished.
    pub fn stored(
        &mut self,
        offset: i64,
        due: Time,
        is_unfinished: impl Fn() -> bool,
    ) -> Result<(), Forgotten> {
        let lost = offset < self.end && (self.records() > 0 || is_unfinished());
        if lost || self.next >= self.end {
            self.next = offset;
        }
        (self.end, self.last_due) = (offset + 1, due);
        if lost { Err(Forgotten) } else { Ok(()) }
    }

    fn wanted(&self) -> i64 {
        if self.unverified { self.end - 1 } else { self.next }
    }

    /// The offset to fetch now, if any.
    pub fn fetch(&mut self) -> Option<i64> {
        let starts = !self.fetching && self.wanted() < self.end && self.fetched_bytes < READ_AHEAD;
        self.fetching |= starts;
        starts.then(|| self.wanted())
    }

    pub fn fetched(
        &mut self,
        delay: Duration,
        offset: i64,
        fetched: Fetched,
        now: Time,
    ) -> Result<(), Forgotten> {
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
            return Err(Forgotten);
        };
        if offset != self.next {
            return Ok(());
        }
        self.next += 1;
        let work = Work {
            resume_point: ResumePoint::Kafka { delay, offset },
            route: Route { db: record.db, delay, op: record.op },
            round: Round::Second,
            rules: BTreeSet::new(),
            payload: Payload::Packed { keys: record.keys, count },
        };
        self.fetched_bytes += work.size();
        // Its commit was visible before now, whatever the clock of an earlier leader said.
        self.fetched.push_back((record.due.min(now + delay), work));
        Ok(())
    }

    pub fn next_due(&self) -> Option<Time> {
        self.fetched.front().map(|(due, _)| *due)
    }

    pub fn pop(&mut self) -> Option<Work> {
        self.fetched.pop_front().map(|(_, work)| work).inspect(|work| self.fetched_bytes -= work.size())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.fetched.iter().map(|(_, work)| work)
    }

    pub fn range(&self, delay: Duration, unfinished: Option<i64>) -> Option<OffsetRange> {
        let start = unfinished.map_or(self.next, |unfinished| unfinished.min(self.next));
        let (delay_ms, last_due_ms) = (delay.as_millis() as u64, self.last_due.as_millis() as u64);
        (start < self.end).then_some(OffsetRange { delay_ms, start, end: self.end, last_due_ms })
    }

    pub fn records(&self) -> u64 {
        (self.end - self.next).max(0) as u64 + self.fetched.len() as u64
    }
}

//! Work that waits out its delay before the second round, in memory or in Kafka.

use std::collections::BTreeMap;
use std::time::Duration;

use super::kafka_backlog::KafkaBacklog;
use super::ready::LostDeletes;
use super::work::{Work, WorkQueue};
use super::{Action, BEAT, Fetched, OffsetRange, Record, Time};
use crate::change::Op;

const RECORDS_PER_STORE: usize = 64;
/// Records are stored once for each checkpoint, or as soon as this many bytes wait. Storing them sooner would not
/// move the checkpoint sooner, and each request takes the processor from first deletes.
const STORE_BYTES: usize = 256 << 10;
/// How long Kafka is left alone after it failed to take records.
const STORE_PAUSE: Duration = Duration::from_secs(1);

/// A work's place in a queue: when it is due, and a serial number that breaks ties.
type Slot = (Time, u64);

/// The delay queue.
///
/// Work enters by [`Self::extend`] and leaves by [`Self::pop_due`]. With Kafka, [`Self::poll`] asks to store
/// it there and to fetch it back, and [`Self::stored`] and [`Self::fetched`] take the answers.
pub struct Delayed {
    kafka: bool,
    /// Keys that wait in memory are packed once they take this many bytes.
    pack_above: usize,
    topics: BTreeMap<Duration, TopicQueue>,
    /// Work that never goes to Kafka: sweeps and refreshes, as records name no rules, and keys too large for
    /// a record. Without Kafka, all work is here.
    local: BTreeMap<Slot, Work>,
    last_number: u64,
    size: usize,
}

/// The keys of one delay, which share a Kafka topic. They fall due in the order in which they came.
#[derive(Default)]
struct TopicQueue {
    /// Work that is not yet in Kafka.
    in_memory: BTreeMap<Slot, Work>,
    /// The work that is being stored. It stays in memory until Kafka has acknowledged it.
    storing: Vec<Slot>,
    last_store: Time,
    /// Set while Kafka fails to take records: when to try again.
    store_at: Option<Time>,
    kafka: KafkaBacklog,
}

impl Delayed {
    /// `memory` is the budget in bytes for waiting keys, and `ranges` are the records left by the last
    /// leader.
    pub fn new(kafka: bool, memory: usize, ranges: &[OffsetRange]) -> Self {
        let topic = |range: &OffsetRange| {
            (
                Duration::from_millis(range.delay_ms),
                TopicQueue { kafka: KafkaBacklog::resume(range), ..TopicQueue::default() },
            )
        };
        Self {
            kafka,
            pack_above: memory / 3,
            topics: ranges.iter().map(topic).collect(),
            local: BTreeMap::new(),
            last_number: 0,
            size: 0,
        }
    }

    /// The bytes that keys take while they wait in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Starts the delay of work whose commits are visible as of `now`.
    pub fn extend(&mut self, work: WorkQueue, now: Time) {
        for work in work {
            let due = Duration::from_millis((now + work.route.delay).as_nanos().div_ceil(1_000_000) as u64);
            self.insert(if work.route.op == Op::Stamps { now } else { due }, work);
        }
    }

    fn insert(&mut self, due: Time, mut work: Work) {
        let packed = (self.kafka || self.size > self.pack_above) && work.pack().is_some();
        let queue = if packed && self.kafka && work.route.op.can_be_stored() {
            &mut self.topics.entry(work.route.delay).or_default().in_memory
        } else {
            &mut self.local
        };
        self.last_number += 1;
        self.size += work.size();
        queue.insert((due, self.last_number), work);
    }

    pub fn next_due(&self) -> Option<Time> {
        let in_memory = self.queues().filter_map(|queue| queue.keys().next()).map(|(due, _)| *due);
        in_memory.chain(self.topics.values().filter_map(|topic| topic.kafka.next_due())).min()
    }

    /// Removes the work that is due first, if its time has come.
    pub fn pop_due(&mut self, now: Time) -> Option<Work> {
        let due = self.next_due().filter(|due| *due <= now)?;
        let queues = self.topics.values_mut().map(|topic| &mut topic.in_memory).chain([&mut self.local]);
        if let Some(first) = queues.filter_map(BTreeMap::first_entry).find(|first| first.key().0 == due) {
            self.size -= first.get().size();
            return Some(first.remove());
        }
        self.topics.values_mut().find(|topic| topic.kafka.next_due() == Some(due))?.kafka.pop()
    }

    /// Asks to store waiting work in Kafka, and to fetch the next record of each topic.
    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) {
        for (&delay, topic) in &mut self.topics {
            if topic.storing.is_empty()
                && !topic.in_memory.is_empty()
                && topic.kafka.takes_records()
                && topic.store_at.is_none_or(|at| at <= now)
                && (topic.last_store + BEAT <= now || self.size >= STORE_BYTES.min(self.pack_above))
            {
                let record = |(slot, work): (&Slot, &mut Work)| {
                    Some((
                        *slot,
                        Record { due: slot.0, db: work.route.db, op: work.route.op, keys: work.pack()? },
                    ))
                };
                let oldest = topic.in_memory.iter_mut().take(RECORDS_PER_STORE);
                let (slots, records) = oldest.filter_map(record).unzip();
                (topic.storing, topic.last_store) = (slots, now);
                actions.push(Action::Store { delay, records });
            }
            if let Some(offset) = topic.kafka.fetch() {
                actions.push(Action::Fetch { delay, offset });
            }
        }
    }

    /// Takes the answer to [`Action::Store`], and frees the memory of what Kafka now has. `is_unfinished`
    /// tells whether a record that has already left this queue is still being deleted.
    pub fn stored(
        &mut self,
        delay: Duration,
        offsets: Option<Vec<i64>>,
        now: Time,
        is_unfinished: impl Fn() -> bool,
    ) -> Result<(), LostDeletes> {
        let topic = self.topics.entry(delay).or_default();
        topic.store_at = offsets.is_none().then_some(now + STORE_PAUSE);
        let mut result = Ok(());
        for (slot, offset) in topic.storing.drain(..).zip(offsets.unwrap_or_default()) {
            // Work that fell due in the meantime has left, and its record is not needed.
            if let Some(work) = topic.in_memory.remove(&slot) {
                self.size -= work.size();
                result = topic.kafka.stored(offset, slot.0, &is_unfinished).and(result);
            }
        }
        result
    }

    /// Takes the answer to [`Action::Fetch`].
    pub fn fetched(
        &mut self,
        delay: Duration,
        offset: i64,
        fetched: Fetched,
        now: Time,
    ) -> Result<(), LostDeletes> {
        self.topics.entry(delay).or_default().kafka.fetched(delay, offset, fetched, now)
    }

    /// Frees memory by merging the work that is due after `limit` into sweeps, each due when its last key
    /// was. Does nothing if an eighth of the memory will be freed anyway, by deletes or by Kafka.
    ///
    /// Time is cut into fixed periods, each as long as the delay, and only work of one period is merged.
    /// However often the queue overflows, no work is then put off by more than its delay.
    pub fn collapse_after(&mut self, limit: Time) {
        let stuck = self
            .topics
            .values_mut()
            .filter(|topic| topic.store_at.is_some() || !topic.kafka.takes_records())
            .map(|topic| &mut topic.in_memory);
        let queues: Vec<_> = stuck.chain([&mut self.local]).collect();
        let late = (limit, u64::MAX);
        let staying: usize =
            queues.iter().flat_map(|queue| queue.range(late..)).map(|(_, work)| work.size()).sum();
        if staying < self.size / 8 * 7 {
            return;
        }
        self.size -= staying;
        let mut sweeps = BTreeMap::<_, (Time, WorkQueue)>::new();
        for ((due, _), work) in queues.into_iter().flat_map(|queue| queue.split_off(&late)) {
            let period = due.as_millis() / work.route.delay.as_millis().max(1);
            let (last_due, queue) = sweeps.entry((work.route.delay, period)).or_default();
            *last_due = due.max(*last_due);
            queue.push(work.collapse());
        }
        for (due, queue) in sweeps.into_values() {
            for work in queue {
                self.insert(due, work);
            }
        }
    }

    fn queues(&self) -> impl Iterator<Item = &BTreeMap<Slot, Work>> {
        self.topics.values().map(|topic| &topic.in_memory).chain([&self.local])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.queues()
            .flat_map(BTreeMap::values)
            .chain(self.topics.values().flat_map(|topic| topic.kafka.iter()))
    }

    /// The offsets for a checkpoint. `unfinished` has, for each topic, the oldest record that was fetched and
    /// is not done.
    pub fn ranges(&self, unfinished: &BTreeMap<Duration, i64>) -> Vec<OffsetRange> {
        self.topics
            .iter()
            .filter_map(|(delay, topic)| topic.kafka.range(*delay, unfinished.get(delay).copied()))
            .collect()
    }

    pub fn kafka_records(&self) -> u64 {
        self.topics.values().map(|topic| topic.kafka.records()).sum()
    }
}

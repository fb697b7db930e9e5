//! Second rounds that wait for their time: the embedded queue, and what Kafka takes off it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::kafka_backlog::KafkaBacklog;
use super::ready::Forgotten;
use super::work::{Work, WorkQueue};
use super::{Action, Fetched, OffsetRange, Record, Time};
use crate::change::Op;

const RECORDS_PER_STORE: usize = 64;
/// How long Kafka is left alone after it failed to take records.
const STORE_PAUSE: Duration = Duration::from_secs(1);

/// When it is due, and a number that tells apart pieces that are due together.
type Turn = (Time, u64);

pub struct Delayed {
    kafka: bool,
    /// Keys that wait in memory are packed once they take this many bytes.
    pack_above: usize,
    topics: BTreeMap<Duration, TopicQueue>,
    /// Sweeps and refreshes never go to Kafka, which knows no rules, nor do keys too large for a record.
    local: BTreeMap<Turn, Work>,
    last_number: u64,
    size: usize,
}

/// The keys of one delay. They fall due in the order in which they came.
#[derive(Default)]
struct TopicQueue {
    embedded: BTreeMap<Turn, Work>,
    /// These stay embedded until Kafka has acknowledged them.
    storing: Vec<Turn>,
    /// Set while Kafka fails to take records: when to try again.
    store_at: Option<Time>,
    kafka: KafkaBacklog,
}

impl Delayed {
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

    /// The memory that embedded keys take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Starts the delay of work whose commits are visible as of `now`.
    pub fn extend(&mut self, work: WorkQueue, now: Time) {
        for work in work {
            let due = (now + work.route.delay).as_nanos().div_ceil(1_000_000);
            self.insert(Duration::from_millis(due as u64), work);
        }
    }

    fn insert(&mut self, due: Time, mut work: Work) {
        let packed = (self.kafka || self.size > self.pack_above) && work.pack().is_some();
        let queue = if packed && self.kafka && !matches!(work.route.op, Op::Refresh { .. }) {
            &mut self.topics.entry(work.route.delay).or_default().embedded
        } else {
            &mut self.local
        };
        self.last_number += 1;
        self.size += work.size();
        queue.insert((due, self.last_number), work);
    }

    pub fn next_due(&self) -> Option<Time> {
        let embedded = self.queues().filter_map(|queue| queue.keys().next()).map(|(due, _)| *due);
        embedded.chain(self.topics.values().filter_map(|topic| topic.kafka.next_due())).min()
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Work> {
        let due = self.next_due().filter(|due| *due <= now)?;
        let queues = self.topics.values_mut().map(|topic| &mut topic.embedded).chain([&mut self.local]);
        if let Some(first) = queues.filter_map(BTreeMap::first_entry).find(|first| first.key().0 == due) {
            self.size -= first.get().size();
            return Some(first.remove());
        }
        self.topics.values_mut().find(|topic| topic.kafka.next_due() == Some(due))?.kafka.pop()
    }

    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) {
        for (&delay, topic) in &mut self.topics {
            if topic.storing.is_empty()
                && !topic.embedded.is_empty()
                && topic.kafka.takes_records()
                && topic.store_at.is_none_or(|at| at <= now)
            {
                let record = |(turn, work): (&Turn, &mut Work)| {
                    Some((
                        *turn,
                        Record { due: turn.0, db: work.route.db, op: work.route.op, keys: work.pack()? },
                    ))
                };
                let records;
                (topic.storing, records) =
                    topic.embedded.iter_mut().take(RECORDS_PER_STORE).filter_map(record).unzip();
                actions.push(Action::Store { delay, records });
            }
            actions.extend(topic.kafka.fetch().map(|offset| Action::Fetch { delay, offset }));
        }
    }

    pub fn stored(
        &mut self,
        delay: Duration,
        offsets: Option<Vec<i64>>,
        now: Time,
        is_unfinished: impl Fn() -> bool,
    ) -> Result<(), Forgotten> {
        let topic = self.topics.entry(delay).or_default();
        topic.store_at = offsets.is_none().then_some(now + STORE_PAUSE);
        let mut result = Ok(());
        for (turn, offset) in topic.storing.drain(..).zip(offsets.unwrap_or_default()) {
            // Work that fell due in the meantime has left, and its record is not needed.
            if let Some(work) = topic.embedded.remove(&turn) {
                self.size -= work.size();
                result = topic.kafka.stored(offset, turn.0, &is_unfinished).and(result);
            }
        }
        result
    }

    pub fn fetched(
        &mut self,
        delay: Duration,
        offset: i64,
        fetched: Fetched,
        now: Time,
    ) -> Result<(), Forgotten> {
        self.topics.entry(delay).or_default().kafka.fetched(delay, offset, fetched, now)
    }

    /// Merges embedded work that is due after `limit` into sweeps, each due when its last key was,
    /// unless enough will leave before then, to Redis or to Kafka.
    ///
    /// Time is cut into fixed periods, each as long as the delay, and only work of one period is merged.
    /// However often the queue overflows, no work is then put off by more than its delay.
    pub fn collapse_after(&mut self, limit: Time) {
        let stuck = self
            .topics
            .values_mut()
            .filter(|topic| topic.store_at.is_some() || !topic.kafka.takes_records())
            .map(|topic| &mut topic.embedded);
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
            queue.into_iter().for_each(|work| self.insert(due, work));
        }
    }

    fn queues(&self) -> impl Iterator<Item = &BTreeMap<Turn, Work>> {
        self.topics.values().map(|topic| &topic.embedded).chain([&self.local])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.queues()
            .flat_map(BTreeMap::values)
            .chain(self.topics.values().flat_map(|topic| topic.kafka.iter()))
    }

    /// `unfinished` has, for each lane, the oldest record that was fetched and is not done.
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

//! The durable delay queue: a topic of one partition for each delay.

mod client;
mod reader;
mod record;
mod topics;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

pub use client::Error;
use client::{Clients, InBackground};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use reader::TopicReader;
pub use topics::Topics;

use crate::config;
use crate::engine::{Fetched, OffsetRange, Record};

/// A record counts as lost once a broker that has it has failed to send it this many times in a row.
const MAX_EMPTY_FETCHES: u32 = 5;

/// Keeps second deletes in Kafka until they are due, and reads them back.
pub struct Queue {
    clients: Clients,
    producer: RefCell<Option<Rc<InBackground<FutureProducer<client::Context>>>>>,
    readers: RefCell<BTreeMap<Duration, Rc<TopicReader>>>,
    /// For each topic, how many of its latest fetches the broker answered without the record.
    empty_fetches: RefCell<BTreeMap<Duration, u32>>,
}

impl Queue {
    pub fn new(config: &config::Kafka, name: &str) -> Self {
        Self {
            clients: Clients::new(config, name),
            producer: RefCell::default(),
            readers: RefCell::default(),
            empty_fetches: RefCell::default(),
        }
    }

    /// Connects ahead of need, so that the first records are not late.
    pub fn warm_up(&self, delays: impl IntoIterator<Item = Duration>) -> Result<(), Error> {
        self.producer()?;
        delays.into_iter().try_for_each(|delay| self.reader(delay).map(drop))
    }

    /// Returns the records' offsets, once every replica in sync has them.
    pub async fn store(&self, delay: Duration, records: &[Record]) -> Result<Vec<i64>, Error> {
        let (producer, topic) = (self.producer()?, self.clients.topic(delay));
        let values: Vec<_> = records.iter().map(record::encode).collect();
        let sends = values.iter().map(|value| {
            producer.send(FutureRecord::<(), _>::to(&topic).partition(0).payload(value), Duration::ZERO)
        });
        let delivered: Result<Vec<_>, _> = futures_util::future::join_all(sends).await.into_iter().collect();
        // Some failures leave an idempotent producer unusable.
        if delivered.is_err() {
            self.producer.take();
        }
        let delivered = delivered.map_err(|(error, _)| self.clients.explain(&error))?;
        Ok(delivered.into_iter().map(|delivery| delivery.offset).collect())
    }

    pub async fn fetch(&self, delay: Duration, offset: i64) -> Result<Fetched, Error> {
        let fetched = self.reader(delay)?.fetch(offset).await;
        if !matches!(fetched, Ok(Fetched::Record(_))) {
            // A consumer that knew an earlier topic of this name may never read the new one.
            self.readers.borrow_mut().remove(&delay);
        }
        let empty_fetches = self.empty_fetches.borrow_mut().remove(&delay).unwrap_or(0) + 1;
        if matches!(fetched, Err(KafkaError::NoMessageReceived)) {
            if empty_fetches == MAX_EMPTY_FETCHES {
                let topic = self.clients.topic(delay);
                tracing::warn!(topic, offset, "the broker has a record that it does not send; sweeping");
                return Ok(Fetched::Lost);
            }
            self.empty_fetches.borrow_mut().insert(delay, empty_fetches);
        }
        fetched.map_err(|error| self.clients.explain(&error))
    }

    /// To be called every few seconds. A topic that is being read needs none of it.
    pub fn discard_errors(&self) {
        self.readers
            .borrow()
            .values()
            .filter(|reader| Rc::strong_count(reader) == 1)
            .for_each(|reader| reader.discard_errors());
    }

    /// Tells the consumer group how far each topic is done. Only lag monitors read that.
    pub fn report(&self, unfinished: &[OffsetRange]) {
        for (delay, reader) in self.readers.borrow().iter() {
            reader.commit(
                unfinished
                    .iter()
                    .find(|range| Duration::from_millis(range.delay_ms) == *delay)
                    .map(|range| range.start),
            );
        }
    }

    fn producer(&self) -> Result<Rc<InBackground<FutureProducer<client::Context>>>, Error> {
        let mut kept = self.producer.borrow_mut();
        let producer = match kept.take() {
            Some(producer) => producer,
            None => Rc::new(self.clients.create()?),
        };
        Ok(kept.insert(producer).clone())
    }

    fn reader(&self, delay: Duration) -> Result<Rc<TopicReader>, Error> {
        let mut readers = self.readers.borrow_mut();
        if let std::collections::btree_map::Entry::Vacant(entry) = readers.entry(delay) {
            entry.insert(Rc::new(TopicReader::new(self.clients.create()?, self.clients.topic(delay))));
        }
        Ok(readers[&delay].clone())
    }
}

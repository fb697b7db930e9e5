//! Reads one topic back, from the offsets that the mark gives rather than those of a group.

use std::cell::Cell;

use futures_util::FutureExt;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{Context, InBackground, TIME_LIMIT};
use super::record;
use crate::engine::Fetched;

/// Reading past this many records that are not wanted is quicker than seeking.
const MAX_SKIP: i64 = 100;
/// Errors about a record's own bytes, which would be the same on every attempt.
const UNREADABLE: [RDKafkaErrorCode; 4] = [
    RDKafkaErrorCode::BadCompression,
    RDKafkaErrorCode::BadMessage,
    RDKafkaErrorCode::NotImplemented,
    RDKafkaErrorCode::UnsupportedCompressionType,
];

/// Reads the records of one topic by their offsets.
pub struct TopicReader {
    consumer: InBackground<StreamConsumer<Context>>,
    topic: String,
    /// The offset that the consumer gives next, if that is known.
    next: Cell<Option<i64>>,
    committed: Cell<Option<i64>>,
}

impl TopicReader {
    pub fn new(consumer: InBackground<StreamConsumer<Context>>, topic: String) -> Self {
        Self { consumer, topic, next: Cell::default(), committed: Cell::default() }
    }

    /// The record is known to have been written, so one that is not there is lost. Fails with
    /// [`KafkaError::NoMessageReceived`] if the broker says that it has the record, and does not send it.
    pub async fn fetch(&self, offset: i64) -> KafkaResult<Fetched> {
        if self.next.take().is_none_or(|next| !(next..next + MAX_SKIP).contains(&offset)) {
            self.consumer.assign(&self.at(offset)?)?;
        }
        if let Ok(fetched) = tokio::time::timeout(TIME_LIMIT, self.read(offset)).await {
            return Ok(fetched);
        }
        let topic = self.topic.clone();
        let (first, end) =
            self.consumer.call(move |consumer| consumer.fetch_watermarks(&topic, 0, TIME_LIMIT)).await?;
        if (first..end).contains(&offset) { Err(KafkaError::NoMessageReceived) } else { Ok(Fetched::Lost) }
    }

    async fn read(&self, offset: i64) -> Fetched {
        loop {
            match self.consumer.recv().await {
                Ok(message) if message.offset() < offset => {}
                Ok(message) => {
                    self.next.set(Some(message.offset() + 1));
                    let record =
                        message.payload().filter(|_| message.offset() == offset).and_then(record::decode);
                    return record.map_or(Fetched::Lost, Fetched::Record);
                }
                Err(error) if error.rdkafka_error_code().is_some_and(|code| UNREADABLE.contains(&code)) => {
                    tracing::warn!(topic = self.topic, offset, %error, "a record can't be read; sweeping");
                    return Fetched::Lost;
                }
                // Errors queue up while nobody reads, so any of them may be old news.
                Err(_) => tokio::task::yield_now().await,
            }
        }
    }

    /// librdkafka queues an error for each failure to connect, without end while nobody reads.
    pub fn discard_errors(&self) {
        while let Some(received) = self.consumer.recv().now_or_never() {
            if received.is_ok() {
                return self.next.set(None);
            }
        }
    }

    /// `unfinished` is the first record that is not done, if there is one.
    pub fn commit(&self, unfinished: Option<i64>) {
        if let Some(offset) = unfinished.or(self.next.get())
            && self.committed.replace(Some(offset)) != Some(offset)
        {
            let _ = self.at(offset).and_then(|offsets| self.consumer.commit(&offsets, CommitMode::Async));
        }
    }

    fn at(&self, offset: i64) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, 0, Offset::Offset(offset)).map(|()| list)
    }
}

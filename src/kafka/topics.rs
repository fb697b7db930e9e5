//! Looks for the topic of each delay, and creates those that are missing.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};

use super::client::{Clients, Context, Error, InBackground, TIME_LIMIT};
use crate::config;

/// How long a record outlives its due time, for a daemon that is down.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);
/// Answers that say nothing of whether a topic may be created.
const PASSING: [RDKafkaErrorCode; 3] = [
    RDKafkaErrorCode::RequestTimedOut,
    RDKafkaErrorCode::NotController,
    RDKafkaErrorCode::ThrottlingQuotaExceeded,
];

/// Finds and creates the topics of the delay queue.
pub struct Topics {
    clients: Clients,
    /// Unlike an admin client, it tells why it can't connect.
    probe: InBackground<FutureProducer<Context>>,
}

impl Topics {
    pub fn new(config: &config::Kafka, name: &str) -> Result<Self, Error> {
        let clients = Clients::new(config, name);
        Ok(Self { probe: clients.create()?, clients })
    }

    pub fn name(&self, delay: Duration) -> String {
        self.clients.topic(delay)
    }

    pub async fn exists(&self, delay: Duration) -> Result<bool, Error> {
        let topic = self.clients.topic(delay);
        let found = self.probe.call(move |probe| {
            let metadata = probe.client().fetch_metadata(Some(&topic), TIME_LIMIT)?;
            match metadata.topics().first().and_then(|topic| topic.error()).map(RDKafkaErrorCode::from) {
                None => Ok(true),
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(false),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        });
        found.await.map_err(|error| self.clients.explain(&error))
    }

    pub async fn ensure(&self, delay: Duration) -> Result<(), Error> {
        if self.exists(delay).await? { Ok(()) } else { self.create(delay, AdminOptions::new()).await }
    }

    /// Asks whether the topic could be created, without creating it.
    pub async fn try_creating(&self, delay: Duration) -> Result<(), Error> {
        self.create(delay, AdminOptions::new().validate_only(true)).await
    }

    async fn create(&self, delay: Duration, options: AdminOptions) -> Result<(), Error> {
        let (name, retention) = (self.clients.topic(delay), (delay + GRACE).as_millis().to_string());
        // A replication factor of -1 is the cluster's default.
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(-1))
            .set("retention.ms", &retention)
            .set("cleanup.policy", "delete");
        let options = options.request_timeout(Some(TIME_LIMIT * 2)).operation_timeout(Some(TIME_LIMIT));
        let admin: InBackground<AdminClient<Context>> = self.clients.create()?;
        match admin
            .create_topics([&topic], &options)
            .await
            .map_err(|error| self.clients.explain(&error))?
            .pop()
        {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                let kind = if PASSING.contains(&code) { Error::Unavailable } else { Error::Refused };
                Err(kind(format!(
                    "the topic {name} can't be created: {code}; allow that, or create it with one partition"
                )))
            }
            _ => Ok(()),
        }
    }
}

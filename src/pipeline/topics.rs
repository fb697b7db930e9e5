//! Makes sure that each delay has its Kafka topic, for as long as the pipeline runs.

use std::convert::Infallible;
use std::time::Duration;

use super::Pipeline;
use crate::kafka::Queue;
use crate::telemetry::Component;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub async fn keep(pipeline: &Pipeline) -> Infallible {
    let kafka = pipeline.config.kafka.as_ref().zip(pipeline.topics.as_ref());
    pipeline.status.health.awaits(Component::Kafka, kafka.is_some());
    let Some((server, topics)) = kafka else { return std::future::pending().await };
    let delays = pipeline.config.rules.delays();
    loop {
        for &delay in &delays {
            let ensure = async || {
                pipeline.kafka.iter().for_each(Queue::discard_errors);
                topics.ensure(delay).await.map_err(|error| format!("{server}: {error}"))
            };
            pipeline.retry(Component::Kafka, ensure).await;
        }
        pipeline.status.health.awaits(Component::Kafka, false);
        pipeline.rest.sleep(CHECK_INTERVAL).await;
    }
}

//! Checks a config against Kafka: whether each delay has a topic, or can get one.

use crate::config::{Findings, PipelineConfig};
use crate::kafka::{self, Topics};
use crate::pipeline::preflight::{Unavailable, unavailable};

pub async fn inspect(config: &PipelineConfig) -> Result<Findings, Unavailable> {
    let mut findings = Findings::default();
    let Some(settings) = &config.kafka else { return Ok(findings) };
    let look = async {
        let topics = Topics::new(settings, &config.pair.topic_prefix())?;
        for delay in config.rules.delays() {
            if topics.exists(delay).await? {
                continue;
            }
            match topics.try_creating(delay).await {
                Err(kafka::Error::Refused(why)) => findings.problems.add(settings, why),
                Err(error) => return Err(error),
                Ok(()) => {
                    let (topic, delay) = (topics.name(delay), humantime::format_duration(delay));
                    findings.advice.add(
                        settings,
                        format!("the delay {delay} has no topic yet; `run` creates `{topic}`"),
                    );
                }
            }
        }
        Ok(())
    };
    match look.await {
        Err(kafka::Error::Unavailable(why)) => return Err(unavailable(settings, why)),
        Err(bad) => findings.problems.add(settings, bad.to_string()),
        Ok(()) => {}
    }
    Ok(findings)
}

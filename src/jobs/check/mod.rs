//! Holds a config against its servers, and finds all that is wrong in one go.

pub mod advice;
mod cache;
pub mod fit;
pub mod mark;
mod odd_keys;
mod other_shapes;
pub mod replication;
mod source;

use std::rc::Rc;

pub use cache::{evictable_tags, redis};
pub use other_shapes::other_shapes;
pub use source::{add_mismatches, mysql, replicas, schema};

use crate::config::{Config, Findings, Problem, Problems};
use crate::kafka::{self, Topics};
use crate::mysql::Error;
use crate::redis::Cache;
use crate::rules::Bindings;

/// A server could not be asked. It may be there later.
#[derive(Debug, thiserror::Error)]
#[error("{server} is away: {why}")]
pub struct Away {
    pub server: String,
    pub why: String,
}

fn away(server: impl ToString, why: impl ToString) -> Away {
    Away { server: server.to_string(), why: why.to_string() }
}

/// For a command that gives up at once: a wrong account is bad configuration, and the rest a failure.
pub fn blame(config: &Config, error: Error) -> anyhow::Error {
    match error {
        Error::Unfit(problems) => problems.into(),
        Error::Denied { .. } => Problems::from(Problem::new(&config.mysql, error.to_string())).into(),
        _ => anyhow::Error::new(error).context(config.mysql.to_string()),
    }
}

pub async fn kafka(config: &Config) -> Result<Findings, Away> {
    let mut findings = Findings::default();
    let Some(settings) = &config.kafka else { return Ok(findings) };
    let look = async {
        let topics = Topics::new(settings, &config.name)?;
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
        Err(kafka::Error::Away(why)) => return Err(away(settings, why)),
        Err(bad) => findings.problems.add(settings, bad.to_string()),
        Ok(()) => {}
    }
    Ok(findings)
}

/// The rules' examples that do not hold.
pub fn examples(config: &Config) -> Problems {
    let mut problems = Problems::default();
    for placed in &config.examples {
        problems.accept(&placed.place, placed.example.verify(&config.rules.rules[placed.rule]));
    }
    problems
}

/// For commands that need both servers now. Returns the shapes of the rules' keys.
pub async fn require(config: &Config, cache: &Cache) -> anyhow::Result<Rc<Bindings>> {
    let bindings = Rc::default();
    let (mysql, redis) = tokio::join!(mysql(config, &bindings), redis(config, cache));
    Problems(
        [&mysql, &redis].into_iter().flatten().flat_map(|findings| findings.problems.0.clone()).collect(),
    )
    .into_result()?;
    mysql.and(redis)?;
    Ok(bindings)
}

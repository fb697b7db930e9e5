//! Retry for ever, with capped back-off.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::Pipeline;
use crate::mysql::{self, Reconnecting, Session};
use crate::telemetry::{Component, Fault};

const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The failures in a row of one task, which show as a fault until it succeeds.
pub struct Attempts<'a> {
    pipeline: &'a Pipeline,
    part: Component,
    fault: Fault,
    pauses: Option<ExponentialBackoff>,
    since: Instant,
}

impl Attempts<'_> {
    /// Returns when it is time to try again.
    pub async fn failed(&mut self, why: impl Display) {
        self.pipeline.status.metrics.retried(self.part);
        let Some(pauses) = &mut self.pauses else {
            // A connection that was closed while idle fails quickly, and is no fault: try a new one.
            let builder =
                ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(MAX_PAUSE);
            if self.since.elapsed() > MAX_PAUSE {
                self.fault.raise(&why);
            }
            tracing::debug!(part = self.part.name(), %why, "trying again");
            return self.pauses = Some(builder.without_max_times().build());
        };
        self.fault.raise(why);
        tokio::time::sleep(pauses.next().unwrap_or(MAX_PAUSE)).await;
    }

    /// Ends the fault, but keeps the back-off in case the trouble is back at once.
    pub fn recovered(&mut self) {
        self.fault.clear();
    }

    pub fn succeeded(&mut self) {
        self.recovered();
        (self.pauses, self.since) = (None, Instant::now());
    }
}

impl Pipeline {
    pub(super) fn attempts(&self, part: Component) -> Attempts<'_> {
        Attempts {
            pipeline: self,
            part,
            fault: self.status.health.fault(part),
            pauses: None,
            since: Instant::now(),
        }
    }

    /// Calls `heard` for each message on the channel, and with none whenever some may have been missed. A failure is
    /// no fault, since messages only make things happen sooner.
    pub(super) async fn subscribe(
        &self,
        channel: &str,
        is_subscribed: &Cell<bool>,
        heard: impl Fn(&[u8]),
    ) -> Infallible {
        let heard = |message: &[u8]| {
            is_subscribed.set(true);
            heard(message);
        };
        loop {
            if let Err(error) = self.redis.listen(channel, heard).await {
                tracing::debug!(channel, %error, "messages can't be heard");
            }
            is_subscribed.set(false);
            tokio::time::sleep(MAX_PAUSE).await;
        }
    }

    pub(super) async fn ask<T>(
        &self,
        mysql: &Reconnecting,
        question: impl AsyncFn(&mut Session) -> Result<T, mysql::Error>,
    ) -> T {
        let server = &self.config.mysql;
        self.retry(Component::Mysql, async || {
            mysql.with(&question).await.map_err(|error| format!("{server}: {error}"))
        })
        .await
    }

    pub(super) async fn retry<T, E: Display>(
        &self,
        part: Component,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> T {
        let mut attempts = self.attempts(part);
        loop {
            match attempt().await {
                Ok(value) => {
                    attempts.succeeded();
                    return value;
                }
                Err(error) => attempts.failed(error).await,
            }
        }
    }
}

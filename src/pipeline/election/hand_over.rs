//! How soon a standby reads the mark again.
//!
//! Polling many marks ten times a second would cost more than leading them. So with several pairs a leader
//! announces its hand-over, and a standby that can hear that reads the mark only when a beat is due.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::engine::RESTING_BEAT;
use crate::pipeline::Pipeline;

const POLL: Duration = Duration::from_millis(100);

fn channel(pipeline: &Pipeline) -> Option<String> {
    let config = &pipeline.config;
    (!config.pair.is_only_pair()).then(|| format!("{}:hand-over", config.name))
}

/// Call it once the mark is free. A standby that misses it finds out within a beat.
pub async fn announce(pipeline: &Pipeline) {
    if let Some(channel) = channel(pipeline) {
        let _ = timeout(POLL, pipeline.redis.publish(&channel, "")).await;
    }
}

/// A standby's subscription to hand-overs.
#[derive(Default)]
pub struct Listener {
    is_subscribed: Cell<bool>,
    heard: Notify,
}

impl Listener {
    pub async fn run(&self, pipeline: &Pipeline) -> Infallible {
        match channel(pipeline) {
            Some(channel) => {
                pipeline.subscribe(&channel, &self.is_subscribed, |_| self.heard.notify_one()).await
            }
            None => std::future::pending().await,
        }
    }

    /// `led_age` is the time since the last beat of the leader that it stands by for.
    pub async fn pause(&self, led_age: Option<Duration>) {
        // Rivals that have each claimed a part must not meet again.
        let poll = POLL.mul_f32(0.5 + fastrand::f32());
        match led_age.filter(|_| self.is_subscribed.get()) {
            Some(age) => drop(timeout(RESTING_BEAT.saturating_sub(age) + poll, self.heard.notified()).await),
            None => sleep(poll).await,
        }
    }
}

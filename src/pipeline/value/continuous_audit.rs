//! Audits the keys that have a `value`, over and over at a slow pace, while this process is the leader.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use unstale_client::Pace;

use crate::config;
use crate::mysql::Reconnecting;
use crate::pipeline::Error;
use crate::pipeline::Pipeline;
use crate::pipeline::value::{AuditFindings, Auditor, Finders, OtherSources, ValueSources};
use crate::redis::Scan;
use crate::rules::readable;

/// The share of stale entries is measured over this many of the latest.
const WINDOW: usize = 1000;
const PAGE_PAUSE: Duration = Duration::from_millis(10);
const ROUND_PAUSE: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const FAILURE_PAUSE: Duration = Duration::from_secs(10);

struct Sampler<'a> {
    pipeline: &'a Pipeline,
    auditor: Auditor<'a>,
    pace: Pace,
    rate: u32,
    /// Whether each of the latest entries was stale.
    window: VecDeque<bool>,
    quiet_until: Instant,
}

pub async fn keep(pipeline: &Pipeline, settings: &config::Audit) -> Infallible {
    let Pipeline { config, bindings, redis, .. } = pipeline;
    let mysql = Reconnecting::new(&config.mysql);
    let servers = ValueSources { rules: &config.rules, bindings, mysql: &mysql, cache: redis };
    let mut sampler = Sampler {
        pipeline,
        auditor: Auditor {
            servers,
            name: &config.name,
            other_sources: OtherSources::of(&config.pair),
            repairs: settings.repair,
        },
        pace: Pace::new(Duration::ZERO),
        rate: settings.keys_per_second.get(),
        window: VecDeque::new(),
        quiet_until: Instant::now(),
    };
    loop {
        sleep(ROUND_PAUSE).await;
        if let Err(error) = sampler.round().await {
            tracing::warn!(why = %error.at(config), "the audit starts again");
            sleep(FAILURE_PAUSE).await;
        }
    }
}

impl Sampler<'_> {
    async fn round(&mut self) -> Result<(), Error> {
        let (tables, rate) = (self.pipeline.bindings.tables(), self.rate);
        for (db, finders) in
            Finders::of(tables.iter().flat_map(|table| table.values()), &self.pipeline.bindings)?
        {
            let mut scan = Scan::new(finders.common_prefix());
            while let Some(keys) = scan.next(&self.pipeline.redis.db(db)).await? {
                let mut entries =
                    Vec::from_iter(keys.iter().filter_map(|key| {
                        finders.find(key).and_then(|(route, entry)| Some((route, entry?)))
                    }));
                entries.sort();
                let groups = entries.chunk_by(|a, b| a.0 == b.0);
                for batch in groups.flat_map(|group| group.chunks(rate as usize)) {
                    self.pace.book(Duration::from_secs(batch.len() as u64) / rate).await;
                    let entries = Vec::from_iter(batch.iter().map(|(_, entry)| &entry[..]));
                    let mut findings = AuditFindings::default();
                    self.auditor.check(batch[0].0, &entries, &mut findings).await?;
                    self.count(findings.checked as usize, findings.stale as usize);
                    if let Some(key) = findings.examples.first().filter(|_| self.quiet_until < Instant::now())
                    {
                        tracing::warn!(key = %readable(key), "the audit found a stale entry");
                        self.quiet_until = Instant::now() + LOG_INTERVAL;
                    }
                }
                sleep(PAGE_PAUSE).await;
            }
        }
        Ok(())
    }

    fn count(&mut self, checked: usize, stale: usize) {
        self.window.extend((0..checked).map(|index| index < stale));
        self.window.drain(..self.window.len().saturating_sub(WINDOW));
        let share =
            self.window.iter().filter(|stale| **stale).count() as f64 / self.window.len().max(1) as f64;
        self.pipeline.status.metrics.audited(checked, stale, share);
    }
}

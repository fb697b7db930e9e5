use std::time::Duration;

use anyhow::bail;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use unstale_client::barrier::wait_for_deletes;

use super::pairs::{self, Delivery};
use super::{ConfigFile, Output, terminal};
use crate::config::{PipelineConfig, Problem, Problems, parse_duration};
use crate::engine::BEAT;
use crate::mysql::Reconnecting;
use crate::pipeline::coverage;
use crate::pipeline::election::ownership::{self, Relation};
use crate::pipeline::preflight::tables_in_no_source;
use crate::redis::{Cache, Error, MarkSnapshot, Marks};
use crate::telemetry::{Component, Summary};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// It may run where only Redis can be reached.
const MYSQL_LIMIT: Duration = Duration::from_secs(2);

/// The options of `unstale sync`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    /// How long to wait before giving up with exit code 1
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

struct Waiter<'a> {
    config: &'a PipelineConfig,
    redis: Cache,
    mysql: Reconnecting,
    /// Why the leader's barriers say nothing about this config, if they don't.
    unserved: Option<String>,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    let (pairs, started) = (options.file.load()?, Instant::now());
    if let Err(problems) = tables_in_no_source(&pairs[0]).await.into_result() {
        if options.output.json {
            options.output.print(&json!({ "ok": false, "synced": false, "pairs": [] }), "");
        }
        bail!("not in sync: {problems}");
    }
    let sync = async |config| sync(&options, config, started).await.map(|()| 0);
    pairs::for_each(&pairs, options.output, Delivery::InOrder, sync).await
}

async fn sync(options: &Options, config: PipelineConfig, started: Instant) -> anyhow::Result<()> {
    let (redis, mysql) = (Cache::new(&config.redis), Reconnecting::new(&config.mysql));
    let mut waiter = Waiter { config: &config, redis, mysql, unserved: None };
    let result = timeout(options.timeout, waiter.wait()).await;
    let json = json!({ "synced": matches!(result, Ok(Ok(_))), "seconds": started.elapsed().as_secs_f64() });
    let Ok(result) = result else {
        if options.output.json {
            options.output.print(&json, "");
        }
        bail!(
            "not in sync after {}: {}",
            humantime::format_duration(options.timeout),
            waiter.diagnose().await
        );
    };
    if let Some(why) =
        faults(&result?).find_map(|(part, why)| (part == Component::Rules.name()).then_some(why))
    {
        terminal::remark(format!("warning: the daemon has a fault: {why}"));
    }
    options.output.print(&json, &format!("in sync after {} ms", started.elapsed().as_millis()));
    Ok(())
}

impl Waiter<'_> {
    /// Returns the mark that showed the barrier.
    async fn wait(&mut self) -> Result<MarkSnapshot, Problems> {
        loop {
            match self.try_once().await {
                Ok(Some(mark)) => return Ok(mark),
                Ok(None) | Err(Error::Unavailable(_)) => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(Problem::new(&self.config.redis, error.to_string()).into()),
            }
        }
    }

    /// A barrier counts only in a term that served this config before the barrier began.
    async fn try_once(&mut self) -> Result<Option<MarkSnapshot>, Error> {
        let marks = Marks::new(&self.redis, &self.config.name);
        let before = marks.read().await?;
        if !before.is_led() || ownership::marked_server(&before.checkpoint()).is_none() {
            self.unserved = None;
            return Ok(None);
        }
        self.unserved = self.other_server(&before).await.or_else(|| coverage::unserved(self.config, &before));
        if self.unserved.is_some() {
            return Ok(None);
        }
        wait_for_deletes(&self.redis.redis, &self.config.name).await?;
        let after = marks.read().await?;
        Ok((after.term() == before.term() && after.recorded_rules() == before.recorded_rules())
            .then_some(after))
    }

    async fn other_server(&self, mark: &MarkSnapshot) -> Option<String> {
        let theirs = ownership::marked_server(&mark.checkpoint())?;
        let ask = self.mysql.with(async |session| ownership::relation(session, mark).await);
        let (relation, _) = timeout(MYSQL_LIMIT, ask).await.ok()?.ok()?;
        (relation != Relation::Related).then(|| ownership::explain(self.config, &theirs))
    }

    async fn diagnose(&self) -> String {
        match timeout(BEAT, Marks::new(&self.redis, &self.config.name).read()).await {
            Ok(Ok(mark)) if mark.is_led() => self.unserved.clone().unwrap_or_else(|| {
                let reasons = Vec::from_iter(faults(&mark).map(|(_, why)| why));
                match &reasons[..] {
                    [] => "the daemon is behind; its /readyz and its log say why".into(),
                    reasons => format!("the daemon is behind: {}", reasons.join(". ")),
                }
            }),
            Ok(Ok(_)) => "no daemon is running; start `unstale run`".into(),
            Ok(Err(error)) => format!("{}: {error}", self.config.redis),
            Err(_) => format!("{} does not answer", self.config.redis),
        }
    }
}

/// The leader's, each with its part. They quote servers, whose words must not steer the terminal.
fn faults(mark: &MarkSnapshot) -> impl Iterator<Item = (String, String)> + use<> {
    let faults = Summary::decode(mark.summary()).into_iter().flat_map(|summary| summary.faults);
    faults.map(|(part, why)| (part, why.replace(char::is_control, " ")))
}

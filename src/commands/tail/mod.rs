//! `unstale tail`: shows what each change would delete, and deletes nothing.

mod changes;
mod rates;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rates::Rates;
use tokio::signal::unix::{SignalKind, signal};

use super::pairs::{self, Delivery};
use super::terminal::{self, print, remark};
use super::{ConfigFile, Output};
use crate::change::Position;
use crate::commands::servers;
use crate::config::{PipelineConfig, parse_duration};
use crate::mysql::{Error, Reconnecting};
use crate::pipeline::preflight;
use crate::pipeline::reader::{Seen, Watcher};
use crate::rules::{Bindings, Rules};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The options of `unstale tail`.
#[derive(clap::Args)]
pub struct Options {
    /// Show rates for each rule, instead of each change
    #[arg(long)]
    stats: bool,
    /// How often to show the rates
    #[arg(long, default_value = "2s", value_name = "TIME", requires = "stats", value_parser = parse_interval)]
    every: Duration,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
    Some(parse_duration(text)?).filter(|time| allowed.contains(time)).ok_or("choose from 100ms to 24h".into())
}

/// What the command needs to show a change.
struct Tail {
    config: PipelineConfig,
    rules: Rc<Rules>,
    bindings: Rc<Bindings>,
    for_lookups: Reconnecting,
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    let tail = async |config| tail(&options, config).await.map(|()| 0);
    pairs::for_each(&options.file.load()?, options.output, Delivery::AtOnce, tail).await
}

async fn tail(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let tail = Tail {
        rules: config.rules.clone(),
        bindings: Rc::default(),
        for_lookups: Reconnecting::new(&config.mysql),
        output: options.output,
        config,
    };
    let progress = terminal::progress("reading the schema");
    preflight::mysql(&tail.config, &tail.bindings).await?.problems.into_result()?;
    let mut watcher = tail.connect(None).await.map_err(|error| servers::blame(&tail.config, error))?;
    drop(progress);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    remark(format!(
        "tailing {} from {}; nothing is deleted, and Ctrl-C stops",
        tail.config.mysql,
        watcher.edge()
    ));

    let rates = RefCell::new(Rates::new());
    let follow = tail.follow(watcher, async |seen| {
        if options.stats {
            seen.iter().for_each(|seen| rates.borrow_mut().add(&seen.stale));
            return true;
        }
        let mut text = String::new();
        for seen in seen {
            text += &changes::show(&tail, seen).await;
        }
        print(text)
    });
    let show_rates = async {
        loop {
            tokio::time::sleep(options.every).await;
            if !print(rates.replace(Rates::new()).show(&tail.config, tail.output)) {
                break;
            }
        }
    };
    tokio::select! {
        result = follow => result?,
        () = show_rates, if options.stats => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

impl Tail {
    async fn connect(&self, from: Option<&Position>) -> Result<Watcher, Error> {
        Watcher::connect(&self.config.mysql, self.rules.clone(), self.bindings.clone(), from).await
    }

    /// Goes on through lost connections, until `each` returns false.
    async fn follow(
        &self,
        mut watcher: Watcher,
        mut each: impl AsyncFnMut(Vec<Seen>) -> bool,
    ) -> anyhow::Result<()> {
        loop {
            match watcher.next().await {
                Ok(seen) if seen.is_empty() => {}
                Ok(seen) => {
                    if !each(seen).await {
                        return Ok(());
                    }
                }
                Err(error) => watcher = self.reconnect(watcher, error).await?,
            }
            // A backlog must not hold up the rates or a signal.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn reconnect(&self, mut lost: Watcher, mut error: Error) -> anyhow::Result<Watcher> {
        let (mut from, server) = (Some(lost.edge()), &self.config.mysql);
        remark(format!("warning: {server}: {error}; connecting again"));
        loop {
            match error {
                Error::Misconfigured(_) | Error::Denied { .. } => {
                    return Err(servers::blame(&self.config, error));
                }
                Error::LostLog(_) | Error::Garbled(_) => from = None,
                _ => {}
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            match self.connect(from.as_ref()).await {
                Ok(mut watcher) => {
                    let gap = if from.is_none() { ", its end: some changes were not shown" } else { "" };
                    remark(format!("tailing {server} from {}{gap}", watcher.edge()));
                    return Ok(watcher);
                }
                Err(next) => error = next,
            }
        }
    }
}

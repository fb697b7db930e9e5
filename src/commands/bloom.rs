use std::collections::BTreeSet;
use std::io::BufRead;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use unstale_client::bloom::{Answer, Doubt, Filter};

use super::pairs::{self, Delivery};
use super::{ConfigFile, Output, terminal};
use crate::config::{PipelineConfig, Problem, Problems};
use crate::pipeline::bloom::{BloomState, request_rebuild, state_field};
use crate::redis::{self, Cache, Marks};
use crate::rules::suggest;

/// Lines that are asked about together, if that many have arrived.
const MAX_LINES: usize = 65_536;
const POLL: Duration = Duration::from_millis(20);
/// Long enough for a standby to take over.
const LEADER_SILENCE: Duration = Duration::from_secs(5);

/// The subcommands of `unstale bloom`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Read items on standard input, and print `maybe` or `absent` for each
    Test(Options),
    /// Have the running daemon build the filter anew, while the old one serves
    Rebuild(Options),
}

/// The options of a subcommand of `unstale bloom`.
#[derive(clap::Args)]
pub struct Options {
    /// The `name` of a [[bloom]]
    name: String,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(command: Command) -> anyhow::Result<u8> {
    let (Command::Test(options) | Command::Rebuild(options)) = &command;
    let (mut pairs, mut names) = (options.file.load()?, BTreeSet::new());
    pairs.retain(|pair| {
        let rules = pair.pipeline_config().rules;
        names.extend(rules.blooms.iter().map(|bloom| bloom.name.clone()));
        rules.blooms.iter().any(|bloom| bloom.name == options.name)
    });
    let Some(first) = pairs.first() else {
        bail!(
            "there is no [[bloom]] named {:?} in the config; {}",
            options.name,
            suggest(&options.name, names)
        );
    };
    if let Command::Rebuild(_) = &command {
        let rebuild = async |config| rebuild(&config, options).await.map(|()| 0);
        return pairs::for_each(&pairs, options.output, Delivery::InOrder, rebuild).await;
    }
    // An answer is that of all sources' parts in one cache.
    if let Some(cache) = first.name().cache {
        terminal::remark(format!("asking the cache {cache}"));
    }
    test(&first.pipeline_config(), options).await.map(|()| 0)
}

async fn test(config: &PipelineConfig, options: &Options) -> anyhow::Result<()> {
    let (filter, mut lines) = (
        Filter::new(&Cache::new(&config.redis).redis, config.pair.daemon_name(), &options.name),
        read_lines(),
    );
    let (mut items, mut has_warned) = (Vec::new(), false);
    while lines.recv_many(&mut items, MAX_LINES).await > 0 {
        let items: Vec<_> =
            items.drain(..).collect::<Result<_, _>>().context("standard input can't be read")?;
        let answers = filter.ask_all(&items).await;
        match filter.take_doubt() {
            Some(Doubt::Redis(error)) if matches!(error.clone().into(), redis::Error::Login) => {
                bail!(Problems::from(Problem::new(&config.redis, redis::Error::Login.to_string())))
            }
            Some(why) if !std::mem::replace(&mut has_warned, true) => {
                terminal::remark(format!("warning: {why}, so answers are `maybe`"))
            }
            _ => {}
        }
        let line = |(item, answer): (&Vec<u8>, Answer)| {
            let word = if answer == Answer::Absent { "absent" } else { "maybe" };
            if options.output.json {
                format!("{}\n", json!({ "item": String::from_utf8_lossy(item), "answer": word }))
            } else {
                format!("{word}\n")
            }
        };
        if !terminal::print(String::from_iter(items.iter().zip(answers).map(line))) {
            break;
        }
    }
    Ok(())
}

/// On a thread of its own, so that lines which have arrived are answered without waiting for more.
fn read_lines() -> mpsc::Receiver<std::io::Result<Vec<u8>>> {
    let (sender, lines) = mpsc::channel(MAX_LINES);
    std::thread::spawn(move || {
        for (index, line) in std::io::stdin().lock().split(b'\n').enumerate() {
            let item = line.map(|line| {
                let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| index == 0).unwrap_or(&line);
                line.strip_suffix(b"\r").unwrap_or(line).to_vec()
            });
            if sender.blocking_send(item).is_err() {
                return;
            }
        }
    });
    lines
}

async fn rebuild(config: &PipelineConfig, options: &Options) -> anyhow::Result<()> {
    let (server, started) = (Cache::new(&config.redis), Instant::now());
    let bar = terminal::bar("rows", 0);
    let (mut awaited, mut last_seen) = (None::<(String, u64)>, started);
    let state = loop {
        let found =
            Marks::new(&server, &config.name).read().await.with_context(|| config.redis.to_string())?;
        let state = found
            .filter_fields()
            .get(&state_field(&options.name))
            .and_then(|json| serde_json::from_str::<BloomState>(json).ok());
        let Some(state) = state.filter(|_| found.is_led()) else {
            if last_seen.elapsed() > LEADER_SILENCE {
                bail!(
                    "no daemon with the filter `{}` is running; start `unstale run`, which builds it",
                    options.name
                );
            }
            sleep(POLL).await;
            continue;
        };
        last_seen = Instant::now();
        // Builds are numbered within a term.
        let term = found.term();
        awaited.take_if(|(of_term, _)| of_term != term);
        let (_, number) = *awaited.get_or_insert_with(|| (term.to_owned(), state.begun + 1));
        if state.built >= number {
            break state;
        } else if let Some(why) = state.failure.as_ref().filter(|_| state.begun >= number) {
            bail!("the filter can't be built: {why}");
        }
        request_rebuild(&server, &config.name, &options.name, number)
            .await
            .with_context(|| config.redis.to_string())?;
        bar.set_length(state.expected_rows.max(state.rows));
        bar.set_position(if state.begun > state.built { state.rows } else { 0 });
        sleep(POLL).await;
    };
    drop(bar);
    let seconds = started.elapsed().as_secs_f64();
    options.output.print(
        &json!({ "rows": state.rows, "seconds": seconds }),
        &format!("rebuilt `{}` from {} rows in {seconds:.1} s", options.name, state.rows),
    );
    Ok(())
}

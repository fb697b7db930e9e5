//! Runs a command for each pair of source and cache, and says in its output which pair is meant.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Output, report_error, terminal};
use crate::config::{Config, Pair, PairName, PipelineConfig, Problem, Problems};
use crate::rules::suggest;

/// The fields of a command's JSON that are true of all pairs together if they are true of each.
const VERDICTS: [&str; 2] = ["synced", "running"];

tokio::task_local! {
    static CURRENT: Rc<PairOutput>;
}

/// The options that narrow a command to some pairs.
#[derive(clap::Args)]
pub struct PairChoice {
    /// Only the [[mysql]] of this name, which may have wildcards
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only the [[redis]] of this name, which may have wildcards
    #[arg(long, value_name = "NAME")]
    cache: Option<String>,
}

impl PairChoice {
    /// There is at least one.
    pub fn among(&self, config: Config) -> Result<Vec<Pair>, Problems> {
        let mut pairs = config.pairs;
        for (place, wanted) in [&self.source, &self.cache].into_iter().enumerate() {
            let Some(wanted) = wanted else { continue };
            let name = |pair: &Pair| pair.name().labels()[place].1.to_owned();
            let (label, known) = (pairs[0].name().labels()[place].0, pairs.iter().map(name));
            let hint = suggest(wanted, std::collections::BTreeSet::from_iter(known));
            pairs.retain(|pair| WildMatch::new(wanted).matches(&name(pair)));
            if pairs.is_empty() {
                return Err(Problem::new(
                    format!("--{label}"),
                    format!("no {label} is named {wanted:?}; {hint}"),
                )
                .into());
            }
        }
        Ok(pairs)
    }

    /// For a command that works on one pair.
    pub fn only(&self, config: Config) -> Result<PipelineConfig, Problems> {
        match &self.among(config)?[..] {
            [pair] => Ok(pair.pipeline_config()),
            several => {
                let [(_, source), (_, cache)] =
                    several[0].name().labels().map(|(label, name)| (label, name.to_owned()));
                let message = format!(
                    "this command works on one of the {} pairs; choose it, as with --source {source} --cache {cache}",
                    several.len()
                );
                Err(Problem::new("--source and --cache", message).into())
            }
        }
    }
}

/// The command has nothing to do for this pair, as when the table is another source's. That is an error only if
/// it is so for every pair.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inapplicable(pub String);

/// When the output of a pair is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// Once it and the pairs before it are done. With `--json`, all pairs make one object.
    InOrder,
    AtOnce,
}

/// Where [`terminal`] writes while one pair is at work.
pub(super) struct PairOutput {
    name: PairName,
    output: Output,
    /// `None` if nothing is held back.
    held: Option<RefCell<String>>,
}

impl PairOutput {
    pub fn current() -> Option<Rc<Self>> {
        CURRENT.try_with(Rc::clone).ok()
    }

    pub fn label(&self, text: &str) -> String {
        String::from_iter(
            text.lines().map(|line| format!("{}\n", format!("{}: {line}", self.name).trim_end())),
        )
    }

    fn label_json(&self, json: Value) -> Value {
        terminal::merged(json, Value::from_iter(self.name.labels()))
    }

    /// Returns what is to be written to standard output now.
    pub fn accept(&self, text: &str) -> String {
        let line = |line| format!("{}\n", self.label_json(serde_json::from_str(line).unwrap_or_default()));
        let text = if self.output.json { text.lines().map(line).collect() } else { self.label(text) };
        let Some(held) = &self.held else { return text };
        held.borrow_mut().push_str(&text);
        String::new()
    }
}

/// Has what `work` writes name the pair, and shows none of its progress bars, which would overwrite each other.
pub async fn on_behalf_of<T>(name: PairName, work: impl Future<Output = T>) -> T {
    match name.is_shown() {
        true => {
            CURRENT
                .scope(Rc::new(PairOutput { name, output: Output { json: false }, held: None }), work)
                .await
        }
        false => work.await,
    }
}

/// Runs the command for all pairs at once, so that a dead server holds up no other. Returns the worst exit code.
pub async fn for_each(
    pairs: &[Pair],
    output: Output,
    delivery: Delivery,
    command: impl AsyncFn(PipelineConfig) -> anyhow::Result<u8>,
) -> anyhow::Result<u8> {
    if !pairs[0].name().is_shown() {
        return command(pairs[0].pipeline_config()).await;
    }
    let run = async |pair: &Pair| {
        let held = (delivery == Delivery::InOrder).then(RefCell::default);
        let current = Rc::new(PairOutput { name: pair.name(), output, held });
        let work = async {
            match command(pair.pipeline_config()).await {
                Ok(code) => Ok((code, None)),
                Err(error) if error.is::<Inapplicable>() => Err(error),
                Err(error) => Ok((report_error(&error), Some(format!("{error:#}")))),
            }
        };
        (CURRENT.scope(current.clone(), Box::pin(work)).await, current)
    };
    let mut results = FuturesOrdered::from_iter(pairs.iter().map(run));
    let (mut worst, mut inapplicable, mut objects) = (None, None, Vec::new());
    while let Some((result, pair)) = results.next().await {
        let Ok((code, error)) = result.map_err(|error| inapplicable = inapplicable.take().or(Some(error)))
        else {
            continue;
        };
        worst = worst.max(Some(code));
        let held = pair.held.as_ref().map(RefCell::take).unwrap_or_default();
        if output.json {
            let object = pair.label_json(serde_json::from_str(&held).unwrap_or(json!({})));
            objects
                .push(terminal::merged(object, error.map(|why| json!({ "error": why })).unwrap_or_default()));
        } else {
            terminal::print(held);
        }
    }
    let Some(code) = worst else { return Err(inapplicable.expect("there is at least one pair")) };
    if output.json && delivery == Delivery::InOrder {
        let mut all = json!({ "ok": code == 0, "pairs": objects });
        for verdict in
            VERDICTS.into_iter().filter(|verdict| objects.iter().any(|it| it[verdict].is_boolean()))
        {
            all[verdict] = objects.iter().all(|object| object[verdict] == true).into();
        }
        output.print(&all, "");
    }
    Ok(code)
}

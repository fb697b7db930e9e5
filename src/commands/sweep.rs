use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::pairs::Inapplicable;
use super::tables::{self, Choice};
use super::terminal::{self, ShownTarget, bytes_json, counted, merged};
use super::{ConfigFile, Output};
use crate::change::{Cause, Stale, Sweep};
use crate::commands::census::Census;
use crate::commands::servers;
use crate::config::PipelineConfig;
use crate::pipeline::sweep::KeyTypes;
use crate::pipeline::sweep::{sought_by, sweeps_by_db};
use crate::pipeline::{Pipeline, SweptKeys};
use crate::pipeline::{bloom, preflight};
use crate::redis::Cache;
use crate::rules::{Bindings, FollowedQueries, readable, suggest};

/// Keys that are shown for each template.
const SAMPLES: usize = 3;

/// The options of `unstale sweep`.
#[derive(clap::Args)]
pub struct Options {
    /// Only the keys of this table, such as shop.products, or just products
    table: Option<Choice>,
    /// Count the keys, and delete none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> anyhow::Result<u8> {
    options.file.for_each_pair(options.output, async |config| sweep(&options, config).await).await
}

async fn sweep(options: &Options, config: PipelineConfig) -> anyhow::Result<()> {
    let redis = Cache::new(&config.redis);
    let progress = terminal::progress("checking the servers");
    let chosen = choose(&config, options.table.as_ref()).await;
    // Where no choice could be made, a problem of any rule may be the cause.
    let chosen_by_db = chosen.as_ref().ok().cloned().map(sweeps_by_db);
    let is_needed = |rule| {
        chosen_by_db.as_ref().is_none_or(|by_db| by_db.values().any(|sweep| sweep.rules.contains_key(&rule)))
    };
    let bindings = servers::require_for_rules(&config, &redis, is_needed).await?;
    anyhow::ensure!(!bindings.waits_for_lock(), "a table that the rules need is locked; try again later");
    let stale = chosen?;
    let delay = stale.jobs.iter().map(|job| job.route.delay).max().unwrap_or_default();
    let filters = Vec::from_iter(stale.additions.0.keys().map(|&id| &config.rules.blooms[id]));
    let by_db = sweeps_by_db(stale.clone());
    let found = preflight::other_shapes(&config, &redis, &bindings, |rule, _| is_needed(rule)).await?;
    found.warnings.0.iter().for_each(|warning| terminal::remark(format!("warning: {warning}")));
    if options.dry_run {
        found.problems.0.iter().for_each(|problem| terminal::remark(format!("warning: {problem}")));
    } else {
        found.problems.into_result()?;
    }
    let Forecast { matched, lines, rules } = Forecast::new(&config, &redis, &by_db, &bindings, &progress)
        .await
        .with_context(|| config.redis.to_string())?;
    let time = Duration::from_secs(matched.div_ceil(config.sweep_keys_per_second.get().into()));
    let pace =
        format!("about {} at {} a second", humantime::format_duration(time), config.sweep_keys_per_second);
    drop(progress);
    if options.dry_run {
        let pace = if matched == 0 { String::new() } else { format!(", in {pace}") };
        options.output.print(
            &json!({ "dry_run": true, "matched": matched, "rules": rules }),
            &format!("{lines}{} would be deleted{pace}", counted(matched, "key")),
        );
        return Ok(());
    }

    // Whatever made the keys stale may have added rows too.
    bloom::discard(&redis, &config.name, &filters).await.with_context(|| config.redis.to_string())?;
    if let Some(readers) = &config.readers {
        let followed = FollowedQueries::new(&config.name, readers.db, &readers.databases);
        let refusal = redis.db(readers.db).unlink(&followed.all_token_keys()).await?.refusal;
        refusal.map_or(Ok(()), |why| Err(anyhow::anyhow!("{}: it refuses {why}", config.redis)))?;
        if !options.output.json {
            terminal::print("voided all entries of tracked reads\n");
        }
    }
    let names = Vec::from_iter(filters.iter().map(|filter| &filter.name));
    if !options.output.json {
        let discarded =
            |name| format!("the filter `{name}` answers `maybe` until the daemon has built it again\n");
        terminal::print(String::from_iter(names.iter().map(discarded)));
    }
    let mut pipeline = Pipeline::without_kafka(config.clone(), String::new(), Arc::default(), bindings);
    pipeline.sweeper.progress = terminal::bar("keys", matched);
    let mut waiting = None;
    let after_first_round = |deleted| {
        pipeline.sweeper.progress.finish_and_clear();
        if !options.output.json {
            let delay = humantime::format_duration(delay);
            terminal::print(format!(
                "{lines}deleted {}; sweeping again in {delay}\n",
                counted(deleted, "key")
            ));
        }
        waiting = Some(terminal::progress("waiting to delete what has been filled since"));
    };
    let SweptKeys { first, second } = pipeline.sweep_once(stale, after_first_round).await?;
    drop(waiting);
    options.output.print(
        &json!({ "dry_run": false, "deleted": first, "deleted_again": second, "rules": rules, "filters": names }),
        &format!("deleted {second} more"),
    );
    Ok(())
}

/// What a sweep is about to find, by rule.
struct Forecast {
    matched: u64,
    lines: String,
    rules: Vec<Value>,
}

impl Forecast {
    async fn new(
        config: &PipelineConfig,
        redis: &Cache,
        by_db: &BTreeMap<u32, Sweep>,
        bindings: &std::rc::Rc<Bindings>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Self> {
        let (mut matched, mut by_rule) = (0, BTreeMap::<_, Vec<_>>::new());
        for (&db, sweep) in by_db {
            let sought = sought_by(sweep, bindings);
            let key_types = KeyTypes::new(config, bindings.clone());
            let mut census = Census::new(redis.db(db), &key_types, sought.keys(), SAMPLES)?;
            census.count_all(progress).await?;
            matched += census.entries;
            for ((sought, rules), count) in sought.iter().zip(census.counts) {
                for &rule in rules {
                    by_rule.entry(rule).or_default().push((
                        ShownTarget::of(sought),
                        count.entries,
                        count.samples.clone(),
                    ));
                }
            }
        }
        let (mut lines, mut rules) = (String::new(), Vec::new());
        for (rule, counts) in by_rule {
            let mut templates = Vec::new();
            let found = Vec::from_iter(counts.iter().filter(|(_, count, _)| *count > 0));
            lines.extend((!found.is_empty()).then(|| format!("{}\n", terminal::rule_title(config, rule))));
            for (reached, count, samples) in found {
                let shown = Vec::from_iter(samples.iter().map(|key| readable(key))).join(", ");
                let shown = if reached.kind == "key" { String::new() } else { format!("  such as {shown}") };
                lines += &format!("{count:>10}  {}{shown}\n", reached.text());
                let samples = Vec::from_iter(samples.iter().map(|key| bytes_json(key)));
                templates.push(merged(reached.json(), json!({ "matched": count, "samples": samples })));
            }
            let total: u64 = counts.iter().map(|(_, count, _)| count).sum();
            rules.push(merged(
                terminal::rule_json(config, rule),
                json!({ "matched": total, "templates": templates }),
            ));
        }
        Ok(Self { matched, lines, rules })
    }
}

async fn choose(config: &PipelineConfig, choice: Option<&Choice>) -> anyhow::Result<Stale> {
    let Some(choice) = choice else { return Ok(config.rules.everything()) };
    let (tables, catalog) = (choice.pattern(config).await?, tables::read(config).await?);
    let mut stale = Stale::default();
    for table in catalog.mapped().filter(|table| tables.matches(table.name(), catalog.ignores_case())) {
        table.rules.sweep(Cause::Manual, &mut stale);
    }
    if stale.is_empty() && config.readers.is_none() {
        bail!(Inapplicable(format!(
            "no rule maps `{tables}`; {}",
            suggest(&tables.to_string(), catalog.mapped().map(|table| table.name().to_string()))
        )));
    }
    Ok(stale)
}

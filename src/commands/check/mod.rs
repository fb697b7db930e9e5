//! `unstale check`: every problem with a config and its servers, each with its fix.

mod accounting;
mod advice;
mod fit;
mod index;
mod kafka;
mod mark;
mod needs;
mod parts;
mod queries;
mod readers;
mod replication;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use serde_json::json;

use self::accounting::Accounting;
use super::{BAD_CONFIGURATION, ConfigFile, Output, pairs, terminal};
use crate::config::{Config, Findings, Pair, PairName, Partial, PipelineConfig, Problem, Problems};
use crate::mysql::Reconnecting;
use crate::pipeline::preflight::{self, Unavailable};
use crate::redis::{Cache, Marks};
use crate::rules::Bindings;

/// Each holds a sample of its cache's keys while it is checked.
const PAIRS_AT_ONCE: usize = 8;

/// The options of `unstale check`.
#[derive(clap::Args)]
pub struct Options {
    /// Ask no server: check only the file and its rules' examples, as in CI
    #[arg(long)]
    offline: bool,
    /// Exit with code 1 if Redis has keys that neither a rule nor `except` accounts for
    #[arg(long, conflicts_with = "offline")]
    strict: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Default)]
struct Report {
    findings: Findings,
    /// Servers that could not be asked.
    unavailable: Problems,
    /// What was checked, and has nothing wrong with it.
    passed: Vec<String>,
    /// By the name of each cache that has keys, if they could be compared with the rules.
    keys: Vec<(Option<String>, Accounting)>,
    /// What only `--strict` fails on.
    gaps: Problems,
}

impl Report {
    fn add(&mut self, subject: Option<String>, result: Result<Findings, Unavailable>) {
        match result {
            Ok(findings) => {
                self.passed.extend(subject.filter(|_| findings.problems.0.is_empty()));
                self.findings.merge(findings);
            }
            Err(unavailable) => self.unavailable.add(
                unavailable.server,
                format!("{}; check the address, and that the server is up", unavailable.why),
            ),
        }
    }

    /// Checks each pair against its servers, and then each cache's keys against the rules of all its sources.
    async fn ask_servers(&mut self, configs: &[PipelineConfig], is_whole: bool, is_strict: bool) {
        let inspect_pair = async |config: &PipelineConfig| {
            let (mut report, bindings) = (Self::default(), Rc::new(Bindings::for_key_index(&config.rules)));
            let cache = Cache::new(&config.redis);
            let work = inspect(config, &cache, &bindings, &mut report);
            let is_comparable = pairs::on_behalf_of(config.pair.name(), work).await;
            (report, Some(bindings).filter(|_| is_comparable && is_whole))
        };
        let inspections = stream::iter(configs).map(inspect_pair).buffered(PAIRS_AT_ONCE);
        let (reports, bindings): (Vec<_>, Vec<_>) = inspections.unzip().await;
        self.add_pairs(configs.iter().map(|config| config.pair.name()).zip(reports).collect());
        self.findings.problems.0.extend(preflight::tables_in_no_source(&configs[0].pair).await.0);

        let mut by_cache = BTreeMap::<_, Vec<_>>::new();
        for (config, bindings) in configs.iter().zip(&bindings) {
            by_cache.entry(config.pair.name().cache).or_default().push((config, bindings.as_deref()));
        }
        for sources in by_cache.into_values() {
            let (first, _) = sources[0];
            let bound =
                Vec::from_iter(sources.iter().filter_map(|(config, bindings)| Some((*config, (*bindings)?))));
            if first.readers.is_some() && first.rules.tables().next().is_none() {
                // The keys of tracked reads need no rule.
            } else if bound.len() > first.pair.neighbours().count() {
                self.account_for_keys(&bound, is_strict).await;
            } else if is_strict && self.findings.problems.0.is_empty() && self.unavailable.0.is_empty() {
                let fix = if sources.len() == bound.len() { "; leave out --source" } else { "" };
                self.gaps.add(&first.redis, format!("the keys could not be compared with the rules{fix}"));
            }
        }
    }

    /// Adds what was found for each pair, saying which pairs it is about.
    fn add_pairs(&mut self, mut reports: Vec<(PairName, Self)>) {
        let of_file = HashSet::<_>::from_iter(self.findings.warnings.0.clone());
        for (name, report) in &mut reports {
            report.findings.warnings.0.retain(|warning| !of_file.contains(warning));
            let label = if name.is_shown() { format!("{name}: ") } else { String::new() };
            self.passed.extend(report.passed.iter().map(|subject| format!("{label}{subject}")));
        }
        let levels: [fn(&mut Self) -> &mut Problems; 4] = [
            |report| &mut report.findings.problems,
            |report| &mut report.findings.warnings,
            |report| &mut report.findings.advice,
            |report| &mut report.unavailable,
        ];
        for level in levels {
            let by_pair =
                reports.iter_mut().map(|(name, report)| (name.clone(), std::mem::take(level(report))));
            level(self).0.extend(Problems::of_pairs(by_pair).0);
        }
    }

    /// Compares all keys of a cache with the rules of its sources, which must fit their tables.
    async fn account_for_keys(&mut self, sources: &[(&PipelineConfig, &Bindings)], is_strict: bool) {
        let _progress = terminal::progress("looking for keys that no rule accounts for");
        let (config, mut has_keys) = (sources[0].0, false);
        let (mut remarks, is_complete) = match Accounting::take(sources, is_strict, &mut self.findings).await
        {
            Ok(keys) => {
                let verdict = (keys.remarks(config), keys.is_complete());
                has_keys = keys.sampled > 0;
                self.keys.extend(has_keys.then(|| (config.pair.name().cache, keys)));
                verdict
            }
            Err(error) => {
                (Problem::new(&config.redis, format!("the keys can't be sampled: {error}")).into(), false)
            }
        };
        if let Some(cache) = config.pair.name().cache {
            remarks.0.iter_mut().for_each(|remark| remark.message = format!("{cache}: {}", remark.message));
        }
        let level = match is_strict {
            true if !is_complete => &mut self.gaps,
            true if !has_keys => &mut self.findings.warnings,
            _ => &mut self.findings.advice,
        };
        level.0.extend(remarks.0);
    }
}

pub async fn run(options: Options) -> u8 {
    let mut report = Report::default();
    let load = if options.offline { Config::load_offline } else { Config::load_partly };
    let choose = |Partial { config, problems }| Ok((options.file.choice.among(config)?, problems));
    match load(&options.file.config).and_then(choose) {
        Ok((pairs, problems)) => {
            let (configs, is_whole) =
                (Vec::from_iter(pairs.iter().map(Pair::pipeline_config)), problems.0.is_empty());
            report.findings.problems = problems;
            let examples = configs.iter().flat_map(|config| &config.examples).map(|example| &example.place);
            let examples = HashSet::<_>::from_iter(examples).len() as u64;
            let subject =
                format!("{}, with {}", options.file.config.display(), terminal::counted(examples, "example"));
            let problems = Problems(configs.iter().flat_map(|config| failing_examples(config).0).collect());
            let findings = Findings { problems, ..Findings::default() };
            report.add(Some(subject).filter(|_| options.offline || examples > 0), Ok(findings));
            report.findings.warnings.0.extend(configs.iter().flat_map(|config| config.oddities().0));
            if !options.offline {
                report.ask_servers(&configs, is_whole, options.strict).await;
            }
            let Findings { problems, warnings, advice, .. } = &mut report.findings;
            for found in [problems, warnings, advice] {
                found.remove_repeats();
                PipelineConfig::name_rules_in(&configs, found);
            }
            // With parts of the config left out, these could mislead.
            if !is_whole {
                (report.passed, report.findings.warnings, report.findings.advice) = Default::default();
            }
        }
        Err(problems) => report.findings.problems = problems,
    }
    let Report { findings: Findings { mut problems, warnings, advice, .. }, unavailable, passed, keys, gaps } =
        report;
    let has_failed = !unavailable.0.is_empty() || !gaps.0.is_empty();
    let code = if problems.0.is_empty() { u8::from(has_failed) } else { BAD_CONFIGURATION };
    problems.0.extend(gaps.0);
    let mut lines: Vec<_> = passed.iter().map(|subject| format!("ok: {subject}")).collect();
    for (level, problems) in
        [("note", &advice), ("warning", &warnings), ("error", &problems), ("error", &unavailable)]
    {
        lines.extend(problems.0.iter().map(|problem| format!("{level}: {problem}")));
    }
    let mut json = json!({
        "ok": code == 0, "problems": problems.0, "warnings": warnings.0, "away": unavailable.0, "advice": advice.0
    });
    for (cache, keys) in keys {
        match cache {
            Some(cache) => json["caches"][cache]["keys"] = json!(keys),
            None => json["keys"] = json!(keys),
        }
    }
    options.output.print(&json, &lines.join("\n"));
    code
}

/// Returns whether keys can be compared with the rules: Redis answers, and `bindings` has all of their shapes.
async fn inspect(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    report: &mut Report,
) -> bool {
    let progress = terminal::progress("checking the servers");
    let (mysql, mut redis, kafka, replicas) = tokio::join!(
        preflight::schema(config, bindings),
        preflight::redis(config, cache),
        kafka::inspect(config),
        replication::listed_replicas(config)
    );
    let (mut mysql, catalog) =
        mysql.map_or_else(|unavailable| (Err(unavailable), None), |(found, catalog)| (Ok(found), catalog));
    let mark = if redis.is_ok() { Marks::new(cache, &config.name).read().await.ok() } else { None };
    let session = Reconnecting::new(&config.mysql);
    let is_comparable =
        mark.is_some() && catalog.is_some() && mysql.as_ref().is_ok_and(|found| found.problems.0.is_empty());

    if let (Ok(findings), Some(catalog)) = (&mut mysql, &catalog) {
        let ask = async |session: &mut _| {
            let mut more = advice::log(config, session, mark.as_ref()).await?;
            more.merge(replication::inspect(config, session).await?);
            more.merge(queries::inspect(config, catalog, session).await?);
            more.merge(readers::inspect(config, session).await?);
            Ok(more)
        };
        match session.with(ask).await {
            Ok(more) => findings.merge(more),
            Err(error) => findings.warnings.add(&config.mysql, format!("not all could be checked: {error}")),
        }
    }
    if let Ok(findings) = &mut redis {
        progress.set_message("sampling the keys");
        let ask = async {
            findings.merge(advice::commands(config, cache).await?);
            findings.merge(advice::eviction(config, cache).await?);
            if let Some((catalog, mark)) = catalog.as_ref().zip(mark.as_ref()) {
                let is_first_start = mark.checkpoint().position.is_none();
                let (of_index, has_index) = index::inspect(config, cache, bindings, mark).await?;
                findings.merge(of_index);
                findings.merge(
                    fit::inspect(config, cache, (catalog, bindings), is_first_start, has_index).await?,
                );
                findings.merge(preflight::other_shapes(config, cache, bindings, |_, _| true).await?);
                findings.merge(mark::inspect(config, mark, &session).await);
            }
            Ok::<_, anyhow::Error>(())
        };
        // A problem that is known already is likely to be the cause.
        if let Err(error) = ask.await
            && findings.problems.0.is_empty()
        {
            findings.warnings.add(&config.redis, format!("not all could be checked: {error}"));
        }
    }
    report.add(Some(format!("{}, and the rules' tables and columns", config.mysql)), mysql);
    report.add(Some(config.redis.to_string()), redis);
    report.add(config.kafka.as_ref().map(ToString::to_string), kafka);
    report.add((!config.mysql.replicas.is_empty()).then(|| "the replicas".into()), replicas);
    is_comparable
}

/// The rules' examples that do not hold.
fn failing_examples(config: &PipelineConfig) -> Problems {
    let mut problems = Problems::default();
    for placed in &config.examples {
        problems.accept(&placed.place, placed.example.verify(&config.rules.rules[placed.rule]));
    }
    problems
}

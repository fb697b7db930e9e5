//! Turns findings into rules, and compares those with the rules that the config has.

pub mod coverage;
pub mod draft;
mod exceptions;
pub mod target;
mod trial;
mod version_keys;

use std::collections::{BTreeMap, BTreeSet};

use self::coverage::{Coverage, Gap};
use self::draft::DraftRule;
use self::exceptions::Exceptions;
use self::target::Surroundings;
use self::trial::Trial;
use self::version_keys::SmallValues;
use super::infer::family::Family;
use super::infer::verdict::{Doubt, NotCopy};
use super::infer::{Finding, Verdict};
use super::record::Recording;
use super::record::event::Entry;
use crate::change::TableName;
use crate::config::{self, PipelineConfig};
use crate::pipeline::preflight;
use crate::redis::Cache;
use crate::rules::TablePattern;

/// Of each family, this many entries are tested against the rules.
const MAX_TESTED: usize = 20;

/// A family of copies, with its rule and what the config lacks of that.
pub struct Learned<'a> {
    pub family: &'a Family<'a>,
    pub rule: DraftRule,
    /// Whether any template of the config names the family's entries.
    pub is_named: bool,
    pub gaps: BTreeMap<TableName, BTreeSet<Gap>>,
}

/// Deletes that the application made after it wrote a table, and that no rule of the config would have.
pub struct MissedDelete<'a> {
    pub family: &'a Family<'a>,
    pub table: TableName,
    /// Whether the learned config makes them, or names the keys in `except`.
    pub is_learned: bool,
}

/// All that `learn` has to say.
#[derive(Default)]
pub struct Report<'a> {
    pub learned: Vec<Learned<'a>>,
    /// The config's `except`, and then the new entries with their reasons.
    pub except: Vec<(String, Option<String>)>,
    /// The families that are no copies, and that `except` can't name.
    pub not_copies: Vec<(&'a Family<'a>, String)>,
    /// The families that are no copies, and that a rule of the config deletes.
    pub endangered: Vec<(&'a Family<'a>, String)>,
    pub unexplained: Vec<(&'a Family<'a>, String)>,
    pub missed_deletes: Vec<MissedDelete<'a>>,
    /// The tables that were written and that no rule follows, each with its number of writes.
    pub unread_tables: Vec<(TableName, u64)>,
}

pub async fn report<'a>(
    config: &PipelineConfig,
    recording: &'a Recording,
    findings: &[Finding<'a>],
) -> anyhow::Result<Report<'a>> {
    let is_excepted = |finding: &Finding| {
        finding.family.entries.iter().all(|entry| config.redis.except.matches(&entry.key))
    };
    let findings = Vec::from_iter(findings.iter().filter(|finding| {
        !is_excepted(finding) && !finding.family.members.is_empty()
            || matches!(finding.verdict, Verdict::NotCopy(_))
    }));
    let (drafts, mut refusals) = draft::draft(config, &findings, &surroundings(recording, &findings)).await?;
    let written = Trial::of_config(config).await?;
    let (learned, ids) =
        Trial::of_drafts(config, &Vec::from_iter(drafts.iter().map(DraftRule::to_json))).await?;
    let (by_config, by_learned) = (Coverage::new(&written)?, Coverage::new(&learned)?);

    let may_be_copy = |finding: &&&Finding| {
        matches!(finding.verdict, Verdict::Copy(_) | Verdict::Unknown(Doubt::FewQueries))
    };
    let copies =
        findings.iter().filter(may_be_copy).flat_map(|finding| finding.family.entries.iter().copied());
    let mut exceptions =
        Exceptions::new(&config.except, [&config.rules, &learned.config.rules], copies.collect());
    let (mut report, mut unsafe_rules) = (Report::default(), BTreeSet::new());
    for finding in findings.iter().filter(|finding| !is_excepted(finding)) {
        let (family, entries) = (finding.family, tested(finding.family));
        let naming = |coverage: &Coverage| {
            BTreeSet::from_iter(
                entries.iter().flat_map(|entry| coverage.naming(entry)).map(|(_, id)| id.rule),
            )
        };
        let (of_config, of_learned) = (naming(&by_config), naming(&by_learned));
        // A field that no column has is lost if its hash is deleted whole.
        let is_column = |name: &String| learned.catalog.tables().any(|table| table.place_of(name).is_some());
        let is_own_field = family.shape().1.is_some_and(|field| !field.contains('*') && !is_column(&field));
        let is_state = matches!(&finding.verdict, Verdict::NotCopy(why) if why.is_certain() || is_own_field);
        match &finding.verdict {
            Verdict::Copy(_) => {}
            Verdict::NotCopy(why) if !of_config.is_empty() => {
                exceptions.add_family(family, why);
                report.endangered.extend(
                    (is_state && !matches!(why, NotCopy::Bookkeeping(..))).then(|| (family, why.to_string())),
                );
                unsafe_rules.extend(
                    of_learned.into_iter().filter(|_| is_state && !exceptions.all().matches(&entries[0].key)),
                );
            }
            Verdict::NotCopy(why) if exceptions.add_family(family, why) => {}
            Verdict::NotCopy(why) if is_state || of_learned.is_empty() => {
                unsafe_rules.extend(of_learned);
                report.not_copies.push((family, why.to_string()));
            }
            Verdict::Unknown(doubt) if doubt.is_suspicion() && of_config.is_empty() => {
                unsafe_rules.extend(of_learned.iter().filter(|_| is_own_field));
                if !of_learned.is_empty() {
                    exceptions.add(&family.shape().0, &doubt.to_string());
                }
                report.unexplained.push((family, doubt.to_string()));
            }
            Verdict::Unknown(doubt)
                if of_config.is_empty() && (of_learned.is_empty() || *doubt == Doubt::FewQueries) =>
            {
                report.unexplained.push((family, doubt.to_string()))
            }
            Verdict::NotCopy(_) | Verdict::Unknown(_) => {}
        }
        let missed = finding
            .evictions
            .iter()
            .filter(|eviction| !is_state && eviction.is_missed(|table| by_config.follows(table, &entries)));
        report.missed_deletes.extend(missed.map(|eviction| MissedDelete {
            family,
            table: eviction.table.clone(),
            is_learned: !eviction.is_missed(|table| by_learned.follows(table, &entries))
                || exceptions.all().matches(&entries[0].key),
        }));
    }

    let (small_values, tables) =
        (SmallValues::of(&recording.events), Vec::from_iter(learned.catalog.tables().map(|table| &**table)));
    for (rule, id) in drafts.into_iter().zip(ids) {
        let family = findings[rule.finding].family;
        let Some(needed) = id.filter(|id| !unsafe_rules.contains(id)).and_then(|id| learned.derivation(id))
        else {
            let why = if id.is_some() {
                "their rule would delete keys that are no copies"
            } else {
                "no template for them is safe to sweep"
            };
            refusals.insert(rule.finding, why);
            continue;
        };
        let (entries, others) = (tested(family), small_values.invalidating(family));
        let mut gaps = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in &entries {
            for (table, found) in by_config.gaps(needed, &tables, &[&[*entry], &others[..]].concat()) {
                gaps.entry(table).or_default().extend(found);
            }
        }
        let is_named = entries.iter().chain(&others).any(|entry| !by_config.naming(entry).is_empty());
        report.learned.push(Learned { family, rule, is_named, gaps });
    }
    report.unexplained.extend(
        refusals
            .into_iter()
            .map(|(place, why)| (findings[place].family, format!("they are copies, but {why}"))),
    );

    // The cache may have keys that the traffic did not touch, and for which the daemon would refuse to start.
    let with_exceptions = PipelineConfig {
        redis: config::Redis { except: exceptions.all(), ..config.redis.clone() },
        ..learned.config.clone()
    };
    for glob in preflight::globs_for_other_shapes(
        &with_exceptions,
        &Cache::new(&with_exceptions.redis),
        &learned.bindings,
    )
    .await?
    {
        exceptions.add(&glob, "in Redis, and unlike the keys of the rule that they fit");
    }
    report.except = exceptions.into_globs();
    let is_followed = |name: &TableName| {
        let pattern = TablePattern::from_name(name);
        [&written, &learned].iter().any(|trial| {
            trial.catalog.mapped().any(|table| pattern.matches(table.name(), trial.catalog.ignores_case()))
        })
    };
    let unread = recording.statements.writes.iter().filter(|(name, _)| !is_followed(name));
    report.unread_tables = unread.map(|(name, writes)| (name.clone(), writes.count)).collect();
    Ok(report)
}

fn tested<'a>(family: &Family<'a>) -> Vec<&'a Entry> {
    family.entries.iter().copied().step_by(family.entries.len().div_ceil(MAX_TESTED)).collect()
}

fn surroundings<'a>(recording: &'a Recording, findings: &[&Finding]) -> Surroundings<'a> {
    let of_redisson = findings
        .iter()
        .filter(|finding| matches!(finding.verdict, Verdict::NotCopy(NotCopy::Bookkeeping(_, "Redisson"))));
    let side_keys = of_redisson.map(|finding| finding.family.shape().0);
    let redisson_maps =
        side_keys.filter_map(|key| Some(key.split_once('{')?.1.rsplit_once('}')?.0.to_owned())).collect();
    let is_version_key = |finding: &&Finding| {
        finding
            .family
            .words()
            .iter()
            .any(|word| ["version", "ver", "gen", "generation"].contains(&word.as_str()))
    };
    Surroundings {
        broadcasts: &recording.broadcasts,
        redisson_maps,
        has_version_keys: findings.iter().any(is_version_key),
    }
}

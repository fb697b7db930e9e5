//! Compares the rules with a sample of the cache: what they match, and what they will cost.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::parts::PartSample;
use crate::change::{Outline, Reach, Removal, RuleId, Sweep};
use crate::commands::census::{Census, Count};
use crate::commands::families::words::looks_secret;
use crate::config::{Findings, PipelineConfig, Problem, Problems};
use crate::pipeline::Error;
use crate::pipeline::schema::Catalog;
use crate::pipeline::sweep::{KeyTypes, Sought, sought_by, sweeps_by_db};
use crate::redis::{Cache, Sample, is_own};
use crate::rules::{Bindings, Owner, readable, sketch};
use crate::targets::compile;

const SAMPLE: usize = 100_000;
/// For each template, and in all, the keys that are asked for their size and TTL.
const MEASURED_EACH: usize = 1000;
const MEASURED: usize = 20_000;
const BIG_BYTES: u64 = 100 << 10;
/// From here on, a scan takes seconds.
const MANY_KEYS: u64 = 1_000_000;
/// The most remarks of one kind. More would bury the rest.
const MAX_REMARKS: usize = 20;
/// Templates that one remark names.
const MAX_LISTED: usize = 8;

/// The findings about the rules, grouped so that each group can be cut short on its own.
#[derive(Default)]
struct Remarks {
    forbidden: Problems,
    idle_rules: Problems,
    idle_templates: Problems,
    big: Problems,
    slow_patterns: Problems,
    patterns: Problems,
    wide_cascades: Problems,
    cascades: Problems,
}

/// Collects how well the rules fit the keys that are in the cache.
struct Fit<'a> {
    config: &'a PipelineConfig,
    remarks: Remarks,
    /// The number of keys in each database.
    sizes: BTreeMap<u32, u64>,
    /// About how many the rules match.
    mapped: u64,
    /// For each template with such keys: how many of those measured have no TTL, of how many.
    no_ttl: Vec<(usize, usize, String)>,
}

/// `is_first_start` if there is no mark to resume from.
pub async fn inspect(
    config: &PipelineConfig,
    cache: &Cache,
    (catalog, bindings): (&Catalog, &Rc<Bindings>),
    is_first_start: bool,
    has_index: bool,
) -> Result<Findings, Error> {
    let by_db = sweeps_by_db(config.rules.everything());
    let mut fit =
        Fit { config, remarks: Remarks::default(), sizes: BTreeMap::new(), mapped: 0, no_ttl: Vec::new() };
    for (db, sweep) in &by_db {
        fit.sample(*db, &cache.db(*db), sweep, bindings).await?;
    }
    if !has_index {
        fit.patterns();
    }
    fit.cascades(catalog);

    let mut findings = Findings::default();
    if is_first_start && !by_db.is_empty() {
        findings.advice.add(&config.redis, fit.first_start());
    }
    let no_ttl = fit.without_ttl();
    let Remarks {
        forbidden,
        idle_rules,
        idle_templates,
        big,
        slow_patterns,
        patterns,
        wide_cascades,
        cascades,
    } = fit.remarks;
    findings.problems.0.extend(capped(forbidden));
    findings.warnings.0.extend([idle_rules, slow_patterns, wide_cascades].into_iter().flat_map(capped));
    findings.advice.0.extend([idle_templates, patterns, cascades, big, no_ttl].into_iter().flat_map(capped));
    Ok(findings)
}

pub(super) fn capped(Problems(mut remarks): Problems) -> Vec<Problem> {
    if let Some([first, rest @ ..]) = remarks.get_mut(MAX_REMARKS..).filter(|beyond| beyond.len() > 1) {
        first.message = format!("the same goes for this and {} more", rest.len());
        remarks.truncate(MAX_REMARKS + 1);
    }
    remarks
}

fn shown((key, _): &Sought) -> String {
    format!("`{}`", readable(&sketch(key)))
}

/// A key that the template could give, if its start is known.
fn example_key((key, _): &Sought) -> Option<Vec<u8>> {
    let text = Vec::from_iter(sketch(key).into_iter().map(|byte| if byte == b'*' { b'1' } else { byte }));
    (!key.prefix.is_empty() && text.starts_with(&key.prefix)).then_some(text)
}

/// Of some sorted keys or parts, the one that starts most like the template, as a hint at a slip.
fn nearest<'a>(sorted: &'a [Vec<u8>], outline: &Outline) -> Option<&'a Vec<u8>> {
    let (wanted, at) = (sketch(outline), sorted.partition_point(|sampled| *sampled < outline.prefix));
    let shared = |sampled: &&Vec<u8>| sampled.iter().zip(&wanted).take_while(|(a, b)| a == b).count();
    let neighbours = sorted[at.saturating_sub(1)..].iter().take(2);
    neighbours.max_by_key(shared).filter(|key| shared(key) >= 3)
}

fn though_there_is(other: Option<&Vec<u8>>) -> String {
    let other = other.filter(|other| !looks_secret(&String::from_utf8_lossy(other)));
    other.map(|other| format!(", though `{}` is there", readable(other))).unwrap_or_default()
}

/// Says so if the template for a part, such as a hash's field, matches nothing in these keys.
async fn idle_part(
    cache: &Cache,
    sought: &Sought,
    part: &Outline,
    keys: &[Vec<u8>],
) -> Result<Option<String>, Error> {
    let (kind, matcher) = (sought.1.kind, compile([(part, ())])?);
    let only_part = (!part.has_hole()).then_some(&part.prefix[..]);
    let is_wanted = |live: &[u8]| matcher.matches(live).next().is_some();
    let sample = PartSample::unless_found(cache, kind, keys, only_part, is_wanted).await?;
    Ok(sample.map(|PartSample { parts, has_right_type }| {
        let (name, setting) = (shown(sought), kind.part_setting().unwrap_or_default());
        if !has_right_type {
            return format!(
                "the keys like {name} are of another Redis type than a `{}` target needs; \
                 correct the name, or use a plain key",
                kind.name
            );
        }
        let settings = if kind.follows_encoding { "`encoding`" } else { "the target's other settings" };
        format!(
            "none of {} sampled {setting}s of {name} matches `{}`{}; \
             if the application has cached some, compare the spelling and {settings}",
            parts.len(),
            readable(&sketch(part)),
            though_there_is(nearest(&parts, part).or(parts.first()))
        )
    }))
}

impl<'a> Fit<'a> {
    fn place(&self, rule: RuleId) -> &'a str {
        &self.config.places[&Owner::Rule(rule)].table
    }

    async fn sample(
        &mut self,
        db: u32,
        cache: &Cache,
        sweep: &Sweep,
        bindings: &Rc<Bindings>,
    ) -> Result<(), Error> {
        let (mut sample, sought) = (cache.sample(SAMPLE).await?, sought_by(sweep, bindings));
        sample.keys.retain(|key| !is_own(&self.config.name, key));
        let samples_each = (MEASURED / sought.len().max(1)).clamp(1, MEASURED_EACH);
        let key_types = KeyTypes::new(self.config, bindings.clone());
        let mut census = Census::new(cache.clone(), &key_types, sought.keys(), samples_each)?;
        census.count_first(if sample.is_whole { u64::MAX } else { SAMPLE as u64 }).await?;
        self.sizes.insert(db, sample.total);
        let scale = if sample.is_whole { 1.0 } else { sample.total as f64 / sample.keys.len().max(1) as f64 };
        self.mapped += (census.entries as f64 * scale) as u64;

        let mut by_rule = BTreeMap::<_, Vec<_>>::new();
        let mut trials = Vec::new();
        for ((sought, rules), count) in sought.iter().zip(&census.counts) {
            rules.iter().for_each(|&rule| by_rule.entry(rule).or_default().push((sought, count)));
            let Some(place) = rules.first().map(|&rule| self.place(rule)) else { continue };
            let key = count.samples.first().cloned().or_else(|| example_key(sought));
            let key = key.filter(|_| sought.1.kind.names_key);
            trials.extend(key.map(|key| (key, (place, sought))));
            self.measure(cache, place, sought, count).await?;
        }
        let (keys, owners): (Vec<_>, Vec<_>) = trials.into_iter().unzip();
        for ((place, sought), _) in
            owners.into_iter().zip(cache.are_off_limits(&keys).await?).filter(|(_, is)| *is)
        {
            let glob = readable(&sketch(&sought.0));
            self.remarks
                .forbidden
                .add(place, format!("Redis keeps this user from `{glob}`; allow ~{glob} with ACL SETUSER"));
        }
        for (rule, counts) in by_rule {
            self.note_idle_parts(cache, rule, &counts).await?;
            self.note_idle(rule, counts, &sample);
        }
        Ok(())
    }

    /// Where the keys exist, notes the templates that match none of their parts. That is a warning, unless
    /// another template of the rule matches a part of the same keys.
    async fn note_idle_parts(
        &mut self,
        cache: &Cache,
        rule: RuleId,
        counts: &[(&Sought, &Count)],
    ) -> Result<(), Error> {
        let (mut idle, mut served) = (Vec::new(), BTreeSet::new());
        for (sought, count) in counts.iter().filter(|(_, count)| count.entries > 0 && !count.is_assumed) {
            let Some(part) = &sought.1.part else { continue };
            match idle_part(cache, sought, part, &count.samples).await? {
                Some(message) => idle.push((&sought.0, message)),
                None => served.extend([&sought.0]),
            }
        }
        for (key, message) in idle {
            let (place, remarks) = (self.place(rule), &mut self.remarks);
            if served.contains(key) { &mut remarks.idle_templates } else { &mut remarks.idle_rules }
                .add(place, message);
        }
        Ok(())
    }

    fn note_idle(&mut self, rule: RuleId, mut counts: Vec<(&Sought, &Count)>, sample: &Sample) {
        counts.retain(|((_, removal), _)| !removal.kind.only_announces);
        let idle =
            Vec::from_iter(counts.iter().filter(|(_, count)| count.entries == 0).map(|(sought, _)| *sought));
        let (Some(first), false) = (idle.first(), sample.keys.is_empty()) else { return };
        let among = match sample.keys.len() {
            count if sample.is_whole => format!("the {count} keys in Redis"),
            count => format!("{count} sampled keys"),
        };
        let message = format!(
            "none of {among} matches {}{}; if the application has cached some, compare the spelling, `db` and `encoding`",
            Vec::from_iter(idle.iter().take(MAX_LISTED).map(|sought| shown(sought))).join(" or "),
            though_there_is(nearest(&sample.keys, &first.0))
        );
        let (place, remarks) = (self.place(rule), &mut self.remarks);
        if idle.len() == counts.len() { &mut remarks.idle_rules } else { &mut remarks.idle_templates }
            .add(place, message);
    }

    async fn measure(
        &mut self,
        cache: &Cache,
        place: &str,
        sought: &Sought,
        count: &Count,
    ) -> Result<(), Error> {
        if sought.1 != Removal::KEY {
            return Ok(());
        }
        let (keys, name) = (&count.samples, shown(sought));
        let sizes = cache.bytes_of(keys).await?.into_iter().zip(keys);
        let big = Vec::from_iter(
            sizes.filter_map(|(bytes, key)| Some((bytes.filter(|&bytes| bytes >= BIG_BYTES)?, key))),
        );
        if let Some((bytes, key)) = big.iter().max() {
            let (key, size, many, all) =
                (readable(key), indicatif::HumanBytes(*bytes), big.len(), keys.len());
            self.remarks.big.add(
                place,
                format!(
                    "big keys: {many} of {all} sampled like {name}, up to `{key}` at {size}; \
                     each change has one loaded again, so split them, or use `ignore_columns`"
                ),
            );
        }
        let no_ttl = cache.count_without_ttl(keys).await?;
        self.no_ttl.extend((no_ttl > 0).then_some((no_ttl, keys.len(), name)));
        Ok(())
    }

    /// One remark, since a cache tends to have a TTL on all of its keys or on none.
    fn without_ttl(&mut self) -> Problems {
        self.no_ttl.sort_by(|a, b| b.cmp(a));
        let listed = self
            .no_ttl
            .iter()
            .take(MAX_LISTED)
            .map(|(some, all, name)| format!("{some} of {all} like {name}"));
        let rest = self.no_ttl.len().saturating_sub(MAX_LISTED);
        let listed =
            Vec::from_iter(listed.chain((rest > 0).then(|| format!("and keys of {rest} more templates"))))
                .join(", ");
        let message =
            format!("sampled keys have no TTL: {listed}; one bounds the harm of a write that no rule covers");
        Problems(Vec::from_iter((!listed.is_empty()).then(|| Problem::new(&self.config.redis, message))))
    }

    fn size_for(&self, rule: RuleId) -> u64 {
        self.sizes.get(&self.config.rules.rules[rule].route.db).copied().unwrap_or(0)
    }

    fn patterns(&mut self) {
        for (id, rule) in self.config.rules.iter() {
            let (places, size) = (&self.config.places[&Owner::Rule(id)].targets, self.size_for(id));
            for (target, place) in
                rule.targets.iter().zip(places).filter(|(target, _)| target.key.is_pattern())
            {
                let remarks = if size < MANY_KEYS {
                    &mut self.remarks.patterns
                } else {
                    &mut self.remarks.slow_patterns
                };
                remarks.add(
                    place,
                    format!(
                        "without the key index, the pattern {} makes changes scan all {size} keys, twice, and its keys are stale \
                         until found; a `tag` costs no scan",
                        target.key
                    ),
                );
            }
        }
    }

    fn cascades(&mut self, catalog: &Catalog) {
        // For each rule, the worst: a parent, and the keys that go whether or not their rows changed.
        let mut worst = BTreeMap::new();
        for parent in catalog.tables().map(|table| table.name()) {
            for (rule, reach) in
                catalog.cascade_of_delete(parent).jobs.into_iter().flat_map(|job| job.sweep.rules)
            {
                let swept = match reach {
                    Reach::All => Some("every key of this rule".to_owned()),
                    Reach::Matching(patterns) => patterns
                        .iter()
                        .filter(|pattern| pattern.removal.cascade_check.is_none())
                        .filter(|pattern| {
                            pattern.wider.as_ref().is_none_or(|all| {
                                (&all.key, &all.removal) == (&pattern.key, &pattern.removal)
                            })
                        })
                        // An announcement costs least.
                        .min_by_key(|pattern| pattern.removal.kind.only_announces)
                        .map(|pattern| format!("all of `{}`", readable(&sketch(&pattern.key)))),
                };
                let known = worst.entry(rule).or_insert((parent, None));
                if known.1.is_none() && swept.is_some() {
                    *known = (parent, swept);
                }
            }
        }
        for (rule, (parent, swept)) in worst {
            let (place, size) = (self.place(rule), self.size_for(rule));
            let cause =
                format!("a delete from {:?} cascades here with no rows in the log", parent.to_string());
            match swept {
                Some(keys) => self.remarks.wide_cascades.add(
                    place,
                    format!("{cause}, so each one sweeps {keys}; if they are frequent, delete the child rows first"),
                ),
                None => self.remarks.cascades.add(
                    place,
                    format!("{cause}, so each one scans all {size} keys for those of the rows that it changed"),
                ),
            }
        }
    }

    fn first_start(&self) -> String {
        let rate = self.config.sweep_keys_per_second.get();
        if self.mapped == 0 {
            return "no position is saved, so a first `run` would sweep the rules' keys, of which none was found"
                .into();
        }
        format!(
            "no position is saved, so a first `run` would sweep about {} keys, in {} at {rate} a second; \
             if the cache is fresh now, `unstale adopt` keeps them",
            self.mapped,
            humantime::format_duration(Duration::from_secs(self.mapped.div_ceil(rate.into())))
        )
    }
}

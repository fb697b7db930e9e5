//! Refuses templates whose sweeps would delete keys that are not their copies, as a sweep of `user:{name}`
//! would delete `user:session:ab12`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::cached_keys::KeySample;
use super::neighbour::Neighbour;
use super::other_keys::{KeyClassifier, OtherKeys};
use super::template_rows::TemplateRows;
use super::{Unavailable, unavailable};
use crate::change::{RuleId, Sweep};
use crate::config::{Findings, PipelineConfig, quoted};
use crate::mysql::Reconnecting;
use crate::pipeline::Error;
use crate::pipeline::sweep::{KeyTypes, sought_by, sweeps_by_db};
use crate::redis::{self, Cache};
use crate::rules::{Bindings, Owner, Template};

/// For the text of each chosen template, its place in the config.
type Places<'a> = BTreeMap<&'a str, &'a str>;

/// A template that is refused, with the keys that its sweep would wrongly delete.
struct Refusal<'a> {
    place: &'a str,
    template: &'a str,
    keys: OtherKeys,
    /// False if the template's values come from a lookup or a query's parameter, and can't be traced to a table.
    were_rows_read: bool,
}

/// Gives a problem, with the `except` line that mends it, for each chosen template whose sweep would
/// take keys of another shape, and a warning for the keys that a sweep spares for their type.
/// `bindings` must have learned the tables. It asks nothing unless a chosen template has a text hole.
pub async fn other_shapes(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    is_chosen: impl Fn(RuleId, &Template) -> bool,
) -> Result<Findings, Unavailable> {
    let alone = check_all(config, cache, bindings, &is_chosen, &[]).await?;
    // Other sources can only clear keys of suspicion, so they are asked only if there is some.
    if alone.problems.0.is_empty() || config.pair.neighbours().next().is_none() {
        return Ok(alone);
    }
    let (neighbours, away) = Neighbour::all_of(&config.pair).await;
    let mut problems = check_all(config, cache, bindings, &is_chosen, &neighbours).await?.problems;
    for problem in problems.0.iter_mut().filter(|_| !away.is_empty()) {
        problem.message = format!(
            "unless they are copies from {}, which can't be asked, {}",
            away.join(" or "),
            problem.message
        );
    }
    Ok(Findings { problems, ..alone })
}

async fn check_all(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    is_chosen: &impl Fn(RuleId, &Template) -> bool,
    neighbours: &[Neighbour],
) -> Result<Findings, Unavailable> {
    let mut findings = Findings::default();
    let refusals = refusals(config, cache, bindings, is_chosen, neighbours, &mut findings).await?;
    // TOML takes one `except`, so each problem gives the line that mends them all.
    let new_globs = BTreeSet::from_iter(refusals.iter().flat_map(|refusal| &refusal.keys.globs));
    let globs = Vec::from_iter(config.except.iter().chain(new_globs).map(|glob| quoted(glob))).join(", ");
    for refusal in &refusals {
        findings.problems.add(refusal.place, refusal.message(&globs));
    }
    Ok(findings)
}

/// The entries that `except` needs, so that [`other_shapes`] finds no problem.
pub async fn globs_for_other_shapes(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
) -> Result<BTreeSet<String>, Unavailable> {
    let (neighbours, _) = Neighbour::all_of(&config.pair).await;
    let refusals =
        refusals(config, cache, bindings, |_, _| true, &neighbours, &mut Findings::default()).await?;
    Ok(refusals.into_iter().flat_map(|refusal| refusal.keys.globs).collect())
}

async fn refusals<'a>(
    config: &'a PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    is_chosen: impl Fn(RuleId, &Template) -> bool,
    neighbours: &[Neighbour],
    findings: &mut Findings,
) -> Result<Vec<Refusal<'a>>, Unavailable> {
    let mut refusals = Vec::new();
    for (db, sweep) in sweeps_by_db(config.rules.everything()) {
        let mut places = Places::new();
        for &rule in sweep.rules.keys() {
            let targets =
                config.rules.rules[rule].targets.iter().zip(&config.places[&Owner::Rule(rule)].targets);
            for (target, place) in targets.filter(|(target, _)| is_chosen(rule, &target.key)) {
                places.entry(target.key.text()).or_insert(place.as_str());
            }
        }
        match check_database(config, &cache.db(db), bindings, &sweep, &places, neighbours, findings).await {
            Ok(found) => refusals.extend(found),
            Err(Error::Redis(redis::Error::Refused(why))) => findings
                .warnings
                .add(&config.redis, format!("keys of other shapes can't be looked for: {why}")),
            Err(Error::Redis(error)) => return Err(unavailable(&config.redis, error)),
            Err(Error::Mysql(error)) => return Err(unavailable(&config.mysql, error)),
        }
    }
    Ok(refusals)
}

/// Checks the chosen templates of one Redis database, and adds its warnings to `findings`.
async fn check_database<'a>(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Rc<Bindings>,
    sweep: &Sweep,
    places: &Places<'a>,
    neighbours: &[Neighbour],
    findings: &mut Findings,
) -> Result<Vec<Refusal<'a>>, Error> {
    let key_types = KeyTypes::new(config, bindings.clone());
    let (db, own) = (cache.db_number(), sought_by(sweep, bindings).into_keys());
    let sought = BTreeSet::from_iter(own.chain(neighbours.iter().flat_map(|other| other.sought(db))));
    let sought = Vec::from_iter(sought);
    let sample = KeySample::take(cache, &key_types, &sought, |text| places.contains_key(text)).await?;
    for (template, warning) in sample.spared {
        if let Some(place) = places.get(template.as_str()) {
            findings.warnings.add(place, warning);
        }
    }

    let mysql = Reconnecting::new(&config.mysql);
    let mut refusals = Vec::new();
    for (&template, &place) in places {
        let Some(cached) = sample.by_template.get(template) else { continue };
        let rows = TemplateRows::find(&mysql, &config.rules, bindings, db, template).await?;
        let mut others = Vec::new();
        for Neighbour { config, bindings, mysql, key_types } in neighbours {
            let rows = TemplateRows::find(mysql, &config.rules, bindings, db, template).await?;
            others.extend((!rows.tables.is_empty()).then_some((rows, key_types)));
        }
        let classifier = KeyClassifier {
            rules: &config.rules,
            cache,
            key_types: &key_types,
            rows: &rows,
            others: &others,
        };
        if let Some(keys) = classifier.other_keys(cached).await? {
            refusals.push(Refusal { place, template, keys, were_rows_read: !rows.tables.is_empty() });
        }
    }
    Ok(refusals)
}

impl Refusal<'_> {
    fn message(&self, globs: &str) -> String {
        let Self { template, keys: OtherKeys { example, count, .. }, .. } = self;
        let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        let reason = if self.were_rows_read {
            "no row's key is like that"
        } else {
            "nothing shows that the lookup or query has such values"
        };
        format!(
            "a sweep of {template:?} would delete {example}{others}, though {reason}; \
             delete them if they are copies, or else put this at the top of the config: except = [{globs}]"
        )
    }
}

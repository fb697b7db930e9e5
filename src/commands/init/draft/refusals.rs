//! Comments out the drafted rules that `unstale check` would refuse, by asking what `check` asks.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::json;

use super::guess::Guess;
use crate::config::{PipelineConfig, RulePlaces, read_written_rule};
use crate::pipeline::preflight::{self, Unavailable};
use crate::redis::Cache;
use crate::rules::{Owner, Rule, Rules};

/// The problem's own text is not used, since it spells a whole key, which may be a secret.
const OTHER_SHAPES: &str = "a sweep of it would delete keys of another shape; \
                            uncomment it, and `unstale check` gives the `except` line that spares them";

/// Gives a doubt to each live guess that `check` would refuse.
pub async fn doubt_refused_rules(
    config: &PipelineConfig,
    cache: &Cache,
    guesses: &mut [Guess],
) -> Result<(), Unavailable> {
    // The keys of a rule that is commented out may be of another shape for the rules that remain.
    loop {
        let mut live = Vec::from_iter(guesses.iter_mut().filter(|guess| guess.doubt.is_none()));
        if live.is_empty() {
            return Ok(());
        }
        let doubts = find_refusals(config, cache, &live).await?;
        if doubts.is_empty() {
            return Ok(());
        }
        for (index, doubt) in doubts {
            live[index].doubt = Some(doubt);
        }
    }
}

/// The indexes of refused guesses, each with the reason.
async fn find_refusals(
    config: &PipelineConfig,
    cache: &Cache,
    guesses: &[&mut Guess],
) -> Result<Vec<(usize, String)>, Unavailable> {
    let (mut drafted, mut rules) = (config.clone(), Rules::clone(&config.rules));
    // A problem names its rule by its place, so each guess gets a place of its own.
    let places = Vec::from_iter((0..guesses.len()).map(|index| format!("drafted rule {index}")));
    let mut drafted_ids = HashSet::new();
    for (index, (guess, place)) in guesses.iter().zip(&places).enumerate() {
        let Some(rule) = to_rule(guess) else {
            return Ok(vec![(index, "`unstale check` would refuse this template".into())]);
        };
        let id = rules.rules.len();
        rules.rules.push(rule);
        drafted_ids.insert(id);
        let rule_places = RulePlaces { table: place.clone(), targets: vec![place.clone()] };
        drafted.places.insert(Owner::Rule(id), rule_places);
    }
    drafted.rules = Rc::new(rules);
    let index_of = |place: &str| places.iter().position(|own| own == place);

    let bindings = Rc::default();
    let problems = preflight::mysql(&drafted, &bindings).await?.problems.0;
    let refusals = Vec::from_iter(problems.iter().filter_map(|problem| {
        Some((index_of(&problem.place)?, format!("`unstale check` would refuse it: {}", problem.message)))
    }));
    if !refusals.is_empty() {
        return Ok(refusals);
    }
    let is_drafted = |id, _: &_| drafted_ids.contains(&id);
    let problems = preflight::other_shapes(&drafted, cache, &bindings, is_drafted).await?.problems.0;
    let refused = problems.iter().filter_map(|problem| index_of(&problem.place));
    Ok(refused.map(|index| (index, OTHER_SHAPES.to_owned())).collect())
}

/// The rule that the guess is once the draft has been loaded.
fn to_rule(guess: &Guess) -> Option<Rule> {
    let target = match (guess.kind, &guess.field) {
        ("key", _) => json!(guess.template),
        (kind, None) => json!({ kind: guess.template }),
        (kind, Some(field)) => json!({ kind: guess.template, "field": field }),
    };
    let mut rule = json!({ "table": guess.table, "db": guess.db.to_string(), "keys": [target] });
    if guess.java {
        rule["encoding"] = "java".into();
    }
    read_written_rule(&rule.to_string())
}

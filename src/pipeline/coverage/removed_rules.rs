//! Finishes the deletes of rules that have left the config, by replaying their last part of the log.
//!
//! It runs beside the term's own engine and writes no checkpoint: the mark lists the rules until it is done.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{CoverageKeeper, RemovedRules};
use crate::change::{Cause, Pattern, Stale, TemplateId};
use crate::engine::{BEAT, Checkpoint};
use crate::mysql::current_position;
use crate::pipeline::Pipeline;
use crate::pipeline::clear::Clearer;
use crate::pipeline::one_off::OneOffWork;
use crate::pipeline::source::Tail;
use crate::rules::{Bindings, Rules, Target};
use crate::telemetry::Component;

/// Beyond the delay. The right to a removed rule's keys may have been taken away with it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60 * 60);

/// `unfinished` counts the sets of removed rules whose first deletes are still to land.
pub async fn finish_all(
    pipeline: &Pipeline,
    coverage: &CoverageKeeper<'_>,

    unfinished: &Cell<usize>,
) -> Infallible {
    if coverage.removed().iter().any(|removed| removed.until.is_none()) {
        let server = &pipeline.config.mysql;
        let ask = async || current_position(server).await.map_err(|error| format!("{server}: {error}"));
        coverage.end_removed_at(&pipeline.retry(Component::Mysql, ask).await);
    }
    pipeline.status.health.awaits(Component::Rules, false);

    let finish_one = async |removed: RemovedRules| {
        let is_counted = Cell::new(true);
        let uncount = || unfinished.update(|count| count - usize::from(is_counted.take()));
        let delay = removed.rules.iter().map(|recorded| recorded.rule.route.delay).max().unwrap_or_default();
        if timeout(delay + GIVE_UP_AFTER, finish(pipeline, &removed, uncount)).await.is_err() {
            tracing::warn!("the last deletes of removed rules have not landed in an hour, and are given up");
        }
        uncount();
        coverage.forget_removed(&removed);
    };
    let all = coverage.removed().to_vec();
    join_all(all.into_iter().map(finish_one)).await;
    std::future::pending().await
}

/// Calls `first_round_over` once each key has had its first delete, or Redis has refused one.
async fn finish(pipeline: &Pipeline, removed: &RemovedRules, first_round_over: impl Fn()) {
    let (rules, bindings, stored_values) = rules_to_replay(removed);
    let pipeline = Rc::new(pipeline.with_rules(rules, bindings));
    let span = removed.from.clone().zip(removed.until.clone()).filter(|(from, until)| !until.is_within(from));
    let replay = span.map(|(from, until)| {
        let checkpoint =
            Checkpoint { position: Some(from.clone()), seen: Some(until.clone()), ..Checkpoint::default() };
        (Tail::replay(&pipeline, from, until), checkpoint)
    });

    let clearer = Clearer::new(&pipeline);
    let after_refusal = async {
        while !clearer.has_refusals() {
            sleep(BEAT).await;
        }
        first_round_over();
        std::future::pending().await
    };
    tokio::select! {
    () = pipeline.run_one_off(&clearer, OneOffWork { stale: stored_values, replay }, &first_round_over) => {}
    () = after_refusal => {}
    }
}

/// The rules with only their removed templates, the shapes of those, and a sweep of what their `value`
/// queries have stored.
fn rules_to_replay(removed: &RemovedRules) -> (Rules, Bindings, Stale) {
    let (mut rules, bindings, mut stored_values) = (Rules::default(), Bindings::default(), Stale::default());
    for (id, recorded) in removed.rules.iter().enumerate() {
        let mut rule = recorded.rule.clone();
        rule.targets.clear();
        for (&place, state) in &recorded.templates {
            bindings.add_recorded_shapes(TemplateId { rule: id, target: rule.targets.len() }, &state.shapes);
            for shape in state.shapes.iter().filter(|_| state.needs_sweep) {
                stored_values.sweep(rule.route).add(id, Pattern::clone(shape), Cause::Reload);
            }
            // Nobody wants the old query's values: its keys are only deleted.
            rule.targets.push(Target { value: None, ..recorded.rule.targets[place].clone() });
        }
        rules.rules.push(rule);
    }
    (rules, bindings, stored_values)
}

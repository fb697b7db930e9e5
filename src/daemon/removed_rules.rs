//! Finishes the deletes of rules that have left the config, by replaying their last part of the log.
//!
//! It runs beside the term's own engine and writes no checkpoint: the mark lists the rules until it is done.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep_until, timeout};

use super::Daemon;
use super::clear::Clearer;
use super::coverage::CoverageKeeper;
use super::election::Clock;
use super::tail::Tail;
use super::term::QUEUE_MEMORY;
use crate::change::{Cause, Stale, TemplateId};
use crate::engine::{Action, Checkpoint, Engine, Settings};
use crate::http::Part;
use crate::jobs::coverage::RemovedRules;
use crate::mysql::current_position;
use crate::rules::{Bindings, Rules, Target, TargetKind};

/// Beyond the delay. The right to a removed rule's keys may have been taken away with it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60 * 60);

/// `unfinished` counts the sets of removed rules whose first deletes are still to land.
pub async fn finish_all(
    daemon: &Daemon,
    coverage: &CoverageKeeper<'_>,
    clock: Clock,
    unfinished: &Cell<usize>,
) -> Infallible {
    if coverage.removed().iter().any(|removed| removed.until.is_none()) {
        let server = &daemon.config.mysql;
        let ask = async || current_position(server).await.map_err(|error| format!("{server}: {error}"));
        coverage.end_removed_at(&daemon.retry(Part::Mysql, ask).await);
    }
    daemon.status.health.awaits(Part::Rules, false);

    let finish_one = async |removed: RemovedRules| {
        let is_counted = Cell::new(true);
        let uncount = || unfinished.update(|count| count - usize::from(is_counted.take()));
        let delay = removed.rules.iter().map(|recorded| recorded.rule.route.delay).max().unwrap_or_default();
        if timeout(delay + GIVE_UP_AFTER, finish(daemon, &removed, clock, uncount)).await.is_err() {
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
async fn finish(daemon: &Daemon, removed: &RemovedRules, clock: Clock, first_round_over: impl Fn()) {
    let (rules, bindings, stored_values) = rules_to_replay(removed);
    let settings = Settings { routes: rules.routes(), filters: 0, kafka: false, memory: QUEUE_MEMORY / 4 };
    let daemon = Rc::new(daemon.with_rules(rules, bindings));
    let from =
        Checkpoint { position: removed.from.clone(), seen: removed.until.clone(), ..Checkpoint::default() };
    let mut engine = Engine::new(settings, from, clock.now());
    engine.add(stored_values);

    let span = removed.from.clone().zip(removed.until.clone()).filter(|(from, until)| !until.is_within(from));
    let mut tail = span.map(|(from, until)| Tail::replay(&daemon, from, until));
    let clearer = Clearer::new(&daemon);
    let (mut actions, mut running) = (Vec::new(), FuturesUnordered::new());
    while tail.is_some() || engine.has_work() {
        let now = clock.now();
        engine.poll(now, &mut actions);
        running.extend(actions.drain(..).map(|action| clearer.perform(uncounted(action))));
        if tail.is_none() && !engine.has_first_deletes() || engine.is_refused() {
            first_round_over();
        }
        let has_room = engine.has_room();
        tokio::select! {
            Some(outcome) = running.next() => {
                outcome.into_iter().for_each(|outcome| engine.finish(outcome, clock.now()))
            }
            step = async { tail.as_mut()?.next().await }, if tail.is_some() && has_room => match step {
                Some(step) => engine.read(step),
                None => tail = None,
            },
            () = sleep_until(clock.instant(engine.wake_at(now))) => {}
        }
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
                stored_values.sweep(rule.route).add(id, shape.clone(), Cause::Reload);
            }
            // Nobody wants the old query's values: its keys are only deleted.
            let Target { key, kind } = recorded.rule.targets[place].clone();
            rule.targets.push(Target { key, kind: if kind.is_value() { TargetKind::Key } else { kind } });
        }
        rules.rules.push(rule);
    }
    (rules, bindings, stored_values)
}

/// The metrics count deletes by the numbers of the config's rules, which these don't have.
fn uncounted(mut action: Action) -> Action {
    if let Action::Delete { keys, committed, .. } = &mut action {
        Arc::make_mut(keys).forget_rules();
        *committed = None;
    }
    action
}

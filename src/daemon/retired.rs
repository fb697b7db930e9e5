//! After a reload, the replay from the mark knows only the new rules. What the others had begun is
//! finished here, beside the new term.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::spawn_local;
use tokio::time::sleep_until;

use super::Daemon;
use super::clear::Clearer;
use super::election::Clock;
use crate::change::{Cause, Route};
use crate::engine::{Action, Engine};
use crate::rules::{Query, Rule, TargetKind};

pub fn finish(old: &Daemon, engine: &Engine, new: &Daemon, clock: Clock) {
    let (before, after) = (&old.config.rules, &new.config.rules);
    let mut by_table = HashMap::<_, Vec<_>>::new();
    after.rules.iter().for_each(|rule| by_table.entry(rule.table.to_string()).or_default().push(rule));
    let is_kept =
        |rule: &Rule| by_table.get(&rule.table.to_string()).is_some_and(|rules| rules.contains(&rule));
    let gone = before.iter().filter(|(_, rule)| !is_kept(rule));
    let mut engine = engine.with_work_of(&BTreeSet::from_iter(gone.map(|(id, _)| id)), clock.now());
    // What a query that is gone has stored may never expire.
    let queries: HashSet<_> = after.rules.iter().flat_map(queries_of).collect();
    engine.sweep_rules(
        |id| queries_of(&before.rules[id]).any(|query| !queries.contains(&query)),
        Cause::Reload,
    );

    let daemon = new.with_rules_of(old);
    spawn_local(async move {
        let clearer = Clearer::new(&daemon);
        let (mut actions, mut running) = (Vec::new(), FuturesUnordered::new());
        while engine.has_work() {
            let now = clock.now();
            engine.poll(now, &mut actions);
            running.extend(actions.drain(..).map(|action| clearer.perform(without_rules(action))));
            tokio::select! {
                Some(outcome) = running.next() => outcome.into_iter().for_each(|outcome| engine.finish(outcome, clock.now())),
                () = sleep_until(clock.instant(engine.wake_at(now))) => {}
            }
        }
    });
}

fn queries_of(rule: &Rule) -> impl Iterator<Item = (u32, String, &Query)> {
    rule.targets.iter().filter_map(|target| match &target.kind {
        TargetKind::Value(value) => Some((rule.route.db, target.key.to_string(), &value.query)),
        _ => None,
    })
}

/// The old queries give values that nobody wants, and the rules' numbers now count for others.
fn without_rules(action: Action) -> Action {
    match action {
        Action::Delete { ticket, db, op, mut keys, round, .. }
        | Action::Refresh { ticket, route: Route { db, op, .. }, entries: mut keys, round } => {
            Arc::make_mut(&mut keys).forget_rules();
            Action::Delete { ticket, db, op, keys, round, committed: None }
        }
        other => other,
    }
}

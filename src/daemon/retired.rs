//! After a reload, the replay from the mark knows only the new rules. What the others had begun is
//! finished here, beside the new term.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::spawn_local;
use tokio::time::sleep_until;

use super::Daemon;
use super::clear::Clearer;
use super::election::Clock;
use crate::change::{Cause, Route};
use crate::config::Config;
use crate::engine::{Action, Engine};
use crate::jobs::sweep::Sweeper;
use crate::rules::{Rule, TargetKind};

pub fn finish(old: &Daemon, engine: &Engine, new: &Daemon, clock: Clock) {
    let (before, after) = (&old.config.rules, &new.config.rules);
    let kept: HashSet<_> = after.rules.iter().map(|rule| format!("{rule:?}")).collect();
    let gone = before.iter().filter(|(_, rule)| !kept.contains(&format!("{rule:?}")));
    let mut engine = engine.with_work_of(&BTreeSet::from_iter(gone.map(|(id, _)| id)), clock.now());
    // What a query that is gone has stored may never expire.
    let queries: HashSet<_> = after.rules.iter().flat_map(queries_of).collect();
    engine.sweep_rules(
        |id| queries_of(&before.rules[id]).any(|query| !queries.contains(&query)),
        Cause::Reload,
    );

    // The old rules, on the servers as they are reached now.
    let config = Config { rules: before.clone(), ..new.config.clone() };
    let daemon = Daemon {
        id: new.id.clone(),
        status: new.status.clone(),
        redis: new.redis.clone(),
        kafka: None,
        topics: None,
        bindings: old.bindings.clone(),
        sweeper: Sweeper::new(&config, old.bindings.clone()),
        reached: Default::default(),
        config,
    };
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

fn queries_of(rule: &Rule) -> impl Iterator<Item = String> {
    rule.targets.iter().filter_map(|target| match &target.kind {
        TargetKind::Value(value) => Some(format!("{} {} {:?}", rule.route.db, target.key, value.query)),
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

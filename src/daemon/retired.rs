//! After a reload, the replay from the mark knows only the new rules. What the others had begun is
//! finished here, beside the new term.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::spawn_local;
use tokio::time::sleep_until;

use super::Daemon;
use super::clear::Clearer;
use super::election::Clock;
use crate::change::Route;
use crate::engine::{Action, Engine};
use crate::rules::Rules;

pub fn finish(daemon: &Rc<Daemon>, engine: &Engine, new: &Rules, clock: Clock) {
    let kept: HashSet<_> = new.rules.iter().map(|rule| format!("{rule:?}")).collect();
    let gone = daemon.config.rules.iter().filter(|(_, rule)| !kept.contains(&format!("{rule:?}")));
    let mut engine = engine.with_work_of(&BTreeSet::from_iter(gone.map(|(id, _)| id)), clock.now());
    let daemon = daemon.clone();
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

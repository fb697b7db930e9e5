//! The order and the timing of actions, which the simulation's small batches don't reach.

use super::*;
use crate::change::{LogEnd, LogFile, Op};

const ROUTE: Route = Route { db: 0, delay: Duration::from_secs(1), op: Op::UNLINK };
const NOW: Time = Duration::from_secs(1000);

fn position(offset: u64) -> Position {
    Position {
        file: Arc::new(LogFile { server: "s".into(), name: "log.1".into(), born: 0 }),
        offset,
        gtids: None,
    }
}

fn engine(memory: usize) -> Engine {
    let settings = Settings { routes: [(0, ROUTE)].into(), filters: 0, kafka: false, memory };
    Engine::new(settings, Checkpoint { position: Some(position(0)), ..Checkpoint::default() }, NOW)
}

/// One key of this many bytes.
fn changes(bytes: usize, is_bulk: bool) -> Step {
    let mut stale = Stale::default();
    stale.entries_of(0, ROUTE).push(&vec![b'k'; bytes]);
    Step::Changes(Batch { stale, xa: None, is_bulk, progress: Progress { edge: position(1), settled: true } })
}

fn poll(engine: &mut Engine, now: Time) -> Vec<Action> {
    let mut actions = Vec::new();
    engine.poll(now, &mut actions);
    actions
}

/// The ticket of each new delete, and whether its keys are small.
fn deletes(engine: &mut Engine) -> Vec<(Ticket, bool)> {
    let delete = |action| match action {
        Action::Delete { ticket, keys, .. } => Some((ticket, keys.size() < 100)),
        _ => None,
    };
    poll(engine, NOW).into_iter().filter_map(delete).collect()
}

#[test]
fn the_log_is_read_past_a_bulk_change_and_a_small_commit_overtakes_it() {
    const BATCH: usize = 40 << 10;
    let mut engine = engine(300 * BATCH);
    for _ in 0..200 {
        assert!(engine.has_room());
        engine.read(changes(BATCH, true));
    }
    let in_flight = deletes(&mut engine);
    engine.read(changes(10, false));
    engine.finish(Outcome::Deleted { ticket: in_flight[0].0, refused: Default::default() }, NOW);
    assert!(matches!(deletes(&mut engine)[..], [(_, true)]));
    assert_eq!(engine.checkpoint().position, Some(position(0)));

    (0..150).for_each(|_| engine.read(changes(BATCH, true)));
    assert!(!engine.has_room(), "bulk work counts towards the memory");
}

#[test]
fn a_lone_request_begins_a_barrier_at_once_and_a_crowd_shares_one() {
    let mut engine = engine(1 << 20);
    engine.read(changes(1, false));
    let mut asks = 0;
    let mut run = |engine: &mut Engine, now: Time, is_crowd: bool| {
        while let actions = poll(engine, now)
            && !actions.is_empty()
        {
            for action in actions {
                let outcome = match action {
                    Action::Mark { .. } => Outcome::Marked,
                    Action::FindLogEnd => {
                        asks += 1;
                        if is_crowd {
                            engine.hurry_barrier();
                        }
                        let end = LogEnd { server: "s".into(), file: "log.1".into(), offset: 1 };
                        Outcome::LogEnd { end, is_of_primary: true }
                    }
                    _ => continue,
                };
                engine.finish(outcome, now);
            }
        }
        asks
    };
    assert_eq!(run(&mut engine, NOW, false), 1);
    engine.hurry_barrier();
    assert_eq!(run(&mut engine, NOW, true), 2);
    engine.hurry_barrier();
    assert_eq!(run(&mut engine, NOW + Duration::from_millis(1), false), 2);
    assert_eq!(run(&mut engine, NOW + Duration::from_millis(5), false), 3);
}

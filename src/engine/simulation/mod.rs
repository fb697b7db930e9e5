//! The engine against model servers, under seeded faults. `SEED=n` replays one run.

mod servers;
mod world;

use std::time::Duration;

use world::{Plan, World};

/// Runs one world for each seed. Every run checks that no delete is lost, and `check` adds to that.
fn simulate(
    seeds: u64,
    plan: impl Fn(&mut fastrand::Rng) -> Plan,
    check: impl Fn(&World) -> Result<(), String>,
) {
    let only = std::env::var("SEED").ok().and_then(|seed| seed.parse::<u64>().ok());
    for seed in only.map_or(0..seeds, |seed| seed..seed + 1) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new(plan(&mut rng), rng);
        if let Err(why) = world.run().and_then(|()| check(&world)) {
            panic!("SEED={seed}: {why}");
        }
    }
}

/// Memory budgets in bytes: one that is never reached, and one that overflows often.
const ROOMY: usize = 1 << 20;
const TIGHT: usize = 3000;
const PLAIN: Plan = Plan {
    faults: false,
    kafka: false,
    memory: ROOMY,
    delay: Duration::from_secs(2),
    busy_for: Duration::from_secs(10),
    lag: Duration::ZERO,
};

#[test]
fn without_faults_each_key_is_deleted_twice_on_time() {
    let plan = |rng: &mut fastrand::Rng| Plan {
        kafka: rng.bool(),
        delay: Duration::from_millis(rng.u64(200..8000)),
        ..PLAIN
    };
    simulate(300, plan, World::check_punctual);
}

#[test]
fn no_fault_loses_a_delete_or_passes_a_barrier_early() {
    let plan = |rng: &mut fastrand::Rng| Plan {
        faults: true,
        kafka: rng.bool(),
        memory: if rng.bool() { ROOMY } else { TIGHT },
        delay: Duration::from_millis(rng.choice([0, 300, 2000, 9000]).unwrap()),
        ..PLAIN
    };
    simulate(2000, plan, |_| Ok(()));
}

#[test]
fn a_full_queue_pauses_the_log_if_it_will_soon_drain_and_sweeps_if_not() {
    for (seconds, sweeps) in [(1, false), (60, true)] {
        let plan =
            |_: &mut fastrand::Rng| Plan { memory: TIGHT, delay: Duration::from_secs(seconds), ..PLAIN };
        simulate(20, plan, |world| {
            if world.has_swept() == sweeps { Ok(()) } else { Err(format!("swept: {}", !sweeps)) }
        });
    }
}

/// Writes go on for many delays, and the queue overflows many times in each.
fn keep_overflowing(delay: Duration, lag: Duration) {
    let plan = |_: &mut fastrand::Rng| Plan {
        memory: 2 * TIGHT,
        delay,
        lag,
        busy_for: Duration::from_secs(300),
        ..PLAIN
    };
    simulate(5, plan, |world| {
        if !world.has_swept() {
            return Err("the queue never overflowed".into());
        }
        // The log may pause for a visibility wait, and then for work that is about to be due.
        world.check_lateness(2 * super::SOON)
    });
}

#[test]
fn a_queue_that_keeps_overflowing_starves_no_second_delete() {
    keep_overflowing(Duration::from_secs(60), Duration::ZERO);
}

#[test]
fn overflows_behind_a_lagging_replica_starve_no_second_delete() {
    keep_overflowing(Duration::from_secs(1), Duration::from_secs(30));
}

//! Checks query rules against the server itself: after each change, every key that is still cached must equal
//! the answer of its query.
//!
//! A round draws tables, views, rules and writes from its seed. `SEED=n` runs that round alone, and `ROUNDS=n`
//! runs that many, from `SEED` on. The usual seeds are fixed, because now and then a round finds a query to
//! which the server itself gives a wrong answer. So check a failure's rows by hand first.

mod draw;
mod grammar;
mod round;
mod rule;
mod select;
mod tables;

use anyhow::{Context, ensure};
use round::{Counts, Round};

use crate::support::*;

const USUAL_ROUNDS: u64 = 2;

fn variable(name: &str) -> Result<Option<u64>> {
    let text = std::env::var(name).ok();
    text.map(|text| text.parse().with_context(|| format!("{name} must be a number"))).transpose()
}

fn run(flavor: Flavor, usual_seed: u64) -> Result<()> {
    let seed = variable("SEED")?;
    let rounds = variable("ROUNDS")?.unwrap_or(if seed.is_some() { 1 } else { USUAL_ROUNDS });
    let (mut world, mut counts, mut failed) = (World::on(flavor, &[])?, Counts::default(), Vec::new());
    world.sql.run("GRANT SHOW VIEW ON *.* TO unstale")?;
    for seed in (seed.unwrap_or(usual_seed)..).take(rounds as usize) {
        if let Err(error) = Round::draw(&mut world, seed).and_then(|round| round.run(&mut counts)) {
            println!("SEED={seed} fails on {flavor}: {error:#}\n");
            failed.push(seed);
        }
    }
    println!("{counts:?}");
    ensure!(failed.is_empty(), "the rounds with these seeds failed: {failed:?}");
    ensure!(counts.changed * 50 > counts.exposed, "the writes changed too few answers to show anything");
    ensure!(counts.spared * 3 > counts.exposed - counts.changed, "too many keys were deleted needlessly");
    Ok(())
}

#[test]
fn on_mysql() -> Result<()> {
    run(Flavor::mysql(), 1)
}

#[test]
fn on_mariadb() -> Result<()> {
    run(Flavor::Mariadb, 101)
}

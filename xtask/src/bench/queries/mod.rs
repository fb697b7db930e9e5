//! Query rules: how precise they are on a forum, and what they cost beside rules that are written by hand.

mod forum;
mod precision;
mod speed;
mod strategy;

use anyhow::Result;

use super::Bench;

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    precision::run(bench, scale)?;
    speed::of_backlog(bench, scale)?;
    speed::of_start(bench)
}

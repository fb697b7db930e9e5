//! Who takes a turn in the next round, and when there have been enough rounds.

use std::time::{Duration, Instant};

use super::contestant::Role;
use crate::bench::figures::{ROUNDS_FOR_INTERVAL, interval, median};

pub const MAX_ROUNDS: usize = 40;
/// An interval is tight if both ends are within this share of the median.
pub const TIGHT: f64 = 0.1;
/// After this many rounds, a peer stops if even its best is worse than the best peer's median by `TIGHT`.
pub const TRIAL_ROUNDS: usize = 3;

/// One contestant's figure in each round so far: a rate or a latency.
#[derive(Clone)]
pub struct Scores {
    pub name: String,
    pub role: Role,
    pub values: Vec<f64>,
}

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

/// The scores of all contestants under one workload. The embedded daemon's are first.
pub struct Standings<'a> {
    pub scores: Vec<&'a Scores>,
    pub better: Better,
}

impl Scores {
    pub fn new(name: &str, role: Role) -> Self {
        Self { name: name.into(), role, values: Vec::new() }
    }

    /// The ratio to the other's figure in each round that both took part in.
    pub fn over(&self, other: &Self) -> Vec<f64> {
        self.values.iter().zip(&other.values).map(|(ours, theirs)| ours / theirs).collect()
    }
}

impl Standings<'_> {
    fn merit(&self, value: f64) -> f64 {
        match self.better {
            Better::Higher => value,
            Better::Lower => value.recip(),
        }
    }

    pub fn best_peer(&self) -> Option<&Scores> {
        let peers = self.scores.iter().filter(|peer| peer.role == Role::Peer && !peer.values.is_empty());
        let merit = |peer: &Scores| self.merit(median(&peer.values));
        peers.copied().max_by(|a, b| merit(a).total_cmp(&merit(b)))
    }

    /// Who takes a turn in this round, in a random order. Rounds are counted from 0.
    pub fn order(&self, round: usize) -> Vec<usize> {
        let bar = self.best_peer().map_or(0.0, |best| self.merit(median(&best.values)) * (1.0 - TIGHT));
        let contends = |scores: &Scores| {
            scores.role != Role::Peer
                || round < TRIAL_ROUNDS
                || scores.values.iter().any(|&value| self.merit(value) >= bar)
        };
        // One that has missed a round stays out, or its figures would be paired with the wrong ones.
        let goes_on = |scores: &Scores| scores.values.len() == round && contends(scores);
        let mut order = Vec::from_iter((0..self.scores.len()).filter(|&place| goes_on(self.scores[place])));
        fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
        order
    }

    /// Whether the intervals of the daemon, of the best peer, and of their ratio are all tight.
    pub fn are_tight(&self) -> bool {
        let is_tight = |values: &[f64]| {
            let is_near = |end: &f64| (end / median(values) - 1.0).abs() <= TIGHT;
            interval(values).is_some_and(|ends| ends.iter().all(is_near))
        };
        let ours = self.scores[0];
        is_tight(&ours.values)
            && self.best_peer().is_none_or(|peer| is_tight(&peer.values) && is_tight(&ours.over(peer)))
    }

    /// Whether another round is due. The time limit does not cut short the rounds that an interval needs.
    pub fn need_more(&self, started: Instant, limit: Duration) -> bool {
        let rounds = self.scores[0].values.len();
        rounds < ROUNDS_FOR_INTERVAL
            || (rounds < MAX_ROUNDS && started.elapsed() < limit && !self.are_tight())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_go_to_the_contenders_until_the_intervals_are_tight() {
        let scores = |role, values: [f64; 6]| Scores { name: String::new(), role, values: values.into() };
        let ours = scores(Role::Unstale, [50.0, 51.0, 49.0, 50.0, 52.0, 48.0]);
        let fast = scores(Role::Peer, [10.0; 6]);
        let erratic = scores(Role::Peer, [2.0, 2.0, 11.0, 2.0, 2.0, 2.0]);
        let slow = scores(Role::Peer, [5.0; 6]);
        for (better, next, are_tight) in
            [(Better::Higher, &[0, 1, 2][..], true), (Better::Lower, &[0, 2], false)]
        {
            let standings = Standings { scores: vec![&ours, &fast, &erratic, &slow], better };
            let mut order = standings.order(6);
            order.sort_unstable();
            assert_eq!((&order[..], standings.are_tight()), (next, are_tight));
        }
    }
}

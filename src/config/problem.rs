//! What is wrong with a setup, and where.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::PairName;

/// Past this many, the pairs that have the same problem are only counted.
const MAX_NAMED_PAIRS: usize = 4;

/// A fault in the setup that only the user can fix.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Problem {
    /// `config.toml:12:3`, an environment variable, or a server.
    pub place: String,
    /// The cause, then the fix.
    pub message: String,
}

impl Problem {
    pub fn new(place: impl fmt::Display, message: impl Into<String>) -> Self {
        Self { place: place.to_string(), message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

/// The problems that have been found so far, so that all are reported at once.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Each problem once, beginning with the pairs that have it, unless there is only the unnamed one.
    pub fn of_pairs(by_pair: impl IntoIterator<Item = (PairName, Self)>) -> Self {
        let (mut all, mut pairs) = (Self::default(), HashMap::<_, Vec<_>>::new());
        for (name, mut problems) in by_pair {
            problems.remove_repeats();
            for problem in problems.0 {
                pairs.entry(problem.clone()).or_default().extend(name.is_shown().then(|| name.to_string()));
                all.0.push(problem);
            }
        }
        all.remove_repeats();
        for problem in &mut all.0 {
            let mut names = pairs.remove(problem).unwrap_or_default();
            if names.len() > MAX_NAMED_PAIRS {
                let more = names.split_off(MAX_NAMED_PAIRS - 1).len();
                names.push(format!("and {more} more pairs"));
            }
            if !names.is_empty() {
                problem.message = format!("{}: {}", names.join(", "), problem.message);
            }
        }
        all
    }

    pub fn add(&mut self, place: impl fmt::Display, message: impl Into<String>) {
        self.0.push(Problem::new(place, message));
    }

    /// Keeps a good value; notes a bad one, so that checking can go on.
    pub fn accept<T>(&mut self, place: impl fmt::Display, checked: Result<T, String>) -> Option<T> {
        checked.map_err(|message| self.add(place, message)).ok()
    }

    /// What `read` gives, unless it notes a problem.
    pub fn if_none_from<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let known = self.0.len();
        read(self).filter(|_| self.0.len() == known)
    }

    /// A rule with a list of tables has its faults once for each.
    pub fn remove_repeats(&mut self) {
        let mut seen = HashSet::new();
        self.0.retain(|problem| seen.insert(problem.clone()));
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// The result of checking a config against a server.
#[derive(Debug, Default)]
pub struct Findings {
    pub problems: Problems,
    /// What works, but worse than it could.
    pub warnings: Problems,
    /// What is worth knowing, though nothing is wrong.
    pub advice: Problems,
    /// Whether the server is one that the address may lead to for only a moment, during a failover.
    pub may_be_failover: bool,
}

impl Findings {
    pub fn merge(&mut self, other: Self) {
        self.problems.0.extend(other.problems.0);
        self.warnings.0.extend(other.warnings.0);
        self.advice.0.extend(other.advice.0);
    }
}

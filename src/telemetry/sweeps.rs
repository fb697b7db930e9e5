//! The latest sweeps, each with a line of its own. Routine ones push no others out.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Shared;
use super::summary::{SweepLine, clip};
use crate::change::{Cause, Round, Sweep};
use crate::rules::Rules;

const KEPT: usize = 20;
/// The most sweeps with the same reason and tables that are kept.
const KEPT_ALIKE: usize = 3;
const NAMED_TABLES: usize = 3;
const NAMED_RULES: usize = 3;

/// The recent sweeps, for `unstale status` and the page.
#[derive(Default)]
pub struct Sweeps(Shared<State>);

#[derive(Default)]
struct State {
    /// Running sweeps first, and then the latest first.
    entries: Vec<Entry>,
    last_number: u64,
}

struct Entry {
    number: u64,
    line: SweepLine,
    /// When a pass last began or ended.
    at: Instant,
}

/// One pass of a sweep, which shows as running until it is dropped.
pub struct Pass<'a> {
    sweeps: &'a Sweeps,
    number: u64,
    began: Instant,
}

impl Sweeps {
    /// Records that a pass begins. A second round counts for the latest sweep that it is like.
    pub fn begin(&self, sweep: &Sweep, round: Round, rules: &Rules) -> Pass<'_> {
        let (line, state) = (describe(sweep, rules), &mut *self.0.lock());
        let alike = state.entries.iter().filter(|entry| are_alike(&entry.line, &line));
        let first_round = alike.map(|entry| entry.number).max().filter(|_| round == Round::Second);
        let number = first_round.unwrap_or_else(|| {
            state.last_number += 1;
            state.entries.push(Entry { number: state.last_number, line, at: Instant::now() });
            state.last_number
        });
        state.update(number, |line| {
            line.passes += 1;
            line.running += 1;
        });
        Pass { sweeps: self, number, began: Instant::now() }
    }

    /// The recent sweeps, beginning with those that are running.
    pub fn latest(&self) -> Vec<SweepLine> {
        let line =
            |entry: &Entry| SweepLine { seconds_ago: entry.at.elapsed().as_secs(), ..entry.line.clone() };
        self.0.lock().entries.iter().map(line).collect()
    }
}

impl State {
    /// For a pass that begins or ends.
    fn update(&mut self, number: u64, change: impl FnOnce(&mut SweepLine)) {
        let entries = &mut self.entries;
        let Some(entry) = entries.iter_mut().find(|entry| entry.number == number) else { return };
        change(&mut entry.line);
        entry.at = Instant::now();
        let changed = entry.line.clone();
        entries.sort_by_key(|entry| (entry.line.running == 0, std::cmp::Reverse(entry.number)));
        let mut alike = 0;
        entries.retain(|entry| {
            let is_alike = are_alike(&entry.line, &changed);
            alike += usize::from(is_alike);
            !is_alike || alike <= KEPT_ALIKE || entry.line.running > 0
        });
        thin_out(entries, KEPT, |entry| &entry.line);
    }
}

impl Pass<'_> {
    /// Adds keys that the pass has just removed.
    pub fn count(&self, keys: u64) {
        if let Some(entry) = self.sweeps.0.lock().entries.iter_mut().find(|entry| entry.number == self.number)
        {
            entry.line.deleted += keys;
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.sweeps.0.lock().update(self.number, |line| {
            line.running -= 1;
            line.last_pass_seconds = Some(self.began.elapsed().as_secs_f64());
        });
    }
}

/// Shortens a list that has the latest sweep first. Finished sweeps that a later one is like go first.
pub(super) fn thin_out<T>(list: &mut Vec<T>, most: usize, line: impl Fn(&T) -> &SweepLine) {
    while list.len() > most {
        let is_repeat = |&place: &usize| {
            let this = line(&list[place]);
            this.running == 0 && list[..place].iter().any(|later| are_alike(line(later), this))
        };
        list.remove((0..list.len()).rfind(is_repeat).unwrap_or(list.len() - 1));
    }
}

fn are_alike(one: &SweepLine, other: &SweepLine) -> bool {
    (&one.reason, &one.tables, &one.rule_names, one.rules)
        == (&other.reason, &other.tables, &other.rule_names, other.rules)
}

/// Where statements caused the sweep, it names them and their tables, since a rule may have only a wildcard.
fn describe(sweep: &Sweep, rules: &Rules) -> SweepLine {
    let statements = &sweep.statements;
    let mut other_causes = sweep.causes.clone();
    other_causes.retain(|&cause| cause != Cause::SchemaChange || statements.is_empty());
    let kinds = BTreeSet::from_iter(statements.iter().map(|(ddl, _)| ddl.in_words()));
    let reasons = kinds.into_iter().chain(other_causes.iter().map(|cause| cause.in_words()));

    let of_rules = sweep.rules.keys().filter(|_| !other_causes.is_empty());
    let of_rules = of_rules.map(|&rule| rules.rules[rule].table.to_string());
    let mut tables = Vec::new();
    for table in statements.iter().map(|(_, table)| table.to_string()).chain(of_rules).map(|it| clip(&it)) {
        if tables.contains(&table) {
            continue;
        }
        if tables.len() == NAMED_TABLES {
            tables.push("…".into());
            break;
        }
        tables.push(table);
    }
    let names = BTreeSet::from_iter(sweep.rules.keys().filter_map(|&rule| rules.rules[rule].name.as_deref()));
    SweepLine {
        causes: sweep.causes.iter().map(|cause| cause.name().into()).collect(),
        reason: Vec::from_iter(reasons).join(", "),
        tables,
        rules: sweep.rules.len(),
        rule_names: names.into_iter().take(NAMED_RULES).map(clip).collect(),
        ..SweepLine::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::{Ddl, TableName};

    #[test]
    fn each_sweep_has_its_own_count_and_repeats_push_no_other_out() {
        let (sweeps, rules) = (Sweeps::default(), Rules::default());
        let run = |table: &str, round, keys| {
            let statements = vec![(Ddl::Truncate, TableName::new("d", table))];
            sweeps.begin(&Sweep { statements, ..Sweep::default() }, round, &rules).count(keys);
        };
        run("rare", Round::First, 7);
        for keys in 1..=100 {
            run("routine", Round::First, keys);
            run("routine", Round::Second, 1000);
        }
        let counts = |lines: &[SweepLine]| Vec::from_iter(lines.iter().map(|line| line.deleted));
        let mut lines = sweeps.latest();
        assert_eq!(counts(&lines), [1100, 1099, 1098, 7]);
        thin_out(&mut lines, 2, |line| line);
        assert_eq!(counts(&lines), [1100, 7]);
    }
}

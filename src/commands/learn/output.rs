//! Writes the learned config. It does no I/O.

use std::collections::BTreeSet;
use std::fmt::Write;

use indicatif::HumanCount;

use super::infer::family::Family;
use super::record::Recording;
use super::rules::draft::DraftRule;
use super::rules::{Learned, MissedDelete, Report};
use crate::commands::terminal::counted;
use crate::config::{Rewritten, quoted};
use crate::rules::readable;

const MAX_LISTED: usize = 40;
/// The config takes no more for one rule.
const MAX_QUERIES: usize = 100;

/// A rule as it is written, which may serve several families.
pub struct WrittenRule {
    rule: DraftRule,
    /// A line for each family.
    evidence: Vec<String>,
}

/// The rules for the families that the config does not cover. Those with the same keys or queries become one.
pub fn new_rules(report: &Report, home_db: u32) -> Vec<WrittenRule> {
    let is_deleted_by_application = |learned: &Learned| {
        report.missed_deletes.iter().any(|missed| std::ptr::eq(missed.family, learned.family))
    };
    let needed = report
        .learned
        .iter()
        .filter(|learned| !learned.gaps.is_empty() || is_deleted_by_application(learned));
    let mut rules = Vec::from_iter(needed.map(|Learned { family, rule, .. }| WrittenRule {
        rule: rule.clone(),
        evidence: vec![format!("{}: {}", family.title(home_db), readable(rule.evidence.as_bytes()))],
    }));
    rules.sort_by(|a, b| (a.rule.db, &a.evidence).cmp(&(b.rule.db, &b.evidence)));
    let rules =
        merge(rules, |a, b| a.targets == b.targets && a.queries.len() + b.queries.len() <= MAX_QUERIES);
    merge(rules, |a, b| a.queries == b.queries)
}

fn merge(rules: Vec<WrittenRule>, is_alike: impl Fn(&DraftRule, &DraftRule) -> bool) -> Vec<WrittenRule> {
    fn add_new<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
        for item in more {
            all.extend((!all.contains(&item)).then_some(item));
        }
    }
    let mut merged = Vec::<WrittenRule>::new();
    for next in rules {
        let place = |rule: &DraftRule| (rule.db, rule.is_java, rule.database.clone());
        match merged
            .iter_mut()
            .find(|own| place(&own.rule) == place(&next.rule) && is_alike(&own.rule, &next.rule))
        {
            Some(own) => {
                add_new(&mut own.rule.queries, next.rule.queries);
                add_new(&mut own.rule.targets, next.rule.targets);
                add_new(&mut own.evidence, next.evidence);
            }
            None => merged.push(next),
        }
    }
    merged
}

pub fn config(
    start: &Rewritten,
    recording: &Recording,
    report: &Report,
    rules: &[WrittenRule],
    home_db: u32,
) -> String {
    let mut text = format!(
        "# Written by `unstale learn` from {} Redis commands and {} SELECTs. It knows only the keys that this\n\
         # traffic filled, so run `unstale learn --check` in CI.\n",
        HumanCount(recording.command_count),
        HumanCount(recording.statements.select_count)
    );
    if !report.except.is_empty() {
        text += "\n# Keys that are not copies of rows.\nexcept = [\n";
        for (glob, reason) in &report.except {
            let _ = writeln!(
                text,
                "  {},{}",
                quoted(glob),
                reason.as_ref().map(|why| format!("  # {}", readable(why.as_bytes()))).unwrap_or_default()
            );
        }
        text += "]\n";
    }
    text += &start.without_except();
    rules.iter().for_each(|rule| text += &rule.to_toml(home_db));

    let families = |all: &[(&Family, String)]| {
        Vec::from_iter(
            all.iter()
                .map(|(family, why)| format!("{}: {}", family.title(home_db), readable(why.as_bytes()))),
        )
    };
    let deletes = report.missed_deletes.iter().filter(|missed| !missed.is_learned);
    let tables = report.unread_tables.iter().map(|(table, count)| {
        format!("{} ({})", readable(table.to_string().as_bytes()), counted(*count, "write"))
    });
    let lists = [
        (
            "These keys are no copies, and yet a rule of the starting config names them",
            families(&report.endangered),
        ),
        (
            "These keys are not explained, and have no rule. If some are made from rows, write their rules by hand",
            families(&report.unexplained),
        ),
        ("These keys are no copies, and have no rule", families(&report.not_copies)),
        (
            "The application deletes these keys after it writes a table, and no rule does",
            deletes
                .map(|MissedDelete { family, table, .. }| {
                    format!("{}: after {}", family.title(home_db), readable(table.to_string().as_bytes()))
                })
                .collect(),
        ),
        ("These tables were written, but nothing that is cached seems to read them", tables.collect()),
        (
            "These procedures were called, and the log does not show what they read",
            recording.statements.procedures.iter().map(|name| readable(name.as_bytes())).collect(),
        ),
    ];
    for (heading, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        let _ = writeln!(text, "\n# {heading}.");
        let lines = BTreeSet::from_iter(lines);
        lines.iter().take(MAX_LISTED).for_each(|line| _ = writeln!(text, "#   {line}"));
        text.extend(
            (lines.len() > MAX_LISTED).then(|| format!("#   and {} more\n", lines.len() - MAX_LISTED)),
        );
    }
    text
}

impl WrittenRule {
    fn to_toml(&self, home_db: u32) -> String {
        let DraftRule { db, is_java, database, queries, targets, .. } = &self.rule;
        let list = |items: Vec<String>| {
            format!("[\n{}]", String::from_iter(items.iter().map(|item| format!("  {item},\n"))))
        };
        let mut text = format!(
            "\n{}[[rule]]\n",
            String::from_iter(self.evidence.iter().map(|line| format!("# {line}\n")))
        );
        let _ = writeln!(text, "database = {}", quoted(database));
        text.extend((*db != home_db).then(|| format!("db = {db}\n")));
        text.extend(is_java.then_some("encoding = \"java\"\n"));
        let _ = match &queries[..] {
            [only] => writeln!(text, "query = {}", quoted(only)),
            _ => writeln!(text, "query = {}", list(queries.iter().map(|query| quoted(query)).collect())),
        };
        let _ = match &targets[..] {
            [only] => writeln!(text, "keys = [{only}]"),
            _ => writeln!(text, "keys = {}", list(targets.iter().map(ToString::to_string).collect())),
        };
        text
    }
}

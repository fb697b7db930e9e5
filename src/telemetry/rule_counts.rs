//! First deletes by rule.

use std::cmp::Reverse;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::Shared;
use super::metrics::add;
use super::summary::clip;
use crate::change::{COUNTED_RULES, RuleId};
use crate::rules::{Rule, Rules};

const SHOWN_TARGETS: usize = 8;

type ByRule = Family<[(&'static str, String); 2], Counter>;

/// How a rule is named in the metrics and on the page.
#[derive(PartialEq)]
struct Name {
    /// Its number in the config, counting from 1.
    rule: String,
    table: String,
    targets: Vec<String>,
}

/// The counters of one rule.
struct Row {
    name: Name,
    deletes: Counter,
    found: Counter,
}

/// Counts each rule's first deletes, and how many of them found their key.
pub struct RuleCounts {
    deletes: ByRule,
    found: ByRule,
    /// Indexed by [`RuleId`]. The rules from [`COUNTED_RULES`] on share the last row.
    rows: Shared<Vec<Row>>,
}

impl RuleCounts {
    pub fn new(registry: &mut Registry) -> Self {
        Self {
            deletes: add(registry, "rule_deletes", "Keys of this rule whose first delete has landed"),
            found: add(registry, "rule_deletes_found", "First deletes of this rule that found their key"),
            rows: Shared::default(),
        }
    }

    /// Sets the rules to count. If they have changed, a number may now mean another rule, so all counts start
    /// again.
    pub fn describe(&self, rules: &Rules) {
        let names = Vec::from_iter(rules.iter().take(COUNTED_RULES + 1).map(name));
        let mut rows = self.rows.lock();
        if rows.iter().map(|row| &row.name).eq(&names) {
            return;
        }
        self.deletes.clear();
        self.found.clear();
        let row = |name: Name| {
            // The encoder escapes nothing. A table's name has no line break as it is printed.
            let table = name.table.replace('\\', r"\\").replace('"', r#"\""#);
            let labels = [("rule", name.rule.clone()), ("table", table)];
            let [deletes, found] = [&self.deletes, &self.found].map(|by| by.get_or_create_owned(&labels));
            Row { name, deletes, found }
        };
        *rows = names.into_iter().map(row).collect();
    }

    /// Adds to the counts. Each item is a rule, its deletes, and how many of those found their key.
    pub fn count(&self, counts: &[(RuleId, u64, u64)]) {
        let rows = self.rows.lock();
        for &(rule, deletes, found) in counts {
            if let Some(row) = rows.get(rule) {
                row.deletes.inc_by(deletes);
                row.found.inc_by(found);
            }
        }
    }

    /// The `most` rules with the most deletes, as JSON for the page.
    pub fn busiest(&self, most: usize) -> Vec<Value> {
        let rows = self.rows.lock();
        let mut rows = Vec::from_iter(rows.iter());
        rows.sort_by_cached_key(|row| Reverse(row.deletes.get()));
        let show = |Row { name, deletes, found }: &Row| {
            json!({
                "rule": name.rule, "table": name.table, "targets": name.targets,
                "deletes": deletes.get(), "found": found.get(),
            })
        };
        rows.into_iter().take(most).map(show).collect()
    }
}

fn name((id, rule): (RuleId, &Rule)) -> Name {
    if id == COUNTED_RULES {
        return Name { rule: "other".into(), table: "other".into(), targets: Vec::new() };
    }
    let mut targets =
        Vec::from_iter(rule.targets.iter().take(SHOWN_TARGETS).map(|each| clip(&each.to_string())));
    targets.extend((rule.targets.len() > SHOWN_TARGETS).then(|| "…".into()));
    Name { rule: (id + 1).to_string(), table: clip(&rule.table.to_string()), targets }
}

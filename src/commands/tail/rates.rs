//! How much work each rule would give the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::json;

use crate::change::{Op, RuleId, Stale};
use crate::commands::Output;
use crate::commands::terminal::{merged, rule_json, rule_title};
use crate::config::PipelineConfig;

/// Text output shows only this many of the busiest rules. JSON has them all.
const MAX_SHOWN: usize = 20;

/// The work that one rule has caused.
#[derive(Default)]
struct Counts {
    changes: usize,
    keys: usize,
    lookups: usize,
    sweeps: usize,
}

/// Counts the work of each rule since the rates were last shown.
pub struct Rates {
    since: Instant,
    by_rule: BTreeMap<RuleId, Counts>,
}

impl Rates {
    pub fn new() -> Self {
        Self { since: Instant::now(), by_rule: BTreeMap::new() }
    }

    /// Adds one change.
    pub fn add(&mut self, stale: &Stale) {
        let mut reached = BTreeSet::new();
        for job in &stale.jobs {
            if let Some(&rule) = job.rules.first() {
                let counts = self.by_rule.entry(rule).or_default();
                if matches!(job.route.op, Op::Lookup(_)) {
                    counts.lookups += job.keys.len();
                } else {
                    counts.keys += job.keys.len();
                }
            }
            for &rule in job.sweep.rules.keys() {
                self.by_rule.entry(rule).or_default().sweeps += 1;
            }
            reached.extend(job.rules.iter().chain(job.sweep.rules.keys()));
        }
        for &rule in reached {
            self.by_rule.entry(rule).or_default().changes += 1;
        }
    }

    pub fn show(self, config: &PipelineConfig, output: Output) -> String {
        let seconds = self.since.elapsed().as_secs_f64();
        let mut rules = Vec::from_iter(self.by_rule);
        rules.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.changes));
        if output.json {
            let rule = |(rule, Counts { changes, keys, lookups, sweeps }): &(RuleId, Counts)| {
                let counts =
                    json!({ "changes": changes, "keys": keys, "lookups": lookups, "sweeps": sweeps });
                merged(rule_json(config, *rule), counts)
            };
            return format!(
                "{}\n",
                json!({ "seconds": seconds, "rules": Vec::from_iter(rules.iter().map(rule)) })
            );
        }
        let now = jiff::Zoned::now().strftime("%T");
        if rules.is_empty() {
            return format!("{now}  no change reached a rule\n");
        }
        let mut text = format!("{now}  changes/s     keys/s  lookups/s   sweeps/s  rule\n");
        for (rule, Counts { changes, keys, lookups, sweeps }) in rules.iter().take(MAX_SHOWN) {
            let rates =
                [changes, keys, lookups, sweeps].map(|&count| format!("{:>11.1}", count as f64 / seconds));
            text += &format!("{:8}{}  {}\n", "", rates.concat(), rule_title(config, *rule));
        }
        text.extend(
            (rules.len() > MAX_SHOWN).then(|| format!("{:54}and {} more\n", "", rules.len() - MAX_SHOWN)),
        );
        text
    }
}

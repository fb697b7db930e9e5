//! The summary of a daemon's work, for its page and its mark. The fields are a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sweeps;

const FORMAT: u32 = 1;
const MAX_TEXT: usize = 300;
const SWEEPS_IN_MARK: usize = 5;
const FILTERS_IN_MARK: usize = 20;

/// A leader's report on its work. It is stored in the mark, where `unstale status` reads it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The daemon's version.
    pub release: String,
    pub uptime_seconds: u64,
    /// The name of the machine.
    pub host: Option<String>,
    /// The URL of the status page, if one is served.
    pub page: Option<String>,
    /// Why the config that was last read is not in force.
    pub reload_problem: Option<String>,
    /// The age of the oldest commit whose unfinished work keeps the checkpoint back.
    pub oldest_hold_seconds: f64,
    pub queue: Queue,
    pub refused_keys: usize,
    pub totals: Totals,
    /// The reasons, by the name of the faulty component.
    pub faults: BTreeMap<String, String>,
    pub sweeps: Vec<SweepLine>,
    /// The Bloom filters, beginning with those that are not ready.
    pub filters: Vec<FilterLine>,
    /// How many filters did not fit in the mark.
    pub filters_left_out: usize,
    /// `None` if no rule needs the key index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<IndexReport>,
    /// How many queries of readers are followed. `None` without `[readers]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracked_queries: Option<usize>,
    /// Some of the templates that have had deletes, beginning with those that find no key.
    #[serde(default)]
    pub templates: Vec<TemplateLine>,
    #[serde(default)]
    pub templates_left_out: usize,
}

/// The first deletes of one template, since the rules last changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TemplateLine {
    /// As in the metrics' labels.
    pub rule: String,
    pub table: String,
    pub template: String,
    pub deletes: u64,
    /// `None` for a target that removes nothing, such as a stream.
    pub found: Option<u64>,
    /// Whether it has had many deletes and has never found a key, as if it were misspelled.
    pub never_finds: bool,
}

/// The state of the key index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexReport {
    /// Whether it has all the keys that the rules need it for.
    pub ready: bool,
    pub keys: usize,
    pub bytes: usize,
    /// What is not covered, why, and the fix, if it will not be ready without a change.
    pub problem: Option<String>,
}

/// The work that waits: second deletes in memory and in Kafka, and prepared XA transactions.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    pub keys: usize,
    pub bytes: usize,
    pub kafka_records: u64,
    pub prepared_xa: usize,
}

/// Counts of keys since the process started. A delete is "found" if its key was in Redis.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub first_deletes: u64,
    pub first_found: u64,
    pub second_deletes: u64,
    pub second_found: u64,
    pub swept_keys: u64,
}

/// The record of one sweep, in both of its rounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SweepLine {
    pub causes: Vec<String>,
    /// The causes in plain words.
    #[serde(default)]
    pub reason: String,
    /// The first few tables that it is for.
    pub tables: Vec<String>,
    pub rules: usize,
    /// The first few names that its rules have.
    #[serde(default)]
    pub rule_names: Vec<String>,
    pub passes: u64,
    pub running: u64,
    pub deleted: u64,
    pub last_pass_seconds: Option<f64>,
    /// The time since a pass last began or ended.
    pub seconds_ago: u64,
}

/// The state of one Bloom filter, as the summary stores it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilterLine {
    pub name: String,
    pub ready: bool,
    pub building: bool,
    /// Whether the daemon is too far behind to confirm an `absent`, so that readers get `maybe`.
    #[serde(default)]
    pub behind: bool,
    pub items: u64,
    pub bytes: u64,
    pub fill: f64,
    pub false_positive_rate: f64,
}

#[derive(Serialize, Deserialize)]
struct VersionedSummary {
    version: u32,
    #[serde(flatten)]
    summary: Summary,
}

impl Summary {
    /// The JSON for the mark, cut down to a size that suits two writes a second.
    pub(super) fn encode(mut self) -> String {
        sweeps::thin_out(&mut self.sweeps, SWEEPS_IN_MARK, |line| line);
        self.filters_left_out = self.filters.len().saturating_sub(FILTERS_IN_MARK);
        self.filters.truncate(FILTERS_IN_MARK);
        self.faults.values_mut().chain(&mut self.reload_problem).for_each(|why| *why = clip(why));
        serde_json::to_string(&VersionedSummary { version: FORMAT, summary: self })
            .expect("it is text and numbers")
    }

    /// Parses a stored summary. `None` if it is not in the format that this release writes.
    pub fn decode(text: &str) -> Option<Self> {
        let stored: VersionedSummary = serde_json::from_str(text).ok()?;
        (stored.version == FORMAT).then_some(stored.summary)
    }
}

/// Shortens a text to about [`MAX_TEXT`] bytes.
pub(super) fn clip(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_bounded_and_versioned() {
        let summary = Summary {
            faults: [("redis".into(), "é".repeat(9000))].into(),
            sweeps: vec![SweepLine::default(); 20],
            filters: vec![FilterLine::default(); 500],
            ..Summary::default()
        };
        let text = summary.encode();
        assert!(text.len() < 4096, "{text}");
        assert_eq!(Summary::decode(&text).unwrap().filters_left_out, 480);
        assert!(Summary::decode(&text.replace(r#""version":1"#, r#""version":2"#)).is_none());
    }
}

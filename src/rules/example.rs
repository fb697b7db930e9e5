//! A row and the keys that its rule must give for it.

use std::collections::BTreeSet;

use super::condition::as_printed;
use super::{Condition, DryRun, Encoding, FilledTarget, Rule, Target, readable, sketch};
use crate::change::{Column, ColumnKind, Row, TableName, Value, Zone};

/// One of a rule's `examples`: a row, and the keys that the rule must give for it.
#[derive(Clone, Debug)]
pub struct Example {
    /// Needed only by `{@db}`, `{@table}` and `{@1}`, in a rule with a wildcard.
    pub table: Option<TableName>,
    /// `None` is NULL.
    pub row: Vec<(String, Option<String>)>,
    pub entries: BTreeSet<ExpectedKey>,
}

/// An entry of `keys`, filled in: its settings by name, such as `hash` and `field`.
pub type ExpectedKey = BTreeSet<(String, Vec<u8>)>;

impl Example {
    /// Runs the rule on the row, and says how the keys differ from those expected. With no schema to go by,
    /// every column counts as text that ignores case, or for `tz`, as a TIMESTAMP that is printed in UTC.
    pub fn verify(&self, rule: &Rule) -> Result<(), String> {
        let table = self.table.clone().unwrap_or_else(|| rule.table.as_name());
        if !rule.table.matches(&table, true) {
            return Err(format!("the rule is not for this table; name one that `{}` matches", rule.table));
        }
        let (mut columns, mut row) = (Vec::new(), Row::default());
        row.reset(self.row.len());
        for (slot, (name, value)) in self.row.iter().enumerate() {
            columns.push(Column {
                loose_collation: true,
                is_timestamp: true,
                zone: Some(Zone::utc().into()),
                ..Column::new(name, ColumnKind::Free)
            });
            row.set(
                slot,
                value.as_ref().map_or(Value::Null, |text| Value::Known(as_printed(text).as_bytes())),
            );
        }
        let templates = rule.targets.iter().flat_map(Target::templates);
        let needed = templates.flat_map(|(_, template)| template.columns());
        if let Some(name) = needed
            .chain(rule.when.iter().map(|condition| condition.column.as_str()))
            .find(|name| !columns.iter().any(|column| column.is_named(name)))
        {
            return Err(format!(
                "the example has no `{}`, which the rule uses; add it to `row`, or list it in `null`",
                name.escape_debug()
            ));
        }

        let dry_runs = DryRun::of_rule(&without_mysql(rule), &table, &columns)?;
        let mut given = BTreeSet::new();
        for (target, dry_run) in rule.targets.iter().zip(dry_runs) {
            given.extend(dry_run.fill(&row).map(|filled| as_expected(target, &filled)));
        }
        let mut differences = Vec::new();
        for (verb, entries) in [("gives", &given - &self.entries), ("does not give", &self.entries - &given)]
        {
            if !entries.is_empty() {
                differences
                    .push(format!("{verb} {}", Vec::from_iter(entries.iter().map(written)).join(", ")));
            }
        }
        if differences.is_empty() {
            Ok(())
        } else {
            Err(format!("for this row the rule {}; mend the rule or the example", differences.join(", and ")))
        }
    }
}

/// The rule as an example can test it. No query is run, so the example's row has the lookup's columns
/// too, and its keys are written as text whatever the rule's encoding.
fn without_mysql(rule: &Rule) -> Rule {
    let condition = |condition: &Condition| Condition {
        values: condition.values.iter().map(|text| as_printed(text).to_owned()).collect(),
        ..condition.clone()
    };
    Rule {
        targets: rule.targets.iter().map(|target| Target { value: None, ..target.clone() }).collect(),
        when: rule.when.iter().map(condition).collect(),
        ignore_columns: Vec::new(),
        encoding: Encoding::Utf8,
        lookup: None,
        ..rule.clone()
    }
}

fn as_expected(target: &Target, filled: &FilledTarget) -> ExpectedKey {
    let texts = [sketch(&filled.key), filled.part.as_ref().map_or(b"*".to_vec(), sketch)];
    let settings = target.templates().into_iter().map(|(setting, _)| setting.to_owned());
    let options = target.kind.given_options().map(|(setting, value)| (setting.into(), value.into()));
    settings.zip(texts).chain(options).collect()
}

fn written(entry: &ExpectedKey) -> String {
    let setting = |(name, text): &(String, Vec<u8>)| format!("{name} = \"{}\"", readable(text));
    match entry.first() {
        Some((name, text)) if name == "key" => format!("\"{}\"", readable(text)),
        _ => format!("{{ {} }}", Vec::from_iter(entry.iter().map(setting)).join(", ")),
    }
}

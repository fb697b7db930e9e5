//! A row and the keys that its rule must give for it.

use std::collections::BTreeSet;

use super::condition::as_printed;
use super::{Condition, Encoding, Rule, Specimen, Target, TargetKind, Template, readable, sketch};
use crate::change::{Column, ColumnKind, Row, TableName, Value};

#[derive(Clone, Debug)]
pub struct Example {
    /// Needed only by `{@db}` and `{@table}`, in a rule with a wildcard.
    pub table: Option<TableName>,
    /// `None` is NULL.
    pub row: Vec<(String, Option<String>)>,
    pub entries: BTreeSet<ExpectedKey>,
}

/// An entry of `keys`, filled in: its settings by name, such as `hash` and `field`.
pub type ExpectedKey = BTreeSet<(String, Vec<u8>)>;

impl Target {
    /// Its templates, each with the setting that the config names it by. The key's comes first.
    pub fn templates(&self) -> Vec<(&'static str, &Template)> {
        match &self.kind {
            TargetKind::Key if self.key.is_pattern() => vec![("pattern", &self.key)],
            TargetKind::Key | TargetKind::Value(_) => vec![("key", &self.key)],
            TargetKind::Hash(field) => vec![("hash", &self.key), ("field", field)],
            TargetKind::Tag => vec![("tag", &self.key)],
            TargetKind::Stream(item) => vec![("stream", &self.key), ("item", item)],
        }
    }
}

impl Example {
    /// With no schema to go by, every column counts as text that ignores case.
    pub fn verify(&self, rule: &Rule) -> Result<(), String> {
        let table = self.table.clone().unwrap_or_else(|| rule.table.as_name());
        if !rule.table.matches(&table, true) {
            return Err(format!("the rule is not for this table; name one that `{}` matches", rule.table));
        }
        let (mut columns, mut row) = (Vec::new(), Row::default());
        row.reset(self.row.len());
        for (slot, (name, value)) in self.row.iter().enumerate() {
            columns.push(Column { loose_collation: true, ..Column::new(name, ColumnKind::Free) });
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

        let specimen = Specimen { table: &table, columns: &columns, row: &row };
        let when = Vec::from_iter(rule.when.iter().map(|condition| Condition {
            column: condition.column.clone(),
            values: condition.values.iter().map(|text| as_printed(text).to_owned()).collect(),
        }));
        let mut given = BTreeSet::new();
        for target in if specimen.meets(&when)? { &rule.targets[..] } else { &[] } {
            let fill = |(name, template): (&str, _)| {
                Ok(specimen.fill(template, Encoding::Utf8)?.map(|key| (name.to_owned(), sketch(&key))))
            };
            given.extend(
                target.templates().into_iter().map(fill).collect::<Result<Option<ExpectedKey>, String>>()?,
            );
        }
        let differences = [("gives", &given - &self.entries), ("does not give", &self.entries - &given)];
        let differences = Vec::from_iter(differences.iter().filter(|(_, entries)| !entries.is_empty()).map(
            |(verb, entries)| format!("{verb} {}", Vec::from_iter(entries.iter().map(written)).join(", ")),
        ));
        if differences.is_empty() {
            Ok(())
        } else {
            Err(format!("for this row the rule {}; mend the rule or the example", differences.join(", and ")))
        }
    }
}

fn written(entry: &ExpectedKey) -> String {
    let setting = |(name, text): &(String, Vec<u8>)| format!("{name} = \"{}\"", readable(text));
    match entry.first() {
        Some((name, text)) if name == "key" => format!("\"{}\"", readable(text)),
        _ => format!("{{ {} }}", Vec::from_iter(entry.iter().map(setting)).join(", ")),
    }
}

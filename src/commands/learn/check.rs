//! What `learn --check` says of a report. It does no I/O.

use std::collections::BTreeSet;

use serde::Serialize;

use super::rules::coverage::Gap;
use super::rules::{Learned, MissedDelete, Report};
use crate::change::TableName;
use crate::rules::readable;

/// One way in which the config's rules would leave keys stale. Its fields are those of `learn --json`.
#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    family: String,
    tables: Vec<String>,
    columns: Vec<String>,
    pub message: String,
}

pub fn shortfalls(report: &Report, home_db: u32) -> BTreeSet<Shortfall> {
    let mut all = BTreeSet::new();
    for Learned { family, is_named, gaps, .. } in
        report.learned.iter().filter(|learned| !learned.gaps.is_empty())
    {
        let family = family.title(home_db);
        if !is_named {
            let tables = Vec::from_iter(gaps.keys().map(name));
            let message =
                format!("{family} is made from {}, but no rule names these keys", tables.join(", "));
            all.insert(Shortfall { family, tables, columns: Vec::new(), message });
            continue;
        }
        for (table, gap) in
            gaps.iter().flat_map(|(table, gaps)| gaps.iter().map(move |gap| (name(table), gap)))
        {
            let columns = match gap {
                Gap::Columns(names) | Gap::Condition(names) | Gap::KeyColumns(names) => {
                    Vec::from_iter(names.iter().map(|name| readable(name.as_bytes())))
                }
                Gap::Table | Gap::Change(_) => Vec::new(),
            };
            let listed = Vec::from_iter(columns.iter().map(|column| format!("{table}.{column}"))).join(", ");
            let message = match gap {
                Gap::Table => {
                    format!("{family} is made from {table}, but no rule deletes these keys when that changes")
                }
                Gap::Columns(_) => format!(
                    "{family} is made from {listed}, but no rule deletes these keys when only that changes"
                ),
                Gap::Condition(_) => format!(
                    "{family} is made from more rows of {table} than its rules apply to, by their condition on {listed}"
                ),
                Gap::Change(kind) => {
                    format!("{family} is made from {table}, but the `on` of its rules lacks \"{kind}\"")
                }
                Gap::KeyColumns(_) => {
                    format!(
                        "{family} is made from rows of {table} that its rules miss, since they make the keys from {listed}"
                    )
                }
            };
            all.insert(Shortfall { family: family.clone(), tables: vec![table], columns, message });
        }
    }
    for MissedDelete { family, table, .. } in &report.missed_deletes {
        let (family, table) = (family.title(home_db), name(table));
        let message =
            format!("the application deletes {family} after it writes {table}, and no rule would have");
        all.insert(Shortfall { family, tables: vec![table], columns: Vec::new(), message });
    }
    all
}

fn name(table: &TableName) -> String {
    readable(table.to_string().as_bytes())
}

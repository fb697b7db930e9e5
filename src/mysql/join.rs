//! Runs a rule's query for many rows as one join, which MySQL plans once instead of for each row.
//!
//! A column does not always compare as a literal does, so this is only for whole numbers.

use super::Session;
use super::session::Flavor;
use crate::rules::Query;

/// For fewer rows, nothing is gained.
const MIN_ROWS: usize = 8;

pub(super) struct Joined {
    /// Has a row for each list of literals.
    pub table: String,
    /// The query, with that table's columns for its parameters.
    pub query: String,
}

impl Joined {
    /// Which list a row of the table stands for, from 0.
    pub const NUMBER: &str = "unstale_rows.unstale_number - 1";
}

impl Session {
    /// `None` if the query has to be spelled out for each list.
    pub(super) fn join(&self, query: &Query, literals: &[Vec<String>]) -> Option<Joined> {
        // MariaDB has no LATERAL, and passes the results of such subqueries through a table.
        if self.flavor != Flavor::Mysql || !query.is_plain || literals.len() < MIN_ROWS {
            return None;
        }
        let numbers = |list: &Vec<String>| list.iter().map(|literal| literal.parse().ok()).collect();
        let rows: Vec<Vec<i64>> = literals.iter().map(numbers).collect::<Option<_>>()?;
        let columns = (0..rows[0].len()).map(|index| format!(", unstale_{index} BIGINT PATH '$[{index}]'"));
        Some(Joined {
            table: format!(
                "JSON_TABLE('{}', '$[*]' COLUMNS (unstale_number FOR ORDINALITY{})) unstale_rows",
                serde_json::to_string(&rows).ok()?,
                String::from_iter(columns)
            ),
            query: query.fill(|index| format!("unstale_rows.unstale_{index}")),
        })
    }
}

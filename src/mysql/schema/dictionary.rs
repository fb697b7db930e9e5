//! What the server can say of the views, functions and indexes that a query depends on.

use std::collections::BTreeSet;

use super::inspect::is_named;
use crate::change::TableName;
use crate::mysql::select::Answer;
use crate::mysql::session::text;
use crate::mysql::{Error, Session};

/// The errors of a call that the server has looked for among its stored functions: no default database, no
/// such function, the wrong number of arguments, no right to execute it, and again no such function.
const NOT_BUILT_IN: [u16; 5] = [1046, 1305, 1318, 1370, 1630];
/// More arguments than a stored function is likely to take, so that none is run.
const PROBE_ARGUMENTS: usize = 64;

impl Session {
    /// The names of a view's columns, which need not be those in its query.
    pub async fn view_columns(&mut self, view: &TableName) -> Result<Vec<String>, Error> {
        let sql = format!(
            "SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
            is_named(view)
        );
        Ok(self.dictionary(&sql).await?.iter().map(|row| text(row, 0)).collect())
    }

    /// Whether the server itself has a function of this name. An account may not see the stored ones, so the
    /// server's answer to a call tells.
    pub async fn is_built_in(&mut self, function: &str) -> Result<bool, Error> {
        let bare = function.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).unwrap_or(function);
        if !bare.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Ok(false);
        }
        // MariaDB takes a call of POINT for its own only if it has two arguments.
        let count = if bare == "point" { 2 } else { PROBE_ARGUMENTS };
        let call = format!("SELECT {function}({}) LIMIT 0", vec!["NULL"; count].join(", "));
        Ok(
            !matches!(self.attempt(&call).await?, Answer::Refused { code, .. } if NOT_BUILT_IN.contains(&code)),
        )
    }

    /// The columns that an index of the table starts with, in lower case.
    pub async fn indexed_columns(&mut self, table: &TableName) -> Result<BTreeSet<String>, Error> {
        let sql = format!(
            "SELECT COLUMN_NAME FROM information_schema.STATISTICS WHERE {} AND SEQ_IN_INDEX = 1 AND \
             INDEX_TYPE NOT IN ('FULLTEXT', 'SPATIAL')",
            is_named(table)
        );
        Ok(self.dictionary(&sql).await?.iter().map(|row| text(row, 0).to_lowercase()).collect())
    }
}

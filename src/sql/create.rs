//! What only `SHOW CREATE TABLE` tells of a table.

use super::{ForeignKey, Lexer, Mode, Token};
use crate::change::TableName;

/// The parts of a table's definition that the list of its columns does not show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDetails {
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether the log's rows end in columns that the server keeps for an index or for versioning.
    pub has_hidden_columns: bool,
    /// The column for the end of a row's period, if a system-versioned table names it.
    pub row_end: Option<String>,
    /// The tables whose rows a MERGE table shows.
    pub members: Vec<TableName>,
}

impl TableDetails {
    pub fn parse(create_table: &str, db: &str) -> Self {
        let mut details = Self { foreign_keys: ForeignKey::cascading(create_table, db), ..Self::default() };
        let mut sql = Lexer::new(create_table, Mode::default());
        while let Some(token) = sql.next() {
            if token.is("USING") && sql.eat("HASH") || token.is("VERSIONING") {
                details.has_hidden_columns = true;
            } else if token.is("KEY") {
                details.has_hidden_columns |= has_expression(sql.clone());
            } else if token.is("SYSTEM_TIME") && sql.eat_symbol('(') {
                details.row_end = sql.find(|token| *token == Token::Symbol(',')).and_then(|_| sql.name());
            } else if token.is("UNION") && sql.eat_symbol('=') {
                while sql.eat_symbol('(') || sql.eat_symbol(',') {
                    details.members.extend(sql.table(db));
                }
            }
        }
        details
    }
}

/// Whether a part of the key that comes next is in parentheses of its own.
fn has_expression(mut sql: Lexer) -> bool {
    sql.find(|token| *token == Token::Symbol('('));
    while !sql.eat_symbol('(') {
        while sql.next_in_item().is_some() {}
        if !sql.eat_symbol(',') {
            return false;
        }
    }
    true
}

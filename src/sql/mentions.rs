//! What a `SELECT` may read, told by its names alone.

use std::collections::BTreeSet;

use super::{Lexer, Mode, Token};
use crate::change::TableName;

/// The names in some queries. It errs towards too many: `p.name` may be a table as well as a column.
#[derive(Clone, Debug, Default)]
pub struct Mentions {
    /// Tables, views and stored functions.
    pub names: BTreeSet<TableName>,
    /// Every name and keyword, in lower case.
    pub words: BTreeSet<String>,
}

impl Mentions {
    /// `db` is the database of names that lack one.
    pub fn add(&mut self, select: &str, db: Option<&str>) {
        let mut sql = Lexer::new(select, Mode::default());
        let mut may_be_table = false;
        while let Some(token) = sql.peek() {
            let mut parts = Vec::from_iter(sql.name());
            while !parts.is_empty() && sql.eat_symbol('.') {
                parts.extend(sql.name());
            }
            match (&parts[..], db) {
                ([db, name, ..], _) => self.names.extend([TableName::new(db, name)]),
                ([name], Some(db)) if may_be_table || sql.peek() == Some(Token::Symbol('(')) => {
                    self.names.insert(TableName::new(db, name));
                }
                _ => {}
            }
            self.words.extend(parts.iter().map(|part| part.to_lowercase()));
            may_be_table =
                token.is_any("FROM JOIN STRAIGHT_JOIN TABLE") || matches!(token, Token::Symbol(',' | '('));
        }
    }
}

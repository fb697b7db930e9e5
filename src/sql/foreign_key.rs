//! Foreign keys, from `SHOW CREATE TABLE`: the one place where both servers show their actions.

use super::{Lexer, Mode, Token};
use crate::change::TableName;

/// What a foreign key does to a child row when its parent is deleted or updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reaction {
    Nothing,
    Deleted,
    Nulled,
    /// Its columns take the parent's new values.
    Followed,
}

/// A foreign key, seen from the child table, with what it does when the parent changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
}

impl ForeignKey {
    /// The keys through which a change to another row changes rows of this table.
    pub fn cascading(create_table: &str, db: &str) -> Vec<Self> {
        let mut sql = Lexer::new(create_table, Mode::default());
        let mut keys = Vec::new();
        while sql.any(|token| token.is("FOREIGN")) {
            keys.extend(Self::read(&mut sql, db));
        }
        keys.retain(Self::cascades);
        keys
    }

    pub fn cascades(&self) -> bool {
        self.on_delete != Reaction::Nothing || self.on_update != Reaction::Nothing
    }

    fn read(sql: &mut Lexer, db: &str) -> Option<Self> {
        let columns = names(sql)?;
        sql.eat("REFERENCES");
        let (parent, parent_columns) = (sql.table(db)?, names(sql)?);
        let _ = sql.eat("MATCH") && sql.next().is_some();
        let mut reaction = |event, cascade| match () {
            () if !sql.eat(event) || sql.eat("RESTRICT") || sql.eat("NO ACTION") => Reaction::Nothing,
            () if sql.eat("CASCADE") => cascade,
            () => {
                let _ = sql.eat("SET NULL") || sql.eat("SET DEFAULT");
                Reaction::Nulled
            }
        };
        let (on_delete, on_update) =
            (reaction("ON DELETE", Reaction::Deleted), reaction("ON UPDATE", Reaction::Followed));
        Some(Self { columns, parent, parent_columns, on_delete, on_update })
    }
}

/// The next list in parentheses.
fn names(sql: &mut Lexer) -> Option<Vec<String>> {
    sql.find(|token| *token == Token::Symbol('('))?;
    let mut names = vec![sql.name()?];
    while sql.next()? == Token::Symbol(',') {
        names.push(sql.name()?);
    }
    Some(names)
}

//! Recognises logged statements. One that is not understood may have changed anything.

use super::{Clause, Lexer, Mode, Token, alter};
use crate::change::{TableName, Xid};

/// What a statement in the log does, as far as that bears on transactions, rows and definitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    Begin,
    End,
    XaStart(Xid),
    XaEnded {
        xid: Xid,
        committed: bool,
    },
    /// Changes no row and no definition that a query could notice.
    Harmless,
    /// Creates, alters, renames, empties or drops these tables.
    Tables(Vec<(TableName, TableChange)>),
    /// Creates, replaces or drops these views or stored functions.
    Views(Vec<TableName>),
    DropDatabase(String),
    /// Changes rows that the log does not show. The table is given if the statement targets only one.
    Write(Option<TableName>),
    Unknown,
}

/// What a statement does to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableChange {
    /// It is new and empty, or was there and is left as it was.
    Created,
    Altered(Vec<Clause>),
    Truncated,
    /// It may now hold any rows, under any definition.
    Replaced,
    /// It is a MERGE table, and shows the rows of others.
    Merged,
    Dropped {
        if_exists: bool,
    },
}

/// Things that hold no rows of a mapped table, and that no query reads.
const OTHER_OBJECTS: &str = "USER ROLE TRIGGER PROCEDURE EVENT SERVER TABLESPACE LOGFILE REFERENCE RESOURCE \
                             INSTANCE SEQUENCE PACKAGE LIBRARY";

impl Statement {
    /// `db` is the database of names that lack one.
    pub fn recognise(sql: &str, db: &str, mode: Mode) -> Self {
        recognise(Lexer::new(sql, mode), db).unwrap_or(Self::Unknown)
    }
}

fn recognise(mut sql: Lexer, db: &str) -> Option<Statement> {
    while sql.eat("SET STATEMENT") {
        sql.find(|token| token.is("FOR"))?;
    }
    let Token::Word(verb) = sql.next()? else { return None };
    Some(match verb.to_ascii_uppercase().as_str() {
        "BEGIN" => Statement::Begin,
        "ROLLBACK" if sql.any(|token| token.is("TO")) => Statement::Harmless,
        "COMMIT" | "ROLLBACK" => Statement::End,
        "XA" => xa(sql)?,
        "SAVEPOINT" | "RELEASE" | "GRANT" | "REVOKE" | "FLUSH" | "OPTIMIZE" | "INSTALL" | "UNINSTALL" => {
            Statement::Harmless
        }
        // MariaDB's ANALYZE UPDATE runs the update.
        "ANALYZE" if sql.eat_any("TABLE TABLES LOCAL NO_WRITE_TO_BINLOG") => Statement::Harmless,
        "SET" if sql.eat_any("PASSWORD DEFAULT") => Statement::Harmless,
        "RENAME" if sql.eat("USER") => Statement::Harmless,
        "RENAME" if sql.eat_any("TABLE TABLES") => renamed(sql, db)?,
        "REPAIR" if sql.eat_any("TABLE TABLES") => each(sql, db, &TableChange::Replaced)?,
        "TRUNCATE" => {
            sql.eat("TABLE");
            each(sql, db, &TableChange::Truncated)?
        }
        "CREATE" | "ALTER" | "DROP" => definition(Token::Word(verb), sql, db)?,
        "INSERT" | "REPLACE" | "UPDATE" | "DELETE" => {
            Statement::Write(sole_target(Token::Word(verb), sql, db))
        }
        "LOAD" | "WITH" | "SELECT" | "DO" | "CALL" => Statement::Write(None),
        _ => return None,
    })
}

fn xa(mut sql: Lexer) -> Option<Statement> {
    let verb = sql.next()?;
    // The server writes the name itself, as `X'6a',X'',1`.
    let xid = sql.rest().split_whitespace().next().map(|xid| xid.to_ascii_lowercase().into_bytes());
    Some(match () {
        () if verb.is_any("START BEGIN") => Statement::XaStart(xid?),
        () if verb.is_any("COMMIT ROLLBACK") => {
            Statement::XaEnded { xid: xid?, committed: verb.is("COMMIT") }
        }
        () if verb.is("END") => Statement::Harmless,
        () => return None,
    })
}

/// The names in a list such as `a, b` or `a TO b, c TO d`.
fn names(mut sql: Lexer, db: &str) -> Option<Vec<TableName>> {
    let mut names = vec![sql.table(db)?];
    while sql.any(|token| token == Token::Symbol(',') || token.is("TO")) {
        names.push(sql.table(db)?);
    }
    Some(names)
}

fn each(sql: Lexer, db: &str, change: &TableChange) -> Option<Statement> {
    Some(Statement::Tables(names(sql, db)?.into_iter().map(|name| (name, change.clone())).collect()))
}

fn renamed(mut sql: Lexer, db: &str) -> Option<Statement> {
    sql.eat("IF EXISTS");
    let from_and_to = [TableChange::Dropped { if_exists: false }, TableChange::Replaced];
    Some(Statement::Tables(names(sql, db)?.into_iter().zip(from_and_to.into_iter().cycle()).collect()))
}

fn definition(verb: Token, mut sql: Lexer, db: &str) -> Option<Statement> {
    let removes = verb.is("DROP") || sql.eat("OR REPLACE");
    let mut modifiers = Vec::new();
    let object = loop {
        match sql.next()? {
            token if token.is_any("TABLE TABLES DATABASE SCHEMA INDEX VIEW FUNCTION") => break token,
            token if token.is_any(OTHER_OBJECTS) => return Some(Statement::Harmless),
            _ if modifiers.len() > 20 => return None,
            token => modifiers.push(token),
        }
    };
    let has = |modifier| modifiers.iter().any(|token| token.is(modifier));
    let if_exists = sql.eat("IF EXISTS");
    sql.eat("IF NOT EXISTS");
    Some(match () {
        () if object.is_any("DATABASE SCHEMA") && removes => Statement::DropDatabase(sql.name()?),
        () if object.is_any("DATABASE SCHEMA") => Statement::Harmless,
        () if object.is_any("VIEW FUNCTION") && verb.is("DROP") => Statement::Views(names(sql, db)?),
        () if object.is_any("VIEW FUNCTION") => Statement::Views(vec![sql.table(db)?]),
        () if object.is("INDEX") => {
            sql.find(|token| token.is("ON"))?;
            let clauses = Vec::from_iter(has("UNIQUE").then_some(Clause::AddUnique));
            Statement::Tables(vec![(sql.table(db)?, TableChange::Altered(clauses))])
        }
        () if verb.is("ALTER") => Statement::Tables(alter::changes(sql, db, has("IGNORE"))?),
        () if verb.is("CREATE") && is_filled(sql.clone()) => Statement::Unknown,
        () if has("TEMPORARY") => Statement::Harmless,
        () if verb.is("DROP") => each(sql, db, &TableChange::Dropped { if_exists })?,
        () => {
            let name = sql.table(db)?;
            let change = match () {
                () if sql.any(|token| token.is("UNION")) => TableChange::Merged,
                () if removes => TableChange::Replaced,
                () => TableChange::Created,
            };
            Statement::Tables(vec![(name, change)])
        }
    })
}

/// Whether a CREATE TABLE takes rows from a query. Row logging rewrites those without the query.
fn is_filled(mut sql: Lexer) -> bool {
    while let Some(token) = sql.next() {
        let partition_bound = token.is("VALUES") && sql.eat_any("LESS IN");
        if token.is_any("SELECT TABLE VALUES") && !partition_bound {
            return true;
        }
    }
    false
}

fn sole_target(verb: Token, mut sql: Lexer, db: &str) -> Option<TableName> {
    while sql.eat_any("LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK IGNORE INTO") {}
    if verb.is("DELETE") && !sql.eat("FROM") {
        return None;
    }
    let table = sql.table(db)?;
    let alone =
        verb.is_any("INSERT REPLACE") || sql.next().is_none_or(|token| token.is_any("SET WHERE ORDER LIMIT"));
    alone.then_some(table)
}

//! `ALTER TABLE`, clause by clause. A clause that is not recognised is taken to change rows.

use super::{ColumnSpec, Encoding, Lexer, TableChange, Token};
use crate::change::TableName;

const TABLE_OPTIONS: &str = "ALGORITHM LOCK COMMENT AUTO_INCREMENT ROW_FORMAT KEY_BLOCK_SIZE COMPRESSION ENCRYPTION \
    STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES AVG_ROW_LENGTH MAX_ROWS MIN_ROWS PACK_KEYS TABLESPACE \
    FORCE ENGINE DEFAULT CHARACTER CHAR CHARSET COLLATE ENABLE DISABLE CHECKSUM TABLE_CHECKSUM PAGE_CHECKSUM \
    DELAY_KEY_WRITE TRANSACTIONAL PAGE_COMPRESSED PAGE_COMPRESSION_LEVEL ENCRYPTED ENCRYPTION_KEY_ID STORAGE \
    AUTOEXTEND_SIZE ENGINE_ATTRIBUTE SECONDARY_ENGINE SECONDARY_ENGINE_ATTRIBUTE SECONDARY_LOAD SECONDARY_UNLOAD \
    INSERT_METHOD DATA INDEX PASSWORD WITH WITHOUT UNION";
/// Clauses that start with these words end the statement, and may have commas of their own.
const MAINTENANCE: &str = "ANALYZE CHECK OPTIMIZE REBUILD COALESCE REMOVE PARTITION ORDER";
/// A change to any other engine may lose the rows.
const DURABLE_ENGINES: [&str; 4] = ["innodb", "myisam", "aria", "rocksdb"];
const ADDED_KEYS: &str = "INDEX KEY UNIQUE PRIMARY FOREIGN CONSTRAINT FULLTEXT SPATIAL CHECK PARTITION";

/// A part of an `ALTER TABLE` that bears on rows, or on how they are read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clause {
    Add(ColumnSpec),
    /// `MODIFY` or `CHANGE`.
    Redefine {
        old_name: String,
        column: ColumnSpec,
    },
    Rename {
        old_name: String,
        name: String,
    },
    /// For the columns that are defined from now on.
    DefaultEncoding(Encoding),
    /// `CONVERT TO CHARACTER SET`.
    Convert(Encoding),
    AddUnique,
    DropForeignKey,
    ChangesRows,
}

struct Alter<'a> {
    sql: Lexer<'a>,
    db: &'a str,
    clauses: Vec<Clause>,
    /// What becomes of the table, if it is more than altered.
    replacement: Option<TableChange>,
    other_tables: Vec<TableName>,
}

/// `sql` starts at the table's name. With `ignore`, rows that break a new key are dropped.
pub(super) fn changes<'a>(
    mut sql: Lexer<'a>,
    db: &'a str,
    ignore: bool,
) -> Option<Vec<(TableName, TableChange)>> {
    let table = sql.table(db)?;
    let _ = sql.eat("NOWAIT") || sql.eat("WAIT") && sql.next().is_some();
    let clauses = Vec::from_iter(ignore.then_some(Clause::ChangesRows));
    let mut alter = Alter { sql, db, clauses, replacement: None, other_tables: Vec::new() };
    while alter.sql.peek().is_some() {
        alter.opening()?;
        alter.rest_of_clause()?;
    }
    let mut changes = vec![(table, alter.replacement.unwrap_or(TableChange::Altered(alter.clauses)))];
    changes.extend(alter.other_tables.into_iter().map(|other| (other, TableChange::Replaced)));
    Some(changes)
}

impl Alter<'_> {
    fn eat_one_of(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.sql.eat(phrase))
    }

    fn opening(&mut self) -> Option<()> {
        if self.eat_one_of(&[
            "ALTER",
            "DROP INDEX",
            "DROP KEY",
            "DROP CHECK",
            "DROP PRIMARY",
            "RENAME INDEX",
            "RENAME KEY",
        ]) {
            // None of these changes a value.
        } else if self.eat_one_of(&["DROP FOREIGN", "DROP CONSTRAINT"]) {
            self.clauses.push(Clause::DropForeignKey);
        } else if self.sql.eat("ADD") {
            self.add()?;
        } else if self.sql.peek()?.is_any("MODIFY CHANGE") {
            self.redefine()?;
        } else if self.sql.eat("RENAME") {
            self.rename()?;
        } else if self.sql.eat("CONVERT TO") {
            let mut encoding = Encoding::default();
            while encoding.eat(&mut self.sql) {}
            self.clauses.push(Clause::Convert(encoding));
        } else if self.sql.peek()?.is_any(TABLE_OPTIONS) {
            self.table_options();
        } else if self.sql.eat("REORGANIZE") {
            // Rows whose value is in no new list are dropped. Ranges must cover what they did before.
            if self.sql.by_ref().filter(|token| token.is_any("IN DEFAULT")).count() > 0 {
                self.clauses.push(Clause::ChangesRows);
            }
        } else if self.sql.eat_any(MAINTENANCE) {
            self.sql.by_ref().for_each(drop);
        } else {
            self.clauses.push(Clause::ChangesRows);
        }
        Some(())
    }

    fn add(&mut self) -> Option<()> {
        if self.eat_one_of(&["SYSTEM VERSIONING", "PERIOD FOR", "PERIOD IF"]) {
            self.clauses.push(Clause::ChangesRows);
        } else if self.eat_one_of(&["VECTOR INDEX", "VECTOR KEY"]) || self.sql.peek()?.is_any(ADDED_KEYS) {
            self.add_key();
        } else {
            self.sql.eat("COLUMN");
            self.sql.eat("IF NOT EXISTS");
            let is_list = self.sql.eat_symbol('(');
            loop {
                if self.sql.peek()?.is_any(ADDED_KEYS) {
                    self.add_key();
                } else {
                    self.clauses.push(Clause::Add(ColumnSpec::parse(&mut self.sql)?));
                }
                if !(is_list && self.sql.eat_symbol(',')) {
                    break;
                }
            }
        }
        Some(())
    }

    fn add_key(&mut self) {
        while let Some(token) = self.sql.next_in_item() {
            if token.is("PRIMARY") {
                // It turns NULLs into zeros.
                self.clauses.push(Clause::ChangesRows);
            } else if token.is("UNIQUE") {
                self.clauses.push(Clause::AddUnique);
            }
        }
    }

    fn redefine(&mut self) -> Option<()> {
        let has_two_names = self.sql.next()?.is("CHANGE");
        self.sql.eat("COLUMN");
        self.sql.eat("IF EXISTS");
        let old_name = if has_two_names { self.sql.name()? } else { self.sql.clone().name()? };
        self.clauses.push(Clause::Redefine { old_name, column: ColumnSpec::parse(&mut self.sql)? });
        Some(())
    }

    fn rename(&mut self) -> Option<()> {
        if self.sql.eat("COLUMN") {
            self.sql.eat("IF EXISTS");
            let old_name = self.sql.name()?;
            self.sql.eat("TO");
            self.clauses.push(Clause::Rename { old_name, name: self.sql.name()? });
        } else {
            self.sql.eat_if(|token| token.is_any("TO AS") || *token == Token::Symbol('='));
            self.other_tables.push(self.sql.table(self.db)?);
            self.replacement = Some(TableChange::Dropped { if_exists: false });
        }
        Some(())
    }

    /// Reads table options, which need no commas between them.
    fn table_options(&mut self) {
        let mut encoding = Encoding::default();
        loop {
            while encoding.eat(&mut self.sql) {}
            let Some(token) = self.sql.next_in_item() else { break };
            let changes_rows = if token.is("ENGINE") {
                self.sql.option_value().is_none_or(|engine| !DURABLE_ENGINES.contains(&engine.as_str()))
            } else {
                token.is_any("CONNECTION VERSIONING DROP TRUNCATE")
            };
            self.clauses.extend(changes_rows.then_some(Clause::ChangesRows));
            if token.is("UNION") {
                self.replacement.get_or_insert(TableChange::Merged);
            }
        }
        if encoding != Encoding::default() {
            self.clauses.push(Clause::DefaultEncoding(encoding));
        }
    }

    /// Reads up to the next clause.
    fn rest_of_clause(&mut self) -> Option<()> {
        while let Some(token) = self.sql.next_in_item() {
            if token.is("TABLE") {
                // EXCHANGE PARTITION ... WITH TABLE, and MariaDB's CONVERT.
                self.other_tables.push(self.sql.table(self.db)?);
            } else if token.is_any("DROP TRUNCATE") && self.sql.eat("PARTITION") {
                self.clauses.push(Clause::ChangesRows);
            }
        }
        self.sql.eat_symbol(')');
        self.sql.eat_symbol(',');
        Some(())
    }
}

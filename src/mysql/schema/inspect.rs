//! Asks the server for definitions, and never waits long for a table's lock.

use std::collections::{BTreeSet, HashMap};

use mysql_async::Row;

use super::TableSchema;
use crate::change::TableName;
use crate::mysql::select::Answer;
use crate::mysql::session::{Flavor, SYSTEM_DATABASES, text};
use crate::mysql::{Error, Session};
use crate::sql::{Dialect, ForeignKey, Reaction, TableDetails, canonical, name_literal, quote_table};

/// Error codes for a table that is gone, or hidden from this account.
const ABSENT: [u16; 6] = [1044, 1049, 1142, 1143, 1146, 1932];
/// Error codes for a view whose tables or definer are gone, or whose definition is hidden.
const BROKEN_VIEW: [u16; 3] = [1045, 1356, 1449];
/// Enough for a statement that reads no row to show whether it waits for a lock.
const PROBE_MILLIS: u32 = 50;

/// A table or view as `information_schema.TABLES` has it.
#[derive(Clone)]
pub struct ListedTable {
    pub name: TableName,
    pub is_view: bool,
    pub is_versioned: bool,
    pub is_merge: bool,
    /// MariaDB shows none for a table that it can't open at once.
    pub collation: Option<String>,
}

/// Why there is no definition for a name that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A schema change holds the table exclusively.
    Locked,
    View,
    /// The server refuses to show it, with this message.
    Unreadable(String),
}

/// What the server says when it is asked for a table.
pub enum TableStatus {
    Table(TableSchema),
    Absent,
    Obstacle(Obstacle),
}

impl Session {
    pub async fn dialect(&mut self) -> Result<Dialect, Error> {
        let sql = "SELECT CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME FROM information_schema.CHARACTER_SETS";
        let defaults = self.rows::<(String, String)>(sql).await?.into_iter();
        Ok(Dialect {
            default_collations: defaults
                .map(|(charset, name)| (canonical(&charset), canonical(&name)))
                .collect(),
            json_is_text: self.flavor == Flavor::Mariadb,
        })
    }

    /// The database in which names that a query does not qualify are looked for.
    pub async fn default_database(&mut self) -> Result<Option<String>, Error> {
        self.row("SELECT DATABASE()").await
    }

    /// Sets how long later statements wait for a table's lock.
    pub async fn limit_lock_wait(&mut self, seconds: u32) -> Result<(), Error> {
        self.run(&format!("SET lock_wait_timeout = {seconds}")).await
    }

    /// Every table and view that this account can see.
    pub async fn list_tables(&mut self) -> Result<Vec<ListedTable>, Error> {
        self.list_where(&format!("TABLE_SCHEMA NOT IN ('{}')", SYSTEM_DATABASES.join("', '"))).await
    }

    pub async fn find_table(&mut self, name: &TableName) -> Result<Option<ListedTable>, Error> {
        Ok(self.list_where(&is_named(name)).await?.pop())
    }

    async fn list_where(&mut self, condition: &str) -> Result<Vec<ListedTable>, Error> {
        let fields = "TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, TABLE_COLLATION";
        let listed = |row: &Row| ListedTable {
            name: TableName::new(text(row, 0), text(row, 1)),
            is_view: text(row, 2).ends_with("VIEW"),
            is_versioned: text(row, 2) == "SYSTEM VERSIONED",
            is_merge: text(row, 3).eq_ignore_ascii_case("MRG_MyISAM"),
            collation: Some(canonical(&text(row, 4))).filter(|collation| !collation.is_empty()),
        };
        let sql = format!("SELECT {fields} FROM information_schema.TABLES WHERE {condition}");
        Ok(self.dictionary(&sql).await?.iter().map(listed).collect())
    }

    /// The views of a database with their queries, which are empty without the `SHOW VIEW` privilege.
    pub async fn views_in(&mut self, db: &str) -> Result<Vec<(TableName, String)>, Error> {
        let sql = format!(
            "SELECT TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = {}",
            name_literal(db)
        );
        let rows = self.dictionary(&sql).await?;
        Ok(rows.iter().map(|row| (TableName::new(db, text(row, 0)), text(row, 1))).collect())
    }

    /// Queries `information_schema`. MySQL takes no lock for that. MariaDB passes over locked tables,
    /// with a warning.
    pub(super) async fn dictionary(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.rows(&self.without_lock_wait(sql)).await
    }

    /// Describes at once those of the tables that need no question of their own: they are plain, have no
    /// foreign key, and hide no column from this account.
    pub async fn describe_plain_tables(
        &mut self,
        listed: &[ListedTable],
    ) -> Result<HashMap<TableName, TableSchema>, Error> {
        let mut columns = HashMap::<_, Vec<Row>>::new();
        for db in BTreeSet::from_iter(listed.iter().map(|table| &table.name.db)) {
            let in_db = format!("TABLE_SCHEMA = {}", name_literal(db));
            let sql = format!(
                "SELECT TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE {in_db} AND \
                 REFERENCED_TABLE_NAME IS NOT NULL"
            );
            let children = self.dictionary(&sql).await?;
            // A table that was passed over may have foreign keys.
            if self.flavor == Flavor::Mariadb && self.conn.get_warnings() > 0 {
                continue;
            }
            let fields = "COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, COLUMN_KEY, TABLE_NAME, EXTRA, \
                 TABLE_SCHEMA, ORDINAL_POSITION";
            let sql = format!(
                "SELECT {fields} FROM information_schema.COLUMNS WHERE {in_db} ORDER BY ORDINAL_POSITION"
            );
            for row in self.dictionary(&sql).await? {
                columns.entry(TableName::new(text(&row, 7), text(&row, 5))).or_default().push(row);
            }
            for child in children {
                columns.remove(&TableName::new(db, text(&child, 0)));
            }
        }
        columns.retain(|_, rows| rows.last().is_some_and(|last| text(last, 8) == rows.len().to_string()));
        let plain =
            listed.iter().filter(|table| !table.is_merge && !table.is_versioned && table.collation.is_some());
        let described = plain.filter_map(|table| {
            let columns = columns.remove(&table.name)?;
            let details = TableDetails::default();
            Some((table.name.clone(), TableSchema::new(table.name.clone(), table, &columns, details, false)))
        });
        Ok(described.collect())
    }

    /// Whether a query of the table would have to wait.
    pub async fn is_locked(&mut self, name: &TableName) -> Result<bool, Error> {
        let probe = format!("1 FROM {} LIMIT 0", quote_table(name));
        Ok(matches!(self.select_unless_locked(&probe, PROBE_MILLIS).await?, Answer::Locked))
    }

    pub async fn describe_table(&mut self, name: &TableName) -> Result<TableStatus, Error> {
        let quoted = quote_table(name);
        // This waits for an ALTER that is logged and not yet visible, and for no lesser lock.
        let columns = match self.attempt(&format!("SHOW FULL COLUMNS FROM {quoted}")).await? {
            Answer::Rows { rows, .. } => rows,
            Answer::Locked => return Ok(TableStatus::Obstacle(Obstacle::Locked)),
            Answer::Refused { code, error } => return Ok(refusal(code, &error)),
        };
        let Some(listed) = self.find_table(name).await? else { return Ok(TableStatus::Absent) };
        if listed.is_view {
            return Ok(TableStatus::Obstacle(Obstacle::View));
        }
        // `DISABLE KEYS` under `LOCK TABLES` holds this up, and MySQL can't wait for less than a second.
        let created = if self.flavor == Flavor::Mysql && self.is_locked(name).await? {
            Answer::Locked
        } else {
            self.attempt(&self.without_lock_wait(&format!("SHOW CREATE TABLE {quoted}"))).await?
        };
        let is_provisional = matches!(created, Answer::Locked);
        let details = match created {
            Answer::Rows { rows, .. } => {
                rows.first().map(|row| TableDetails::parse(&text(row, 1), &name.db)).unwrap_or_default()
            }
            Answer::Locked => {
                let foreign_keys = self.possible_cascades(name).await?;
                TableDetails { foreign_keys, ..TableDetails::default() }
            }
            Answer::Refused { code, error } => return Ok(refusal(code, &error)),
        };
        Ok(TableStatus::Table(TableSchema::new(name.clone(), &listed, &columns, details, is_provisional)))
    }

    /// The table's foreign keys from `information_schema`. Where that does not show what one does, as on
    /// MariaDB, it is given once for each thing that it could do.
    async fn possible_cascades(&mut self, name: &TableName) -> Result<Vec<ForeignKey>, Error> {
        let sql = format!(
            "SELECT CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, \
             REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE \
             WHERE {} AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION",
            is_named(name)
        );
        let links = self.dictionary(&sql).await?;
        let sql = format!(
            "SELECT CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS \
             WHERE CONSTRAINT_SCHEMA = {} AND TABLE_NAME = {}",
            name_literal(&name.db),
            name_literal(&name.table)
        );
        let rules = self.dictionary(&sql).await?;
        let reaction = |rule: String, cascade| match rule.as_str() {
            "RESTRICT" | "NO ACTION" => Reaction::Nothing,
            "CASCADE" => cascade,
            _ => Reaction::Nulled,
        };
        let mut keys = Vec::new();
        for links in links.chunk_by(|a, b| text(a, 0) == text(b, 0)) {
            let reactions = match rules.iter().find(|rule| text(rule, 0) == text(&links[0], 0)) {
                Some(rule) => {
                    vec![(
                        reaction(text(rule, 1), Reaction::Deleted),
                        reaction(text(rule, 2), Reaction::Followed),
                    )]
                }
                None => vec![(Reaction::Deleted, Reaction::Followed), (Reaction::Nulled, Reaction::Nulled)],
            };
            keys.extend(reactions.into_iter().map(|(on_delete, on_update)| ForeignKey {
                columns: links.iter().map(|link| text(link, 1)).collect(),
                parent: TableName::new(text(&links[0], 2), text(&links[0], 3)),
                parent_columns: links.iter().map(|link| text(link, 4)).collect(),
                on_delete,
                on_update,
            }));
        }
        keys.retain(ForeignKey::cascades);
        Ok(keys)
    }
}

pub(super) fn is_named(name: &TableName) -> String {
    format!("TABLE_SCHEMA = {} AND TABLE_NAME = {}", name_literal(&name.db), name_literal(&name.table))
}

fn refusal(code: u16, error: &Error) -> TableStatus {
    if ABSENT.contains(&code) {
        TableStatus::Absent
    } else if BROKEN_VIEW.contains(&code) {
        TableStatus::Obstacle(Obstacle::View)
    } else {
        TableStatus::Obstacle(Obstacle::Unreadable(error.to_string()))
    }
}

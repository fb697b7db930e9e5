//! Server settings that would break a promise.

use std::collections::HashMap;

use mysql_async::Row;

use super::session::{Flavor, SYSTEM_DATABASES, text};
use super::{Error, Session};
use crate::config::{self, Findings};
use crate::rules::{Rules, TablePattern};

const SYNTAX_ERROR: u16 = 1064;
const NEEDS_PRIVILEGE: u16 = 1227;

/// The settings that hold whichever tables are mapped.
pub async fn check_settings(
    session: &mut Session,
    place: &config::Mysql,
    rules: &Rules,
) -> Result<Findings, Error> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'log_slave_updates', 'log_replica_updates', \
                 'wsrep_on', 'read_only', 'gtid_slave_pos'";
    let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})");
    let variables: HashMap<String, String> = session.rows(&sql).await?.into_iter().collect();
    let value = |name: &str| variables.get(name).map_or("", String::as_str);

    let Findings { mut problems, mut warnings, .. } = Findings::default();
    if value("log_bin") != "ON" {
        problems.add(place, "the binary log is off; start the server with log_bin and a server_id");
    }
    if value("binlog_format") != "ROW" {
        let format = value("binlog_format");
        problems.add(
            place,
            format!(
                "binlog_format is {format}, so the log lacks rows; \
                 SET GLOBAL binlog_format = 'ROW', put it in the server's config too, \
                 and reconnect the writers"
            ),
        );
    }
    let is_read_only = value("read_only") != "OFF";
    let has_replicated = is_read_only && !value("gtid_slave_pos").is_empty();
    let is_replica = value("wsrep_on") == "ON" || has_replicated || is_replica(session, is_read_only).await?;
    if is_replica {
        if value("log_replica_updates") != "ON" && value("log_slave_updates") != "ON" {
            let name =
                if session.flavor == Flavor::Mysql { "log_replica_updates" } else { "log_slave_updates" };
            problems.add(
                place,
                format!(
                    "this replica does not log what it applies; \
                     start it with {name} = ON, or tail the primary"
                ),
            );
        }
        if !rules.blooms.is_empty() {
            problems.add(
                place,
                "this is a replica, so a filter would call rows absent that the primary already has; \
                 tail the primary, or remove [[bloom]]",
            );
        }
    }
    if value("binlog_row_image") == "MINIMAL" {
        warnings.add(
            place,
            "binlog_row_image is MINIMAL, so keys that use more than the primary key will be swept; \
             set it to FULL",
        );
    }
    if session.flavor == Flavor::Mysql && super::visibility::is_blind(session).await? {
        warnings.add(
            place,
            "neither GTIDs nor performance_schema show when a commit becomes visible, \
             so on a busy server a delay may start early, and a filter be slow to build; \
             turn GTIDs on, or performance_schema with its default setup, and grant SELECT on *.*",
        );
    }
    for bloom in rules.blooms.iter().filter(|bloom| bloom.table.has_wildcard()) {
        if !can_select_all(session, &bloom.table).await? {
            problems.add(
                place,
                format!(
                    "`{}` may match tables that this account can't see, \
                     whose rows the filter `{}` would call absent; GRANT SELECT ON *.* TO it",
                    bloom.table, bloom.name
                ),
            );
        }
    }
    Ok(Findings { problems, warnings, is_replica, ..Findings::default() })
}

async fn can_select_all(session: &mut Session, tables: &TablePattern) -> Result<bool, Error> {
    let lines = session.rows::<String>("SHOW GRANTS").await?;
    let dbs = |verb, to| lines.iter().filter_map(move |line| db_of_select(line, verb, to));
    let is_granted =
        dbs("GRANT", "TO").any(|db| db == "*" || tables.only_db() == Some(&db.replace('\\', "")));
    // With `partial_revokes`, a database can be taken out of a grant on all.
    let is_revoked = dbs("REVOKE", "FROM")
        .any(|db| !SYSTEM_DATABASES.contains(&db.as_str()) && tables.matches_db(&db, session.ignore_case));
    Ok(is_granted && !is_revoked)
}

/// The database in `VERB ... ON db.* TO ...`, if the rights include `SELECT`.
fn db_of_select(line: &str, verb: &str, to: &str) -> Option<String> {
    let (rights, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
    let db = rest.split_once(&format!(".* {to} "))?.0.trim_matches('`').replace("``", "`");
    rights.split([',', ' ']).any(|right| right == "SELECT" || right == "ALL").then_some(db)
}

/// A promoted replica may keep its channels, stopped.
async fn is_replica(session: &mut Session, is_read_only: bool) -> Result<bool, Error> {
    for sql in ["SHOW ALL SLAVES STATUS", "SHOW REPLICA STATUS", "SHOW SLAVE STATUS"] {
        if let Some(channels) = session.rows_unless::<Row>(sql, &[SYNTAX_ERROR, NEEDS_PRIVILEGE]).await? {
            let runs = |channel: &Row| {
                let mut columns = channel.columns_ref().iter().enumerate();
                columns.any(|(index, column)| {
                    column.name_ref().ends_with(b"_Running") && text(channel, index) != "No"
                })
            };
            return Ok(channels.iter().any(|channel| is_read_only || runs(channel)));
        }
    }
    // MariaDB shows no more than this to the three grants.
    let running: Vec<(String, String)> = session.rows("SHOW GLOBAL STATUS LIKE 'Slave%\\_running'").await?;
    Ok(running.iter().any(|(_, value)| !["0", "OFF"].contains(&value.as_str())))
}

impl Session {
    pub(super) async fn logs_column_names(&mut self) -> Result<bool, Error> {
        let setting: Vec<(String, String)> =
            self.rows("SHOW GLOBAL VARIABLES LIKE 'binlog\\_row\\_metadata'").await?;
        Ok(setting.iter().any(|(_, value)| value == "FULL"))
    }
}

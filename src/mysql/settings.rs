//! Server settings that would break a promise.

use super::session::{Flavor, SYSTEM_DATABASES};
use super::{Error, Session};
use crate::config::{self, Findings};
use crate::rules::{Bloom, TablePattern};

/// The settings that hold whichever tables are mapped.
pub async fn check_settings(session: &mut Session, place: &config::Mysql) -> Result<Findings, Error> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'read_only'";
    let variables = session.variables(&format!("WHERE Variable_name IN ({names})")).await?;
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let mut findings = Findings::default();

    if value("log_bin") != "ON" {
        findings.problems.add(place, "the binary log is off; start the server with log_bin and a server_id");
        findings.may_be_failover = true;
    }
    if value("binlog_format") != "ROW" {
        let format = value("binlog_format");
        findings.problems.add(
            place,
            format!(
                "binlog_format is {format}, so the log lacks rows; \
                 SET GLOBAL binlog_format = 'ROW', put it in the server's config too, \
                 and reconnect the writers"
            ),
        );
    }
    if session.replication(value("read_only") != "OFF").await?.applies_others_writes
        && let Some(setting) = session.replica_logging_off().await?
    {
        findings.problems.add(place, unlogged_replica(setting));
        findings.may_be_failover = true;
    }
    if value("binlog_row_image") == "MINIMAL" {
        findings.warnings.add(
            place,
            "binlog_row_image is MINIMAL, so keys that use more than the primary key will be swept; \
             set it to FULL",
        );
    }
    if session.flavor == Flavor::Mysql && super::visibility::is_blind(session).await? {
        findings.warnings.add(
            place,
            "neither GTIDs nor performance_schema show when a commit becomes visible, \
             so on a busy server a delay may start early, and a filter be slow to build; \
             turn GTIDs on, or performance_schema with its default setup, and grant SELECT on *.*",
        );
    }
    Ok(findings)
}

/// What to tell of a replica that has this setting off.
pub fn unlogged_replica(setting: &str) -> String {
    format!("this replica does not log what it applies; start it with {setting} = ON, or tail the primary")
}

/// What to tell if the filter's wildcard may match tables that this account can't see.
pub async fn hidden_tables(session: &mut Session, bloom: &Bloom) -> Result<Option<String>, Error> {
    if !bloom.table.has_wildcard() || can_select_all(session, &bloom.table).await? {
        return Ok(None);
    }
    Ok(Some(format!(
        "`{}` may match tables that this account can't see, \
         whose rows the filter `{}` would call absent; GRANT SELECT ON *.* TO it",
        bloom.table, bloom.name
    )))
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

impl Session {
    pub(super) async fn logs_column_names(&mut self) -> Result<bool, Error> {
        let setting: Vec<(String, String)> =
            self.rows("SHOW GLOBAL VARIABLES LIKE 'binlog\\_row\\_metadata'").await?;
        Ok(setting.iter().any(|(_, value)| value == "FULL"))
    }
}

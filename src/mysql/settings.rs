//! Checks the server settings and grants that the guarantees depend on.

use super::session::{Flavor, SYSTEM_DATABASES};
use super::{Error, Session};
use crate::config::{self, Findings};

/// Reports settings that are wrong no matter which tables are followed.
pub async fn check_settings(session: &mut Session, place: &config::Mysql) -> Result<Findings, Error> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_storage_engine', 'read_only'";
    let variables = session.variables(&format!("WHERE Variable_name IN ({names})")).await?;
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let mut findings = Findings::default();

    if value("log_bin") != "ON" {
        findings.problems.add(place, "the binary log is off; start the server with log_bin and a server_id");
        findings.may_be_failover = true;
    }
    if value("binlog_storage_engine").eq_ignore_ascii_case("innodb") {
        findings.problems.add(
            place,
            "binlog_storage_engine is InnoDB, so the log has no file positions to resume from; \
             start the server without that option, or tail a replica that runs without it",
        );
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
    if session.flavor == Flavor::Mysql && super::visibility::lacks_commit_tracking(session).await? {
        findings.warnings.add(
            place,
            "neither GTIDs nor performance_schema show when a commit becomes visible, \
             so on a busy server a delay may start early, and a filter be slow to build; \
             turn GTIDs on, or performance_schema with its default setup, and grant SELECT on *.*",
        );
    }
    Ok(findings)
}

/// The message for a replica that has this setting off.
pub fn unlogged_replica(setting: &str) -> String {
    format!("this replica does not log what it applies; start it with {setting} = ON, or tail the primary")
}

/// The databases on all of whose tables an account has, or has lost, the `SELECT` privilege.
pub struct SelectGrants {
    /// As `SHOW GRANTS` writes them. `*` stands for all.
    pub granted: Vec<String>,
    /// With `partial_revokes`, a database can be taken out of a grant on all. System databases are left out.
    pub revoked: Vec<String>,
}

/// The database in `VERB ... ON db.* TO ...`, if the rights include `SELECT`.
fn db_of_select(line: &str, verb: &str, to: &str) -> Option<String> {
    let (rights, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
    let db = rest.split_once(&format!(".* {to} "))?.0.trim_matches('`').replace("``", "`");
    rights.split([',', ' ']).any(|right| right == "SELECT" || right == "ALL").then_some(db)
}

impl Session {
    pub async fn select_grants(&mut self) -> Result<SelectGrants, Error> {
        let lines = self.rows::<String>("SHOW GRANTS").await?;
        let databases = |verb, to| lines.iter().filter_map(move |line| db_of_select(line, verb, to));
        Ok(SelectGrants {
            granted: databases("GRANT", "TO").collect(),
            revoked: databases("REVOKE", "FROM")
                .filter(|db| !SYSTEM_DATABASES.contains(&db.as_str()))
                .collect(),
        })
    }

    pub(super) async fn logs_column_names(&mut self) -> Result<bool, Error> {
        let setting: Vec<(String, String)> =
            self.rows("SHOW GLOBAL VARIABLES LIKE 'binlog\\_row\\_metadata'").await?;
        Ok(setting.iter().any(|(_, value)| value == "FULL"))
    }
}

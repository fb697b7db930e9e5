//! Server settings that would break a promise.

use std::collections::HashMap;

use mysql_async::Row;

use super::session::{Flavor, text};
use super::{Catalog, Error, Session};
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
             turn one on, and grant SELECT on *.*",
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
    let covers = |grant: &String| {
        let (rights, rest) = grant.split_once(" ON ")?;
        let db = rest.split_once(".* TO ")?.0.trim_matches('`').replace('\\', "");
        let may_select = rights.split([',', ' ']).any(|right| right == "SELECT" || right == "ALL");
        (may_select && (db == "*" || tables.only_db() == Some(&db))).then_some(())
    };
    Ok(session.rows::<String>("SHOW GRANTS").await?.iter().any(|grant| covers(grant).is_some()))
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

impl Catalog {
    /// The server's log filters, if they hide a table that rules depend on.
    pub async fn check_log_filters(&mut self, place: &config::Mysql) -> Result<Findings, Error> {
        let status = self.session.log_status().await?;
        let lists = |list: &str, db: &str| {
            list.split(',')
                .any(|name| name == db || self.session.ignore_case && name.eq_ignore_ascii_case(db))
        };
        let Findings { mut problems, mut warnings, .. } = Findings::default();
        if !(status.only_dbs.is_empty() && status.ignored_dbs.is_empty()) {
            warnings.add(
                place,
                "a log filter is set, so a TRUNCATE or ALTER is not logged if its session USEs a \
                 filtered database, or none; remove binlog_do_db and binlog_ignore_db",
            );
        }
        for db in self.databases() {
            if !status.only_dbs.is_empty() && !lists(&status.only_dbs, db) {
                problems.add(
                    place,
                    format!(
                        "binlog_do_db keeps the database {db:?} out of the log; add it, or remove the filter"
                    ),
                );
            } else if status.only_dbs.is_empty() && lists(&status.ignored_dbs, db) {
                problems.add(
                    place,
                    format!(
                        "binlog_ignore_db keeps the database {db:?} out of the log; remove it from the filter"
                    ),
                );
            }
        }
        Ok(Findings { problems, warnings, ..Findings::default() })
    }
}

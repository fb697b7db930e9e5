//! The server's part in replication: whether it applies the writes of others, and whether that has stopped.

use std::collections::{BTreeSet, HashMap};

use mysql_async::Row;

use super::binlog::DUMP_DATABASE;
use super::session::{Flavor, text_named};
use super::visibility::HIDDEN;
use super::{Error, Session};
use crate::change::{Gtids, Origin};

const SYNTAX_ERROR: u16 = 1064;
const NEEDS_PRIVILEGE: u16 = 1227;

/// What one server shows of replication at one moment.
#[derive(Debug, Default)]
pub struct Replication {
    pub is_read_only: bool,
    /// Whether it is a replica, or one of several primaries, so that others may have commits which it lacks.
    pub applies_others_writes: bool,
    /// Set if it is a replica, and is not applying its source's changes.
    pub stall: Option<Stall>,
    /// The name of its Galera cluster or replication group.
    pub group: Option<String>,
    /// The UUIDs of the servers that it replicates from.
    pub sources: BTreeSet<String>,
}

/// How replication has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stall {
    /// Both threads are stopped, as they also are on a replica that was promoted and not reset.
    Stopped,
    Disconnected,
    /// Changes arrive, and are not applied.
    ApplierStopped,
    /// It is cut off from its Galera cluster or replication group.
    OutOfGroup,
}

impl Stall {
    /// The cause and the fix.
    pub fn explain(self) -> &'static str {
        match self {
            Self::Stopped => {
                "replication is stopped on this replica, so its log lacks the primary's changes; \
                 START REPLICA, or tail the primary. If it has been promoted, this ends with its first write of a row"
            }
            Self::Disconnected => {
                "this replica is not connected to its source, so its log lacks the primary's changes; \
                 see SHOW REPLICA STATUS, or tail the primary"
            }
            Self::ApplierStopped => {
                "this replica's applier has stopped, so its log lacks the primary's changes; \
                 see SHOW REPLICA STATUS, then START REPLICA, or tail the primary"
            }
            Self::OutOfGroup => {
                "this server is cut off from its group, so its log lacks the group's changes; \
                 have it join again, or tail another member"
            }
        }
    }

    fn of_threads(is_receiving: bool, is_connecting: bool, is_applying: bool) -> Option<Self> {
        match (is_receiving, is_applying) {
            (true, true) => None,
            (true, false) => Some(Self::ApplierStopped),
            (false, false) if !is_connecting => Some(Self::Stopped),
            (false, _) => Some(Self::Disconnected),
        }
    }
}

impl Replication {
    /// Takes in one channel. A writable server whose channels are stopped counts as promoted.
    fn add_channel(&mut self, stall: Option<Stall>) {
        self.applies_others_writes |= self.is_read_only || stall != Some(Stall::Stopped);
        self.stall = self.stall.max(stall);
    }
}

/// A column that MySQL 8.0.22 renamed, under whichever name the row has.
fn renamed_column(row: &Row, new: &str, old: &str) -> String {
    text_named(row, new) + &text_named(row, old)
}

fn channel_stall(channel: &Row) -> Option<Stall> {
    let receiver = renamed_column(channel, "Replica_IO_Running", "Slave_IO_Running");
    let applier = renamed_column(channel, "Replica_SQL_Running", "Slave_SQL_Running");
    Stall::of_threads(receiver == "Yes", receiver != "No", applier == "Yes")
}

fn source_uuid(channel: &Row) -> Option<String> {
    Some(renamed_column(channel, "Source_UUID", "Master_UUID")).filter(|uuid| !uuid.is_empty())
}

impl Session {
    pub async fn replication(&mut self, is_read_only: bool) -> Result<Replication, Error> {
        let mut replication = Replication { is_read_only, ..Replication::default() };
        match self.flavor {
            Flavor::Mysql => {
                let is_renamed = self.version >= (8, 0, 22);
                let sql = if is_renamed { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" };
                self.read_channels(sql, &mut replication).await?;
                self.read_group(&mut replication).await?;
            }
            Flavor::Mariadb => self.read_mariadb(&mut replication).await?,
        }
        Ok(replication)
    }

    /// Returns whether the account may see the channels.
    async fn read_channels(&mut self, sql: &str, replication: &mut Replication) -> Result<bool, Error> {
        let Some(channels) = self.rows_unless::<Row>(sql, &[SYNTAX_ERROR, NEEDS_PRIVILEGE]).await? else {
            return Ok(false);
        };
        // A spare channel says nothing of a replica that has another. With no other, it is the replica's source.
        let has_used_channel = channels.iter().any(|channel| !self.is_spare(channel));
        for channel in channels.iter().filter(|channel| !has_used_channel || !self.is_spare(channel)) {
            replication.add_channel(channel_stall(channel));
            replication.sources.extend(source_uuid(channel));
        }
        Ok(true)
    }

    /// Whether a channel is stopped, and has never connected to its source.
    fn is_spare(&self, channel: &Row) -> bool {
        // A restart forgets the source's id, but keeps these.
        let remembers_source = match self.flavor {
            Flavor::Mysql => source_uuid(channel).is_some(),
            Flavor::Mariadb => !text_named(channel, "Master_Log_File").is_empty(),
        };
        channel_stall(channel) == Some(Stall::Stopped)
            && renamed_column(channel, "Source_Server_Id", "Master_Server_Id") == "0"
            && !remembers_source
    }

    /// Group Replication has no channel in `SHOW REPLICA STATUS`.
    async fn read_group(&mut self, replication: &mut Replication) -> Result<(), Error> {
        let sql = "SELECT MEMBER_ID, MEMBER_STATE FROM performance_schema.replication_group_members";
        let members = self.rows_unless::<(String, String)>(sql, &HIDDEN).await?;
        if members.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let variables = self.variables("LIKE 'group\\_replication\\_%'").await?;
        let Some(name) = variables.get("group_replication_group_name").filter(|name| !name.is_empty()) else {
            return Ok(());
        };
        replication.group = Some(name.clone());

        let members = members.unwrap_or_default();
        let has_left = members.iter().any(|(_, state)| state == "OFFLINE" || state == "ERROR");
        if has_left && !replication.is_read_only {
            return Ok(());
        }
        let is_multi_primary =
            variables.get("group_replication_single_primary_mode").is_some_and(|mode| mode == "OFF");
        replication.applies_others_writes |= is_multi_primary || replication.is_read_only;
        let reachable = members.iter().filter(|(_, state)| state != "UNREACHABLE").count();
        if has_left || !members.is_empty() && reachable * 2 <= members.len() {
            replication.stall = Some(Stall::OutOfGroup);
        }
        Ok(())
    }

    async fn read_mariadb(&mut self, replication: &mut Replication) -> Result<(), Error> {
        let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slave_running', 'Slaves_running', \
                   'Slave_heartbeat_period', 'wsrep_cluster_state_uuid', 'wsrep_cluster_status')";
        let status: HashMap<String, String> = self.rows(sql).await?.into_iter().collect();
        let value = |name: &str| status.get(name).map_or("", String::as_str);
        if !value("wsrep_cluster_state_uuid").is_empty() {
            replication.applies_others_writes = true;
            replication.group = Some(value("wsrep_cluster_state_uuid").to_owned());
            replication.stall = (value("wsrep_cluster_status") != "Primary").then_some(Stall::OutOfGroup);
        }

        // The three grants show only the number of appliers, and whether the unnamed connection works.
        let is_applying = value("Slaves_running") != "0";
        let has_unnamed_connection = value("Slave_heartbeat_period").contains(|c| ('1'..='9').contains(&c));
        let has_replicated = is_applying
            || has_unnamed_connection
            || replication.is_read_only && self.row::<bool>("SELECT @@GLOBAL.gtid_slave_pos <> ''").await?;
        if has_replicated && !self.read_channels("SHOW ALL SLAVES STATUS", replication).await? {
            let is_receiving = value("Slave_running") == "ON" || is_applying && !has_unnamed_connection;
            replication.add_channel(Stall::of_threads(is_receiving, false, is_applying));
        }
        Ok(())
    }

    /// The global variables whose names meet a condition such as `LIKE 'wsrep%'`.
    pub(super) async fn variables(&mut self, condition: &str) -> Result<HashMap<String, String>, Error> {
        Ok(self.rows(&format!("SHOW GLOBAL VARIABLES {condition}")).await?.into_iter().collect())
    }

    /// The setting that makes a replica log what it applies, if that is off.
    pub async fn replica_logging_off(&mut self) -> Result<Option<&'static str>, Error> {
        let is_renamed = self.flavor == Flavor::Mysql && self.version >= (8, 0, 26);
        let name = if is_renamed { "log_replica_updates" } else { "log_slave_updates" };
        Ok((!self.row::<bool>(&format!("SELECT @@GLOBAL.{name}")).await?).then_some(name))
    }

    /// The transactions that were first committed here, and those that came from other servers.
    /// `None` without GTIDs.
    pub async fn own_and_applied_transactions(&mut self) -> Result<Option<(Gtids, Gtids)>, Error> {
        let own_id: u32 = self.row("SELECT @@server_id").await?;
        let own_uuid = self.server.replace('-', "");
        let is_own = |origin: &Origin| match origin {
            Origin::Mysql { uuid, .. } => hex::encode(uuid) == own_uuid,
            Origin::Mariadb { server, .. } => *server == own_id,
        };
        Ok(self
            .gtids()
            .await?
            .map(|gtids| (gtids.of_origins(is_own), gtids.of_origins(|origin| !is_own(origin)))))
    }

    /// How many statements that write rows have run since the server's start. The applier's count too.
    pub async fn row_writes(&mut self) -> Result<u64, Error> {
        let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_insert', 'Com_insert_select', 'Com_update', \
                   'Com_update_multi', 'Com_delete', 'Com_delete_multi', 'Com_replace', 'Com_replace_select', \
                   'Com_load')";
        Ok(self.rows::<(String, u64)>(sql).await?.into_iter().map(|(_, count)| count).sum())
    }

    /// Whether it is a Galera node, and if so, whether its GTIDs mean the same on the other nodes.
    pub(super) async fn galera_shares_gtids(&mut self) -> Result<Option<bool>, Error> {
        let variables = self.variables("WHERE Variable_name IN ('wsrep_on', 'wsrep_gtid_mode')").await?;
        let is_on = |name: &str| variables.get(name).is_some_and(|value| value == "ON");
        Ok((self.flavor == Flavor::Mariadb && is_on("wsrep_on")).then(|| is_on("wsrep_gtid_mode")))
    }

    /// The identity of each replica that is connected. MariaDB shows only how many there are, and counts
    /// other programs that read its log among them.
    pub async fn connected_replicas(&mut self) -> Result<Vec<Option<String>>, Error> {
        if self.flavor == Flavor::Mariadb {
            // The daemon's own connections to the log are told by their database.
            let sql = format!(
                "SELECT GREATEST(0, CAST(VARIABLE_VALUE AS SIGNED) - (SELECT COUNT(*) \
                 FROM information_schema.PROCESSLIST WHERE DB = '{DUMP_DATABASE}' AND COMMAND <> 'Query')) \
                 FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'SLAVES_CONNECTED'"
            );
            return Ok(vec![None; self.row(&sql).await?]);
        }
        let is_renamed = self.version >= (8, 0, 22);
        let sql = if is_renamed { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" };
        let hosts = self.rows_unless::<Row>(sql, &[NEEDS_PRIVILEGE]).await?.unwrap_or_default();
        // Other readers of the log give no UUID.
        let uuids = hosts.iter().map(|host| renamed_column(host, "Replica_UUID", "Slave_UUID"));
        Ok(uuids.filter(|uuid| !uuid.is_empty()).map(Some).collect())
    }
}

//! Readers that fill the cache from a replica see a commit only once the replica has applied it.

use mysql_async::Row;

use super::session::{Flavor, text_named, unexpected};
use super::{Error, Session};
use crate::change::{Gtids, LogEnd, LogPoint};

/// What the tailed server had committed at some moment.
pub struct Committed {
    gtids: Option<Gtids>,
    end: LogEnd,
}

impl Committed {
    /// Whether `now` continues this history. If not, there was a failover, and no replica may ever reach
    /// this.
    pub fn leads_to(&self, now: &Self) -> bool {
        self.end.server == now.end.server && self.end.point() <= now.end.point()
    }
}

impl Session {
    /// All that the server has committed, if every transaction has a GTID.
    pub(super) async fn gtids(&mut self) -> Result<Option<Gtids>, Error> {
        let sql = match self.flavor {
            Flavor::Mysql => "SELECT IF(@@GLOBAL.gtid_mode = 'ON', @@GLOBAL.gtid_executed, NULL)",
            Flavor::Mariadb => "SELECT @@GLOBAL.gtid_binlog_pos",
        };
        self.gtid_set(sql).await
    }

    async fn gtid_set(&mut self, sql: &str) -> Result<Option<Gtids>, Error> {
        let text: Option<String> = self.row(sql).await?;
        text.map(|text| Gtids::parse(&text).ok_or_else(|| unexpected(sql))).transpose()
    }

    /// The transactions that the server has but its log lacks: purged, or replicated without being logged.
    pub(super) async fn unlogged(&mut self) -> Result<Gtids, Error> {
        Ok(self.gtid_set(&format!("SELECT {}", self.unlogged_expression())).await?.unwrap_or_default())
    }

    pub(super) fn unlogged_expression(&self) -> &'static str {
        match self.flavor {
            Flavor::Mysql => "@@GLOBAL.gtid_purged",
            Flavor::Mariadb => "IF(@@GLOBAL.log_slave_updates, '', @@GLOBAL.gtid_slave_pos)",
        }
    }

    pub async fn committed(&mut self) -> Result<Committed, Error> {
        Ok(Committed { gtids: self.gtids().await?, end: self.log_end().await? })
    }

    /// Whether this replica has applied that much. After a failover it may be the primary itself.
    pub async fn has_applied(&mut self, committed: &Committed) -> Result<bool, Error> {
        if self.server == committed.end.server {
            return Ok(true);
        }
        if let Some(gtids) = &committed.gtids {
            let sql = match self.flavor {
                Flavor::Mysql => "SELECT @@GLOBAL.gtid_executed",
                Flavor::Mariadb => "SELECT CONCAT(@@GLOBAL.gtid_slave_pos, ',', @@GLOBAL.gtid_current_pos)",
            };
            return Ok(self.gtid_set(sql).await?.is_some_and(|applied| applied.contains(gtids)));
        }
        let channels: Vec<Row> = self.rows("SHOW REPLICA STATUS").await?;
        let channel =
            channels.iter().find(|channel| text_named(channel, "Source_UUID") == committed.end.server);
        let channel = channel.ok_or_else(|| {
            Error::Failed(
                "it does not replicate straight from the tailed server; \
                 list only those that do, or turn GTIDs on"
                    .into(),
            )
        })?;
        Ok(LogPoint::new(
            &text_named(channel, "Relay_Source_Log_File"),
            text_named(channel, "Exec_Source_Log_Pos").parse().unwrap_or(0),
        ) >= committed.end.point())
    }
}

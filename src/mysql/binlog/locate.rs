//! After a failover: where in this server's log the transactions start that have not been read.

use super::dump::{Dump, Start};
use super::event::Kind;
use super::stream::FIRST_OFFSET;
use crate::change::Gtids;
use crate::mysql::session::Flavor;
use crate::mysql::{Error, Session};

/// The file and the offset of the first transaction that is not among these, or of the log's end.
/// The server itself finds it, as it does for a replica.
pub async fn locate(mut session: Session, read: &Gtids) -> Result<(String, u64), Error> {
    let files: Vec<mysql_async::Row> = session.rows("SHOW BINARY LOGS").await?;
    let mut events = Dump::open(session, Start::After(read)).await?;
    let (mut file, mut offset) = (String::new(), FIRST_OFFSET);
    loop {
        let event = events.wait().await?;
        let (header, kind) = (event.header, Kind::of(event.header.code, 0));
        match kind {
            Kind::Rotate => {
                // The first name may have a checksum behind it.
                let name = String::from_utf8_lossy(event.data().get(8..).unwrap_or_default());
                let known = files
                    .iter()
                    .map(|row| crate::mysql::session::text(row, 0))
                    .find(|known| name.starts_with(known));
                (file, offset) = (known.unwrap_or_else(|| name.into_owned()), FIRST_OFFSET);
            }
            Kind::MysqlGtid | Kind::MariadbGtid => {
                return Ok((file, offset.max(header.log_pos.saturating_sub(header.size).into())));
            }
            Kind::Heartbeat => return Ok((file, offset.max(header.log_pos.into()))),
            _ => {}
        }
    }
}

impl Session {
    pub(in crate::mysql) async fn has_all(&mut self, gtids: &Gtids) -> Result<bool, Error> {
        if !self.gtids().await?.is_some_and(|own| own.contains(gtids)) {
            return Ok(false);
        }
        // MariaDB gives the numbers of lost transactions out again, and only its log tells them apart.
        match self.flavor {
            Flavor::Mariadb => locate(self.connect_again().await?, gtids).await.map(|_| true),
            Flavor::Mysql => Ok(true),
        }
    }
}

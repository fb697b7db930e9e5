//! What tells one server from another.
//!
//! MySQL has a UUID. MariaDB has only `server_id`, which most installations leave at 1, so its
//! identity is `mariadb-ID HOSTNAME DATADIR`.

use super::session::Flavor;
use super::{Error, Session};
use crate::change::{Origin, Position};

impl Session {
    pub(super) async fn read_identity(&mut self) -> Result<String, Error> {
        self.row(match self.flavor {
            Flavor::Mysql => "SELECT @@server_uuid",
            Flavor::Mariadb => "SELECT CONCAT('mariadb-', @@server_id, ' ', @@hostname, ' ', @@datadir)",
        })
        .await
    }

    pub fn identity(&self) -> &str {
        &self.server
    }

    /// Whether the GTIDs of a position in another server's log show that this server replicated from it.
    pub async fn has_history_of(&mut self, position: &Position) -> Result<bool, Error> {
        let Some(gtids) = position.gtids.as_deref().filter(|gtids| !gtids.is_empty()) else {
            return Ok(false);
        };
        // Unrelated MariaDB servers with one `server_id` give out the same GTIDs.
        let own_id: u32 = self.row("SELECT @@server_id").await?;
        let is_own = |origin: &Origin| matches!(origin, Origin::Mariadb { server, .. } if *server == own_id);
        if gtids.of_origins(is_own) == *gtids {
            return Ok(false);
        }
        match self.has_all(gtids).await {
            Err(Error::LostLog(_)) => Ok(false),
            other => other,
        }
    }
}

/// Whether a recorded identity fits the server: it is the same, or gives only MariaDB's `server_id`.
pub fn identity_fits(recorded: &str, current: &str) -> bool {
    recorded == current || current.split(' ').next() == Some(recorded)
}

/// Whether two identities have one `server_id`. Such MariaDB servers can't replicate from each other, unless
/// they are nodes of a Galera cluster.
pub(super) fn share_server_id(a: &str, b: &str) -> bool {
    a.split(' ').next() == b.split(' ').next()
}

/// Whether a server may be the recorded one on another host, as when its container is replaced.
/// Only its log can confirm that.
pub fn may_have_moved(recorded: &str, current: &str) -> bool {
    let without_host = |identity: &str| {
        let mut parts = identity.splitn(3, ' ').map(str::to_owned);
        (parts.next(), parts.nth(1))
    };
    identity_fits(recorded, current) || without_host(recorded) == without_host(current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mariadb_servers_with_one_id_are_told_apart() {
        let current = "mariadb-1 db-7f9c /var/lib/my data/";
        for (recorded, fits, moved) in [
            (current, true, true),
            ("mariadb-1", true, true),
            ("mariadb-1 db-22ab /var/lib/my data/", false, true),
            ("mariadb-1 db-7f9c /var/lib/my other/", false, false),
            ("mariadb-12", false, false),
            ("mariadb-2 db-7f9c /var/lib/my data/", false, false),
        ] {
            assert_eq!((identity_fits(recorded, current), may_have_moved(recorded, current)), (fits, moved));
        }
    }
}

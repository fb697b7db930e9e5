//! What the mark records of the MySQL server, beside a position in its log.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Gtids;

/// The facts about a MySQL server that a later leader compares with what it finds. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceState {
    /// The server's identity, as in a position.
    pub server: String,
    /// The `host:port` that led to it.
    pub address: String,
    /// The name of its Galera cluster or replication group.
    pub group: Option<String>,
    /// The servers that it has been seen to replicate from or to.
    pub peers: BTreeSet<String>,
    /// Whether its log is fed by a source, and it has not been promoted since.
    pub is_replica: bool,
    /// Two moments as it prints them, which differ between time zones.
    pub time_zone: String,
    /// The transactions that it has and its log lacks, all of which have been read or swept for.
    pub purged: Gtids,
}

impl SourceState {
    /// Whether either server is known to replicate from the other, or both are of one group.
    pub fn replicates_with(&self, other: &Self) -> bool {
        self.peers.contains(&other.server)
            || other.peers.contains(&self.server)
            || self.group.is_some() && self.group == other.group
    }
}

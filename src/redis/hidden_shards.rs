//! Notices a proxy that spreads keys over several servers behind one address.
//!
//! A mark goes back with a rollback only of the server that stores it. The other servers behind such an address
//! have no mark, so they could lose deletes unnoticed.

use redis::Value;
use unstale_client::deployment::{Map, script};
use unstale_client::mark;

use super::{Cache, Error, probe_key};

/// Of two shards, one gets all of these keys once in eight million.
const KEYS_PER_NODE: usize = 24;

impl Cache {
    /// Whether some primary's address leads to more than one server. It writes nothing.
    pub async fn has_hidden_shards(&self, name: &str) -> Result<bool, Error> {
        let map = self.redis.map().await?;
        for node in 0..map.nodes.len() {
            let look = async || match self.looks_sharded(name, &map, node).await {
                Err(Error::Unavailable(_)) if map.is_cluster() => Ok(false),
                other => other,
            };
            // The answers also differ if the mark is made or evicted between two of them.
            if look().await? && look().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs a script for each of some keys, over one connection. A proxy either refuses a script whose keys are
    /// on different shards, or sends it to the shard of the first.
    async fn looks_sharded(&self, name: &str, map: &Map, node: usize) -> Result<bool, Error> {
        let keys = (0..KEYS_PER_NODE * map.nodes.len()).map(|number| format!("{}:{number}", probe_key(name)));
        // In a Cluster, a script's keys must share a slot.
        let mark = (!map.is_cluster()).then(|| mark::key(name, &map.nodes[node]));
        let mut trials = redis::pipe();
        for key in keys.filter(|key| map.owner_of(key.as_bytes()) == node) {
            let keys = Vec::from_iter([&key].into_iter().chain(&mark));
            trials.add_command(script(include_str!("hidden_shards.lua"), &keys));
        }
        if trials.is_empty() {
            return Ok(false);
        }
        let mut link = self.redis.link(&map.nodes[node].address, self.db).await?;
        let replies = self.redis.send(&mut link, &trials).await?;
        let servers = Vec::from_iter(replies.iter().filter(|reply| matches!(reply, Value::BulkString(_))));
        Ok(replies.iter().any(is_refused_across_shards) || servers.iter().any(|server| *server != servers[0]))
    }
}

/// Proxies word this refusal in many ways, and most give it the code `ERR`.
fn is_refused_across_shards(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else { return false };
    let text = format!("{} {}", error.code(), error.details().unwrap_or_default()).to_lowercase();
    ["crossslot", "cross slot", "same slot", "same hash slot", "same node", "same shard"]
        .iter()
        .any(|words| text.contains(words))
}

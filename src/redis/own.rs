//! The daemon's own keys, among those of the cache.

use unstale_client::bloom::parse_shard_key;
use unstale_client::{mark, sources, tracked};

/// Whether it is one of the daemon's marks, shards, lists of sources or keys for tracked reads. `name` is the
/// prefix of one pair's keys, and those of the daemon's other sources count too, even of former ones.
pub fn is_own(name: &str, key: &[u8]) -> bool {
    let name = sources::name_in(name);
    if !key.starts_with(name.as_bytes()) {
        return false;
    }
    let prefix = sources::prefix_of(name, key).unwrap_or(name);
    mark::is_key(prefix, key)
        || parse_shard_key(prefix, key).is_some()
        || sources::is_list_key(name, key)
        || tracked::is_key(name, key)
}

/// A key that never exists, to try commands on.
pub fn probe_key(name: &str) -> String {
    format!("{name}:probe")
}

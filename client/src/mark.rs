//! The mark is a Redis hash in which the leader records its progress. These are the parts that readers use.

use std::sync::LazyLock;

use crate::deployment::{Node, slot_of};

/// The format that this release writes.
pub const VERSION: u32 = 1;

/// Random, and new whenever a leader starts over: after a restart, a takeover or a rollback.
pub const TERM: &str = "term";
/// The number of the last barrier that may have asked MySQL where its log ends.
pub const BARRIER_BEGUN: &str = "barrier_begun";
/// The number of the last barrier before which every commit has had its first delete or sweep.
pub const BARRIER_DELETES: &str = "barrier_deletes";
/// The number of the last barrier before which every commit is in the filters.
pub const BARRIER_FILTERS: &str = "barrier_filters";

/// The key of the mark on one primary. `name` is the daemon's `name` setting.
///
/// In a Cluster, the key ends in a hash tag: the smallest number that hashes to the node's last slot.
pub fn key(name: &str, node: &Node) -> String {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; 1 << 14];
        // Every slot has a tag below this bound. Counting down leaves the smallest.
        for tag in (0..120_000_u32).rev() {
            tags[usize::from(slot_of(tag.to_string().as_bytes()))] = tag;
        }
        tags
    });
    match node.last_slot {
        None => format!("{name}:mark"),
        Some(slot) => format!("{name}:mark:{{{}}}", TAGS[usize::from(slot)]),
    }
}

/// Whether this is the key of one of the daemon's marks.
pub fn is_key(name: &str, key: &[u8]) -> bool {
    let rest = key.strip_prefix(name.as_bytes()).and_then(|rest| rest.strip_prefix(b":mark"));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b":{") && rest.ends_with(b"}"))
}

/// The field that has a filter's [`Layout`](crate::bloom::Layout), while the filter can be trusted.
pub fn bloom_field(filter: &str) -> String {
    format!("bloom:{filter}")
}

/// Any message on this channel asks the leader for a barrier now.
pub fn barrier_channel(name: &str) -> String {
    format!("{name}:barrier")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deployment::Address;

    #[test]
    fn a_mark_lands_in_its_nodes_last_slot() {
        assert_eq!([b"123456789".as_slice(), b"a{123456789}{b}"].map(slot_of), [0x31C3; 2]);
        for slot in 0..1 << 14 {
            let key = key(
                "unstale",
                &Node { address: Address { host: String::new(), port: 0 }, last_slot: Some(slot) },
            );
            assert!(slot_of(key.as_bytes()) == slot && is_key("unstale", key.as_bytes()), "{key}");
        }
    }
}

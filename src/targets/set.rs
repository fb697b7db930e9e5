//! `{ set = "in-stock", member = "{id}" }` and `{ zset = "ranking", member = "{id}" }`: one member.

use super::collection::{Collection, describe};
use crate::change::TargetKind;
use crate::redis::{Cursor, KeyType};

/// The kind of target that removes a member from a set.
pub struct Set;

impl Collection for Set {
    const KIND: TargetKind = TargetKind::new(&describe("set", 4, "member"));
    const KEY_TYPE: KeyType = KeyType::Set;
    const TRIAL_COMMANDS: &[&str] = &["TYPE KEY", "SSCAN KEY 0", "SREM KEY m", "SMISMEMBER KEY m"];
    const REMOVE: &str = "SREM";
    const LOOK_UP: &str = "SMISMEMBER";

    fn cursor(set: &[u8], _: &[u8]) -> Cursor {
        Cursor::members(set)
    }
}

/// The kind of target that removes a member from a sorted set.
pub struct SortedSet;

impl Collection for SortedSet {
    const KIND: TargetKind = TargetKind::new(&describe("zset", 5, "member"));
    const KEY_TYPE: KeyType = KeyType::SortedSet;
    const TRIAL_COMMANDS: &[&str] = &["TYPE KEY", "ZSCAN KEY 0", "ZREM KEY m", "ZMSCORE KEY m"];
    const REMOVE: &str = "ZREM";
    const LOOK_UP: &str = "ZMSCORE";

    fn cursor(set: &[u8], prefix: &[u8]) -> Cursor {
        Cursor::names_of_pairs("ZSCAN", set, prefix)
    }
}

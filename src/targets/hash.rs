//! `{ hash = "prices", field = "{id}" }`: one field of a hash.

use super::collection::{Collection, describe};
use crate::change::TargetKind;
use crate::redis::{Cursor, KeyType};

/// The kind of target that removes a field from a hash.
pub struct Hash;

impl Collection for Hash {
    const KIND: TargetKind = TargetKind::new(&describe("hash", 1, "field"));
    const KEY_TYPE: KeyType = KeyType::Hash;
    const TRIAL_COMMANDS: &[&str] = &["TYPE KEY", "HSCAN KEY 0"];
    const REMOVE: &str = "HDEL";
    const LOOK_UP: &str = "HMGET";

    fn cursor(hash: &[u8], prefix: &[u8]) -> Cursor {
        Cursor::fields(hash, prefix)
    }
}

//! A sample of the keys that changed rows have given lately.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Cache;
use crate::change::Keys;

/// So few that a bulk change pays nothing for them.
const KEYS_PER_BATCH: usize = 16;
const CAPACITY: usize = 4096;

/// Once a table is emptied, these still show which keys were its rows'.
#[derive(Default)]
pub(super) struct RecentKeys(RefCell<VecDeque<u64>>);

pub fn fingerprint(key: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
}

impl RecentKeys {
    pub fn add(&self, db: u32, keys: &Keys) {
        let mut recent = self.0.borrow_mut();
        recent.extend(keys.iter().take(KEYS_PER_BATCH).map(|key| fingerprint(key) ^ u64::from(db)));
        let excess = recent.len().saturating_sub(CAPACITY);
        recent.drain(..excess);
    }
}

impl Cache {
    /// Whether a changed row is known to have given one of these keys.
    pub fn has_deleted_any<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> bool {
        let wanted: std::collections::HashSet<_> =
            keys.map(|key| fingerprint(key) ^ u64::from(self.db)).collect();
        self.recent.0.borrow().iter().any(|recent| wanted.contains(recent))
    }
}

//! What changes mean for Bloom filters.

use std::collections::BTreeMap;

/// A Bloom filter's index in the config.
pub type BloomId = usize;

/// What some changes mean for one Bloom filter.
#[derive(Clone, Debug, Default)]
pub struct Addition {
    pub hashes: Vec<u128>,
    /// How many items have left the table. Their bits stay until a rebuild.
    pub removed: u64,
    /// Some new item is unknown, so the filter can't be trusted until it is rebuilt.
    pub unknown: bool,
}

/// What some changes mean for each Bloom filter that they touch.
#[derive(Clone, Debug, Default)]
pub struct Additions(pub BTreeMap<BloomId, Addition>);

impl Additions {
    pub fn to(&mut self, filter: BloomId) -> &mut Addition {
        self.0.entry(filter).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> usize {
        self.0.values().map(|addition| size_of_val(&addition.hashes[..])).sum()
    }

    pub fn merge(&mut self, other: Self) {
        for (filter, more) in other.0 {
            let addition = self.to(filter);
            addition.hashes.extend(more.hashes);
            addition.removed += more.removed;
            addition.unknown |= more.unknown;
        }
    }

    /// Forgets the items.
    pub fn collapse(&mut self) {
        for addition in self.0.values_mut() {
            addition.unknown |= !std::mem::take(&mut addition.hashes).is_empty();
        }
    }
}

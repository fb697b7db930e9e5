//! Redisson's maps and Bloom filters, in the forms in which Redisson stores and announces them.

mod bloom;
mod codec;
pub(super) mod kryo;
mod map;

use highway::{HighwayHash, HighwayHasher, Key};

pub use self::bloom::BloomFilter;
pub use self::codec::Codec;
pub use self::map::Map;

const HASH_KEY: Key = Key([0x9e3779b97f4a7c15, 0xf39cc0605cedc834, 0x1082276bf3a27251, 0xf86c6a11d0c18e95]);

/// The hash of an encoded object, which names it in a local cache and places it in a Bloom filter.
fn hash(encoded: &[u8]) -> [u64; 2] {
    HighwayHasher::new(HASH_KEY).hash128(encoded)
}

/// The name of a key or channel that belongs to an object. Braces keep it in the object's slot of a Cluster.
fn companion(prefix: &str, name: &[u8], suffix: &str) -> Vec<u8> {
    let (open, close) = if name.contains(&b'{') { ("", "") } else { ("{", "}") };
    [prefix.as_bytes(), open.as_bytes(), name, close.as_bytes(), suffix.as_bytes()].concat()
}

/// The objects whose [`companion`] has this between its prefix and its suffix.
fn names_in_companion(middle: &[u8]) -> Vec<&[u8]> {
    let unbraced = middle.strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
    unbraced.into_iter().chain(middle.contains(&b'{').then_some(middle)).collect()
}

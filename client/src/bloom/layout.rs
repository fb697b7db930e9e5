//! The stored format of a filter. `docs/formats.md` describes it for other languages.

use std::fmt;

const VERSION: &str = "1";

/// Set when a shard is created. A shard that was evicted and then recreated by a later write lacks it.
pub const BORN_BIT: u32 = 0;
/// Set once a shard that has [`BORN_BIT`] has all its items. Readers don't trust a shard without it.
pub const READY_BIT: u32 = 1;
const HEADER_BITS: u32 = 8;
const MAX_SHARD_BITS: u32 = 8 * (256 << 10) - 256;

/// Whether case matters when items are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Items match byte for byte.
    Exact,
    /// Items are lowercased first.
    Lower,
}

impl Spelling {
    /// The name in a stored layout.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Lower => "lower",
        }
    }

    /// Hashes an item. Trailing spaces are left out, because most of MySQL's collations ignore them.
    pub fn hash(self, item: &[u8]) -> u128 {
        let item = &item[..item.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)];
        match self {
            Self::Lower if let Ok(text) = str::from_utf8(item) => {
                // Lowercasing gives a final or a medial sigma by context and by language, so both become one.
                xxhash_rust::xxh3::xxh3_128(text.to_lowercase().replace('ς', "σ").as_bytes())
            }
            _ => xxhash_rust::xxh3::xxh3_128(item),
        }
    }
}

/// The shape of one build of a Bloom filter, which says where in Redis each item's bits are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Random, and part of each shard's key.
    pub generation: u64,
    /// How many Redis keys the bits are split over.
    pub shards: u32,
    /// The number of bits in each shard, after its header byte.
    pub bits: u32,
    /// How many bits each item sets.
    pub hashes: u32,
    pub spelling: Spelling,
}

impl Layout {
    /// The smallest layout that gives this rate of false positives with this many items.
    pub fn sized_for(items: u64, rate: f64, spelling: Spelling, generation: u64) -> Self {
        let hashes = (-rate.log2()).round().max(1.0);
        let bits = (-hashes * items as f64 / (1.0 - rate.powf(1.0 / hashes)).ln()).max(8.0);
        let shards = (bits / f64::from(MAX_SHARD_BITS)).ceil();
        Self {
            generation,
            shards: shards as u32,
            bits: ((bits / shards).ceil() as u32).next_multiple_of(8),
            hashes: hashes as u32,
            spelling,
        }
    }

    /// Parses the stored form. `None` if it is of another version, or malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let [VERSION, generation, shards, bits, hashes, spelling] = text.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let number = |text: &str, most| text.parse().ok().filter(|number| (1..=most).contains(number));
        Some(Self {
            generation: u64::from_str_radix(generation, 16).ok()?,
            shards: number(shards, 1 << 20)?,
            bits: number(bits, MAX_SHARD_BITS)?,
            hashes: number(hashes, 64)?,
            spelling: [Spelling::Exact, Spelling::Lower]
                .into_iter()
                .find(|known| known.name() == spelling)?,
        })
    }

    /// The size of each shard, with its header.
    pub fn shard_bytes(&self) -> usize {
        (HEADER_BITS + self.bits).div_ceil(8) as usize
    }

    /// The shard that has an item's bits. Sorting items by hash also sorts them by shard.
    pub fn shard_of(&self, hash: u128) -> u32 {
        scale((hash >> 64) as u64, self.shards)
    }

    /// The item's bits in its shard, numbered as `GETBIT` does.
    pub fn offsets(&self, hash: u128) -> impl Iterator<Item = u32> + use<> {
        let (start, step, bits) = (hash as u64, ((hash >> 64) as u64).rotate_left(32), self.bits);
        (0..u64::from(self.hashes))
            .map(move |index| HEADER_BITS + scale(start.wrapping_add(index.wrapping_mul(step)), bits))
    }

    /// The Redis key of a shard. `name` is the daemon's `name` setting. The braces keep a shard and its
    /// scratch key in one slot of a Cluster.
    pub fn shard_key(&self, name: &str, filter: &str, shard: u32) -> String {
        format!("{}{filter}:{{{:016x}.{shard}}}", key_prefix(name), self.generation)
    }
}

/// Maps the high half of a number evenly onto `0..range`.
fn scale(number: u64, range: u32) -> u32 {
    (((number >> 32) * u64::from(range)) >> 32) as u32
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{VERSION} {:016x} {} {} {} {}",
            self.generation,
            self.shards,
            self.bits,
            self.hashes,
            self.spelling.name()
        )
    }
}

/// What the keys of all of a daemon's shards start with.
pub fn key_prefix(name: &str) -> String {
    format!("{name}:bloom:")
}

/// The generation in a shard's key, or `None` if this is not a shard's key.
pub fn parse_shard_key(name: &str, key: &[u8]) -> Option<u64> {
    let rest = key.strip_prefix(name.as_bytes())?.strip_prefix(b":bloom:")?;
    let (generation, shard) =
        str::from_utf8(rest).ok()?.split_once(":{")?.1.strip_suffix('}')?.split_once('.')?;
    u64::from_str_radix(generation, 16)
        .ok()
        .filter(|_| generation.len() == 16 && shard.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_vectors_hold() {
        let rows = include_str!("../../../docs/formats.md").lines().filter(|line| line.starts_with("| `1 "));
        let rows: Vec<Vec<&str>> = rows.map(|row| row.split('`').skip(1).step_by(2).collect()).collect();
        assert!(rows.len() >= 4);
        for row in rows {
            let layout = Layout::parse(row[0]).unwrap();
            let hash = layout.spelling.hash(row[1].trim_matches('"').as_bytes());
            let offsets: Vec<_> = layout.offsets(hash).map(|offset| offset.to_string()).collect();
            let key = layout.shard_key("unstale", "f", layout.shard_of(hash));
            assert_eq!(
                [layout.to_string(), format!("{hash:032x}"), key.clone(), offsets.join(" ")],
                [row[0], row[2], row[3], row[4]]
            );
            assert_eq!(parse_shard_key("unstale", key.as_bytes()), Some(layout.generation));
        }
    }

    #[test]
    fn a_full_filter_has_the_rate_that_it_was_sized_for() {
        for (items, rate, questions) in
            [(2_000, 0.3, 20_000), (300_000, 0.01, 100_000), (20_000, 0.001, 400_000)]
        {
            let layout = Layout::sized_for(items, rate, Spelling::Exact, 0);
            let mut bits = vec![vec![false; layout.shard_bytes() * 8]; layout.shards as usize];
            let place = |id: u64| {
                let hash = layout.spelling.hash(id.to_string().as_bytes());
                (layout.shard_of(hash) as usize, layout.offsets(hash))
            };
            for (shard, offsets) in (0..items).map(place) {
                offsets.for_each(|offset| bits[shard][offset as usize] = true);
            }
            let hits = (items..items + questions)
                .map(place)
                .filter_map(|(shard, mut offsets)| offsets.all(|at| bits[shard][at as usize]).then_some(()));
            let ratio = hits.count() as f64 / questions as f64 / rate;
            assert!((0.85..1.15).contains(&ratio), "{ratio} times the rate {rate}");
        }
    }

    #[test]
    fn a_layout_that_makes_no_sense_is_not_used() {
        for text in [
            "",
            "2 00 1 8 1 exact",
            "1 00 0 8 1 exact",
            "1 00 1 0 1 exact",
            "1 00 1 8 1 upper",
            "1 00 1 8 1 exact more",
        ] {
            assert_eq!(Layout::parse(text), None, "{text}");
        }
    }
}

//! Tells hot keys from the rest, in fixed memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CELLS: usize = 4096;
const COUNT: u64 = u32::MAX as u64;

/// Approximate counts of recent reads, by key.
///
/// Keys share cells. Each cell has half of one key's hash, and by how many reads that key leads the others of
/// its cell. A count that is lost in a race does no harm.
pub struct ReadCounts(Box<[AtomicU64]>);

impl Default for ReadCounts {
    fn default() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl ReadCounts {
    /// Counts a read. Returns about how many the key has had lately, and never more.
    pub fn count(&self, key: &[u8]) -> u32 {
        let hash = xxhash_rust::xxh3::xxh3_64(key);
        let cell = &self.0[hash as usize % CELLS];
        let own = hash & !COUNT;
        let (holder, lead) = split(cell.load(Relaxed));
        let (holder, lead) =
            if holder == own || lead == 0 { (own, lead.saturating_add(1)) } else { (holder, lead - 1) };
        cell.store(holder | u64::from(lead), Relaxed);
        if holder == own { lead } else { 0 }
    }

    /// Halves every count. Call it once a second.
    pub fn decay(&self) {
        for cell in &self.0 {
            let (holder, lead) = split(cell.load(Relaxed));
            cell.store(holder | u64::from(lead / 2), Relaxed);
        }
    }
}

fn split(cell: u64) -> (u64, u32) {
    (cell & !COUNT, cell as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_from_a_crowd() {
        let (counts, mut hot, mut others) = (ReadCounts::default(), 0, 0);
        for read in 0..500_000 {
            others = others.max(counts.count(format!("t:{}", read % 100_000).as_bytes()));
            if read % 1000 == 0 {
                hot = counts.count(b"hot");
            }
        }
        assert!(hot > 300 && others <= 5, "{hot} {others}");
        (0..10).for_each(|_| counts.decay());
        assert_eq!(counts.count(b"hot"), 1);
    }
}

//! Limits how fast `warm` and `audit` load keys.

use std::num::NonZeroU32;
use std::time::Duration;

use unstale_client::Pace;

/// Hands out batches at the chosen rate.
pub struct Paced {
    pace: Pace,
    rate: u32,
}

impl Paced {
    pub fn new(keys_per_second: NonZeroU32) -> Self {
        Self { pace: Pace::new(Duration::from_millis(100)), rate: keys_per_second.get() }
    }

    /// The size of a batch: the keys for a tenth of a second.
    pub fn batch(&self) -> usize {
        (self.rate as usize).div_ceil(10).min(2000)
    }

    pub async fn wait(&self, keys: usize) {
        self.pace.book(Duration::from_secs(keys as u64) / self.rate).await;
    }
}

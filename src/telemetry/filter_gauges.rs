//! What a Bloom filter shows of itself.

/// The state of one Bloom filter, for the metrics and the status page.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilterGauges {
    /// Whether readers can get `absent` from it.
    pub ready: bool,
    pub building: bool,
    pub builds: u64,
    pub bytes: u64,
    /// The share of its bits that are set, and what follows from that.
    pub fill: f64,
    pub items: f64,
    pub false_positive_rate: f64,
}

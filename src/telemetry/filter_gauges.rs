//! The figures that are reported for a Bloom filter.

/// The state of one Bloom filter, for the metrics and the status page.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilterGauges {
    /// Whether readers can get `absent` from it.
    pub ready: bool,
    pub building: bool,
    pub builds: u64,
    pub bytes: u64,
    /// The share of its bits that are set.
    pub fill: f64,
    /// The number of items, estimated from `fill`.
    pub items: f64,
    /// Also estimated from `fill`.
    pub false_positive_rate: f64,
}

//! The time zone in which the server prints a TIMESTAMP.

/// The server's time zone, as pairs of a moment and the seconds to add to UTC from then on.
#[derive(Debug, PartialEq, Eq)]
pub struct Zone(pub Vec<(i64, i64)>);

impl Zone {
    pub const DAY: i64 = 86_400;
    /// The last day that every server can convert.
    pub const LAST_DAY: i64 = i32::MAX as i64 / Self::DAY;

    pub fn utc() -> Self {
        Self(vec![(0, 0)])
    }

    /// The seconds since 1970 that a clock in this zone shows at the moment.
    pub fn local(&self, moment: i64) -> Option<i64> {
        let known = moment <= Self::LAST_DAY * Self::DAY || self.0.len() == 1;
        let (_, offset) = self.until(moment).last()?;
        known.then_some(moment + offset)
    }

    /// The moments at which a clock in this zone shows this time. There are two when clocks go back.
    pub fn moments(&self, local: i64) -> impl Iterator<Item = i64> {
        // No zone is a whole day away from UTC.
        let first = self.until(local - Self::DAY).len().saturating_sub(1);
        let candidates = self.until(local + Self::DAY)[first..].iter().map(move |(_, offset)| local - offset);
        candidates.filter(move |&moment| self.local(moment) == Some(local))
    }

    /// The offsets that have come into force by this moment.
    fn until(&self, moment: i64) -> &[(i64, i64)] {
        &self.0[..self.0.partition_point(|(from, _)| *from <= moment)]
    }
}

use std::borrow::Cow;
use std::time::Duration;

use crate::bloom::Filter;

/// A Redis key, with what is particular to it. Text and bytes turn into one by themselves.
#[derive(Clone)]
pub struct Key<'a> {
    pub(super) name: Cow<'a, [u8]>,
    pub(super) guard: Option<(&'a Filter, Vec<u8>)>,
    pub(super) ttl: Option<Duration>,
}

impl<'a> Key<'a> {
    pub fn new(name: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into().into(), guard: None, ttl: None }
    }

    /// On a miss, nothing is loaded if the filter says that it lacks the item.
    pub fn guarded(self, filter: &'a Filter, item: impl Into<Vec<u8>>) -> Self {
        Self { guard: Some((filter, item.into())), ..self }
    }

    /// Instead of [`Options::ttl`](super::Options::ttl).
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Key<'a> {
    fn from(name: &'a T) -> Self {
        Self { name: name.as_ref().into(), guard: None, ttl: None }
    }
}

impl From<String> for Key<'_> {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl From<Vec<u8>> for Key<'_> {
    fn from(name: Vec<u8>) -> Self {
        Self::new(name)
    }
}

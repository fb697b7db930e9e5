//! The stored format of an entry, and the two scripts that write it. `docs/formats.md` describes it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

pub(super) const LEASE: &str = include_str!("../../lua/lease.lua");
pub(super) const FILL: &str = include_str!("../../lua/fill.lua");

/// Begins every header, before the version. Its first byte never occurs in UTF-8.
const MAGIC: &[u8] = b"\xFFus";
const TIME_DIGITS: usize = 13;

/// The random identifier of a lease.
pub(super) type Token = [u8; 16];

/// What one Redis key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `None` while its first load runs, and `Some(None)` for "not found".
    pub found: Option<Option<Bytes>>,
    /// When it needs a refresh or its lease ends, as the time since the Unix epoch.
    due: Duration,
    pub(super) lease: Option<Token>,
}

impl Entry {
    /// Parses a Redis string. One without a header is a plain value. `None` if it is of another version.
    pub fn parse(raw: Vec<u8>) -> Option<Self> {
        let raw = Bytes::from(raw);
        let Some(rest) = raw.strip_prefix(MAGIC) else {
            return Some(Self { found: Some(Some(raw)), due: Duration::MAX, lease: None });
        };
        let [b'1', kind, rest @ ..] = rest else { return None };
        let (due, rest) = rest.get(TIME_DIGITS..)?.split_at_checked(TIME_DIGITS)?;
        let due = Duration::from_millis(str::from_utf8(due).ok()?.parse().ok()?);
        let (lease, value) = match kind.is_ascii_uppercase() {
            true => rest.split_first_chunk().map(|(token, value)| (Some(*token), value))?,
            false => (None, rest),
        };
        let found = match kind {
            b'v' | b'V' => Some(Some(raw.slice_ref(value))),
            b'n' | b'N' => Some(None),
            b'L' => None,
            _ => return None,
        };
        Some(Self { found, due, lease })
    }

    /// The time until it is due, by this machine's clock. That only decides whether to run the lease script,
    /// which goes by Redis's clock.
    pub(super) fn time_left(&self) -> Duration {
        self.due.saturating_sub(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

/// Shortens a TTL by up to a fifth at random, so that entries written together do not expire together.
pub fn jittered(ttl: Duration) -> Duration {
    ttl.min(Duration::from_secs(u32::MAX.into()))
        .mul_f64(1.0 - fastrand::f64() / 5.0)
        .max(Duration::from_millis(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(raw: &[u8]) -> Option<Option<Option<Bytes>>> {
        Entry::parse(raw.to_vec()).map(|entry| entry.found)
    }

    #[test]
    fn each_kind_of_entry_is_read() {
        let entry = |kind: &str, rest: &str| {
            [MAGIC, format!("1{kind}17988847293001798884731250{rest}").as_bytes()].concat()
        };
        let value = |text: &'static str| Some(Some(Some(Bytes::from(text))));
        assert_eq!(found(b"plain"), value("plain"));
        assert_eq!(found(&entry("v", "")), value(""));
        assert_eq!(found(&entry("V", "0123456789abcdefold")), value("old"));
        assert_eq!(found(&entry("n", "")), Some(Some(None)));
        let leased = entry("L", "0123456789abcdef");
        let due = Duration::from_millis(1_798_884_731_250);
        assert_eq!(
            Entry::parse(leased.clone()),
            Some(Entry { found: None, due, lease: Some(*b"0123456789abcdef") })
        );
        assert!((MAGIC.len()..leased.len()).all(|length| found(&leased[..length]).is_none()));
        assert_eq!(found(b"\xFFus2v17988847293001798884731250"), None);
    }
}

//! Transactions by their global ids, which mean the same on every server of a replication tree.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Where a transaction was first committed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Mysql {
        uuid: [u8; 16],
        tag: String,
    },
    /// A domain's transactions are in one order, so the last stands for all before it.
    Mariadb {
        domain: u32,
        server: u32,
    },
}

/// A set of transactions, by their global ids. It is stored as the servers print it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Gtids(BTreeMap<Origin, Vec<RangeInclusive<u64>>>);

impl Gtids {
    fn iter(&self) -> impl Iterator<Item = (&Origin, &[RangeInclusive<u64>])> {
        self.0.iter().map(|(origin, ranges)| (origin, &ranges[..]))
    }

    pub fn insert(&mut self, origin: Origin, mut new: RangeInclusive<u64>) {
        if let Origin::Mariadb { domain, .. } = origin {
            if self.last_of(domain) <= Some(*new.end()) {
                self.0.retain(
                    |known, _| !matches!(known, Origin::Mariadb { domain: other, .. } if *other == domain),
                );
                self.0.insert(origin, vec![new]);
            }
            return;
        }
        let ranges = self.0.entry(origin).or_default();
        let first = ranges.partition_point(|range| range.end().saturating_add(1) < *new.start());
        let last = ranges.partition_point(|range| *range.start() <= new.end().saturating_add(1));
        for range in &ranges[first..last] {
            new = *range.start().min(new.start())..=*range.end().max(new.end());
        }
        ranges.splice(first..last, [new]);
    }

    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in other.iter() {
            ranges.iter().for_each(|range| self.insert(origin.clone(), range.clone()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that were first committed at the chosen origins.
    pub fn of_origins(&self, is_chosen: impl Fn(&Origin) -> bool) -> Self {
        let mut chosen = self.clone();
        chosen.0.retain(|origin, _| is_chosen(origin));
        chosen
    }

    fn last_of(&self, wanted: u32) -> Option<u64> {
        let found = self
            .iter()
            .find(|(origin, _)| matches!(origin, Origin::Mariadb { domain, .. } if *domain == wanted));
        Some(*found?.1.last()?.end())
    }

    pub fn contains(&self, other: &Self) -> bool {
        let has = |origin: &Origin, wanted: &RangeInclusive<u64>| match origin {
            Origin::Mariadb { domain, .. } => self.last_of(*domain) >= Some(*wanted.end()),
            Origin::Mysql { .. } => self
                .0
                .get(origin)
                .into_iter()
                .flatten()
                .any(|range| range.contains(wanted.start()) && range.contains(wanted.end())),
        };
        other.iter().all(|(origin, ranges)| ranges.iter().all(|range| has(origin, range)))
    }

    /// Reads `uuid:1-5:7:tag:1,uuid:3` or `0-1-57,1-2-9`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut gtids = Self::default();
        for set in text.split(',').map(str::trim).filter(|set| !set.is_empty()) {
            let Some((uuid, parts)) = set.split_once(':') else {
                let [domain, server, number] = set.split('-').collect::<Vec<_>>()[..] else { return None };
                let number = number.parse().ok()?;
                gtids.insert(
                    Origin::Mariadb { domain: domain.parse().ok()?, server: server.parse().ok()? },
                    number..=number,
                );
                continue;
            };
            let (uuid, mut tag) = (hex::FromHex::from_hex(uuid.replace('-', "")).ok()?, "");
            for part in parts.split(':') {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) if first <= last => {
                        gtids.insert(Origin::Mysql { uuid, tag: tag.into() }, first..=last)
                    }
                    (Err(_), Err(_)) => tag = part,
                    _ => return None,
                }
            }
        }
        Some(gtids)
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let set = |(origin, ranges): (&Origin, &[RangeInclusive<u64>])| match origin {
            Origin::Mariadb { domain, server } => format!("{domain}-{server}-{}", ranges[0].end()),
            Origin::Mysql { uuid, tag } => {
                let uuid = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&uuid[group])).join("-");
                let parts = ranges.iter().map(|range| format!("{}-{}", range.start(), range.end()));
                Vec::from_iter([uuid, tag.clone()].into_iter().filter(|part| !part.is_empty()).chain(parts))
                    .join(":")
            }
        };
        f.write_str(&Vec::from_iter(self.iter().map(set)).join(","))
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.to_string()
    }
}

impl TryFrom<String> for Gtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a set of GTIDs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn gtids(text: &str) -> Gtids {
        Gtids::parse(&text.replace('U', UUID)).unwrap()
    }

    #[test]
    fn ranges_merge_and_tags_stay_apart() {
        let set = gtids("U:7:1-3:job:2,\nU:4-5:9");
        assert_eq!(set.to_string().replace(UUID, "U"), "U:1-5:7-7:9-9,U:job:2-2");
        assert_eq!(Gtids::parse(&set.to_string()), Some(set.clone()));
        assert!(set.contains(&gtids("U:2-4:job:2")) && set.contains(&gtids("")));
        assert!(!set.contains(&gtids("U:5-7")) && !set.contains(&gtids("U:job:1")));
    }

    #[test]
    fn a_domain_keeps_its_last_transaction() {
        let set = gtids("0-1-5,1-1-2,0-2-9,0-1-6");
        assert_eq!(set.to_string(), "0-2-9,1-1-2");
        assert!(
            set.contains(&gtids("0-1-5")) && !set.contains(&gtids("1-1-3")) && !set.contains(&gtids("2-1-1"))
        );
    }
}

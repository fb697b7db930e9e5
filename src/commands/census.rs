//! Counts the keys that patterns match, and removes none.

use std::collections::BTreeMap;
use std::rc::Rc;

use indicatif::ProgressBar;

use crate::change::TargetKind;
use crate::pipeline::Error;
use crate::pipeline::sweep::{KeyTypes, Search, Sought};
use crate::redis::Cache;
use crate::rules::Matcher;
use crate::targets::{self, compile};

/// What a dry run found for one pattern.
#[derive(Default)]
pub struct Count {
    /// Keys, the fields of hashes or the members of tags.
    pub entries: u64,
    pub samples: Vec<Vec<u8>>,
    /// Redis would not say whether the key is there.
    pub is_assumed: bool,
}

/// Counts what patterns match in one Redis database.
pub struct Census<'a> {
    cache: Cache,
    key_types: &'a KeyTypes,
    sought: Vec<&'a Sought>,
    /// Matches the parts that are sought, such as hash fields, and gives their places in `sought`.
    parts: Rc<Matcher<usize>>,
    max_samples: usize,
    /// Whether it looks into hashes and tags, rather than count each as one.
    is_deep: bool,
    /// In the order of what is sought.
    pub counts: Vec<Count>,
    /// What several patterns match counts once.
    pub entries: u64,
}

impl<'a> Census<'a> {
    pub fn new(
        cache: Cache,
        key_types: &'a KeyTypes,
        sought: impl IntoIterator<Item = &'a Sought>,
        max_samples: usize,
    ) -> Result<Self, Error> {
        let sought = Vec::from_iter(sought);
        let parts =
            sought.iter().zip(0..).filter_map(|((_, removal), place)| Some((removal.part.as_ref()?, place)));
        let parts = Rc::new(compile(parts)?);
        let counts = sought.iter().map(|_| Count::default()).collect();
        Ok(Self { cache, key_types, sought, parts, max_samples, is_deep: true, counts, entries: 0 })
    }

    /// Goes through the whole database, if any pattern has a hole.
    pub async fn count_all(&mut self, progress: &ProgressBar) -> anyhow::Result<()> {
        // A command's exit code depends on the error's own type.
        self.count(u64::MAX, progress).await.map_err(|error| match error {
            Error::Redis(error) => anyhow::Error::new(error),
            Error::Mysql(error) => anyhow::Error::new(error).context("MySQL can't be asked about its keys"),
        })
    }

    /// Goes through only about this many keys, and counts each hash or tag as one.
    pub async fn count_first(&mut self, keys: u64) -> Result<(), Error> {
        self.is_deep = false;
        self.count(keys, &ProgressBar::hidden()).await
    }

    async fn count(&mut self, most: u64, progress: &ProgressBar) -> Result<(), Error> {
        self.count_named().await?;
        let (cache, sought) = (self.cache.clone(), self.sought.clone());
        let labeled = sought.into_iter().zip(0..).map(|((key, removal), place)| (key, removal, place));
        let mut search = Search::new(&cache, self.key_types, labeled)?;
        let size = cache.size().await?;
        while let Some(hits) = search.next().await? {
            for hit in hits {
                self.count_key(&hit.key, hit.labels).await?;
            }
            let seen = search.looked_at().min(size.unwrap_or(u64::MAX));
            let of = size.map(|size| format!(" of {size}")).unwrap_or_default();
            progress.set_message(format!("looked at {seen}{of} keys, found {}", self.entries));
            if search.looked_at() > most {
                search.stop();
            }
        }
        Ok(())
    }

    /// A key with no holes needs no search.
    async fn count_named(&mut self) -> Result<(), Error> {
        let mut named = BTreeMap::<&[u8], Vec<usize>>::new();
        for (place, (key, removal)) in self.sought.iter().enumerate() {
            if key.rest.is_empty() && !removal.kind.only_announces {
                named.entry(&key.prefix).or_default().push(place);
            }
        }
        let types = self.cache.types(&Vec::from_iter(named.keys())).await?;
        for ((key, places), kind) in named.into_iter().zip(types) {
            places.iter().for_each(|&place| self.counts[place].is_assumed = kind.is_none());
            if kind.is_none() {
                self.add(key, &places);
            } else if kind.is_some_and(|kind| kind != "none") {
                self.count_key(key, places).await?;
            }
        }
        Ok(())
    }

    async fn count_key(&mut self, key: &[u8], places: Vec<usize>) -> Result<(), Error> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for place in places {
            let kind = self.sought[place].1.kind;
            if !kind.only_announces {
                by_kind.entry(if self.is_deep { kind } else { TargetKind::KEY }).or_default().push(place);
            }
        }
        for (kind, places) in by_kind {
            if targets::has_key_type(kind, &self.cache, key).await? {
                self.count_entries(kind, key, &places).await?;
            }
        }
        Ok(())
    }

    /// Counts what sweeps of this kind would remove from the key.
    async fn count_entries(&mut self, kind: TargetKind, key: &[u8], places: &[usize]) -> Result<(), Error> {
        let (cache, matcher) = (self.cache.clone(), self.parts.clone());
        let (_, first) = self.sought[places[0]];
        let part = first.part.as_ref().filter(|_| kind.part.is_some());
        let only_part =
            part.filter(|part| places.len() == 1 && !part.has_hole()).map(|part| &part.prefix[..]);
        let mut count = |entry: &[u8]| {
            if part.is_none() || only_part.is_some() {
                self.add(entry, places);
            } else {
                let matching = matcher.matches(entry).filter(|place| places.contains(place));
                self.add(entry, &Vec::from_iter(matching.copied()));
            }
        };
        Ok(targets::list(kind, &cache, key, only_part, &mut count).await?)
    }

    fn add(&mut self, entry: &[u8], places: &[usize]) {
        self.entries += u64::from(!places.is_empty());
        for &place in places {
            let count = &mut self.counts[place];
            count.entries += 1;
            if count.samples.len() < self.max_samples {
                count.samples.push(entry.to_vec());
            }
        }
    }
}

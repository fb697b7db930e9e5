//! Counts the keys that patterns match, and removes none.

use std::collections::{BTreeMap, BTreeSet};

use indicatif::ProgressBar;

use crate::change::Removal;
use crate::pipeline::Error;
use crate::pipeline::sweep::{KeyTypes, Search, Sought, compile};
use crate::redis::{Cache, Cursor};
use crate::rules::Matcher;

#[derive(Default)]
pub struct Count {
    /// Keys, the fields of hashes or the members of tags.
    pub entries: u64,
    pub samples: Vec<Vec<u8>>,
    /// Redis would not say whether the key is there.
    pub is_assumed: bool,
}

/// Of one database.
pub struct Census<'a> {
    cache: Cache,
    key_types: &'a KeyTypes,
    sought: Vec<&'a Sought>,
    /// By their place in `sought`.
    fields: Matcher<usize>,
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
        let fields = sought.iter().zip(0..).filter_map(|((_, removal), place)| match removal {
            Removal::Fields(field) => Some((field, place)),
            _ => None,
        });
        let fields = compile(fields)?;
        let counts = sought.iter().map(|_| Count::default()).collect();
        Ok(Self { cache, key_types, sought, fields, max_samples, is_deep: true, counts, entries: 0 })
    }

    /// Goes through the whole database, if any pattern has a hole.
    pub async fn count_all(&mut self, progress: &ProgressBar) -> anyhow::Result<()> {
        // A command's exit code depends on the error's own type.
        self.count(u64::MAX, progress).await.map_err(|error| match error {
            Error::Redis(error) => anyhow::Error::new(error),
            Error::Mysql(error) => anyhow::Error::new(error).context("MySQL can't be asked about its keys"),
        })
    }

    /// Goes through about this many keys only, and into none.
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
        for (place, (key, _)) in self.sought.iter().enumerate().filter(|(_, (key, _))| key.rest.is_empty()) {
            named.entry(&key.prefix).or_default().push(place);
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
        let (mut whole, mut hashes, mut tags) = (Vec::new(), Vec::new(), Vec::new());
        for place in places {
            match self.sought[place].1 {
                Removal::Stream => {}
                Removal::Fields(_) if self.is_deep => hashes.push(place),
                Removal::Tag if self.is_deep => tags.push(place),
                _ => whole.push(place),
            }
        }
        self.add(key, &whole);
        if !hashes.is_empty() && self.cache.is_of_type(key, "hash").await? {
            self.count_fields(key, &hashes).await?;
        }
        if !tags.is_empty() && self.cache.is_of_type(key, "set").await? {
            let mut cursor = Cursor::members(key);
            while let Some(members) = cursor.next(&self.cache).await? {
                members.iter().for_each(|member| self.add(member, &tags));
            }
        }
        Ok(())
    }

    async fn count_fields(&mut self, hash: &[u8], places: &[usize]) -> Result<(), Error> {
        if let [only] = places
            && let (_, Removal::Fields(field)) = self.sought[*only]
            && field.rest.is_empty()
        {
            if self.cache.has_field(hash, &field.prefix).await? {
                self.add(&field.prefix, places);
            }
            return Ok(());
        }
        let (mut cursor, places) = (Cursor::fields(hash, b""), BTreeSet::from_iter(places));
        while let Some(fields) = cursor.next(&self.cache).await? {
            for field in fields {
                let matching = Vec::from_iter(
                    self.fields.matches(&field).filter(|place| places.contains(place)).copied(),
                );
                self.add(&field, &matching);
            }
        }
        Ok(())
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

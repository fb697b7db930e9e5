//! Decides which of the cached keys that fit a template are not its copies, and finds globs for them.

use std::collections::{BTreeSet, HashSet};

use super::cached_keys::CachedKey;
use super::odd_keys::{Family, MIN_FAMILY, OddKey, families, glob_text};
use super::template_rows::{TemplateRows, includes_any};
use crate::pipeline::Error;
use crate::pipeline::sweep::{KeyTypes, Verdict};
use crate::redis::{Cache, KeyType};
use crate::rules::{Except, RowKeys, Rules, common_prefix};

/// The keys of each family whose contents are read.
const MAX_READ: usize = 20;
/// Past this many globs for a template, one wider glob is offered instead.
const MAX_GLOBS: usize = 8;
/// The most globs that are offered where no wider one will do.
const MAX_OFFERED: usize = 50;

/// Keys that fit a template and are not its copies.
pub(super) struct OtherKeys {
    /// One of them, as a message names it.
    pub example: String,
    pub count: usize,
    /// Entries for `except` that would spare them.
    pub globs: BTreeSet<String>,
}

/// Compares one template's cached keys with its rows.
pub(super) struct KeyClassifier<'a> {
    pub rules: &'a Rules,
    pub cache: &'a Cache,
    pub key_types: &'a KeyTypes,
    pub rows: &'a TemplateRows<'a>,
    /// The rows that other sources have for the same template.
    pub others: &'a [(TemplateRows<'a>, &'a KeyTypes)],
}

impl KeyClassifier<'_> {
    /// `keys` must be in order.
    pub async fn other_keys(&self, keys: &[CachedKey<'_>]) -> Result<Option<OtherKeys>, Error> {
        let splitters = Vec::from_iter(self.rows.layouts().filter_map(RowKeys::splitter));
        let mut plain = Vec::from_iter(keys);
        let mut found = Vec::new();
        for separator in self.rows.separators() {
            let mut odd = Vec::new();
            for cached in std::mem::take(&mut plain) {
                match splitters.iter().find_map(|splitter| splitter.split(cached.text(), separator)) {
                    Some(split) => odd.push(OddKey { cached, split, separator }),
                    None => plain.push(cached),
                }
            }
            found.extend(self.other_families(&odd, &plain).await?);
        }
        found.extend(self.hashes_among_strings(&plain).await?);
        Ok(found.into_iter().reduce(|mut all, more| {
            all.count += more.count;
            all.globs.extend(more.globs);
            all
        }))
    }

    /// The families that no row's key belongs to. The `odd` keys all have the same separator in a value.
    async fn other_families(
        &self,
        odd: &[OddKey<'_>],
        plain: &[&CachedKey<'_>],
    ) -> Result<Option<OtherKeys>, Error> {
        let Some(&OddKey { cached, separator, .. }) = odd.first() else { return Ok(None) };
        let mut by_source = Vec::new();
        for rows in [self.rows].into_iter().chain(self.others.iter().map(|(rows, _)| rows)) {
            let in_rows = rows.separator_use(separator, &cached.name).await?;
            if in_rows.is_usual {
                return Ok(None);
            }
            by_source.push((rows, in_rows));
        }
        let one_key_is_enough = separator == b':' && by_source.iter().all(|(_, in_rows)| in_rows.is_absent);
        let samples = by_source.iter().flat_map(|(_, in_rows)| &in_rows.sample);
        let copies = plain.iter().map(|key| key.text()).chain(samples.map(Vec::as_slice));
        let mut candidates = families(odd, &HashSet::from_iter(copies));
        candidates.retain(|family| one_key_is_enough || family.keys.len() >= MIN_FAMILY);
        for (rows, in_rows) in &by_source {
            candidates.retain(|family| !includes_any(family, &in_rows.examples));
            if !in_rows.is_absent {
                rows.remove_families_of_rows(&mut candidates, separator).await?;
            }
        }

        let mut others = Vec::new();
        for family in candidates {
            if others.len() < MAX_OFFERED && self.would_lose_data(&family).await? {
                others.push(family);
            }
        }
        let Some(example) = others.first().map(|family| family.keys[0]) else { return Ok(None) };
        let mut globs = BTreeSet::new();
        // The widest glob would leave copies stale if rows had the separator, so the rows must have been read.
        let may_widen = one_key_is_enough && !self.rows.tables.is_empty();
        if others.len() > MAX_GLOBS && may_widen && self.may_offer(&example.widest_glob()) {
            globs.insert(example.widest_glob());
        } else {
            for Family { glob, keys, .. } in &others {
                globs.extend(self.glob_or_names(glob.clone(), keys.iter().map(|key| key.cached.text())));
            }
        }
        let count = others.iter().map(|family| family.keys.len()).sum();
        Ok(Some(OtherKeys { example: example.cached.describe(), count, globs }))
    }

    async fn would_lose_data(&self, family: &Family<'_>) -> Result<bool, Error> {
        for key in family.keys.iter().take(MAX_READ) {
            if key.cached.would_lose_data(self.cache).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The hashes, if rows give some of the strings and none of the hashes. Strings among hashes prove
    /// nothing, since a not-found is cached as a string.
    async fn hashes_among_strings(&self, keys: &[&CachedKey<'_>]) -> Result<Option<OtherKeys>, Error> {
        let of_type = |wanted| keys.iter().filter(move |key| key.key_type == Some(wanted));
        let strings = Vec::from_iter(of_type(KeyType::String).map(|key| key.text()));
        let hashes = Vec::from_iter(of_type(KeyType::Hash).map(|key| key.text()));
        let Some(example) = of_type(KeyType::Hash).next() else { return Ok(None) };
        if strings.is_empty()
            || self.key_types.ask_tables(&self.rows.tables, &hashes).await? != Verdict::NoRowGivesOne
            || self.key_types.ask_tables(&self.rows.tables, &strings).await? != Verdict::RowGivesOne
        {
            return Ok(None);
        }
        for (rows, key_types) in self.others {
            if key_types.ask_tables(&rows.tables, &hashes).await? == Verdict::RowGivesOne {
                return Ok(None);
            }
        }
        let prefix = common_prefix(hashes.iter().copied());
        let globs = if hashes.len() > MAX_GLOBS && !strings.iter().any(|key| key.starts_with(prefix)) {
            self.glob_or_names(glob_text(prefix) + "*", hashes.iter().copied())
        } else {
            hashes.iter().take(MAX_OFFERED).map(|key| glob_text(key)).collect()
        };
        Ok(Some(OtherKeys { example: example.describe(), count: hashes.len(), globs }))
    }

    /// Whether the config would accept the glob in `except`.
    fn may_offer(&self, glob: &str) -> bool {
        Except::new(&[glob]).is_ok_and(|except| self.rules.template_covered_by(&except).is_none())
    }

    fn glob_or_names<'k>(&self, glob: String, keys: impl Iterator<Item = &'k [u8]>) -> BTreeSet<String> {
        if self.may_offer(&glob) { [glob].into() } else { keys.take(MAX_OFFERED).map(glob_text).collect() }
    }
}

//! Samples the keys that a draft is made from, and reads their values on demand.

use std::collections::{BTreeSet, HashMap};

use super::Draft;
use crate::commands::cached_value::{self, CachedValue};
use crate::commands::families::FIELD_SEPARATOR;
use crate::config::PipelineConfig;
use crate::pipeline::sweep::sweeps_by_db;
use crate::redis::{self, Cache, Cursor, is_own};
use crate::rules::{Bindings, Matcher, java_text};

const MAX_KEY_BYTES: usize = 1024;
/// Hashes whose fields are sampled, of one shape and in all.
const HASHES_EACH: usize = 10;
const MAX_HASHES: usize = 1000;
/// One byte more than the longest whole number, so that a longer value is not taken for one.
const NUMBER_BYTES: usize = 21;

/// Sampled keys of one Redis database, as text. Keys that Java serialized form a sample of their own.
#[derive(Default)]
pub struct KeySample {
    pub db: u32,
    pub java: bool,
    pub keys: Vec<String>,
    /// Sampled hash fields, each as the hash's key, [`FIELD_SEPARATOR`] and the field.
    pub hashes: Vec<String>,
    /// The bytes in Redis of each entry of `keys` and `hashes`.
    stored: HashMap<String, RawKey>,
}

/// A sampled key or hash field as Redis stores it.
struct RawKey {
    key: Vec<u8>,
    field: Option<Vec<u8>>,
    kind: ValueKind,
}

/// What a key holds, as far as is known without reading all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    /// A list, a set, a sorted set, a stream or a module's type.
    Collection,
    Hash,
    /// A whole number above 0. Applications write 0 and -1 for "not found".
    Count,
    Other,
}

impl ValueKind {
    fn of(redis_type: Option<&str>, start: Option<&[u8]>) -> Self {
        match redis_type {
            Some("hash") => Self::Hash,
            None | Some("string" | "none") if start.and_then(cached_value::whole_number) > Some(0) => {
                Self::Count
            }
            None | Some("string" | "none") => Self::Other,
            Some(_) => Self::Collection,
        }
    }
}

impl KeySample {
    pub fn kind(&self, key: &str) -> ValueKind {
        self.stored.get(key).map_or(ValueKind::Other, |stored| stored.kind)
    }

    /// `None` if the key is gone, or Redis refuses to show it.
    pub async fn value(&self, cache: &Cache, key: &str) -> Result<Option<CachedValue>, redis::Error> {
        let Some(RawKey { key, field, kind }) = self.stored.get(key) else { return Ok(None) };
        let cache = cache.db(self.db);
        let string = match (field, kind) {
            (None, ValueKind::Hash) => return Ok(cache.peek_hash(key).await?.map(CachedValue::of_hash)),
            (None, _) => cache.peek(&[key], cached_value::MAX_BYTES).await?.pop().flatten(),
            (Some(field), _) => cache.peek_field(key, field).await?,
        };
        Ok(string.filter(|value| !value.is_empty()).map(|mut value| {
            value.truncate(cached_value::MAX_BYTES);
            CachedValue::of_string(value)
        }))
    }
}

async fn some_fields(cache: &Cache, hash: &[u8]) -> Vec<Vec<u8>> {
    Cursor::fields(hash, b"").next(cache).await.ok().flatten().unwrap_or_default()
}

/// Samples each database, less the keys that the config's rules match already.
pub async fn gather(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Bindings,
    size: usize,
    draft: &mut Draft,
) -> anyhow::Result<Vec<KeySample>> {
    let (sweeps, mut key_samples) = (sweeps_by_db(config.rules.everything()), Vec::new());
    for db in BTreeSet::from_iter(cache.sizes().await?.into_keys().chain([config.redis.db()])) {
        let patterns = sweeps.get(&db).map(|sweep| bindings.patterns(sweep)).unwrap_or_default();
        let ruled = Matcher::new(patterns.iter().map(|pattern| (&pattern.key, ())))?;
        let cache = cache.db(db);
        let mut keys = match cache.sample(size).await {
            Err(redis::Error::Refused(_)) if db != config.redis.db() => continue,
            sample => sample?.keys,
        };
        keys.retain(|key| !is_own(&config.name, key));
        let sampled = keys.len();
        keys.retain(|key| ruled.matches(key).next().is_none());
        (draft.sampled, draft.covered) = (draft.sampled + sampled, draft.covered + sampled - keys.len());

        let mut both = [false, true].map(|java| KeySample { db, java, ..KeySample::default() });
        let (mut opened, mut budget) = (HashMap::<String, usize>::new(), MAX_HASHES);
        let (types, starts) = (cache.types(&keys).await?, cache.peek(&keys, NUMBER_BYTES).await?);
        for (key, (redis_type, start)) in keys.iter().zip(types.into_iter().zip(starts)) {
            let Some((text, java)) = as_text(key) else { continue };
            let key_sample = &mut both[usize::from(java)];
            key_sample.keys.push(text.to_owned());
            let kind = ValueKind::of(redis_type.as_deref(), start.as_deref());
            let stored = |field| RawKey { key: key.clone(), field, kind };
            key_sample.stored.insert(text.to_owned(), stored(None));
            if kind == ValueKind::Hash && budget > 0 {
                let shape = String::from_iter(text.chars().take_while(|c| !c.is_ascii_digit()).take(24));
                let count = opened.entry(shape).or_default();
                if *count < HASHES_EACH {
                    (*count, budget) = (*count + 1, budget - 1);
                    for field in some_fields(&cache, key).await {
                        let Some((name, _)) = as_text(&field).filter(|(_, own)| *own == java) else {
                            continue;
                        };
                        let entry = format!("{text}{FIELD_SEPARATOR}{name}");
                        key_sample.stored.insert(entry.clone(), stored(Some(field)));
                        key_sample.hashes.push(entry);
                    }
                }
            }
        }
        key_samples.extend(both);
    }
    Ok(key_samples)
}

/// The key's text, and whether Java serialized it. `None` for one that no template would be written for.
fn as_text(key: &[u8]) -> Option<(&str, bool)> {
    let (text, java) =
        java_text(key).map(|text| (text, true)).or_else(|| Some((str::from_utf8(key).ok()?, false)))?;
    (text.len() <= MAX_KEY_BYTES && !text.contains(|c: char| c.is_control() || c == '*'))
        .then_some((text, java))
}

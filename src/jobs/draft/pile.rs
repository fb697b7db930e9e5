//! The sample that a draft is made from.

use std::collections::{BTreeSet, HashMap};

use super::Draft;
use super::family::{FIELD, Family};
use crate::config::Config;
use crate::jobs::census::sweeps_by_db;
use crate::redis::{self, Cache, Cursor, is_own};
use crate::rules::{Bindings, Matcher, java_text};

const MAX_KEY_BYTES: usize = 1024;
/// Hashes whose fields are sampled, of one shape and in all.
const HASHES_EACH: usize = 10;
const MAX_HASHES: usize = 1000;
/// Keys of a family whose values are looked at.
const VALUES_EACH: usize = 10;

/// Keys of one database, as text. Those that Java serialized are apart from the rest.
#[derive(Default)]
pub struct Pile {
    pub db: u32,
    pub java: bool,
    pub keys: Vec<String>,
    /// Each with [`FIELD`] and one of its fields behind it.
    pub hashes: Vec<String>,
    /// For each of those keys and fields.
    stored: HashMap<String, Stored>,
}

/// How Redis has it.
struct Stored {
    key: Vec<u8>,
    field: Option<Vec<u8>>,
    kind: String,
}

/// What a family's keys hold. It is judged, and never shown.
pub struct Contents<'a> {
    pub has_collections: bool,
    pub has_streams: bool,
    /// A few keys, each with the start of its value, or with the names of its fields.
    pub values: Vec<(&'a str, String)>,
}

impl Pile {
    fn holds(&self, key: &str, kinds: &[&str]) -> bool {
        self.stored.get(key).is_some_and(|stored| kinds.contains(&&*stored.kind))
    }

    pub fn is_collection(&self, key: &str) -> bool {
        self.holds(key, &["list", "set", "zset", "stream"])
    }

    pub async fn contents<'a>(
        &self,
        cache: &Cache,
        family: &Family<'a>,
    ) -> Result<Contents<'a>, redis::Error> {
        let (cache, mut values) = (cache.db(self.db), Vec::new());
        let mut keys = family.members.iter().map(|member| member.key);
        for text in keys.clone().step_by(family.members.len().div_ceil(VALUES_EACH)) {
            let value = match &self.stored[text] {
                Stored { key, field: None, kind } if kind == "hash" => {
                    Some(some_fields(&cache, key).await.join(&b' '))
                }
                Stored { key, field, .. } => cache.peek(key, field.as_deref()).await?,
            };
            values.extend(value.map(|value| (text, String::from_utf8_lossy(&value).into_owned())));
        }
        Ok(Contents {
            has_collections: keys.clone().any(|key| self.is_collection(key)),
            has_streams: keys.any(|key| self.holds(key, &["stream"])),
            values,
        })
    }
}

async fn some_fields(cache: &Cache, hash: &[u8]) -> Vec<Vec<u8>> {
    Cursor::fields(hash, b"").next(cache).await.ok().flatten().unwrap_or_default()
}

/// Samples each database, less the keys that the config's rules match already.
pub async fn gather(
    config: &Config,
    cache: &Cache,
    bindings: &Bindings,
    size: usize,
    draft: &mut Draft,
) -> anyhow::Result<Vec<Pile>> {
    let (sweeps, mut piles) = (sweeps_by_db(config.rules.everything()), Vec::new());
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

        let mut both = [false, true].map(|java| Pile { db, java, ..Pile::default() });
        let (mut opened, mut budget) = (HashMap::<String, usize>::new(), MAX_HASHES);
        for (key, kind) in keys.iter().zip(cache.types(&keys).await?) {
            let Some((text, java)) = as_text(key) else { continue };
            let pile = &mut both[usize::from(java)];
            pile.keys.push(text.to_owned());
            let kind = kind.unwrap_or_default();
            let stored = |field| Stored { key: key.clone(), field, kind: kind.clone() };
            pile.stored.insert(text.to_owned(), stored(None));
            if kind == "hash" && budget > 0 {
                let shape = String::from_iter(text.chars().take_while(|c| !c.is_ascii_digit()).take(24));
                let count = opened.entry(shape).or_default();
                if *count < HASHES_EACH {
                    (*count, budget) = (*count + 1, budget - 1);
                    for field in some_fields(&cache, key).await {
                        let Some((name, _)) = as_text(&field).filter(|(_, own)| *own == java) else {
                            continue;
                        };
                        let entry = format!("{text}{FIELD}{name}");
                        pile.stored.insert(entry.clone(), stored(Some(field)));
                        pile.hashes.push(entry);
                    }
                }
            }
        }
        piles.extend(both);
    }
    Ok(piles)
}

/// With whether Java serialized it. `None` for one that no template would be written for.
fn as_text(key: &[u8]) -> Option<(&str, bool)> {
    let (text, java) =
        java_text(key).map(|text| (text, true)).or_else(|| Some((str::from_utf8(key).ok()?, false)))?;
    (text.len() <= MAX_KEY_BYTES && !text.contains(|c: char| c.is_control() || c == '*'))
        .then_some((text, java))
}

//! The sample that a draft is made from.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Draft;
use super::family::FIELD;
use crate::config::Config;
use crate::jobs::census::{is_own, sweeps_by_db};
use crate::redis::{self, Cache, Cursor};
use crate::rules::{Bindings, Matcher, java_text};

const MAX_KEY_BYTES: usize = 1024;
/// Hashes whose fields are sampled, of one shape and in all.
const HASHES_EACH: usize = 10;
const MAX_HASHES: usize = 1000;

/// Keys of one database, as text. Those that Java serialized are apart from the rest.
#[derive(Default)]
pub struct Pile {
    pub db: u32,
    pub java: bool,
    pub keys: Vec<String>,
    /// Each with [`FIELD`] and one of its fields behind it.
    pub hashes: Vec<String>,
    /// Those that hold lists, sets or streams.
    pub collections: HashSet<String>,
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
            if matches!(kind.as_deref(), Some("list" | "set" | "zset" | "stream")) {
                pile.collections.insert(text.to_owned());
            }
            if kind.as_deref() == Some("hash") && budget > 0 {
                let shape = String::from_iter(text.chars().take_while(|c| !c.is_ascii_digit()).take(24));
                let count = opened.entry(shape).or_default();
                if *count < HASHES_EACH {
                    (*count, budget) = (*count + 1, budget - 1);
                    let fields =
                        Cursor::fields(key, b"").next(&cache).await.ok().flatten().unwrap_or_default();
                    let fields =
                        fields.iter().filter_map(|field| as_text(field)).filter(|(_, own)| *own == java);
                    pile.hashes.extend(fields.map(|(field, _)| format!("{text}{FIELD}{field}")));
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

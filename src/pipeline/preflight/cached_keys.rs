//! Samples the keys in Redis that a sweep would reach through a text hole.

use std::collections::BTreeMap;

use super::not_found::is_not_found;
use crate::change::{Outline, Removal, TargetKind};
use crate::pipeline::Error;
use crate::pipeline::sweep::{KeyTypes, Search, Sought, compile, literal_length, template_to_verify};
use crate::redis::{self, Cache, KeyType};
use crate::rules::{key_text, readable};
use crate::targets;

/// The sample ends at this many keys of the database, or this many that templates match.
const MAX_LOOKED_AT: u64 = 1_000_000;
const MAX_MATCHED: usize = 100_000;

/// A key in Redis that a sweep would delete, empty as a tag, or delete fields of.
pub(super) struct CachedKey<'a> {
    pub name: Vec<u8>,
    /// Known if the sweep would delete the whole key.
    pub key_type: Option<KeyType>,
    /// The fields that the sweep would delete, if it deletes no more than fields.
    fields: Option<Vec<(TargetKind, &'a Outline)>>,
}

/// What a scan of one Redis database found.
#[derive(Default)]
pub(super) struct KeySample<'a> {
    /// The keys, in order, under the text of the template that fits them most closely.
    pub by_template: BTreeMap<&'a str, Vec<CachedKey<'a>>>,
    /// Warnings of keys that a sweep spares for their type, each after its template's text.
    pub spared: Vec<(String, String)>,
}

/// What a sweep of a template with a text hole does to a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect<'a> {
    DeletesKey,
    /// It works through what the key holds, such as a tag's members, or the fields that fit `parts`.
    ReachesInside {
        key_type: Option<KeyType>,
        parts: Option<(TargetKind, &'a Outline)>,
    },
}

/// The outline's template and what its sweep does, if it has a text hole and deletes anything.
fn template_and_effect<'a>((outline, removal): &'a Sought) -> Option<(&'a str, Effect<'a>)> {
    let effect = match removal.kind {
        kind if kind == TargetKind::KEY => Effect::DeletesKey,
        kind if kind.only_announces => return None,
        kind => Effect::ReachesInside {
            key_type: targets::key_type(kind),
            parts: removal.part.as_ref().map(|part| (kind, part)),
        },
    };
    Some((template_to_verify(outline, &Removal::KEY)?, effect))
}

impl Effect<'_> {
    fn applies_to(self, type_name: Option<&str>) -> bool {
        match self {
            // The search has already judged the type.
            Self::DeletesKey => true,
            Self::ReachesInside { key_type, .. } => {
                key_type.is_none_or(|wanted| type_name == Some(wanted.name()))
            }
        }
    }
}

impl<'a> KeySample<'a> {
    /// Scans the database, unless no chosen template has a text hole.
    pub async fn take(
        cache: &Cache,
        key_types: &KeyTypes,
        sought: &'a [Sought],
        is_chosen: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let mut sample = Self::default();
        if !sought.iter().filter_map(template_and_effect).any(|(template, _)| is_chosen(template)) {
            return Ok(sample);
        }
        let labeled = sought.iter().map(|sought| (&sought.0, &sought.1, template_and_effect(sought)));
        let mut search = Search::new(cache, key_types, labeled)?;
        let mut hits = Vec::new();
        while let Some(page) = search.next().await? {
            // A key that a pattern, a stream or a template with no text hole describes is a copy.
            hits.extend(page.into_iter().filter(|hit| !hit.labels.contains(&None)));
            if search.looked_at() >= MAX_LOOKED_AT || hits.len() >= MAX_MATCHED {
                search.stop();
            }
        }
        sample
            .spared
            .extend(search.spared.iter().map(|spared| (spared.template.clone(), spared.to_string())));
        hits.sort_by(|a, b| a.key.cmp(&b.key));
        hits.dedup_by(|a, b| a.key == b.key);

        // The search has not asked for the types of keys that only tag and hash targets match.
        let untyped = Vec::from_iter(hits.iter().filter(|hit| hit.key_type.is_none()).map(|hit| &hit.key));
        let mut other_types = cache.types(&untyped).await?.into_iter();
        for hit in hits {
            let type_name = match hit.key_type {
                Some(key_type) => Some(key_type.name().to_owned()),
                None => other_types.next().flatten(),
            };
            let mut matches = Vec::from_iter(hit.labels.into_iter().flatten());
            matches.retain(|(_, effect)| effect.applies_to(type_name.as_deref()));
            // `user:bob:posts` is judged by `user:{name}:posts`, and not by `user:{name}`.
            let closest = matches.iter().max_by_key(|(template, _)| literal_length(template));
            let Some(&(template, _)) = closest else { continue };
            let fields = matches.iter().map(|(_, effect)| match effect {
                Effect::ReachesInside { parts, .. } => *parts,
                Effect::DeletesKey => None,
            });
            let key = CachedKey { name: hit.key, key_type: hit.key_type, fields: fields.collect() };
            sample.by_template.entry(template).or_default().push(key);
        }
        Ok(sample)
    }
}

impl CachedKey<'_> {
    /// The name, without the header that a serialized Java string has.
    pub fn text(&self) -> &[u8] {
        key_text(&self.name)
    }

    /// What a sweep would delete, for a message.
    pub fn describe(&self) -> String {
        let part = if self.fields.is_some() { "fields of " } else { "" };
        format!("{part}`{}`", readable(&self.name))
    }

    /// Whether a sweep would destroy data here. It would not in a cached not-found, which may have any name
    /// that someone has looked for, nor in a hash that has none of the swept fields.
    pub async fn would_lose_data(&self, cache: &Cache) -> Result<bool, redis::Error> {
        let answer = match &self.fields {
            Some(fields) => self.has_field(cache, fields).await,
            None => self.has_value(cache).await,
        };
        match answer {
            Err(redis::Error::Refused(_)) => Ok(true),
            answer => answer,
        }
    }

    async fn has_value(&self, cache: &Cache) -> Result<bool, redis::Error> {
        let value = cache.get_all([&self.name[..]].into_iter()).await?.pop().flatten();
        Ok(!value.is_some_and(is_not_found))
    }

    async fn has_field(
        &self,
        cache: &Cache,
        fields: &[(TargetKind, &Outline)],
    ) -> Result<bool, redis::Error> {
        let mut is_found = false;
        for &(kind, outline) in fields {
            let matcher = compile([(outline, ())])?;
            let mut visit = |field: &[u8]| is_found |= matcher.matches(field).next().is_some();
            targets::list(kind, cache, &self.name, None, &mut visit).await?;
        }
        Ok(is_found)
    }
}

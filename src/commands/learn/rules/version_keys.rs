//! Finds the keys through which a config may invalidate a family without naming it. It does no I/O.

use std::collections::HashSet;

use crate::commands::learn::infer::content::Content;
use crate::commands::learn::infer::family::Family;
use crate::commands::learn::record::event::{Entry, Event};

/// A shorter value is in other keys by chance.
const MIN_VERSION_BYTES: usize = 6;
const MAX_VALUE_BYTES: usize = 200;
const MAX_FILLS: usize = 50;

/// The small values of a recording, each with its entry: versions, and the members of sets.
pub struct SmallValues<'a>(Vec<(&'a Entry, bool, String)>);

impl<'a> SmallValues<'a> {
    pub fn of(events: &'a [Event]) -> Self {
        let each = events.iter().filter_map(|event| {
            let write =
                event.write().filter(|write| write.is_collection || write.value.len() <= MAX_VALUE_BYTES)?;
            let text = match write.is_collection {
                true => String::from_utf8_lossy(&write.value).into_owned(),
                false => {
                    Content::new(&event.entry, write).scalar.filter(|text| text.len() >= MIN_VERSION_BYTES)?
                }
            };
            Some((&*event.entry, write.is_collection, text))
        });
        Self(each.collect())
    }

    /// The version keys whose values are in the family's keys or that are read in one command with them, and the
    /// tags that list them.
    pub fn invalidating(&self, family: &Family<'a>) -> Vec<&'a Entry> {
        let mut found = HashSet::new();
        for (member, write) in family.writes().take(MAX_FILLS) {
            let key = String::from_utf8_lossy(&member.event.entry.key);
            let is_related = |(_, is_set, text): &&(&Entry, bool, String)| {
                if *is_set { text.contains(&*key) } else { key.contains(text) }
            };
            found.extend(self.0.iter().filter(is_related).map(|(entry, ..)| *entry));
            found.extend(
                write
                    .reads
                    .iter()
                    .filter(|read| write.misses.iter().any(|miss| miss.time == read.time))
                    .map(|read| &*read.entry)
                    .take(4),
            );
        }
        found.into_iter().collect()
    }
}

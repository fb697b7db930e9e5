//! Compares the templates for the parts of keys, such as a hash's fields, with what the live keys hold.

use tokio::sync::Notify;

use crate::change::TargetKind;
use crate::redis::{Cache, Error};
use crate::targets;

/// For one template, the most keys that are looked into, and about the most parts that are read.
const MAX_KEYS: usize = 100;
const MAX_PARTS: usize = 100_000;

/// Some of the parts of the keys that a template matches.
pub struct PartSample {
    /// Sorted, and without repeats.
    pub parts: Vec<Vec<u8>>,
    /// Whether some of the keys have the Redis type that the target needs.
    pub has_right_type: bool,
}

impl PartSample {
    /// Stops early at a part that is `wanted`, and returns `None` then.
    pub async fn unless_found(
        cache: &Cache,
        kind: TargetKind,
        keys: &[Vec<u8>],
        only_part: Option<&[u8]>,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Self>, Error> {
        let (mut parts, mut has_right_type, mut is_found) = (Vec::new(), false, false);
        for key in keys.iter().take(MAX_KEYS) {
            if !targets::has_key_type(kind, cache, key).await? {
                continue;
            }
            has_right_type = true;
            // One part of a huge key would be missed by a sample, so it is asked for by name.
            if only_part.is_some() {
                targets::list(kind, cache, key, only_part, &mut |_| is_found = true).await?;
            }
            if parts.len() < MAX_PARTS && !is_found {
                let enough = Notify::new();
                let mut visit = |part: &[u8]| {
                    is_found |= wanted(part);
                    parts.push(part.to_vec());
                    if is_found || parts.len() >= MAX_PARTS {
                        enough.notify_one();
                    }
                };
                tokio::select! {
                    listed = targets::list(kind, cache, key, None, &mut visit) => listed?,
                    () = enough.notified() => {}
                }
            }
            if is_found {
                return Ok(None);
            }
        }
        parts.sort();
        parts.dedup();
        Ok(Some(Self { parts, has_right_type }))
    }
}

//! `{ hash = "prices", field = "{id}" }`: one field of a hash.

use super::{Kind, SweepPass, SweptKey, Visitor, compile};
use crate::change::{Keys, KindDescription, PartDescription, Round, TargetKind};
use crate::redis::{Cache, Cursor, Deleted, Error, KEYS_PER_COMMAND, KeyType};

/// The kind of target that removes a field from a hash.
pub struct Hash;

impl Kind for Hash {
    const KIND: TargetKind = TargetKind(&KindDescription {
        name: "hash",
        code: 1,
        pattern_setting: None,
        part: Some(PartDescription { setting: "field", follows_encoding: true, narrows_sweeps: true }),
        names_key: true,
        lists_keys: false,
        only_announces: false,
    });
    const KEY_TYPE: Option<KeyType> = Some(KeyType::Hash);
    const TRIAL_COMMANDS: &[&str] = &["TYPE KEY", "HSCAN KEY 0"];

    async fn delete(cache: &Cache, entries: &Keys, _: Round) -> Result<Deleted, Error> {
        let hdel = |hash: &[u8], fields: &[&[u8]]| redis::cmd("HDEL").arg(hash).arg(fields).take();
        cache.send_for_pairs(entries, KEYS_PER_COMMAND, hdel).await
    }

    /// Deletes the fields that fit the templates, and leaves the others.
    async fn sweep(pass: &mut SweepPass<'_>, hashes: Vec<SweptKey<'_>>) -> Result<(), Error> {
        for SweptKey { key, parts } in hashes {
            let matcher = compile(parts.into_iter().map(|outline| (outline, ())))?;
            let mut cursor = Cursor::fields(&key, matcher.common_prefix());
            while let Some(fields) = pass.next_page(&mut cursor).await? {
                let matching = fields.iter().filter(|field| matcher.matches(field).next().is_some());
                let entries = Vec::from_iter(matching.map(|field| Keys::pair(&key, field)));
                pass.delete(Self::KIND, &entries).await?;
            }
        }
        Ok(())
    }

    async fn list(
        cache: &Cache,
        hash: &[u8],
        only_field: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error> {
        let Some(field) = only_field else {
            return Cursor::fields(hash, b"").visit_all(cache, visit).await;
        };
        if cache.has_field(hash, field).await? {
            visit(field);
        }
        Ok(())
    }
}

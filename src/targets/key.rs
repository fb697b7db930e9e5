//! `"product:{id}"`, `{ key = "product:{id}" }` or `{ pattern = "list:{shop_id}:*" }`: whole keys.
//!
//! A pattern is a key that no row can name in full, so every change to it becomes a sweep.

use super::{Kind, SweepPass, SweptKey, Visitor};
use crate::change::{Keys, Round, TargetKind};
use crate::redis::{Cache, Deleted, Error, KeyType};

/// The kind of target that deletes a whole key.
pub struct Key;

impl Kind for Key {
    const KIND: TargetKind = TargetKind::KEY;
    const KEY_TYPE: Option<KeyType> = None;
    /// `UNLINK` and `SCAN` are tested at every start, whatever the rules are.
    const TRIAL_COMMANDS: &[&str] = &[];

    async fn delete(_: TargetKind, cache: &Cache, keys: &Keys, round: Round) -> Result<Deleted, Error> {
        if round == Round::First {
            cache.note_keys_of_rows(keys);
        }
        cache.unlink(keys).await
    }

    async fn sweep(_: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error> {
        let keys = Vec::from_iter(keys.into_iter().map(|swept| swept.key));
        pass.unlink(&keys).await
    }

    async fn list(
        _: TargetKind,
        _: &Cache,
        key: &[u8],
        _: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error> {
        visit(key);
        Ok(())
    }
}

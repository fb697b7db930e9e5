//! The kinds of target: the things in Redis that an entry of a rule's `keys` can invalidate.
//!
//! Each kind is one file with an implementation of [`Kind`], and one line in [`REGISTRY`]. The config's
//! settings, the Kafka records, the mark's recorded shapes, `check`, `explain`, `tail` and sweeps all
//! follow from that.
//!
//! A `lookup` and a `value` are not kinds. They are queries that the engine schedules and the pipeline
//! runs: a lookup finds the rows for targets of any kind, and a value replaces the delete of a plain key.

mod hash;
mod key;
mod pass;
mod stream;
mod tag;

use futures_util::future::LocalBoxFuture;

pub use self::pass::{SweepPace, SweepPass, SweptKey, Tally, compile};
use crate::change::{Keys, Round, TargetKind};
use crate::redis::{Cache, Deleted, Error, KeyType};

/// Every kind, in the order in which messages list them.
const REGISTRY: &[Registration] =
    &[register::<key::Key>(), register::<hash::Hash>(), register::<tag::Tag>(), register::<stream::Stream>()];

/// Called with each entry that a dry run finds.
type Visitor<'a> = &'a mut dyn FnMut(&[u8]);

/// All that a kind of target has to define. Nothing has a default, so a kind that leaves out a piece
/// does not compile.
trait Kind: 'static {
    /// Its settings, its stored code, and how it is scheduled and shown.
    const KIND: TargetKind;

    /// The type that a key must have for a sweep to touch it. A key of another type that merely fits the
    /// template is not one that the rule describes. `None` accepts any name, even if there is no such key.
    const KEY_TYPE: Option<KeyType>;

    /// Commands with which `check` tests the user's rights. See [`Cache::refused_commands`].
    const TRIAL_COMMANDS: &[&str];

    /// Invalidates a batch of entries that rows have given. An entry is a key, or a [`Keys::pair`] if the
    /// kind has a part. Each entry comes at least once in each round.
    async fn delete(cache: &Cache, entries: &Keys, round: Round) -> Result<Deleted, Error>;

    /// Invalidates all that these keys could hold, since it is not known which rows changed.
    async fn sweep(pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error>;

    /// For dry runs: visits what a sweep of the key could remove, and changes nothing. If `only_part` is
    /// given, no other part is of interest.
    async fn list(
        cache: &Cache,
        key: &[u8],
        only_part: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error>;
}

type Reply<'a, T> = LocalBoxFuture<'a, Result<T, Error>>;
type ListFn = for<'a> fn(&'a Cache, &'a [u8], Option<&'a [u8]>, Visitor<'a>) -> Reply<'a, ()>;

/// A [`Kind`] as plain data, so that it can be found by its handle at run time.
struct Registration {
    kind: TargetKind,
    key_type: Option<KeyType>,
    trial_commands: &'static [&'static str],
    delete: for<'a> fn(&'a Cache, &'a Keys, Round) -> Reply<'a, Deleted>,
    sweep: for<'a> fn(&'a mut SweepPass<'_>, Vec<SweptKey<'a>>) -> Reply<'a, ()>,
    list: ListFn,
}

const fn register<K: Kind>() -> Registration {
    Registration {
        kind: K::KIND,
        key_type: K::KEY_TYPE,
        trial_commands: K::TRIAL_COMMANDS,
        delete: |cache, entries, round| Box::pin(K::delete(cache, entries, round)),
        sweep: |pass, keys| Box::pin(K::sweep(pass, keys)),
        list: |cache, key, only_part, visit| Box::pin(K::list(cache, key, only_part, visit)),
    }
}

// Codes are also places in the registry, which keeps two kinds from sharing one.
const _: () = {
    let mut place = 0;
    while place < REGISTRY.len() {
        assert!(REGISTRY[place].kind.0.code as usize == place, "a kind's code must be its place in REGISTRY");
        place += 1;
    }
};

/// Handles come only from this module, so each has a registration.
fn registration(kind: TargetKind) -> &'static Registration {
    &REGISTRY[usize::from(kind.code)]
}

pub fn kinds() -> impl Iterator<Item = TargetKind> {
    REGISTRY.iter().map(|registration| registration.kind)
}

/// The kind that a Kafka record means by this code, if this release knows it.
pub fn with_code(code: u8) -> Option<TargetKind> {
    kinds().find(|kind| kind.code == code)
}

/// The kind that the mark means by this name, if this release knows it.
pub fn named(name: &str) -> Option<TargetKind> {
    kinds().find(|kind| kind.name == name)
}

/// See [`Kind::TRIAL_COMMANDS`].
pub fn trial_commands(kind: TargetKind) -> &'static [&'static str] {
    registration(kind).trial_commands
}

/// See [`Kind::KEY_TYPE`].
pub fn key_type(kind: TargetKind) -> Option<KeyType> {
    registration(kind).key_type
}

/// Whether the key has the [`Kind::KEY_TYPE`]. Redis is asked only if the kind has one.
pub async fn has_key_type(kind: TargetKind, cache: &Cache, key: &[u8]) -> Result<bool, Error> {
    match key_type(kind) {
        Some(key_type) => cache.is_of_type(key, key_type).await,
        None => Ok(true),
    }
}

/// See [`Kind::delete`].
pub async fn delete(kind: TargetKind, cache: &Cache, entries: &Keys, round: Round) -> Result<Deleted, Error> {
    // Nearly all batches are of plain keys, which are spared the allocation of a boxed future.
    if kind == TargetKind::KEY {
        return key::Key::delete(cache, entries, round).await;
    }
    (registration(kind).delete)(cache, entries, round).await
}

/// See [`Kind::sweep`].
pub async fn sweep(kind: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error> {
    (registration(kind).sweep)(pass, keys).await
}

/// See [`Kind::list`].
pub async fn list(
    kind: TargetKind,
    cache: &Cache,
    key: &[u8],
    only_part: Option<&[u8]>,
    visit: Visitor<'_>,
) -> Result<(), Error> {
    (registration(kind).list)(cache, key, only_part, visit).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_and_codes_stay_as_released() {
        for (code, name) in [(0, "key"), (1, "hash"), (2, "tag"), (3, "stream")] {
            assert_eq!(with_code(code).map(|kind| kind.name), Some(name));
        }
    }

    #[test]
    fn no_two_kinds_share_a_name() {
        for kind in kinds() {
            assert_eq!(named(kind.name), Some(kind));
        }
    }
}

//! The kinds of target: the things in Redis that an entry of a rule's `keys` can invalidate.
//!
//! Each kind is one file with an implementation of [`Kind`], and one line in [`REGISTRY`]. The config's
//! settings, the Kafka records, the mark's recorded shapes, `check`, `explain`, `tail` and sweeps all
//! follow from that.
//!
//! A `lookup` and a `value` are not kinds. They are queries that the engine schedules and the pipeline
//! runs: a lookup finds the rows for targets of any kind, and a value replaces the delete of a plain key.

mod collection;
mod hash;
mod jetcache;
mod key;
mod options;
mod pass;
mod publish;
mod redisson;
mod set;
mod stream;
mod tag;

use futures_util::future::LocalBoxFuture;

pub use self::options::{stored_name, stored_options, with_options, with_stored_options};
pub use self::pass::{SweepPace, SweepPass, SweptKey, Tally, compile};
pub use self::redisson::Codec;
use crate::change::{Keys, Round, TargetKind};
use crate::redis::{Cache, Deleted, Error, KeyType};
use crate::rules::Target;

/// Every kind, in the order in which messages list them.
const REGISTRY: &[Registration] = &[
    register::<key::Key>(),
    register::<hash::Hash>(),
    register::<tag::Tag>(),
    register::<stream::Stream>(),
    register::<set::Set>(),
    register::<set::SortedSet>(),
    register::<publish::Publish>(),
    register::<jetcache::JetCache>(),
    register::<redisson::Map>(),
    register::<redisson::BloomFilter>(),
];

/// Called with each entry that a dry run finds.
type Visitor<'a> = &'a mut dyn FnMut(&[u8]);

/// Something that a target uses beside the keys that its first template names. `check` tests each.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A channel that it publishes on.
    Channel(Vec<u8>),
    /// A channel that the application subscribes to while it runs.
    Subscriber(Vec<u8>),
    /// Another key that it reads or changes.
    Key(Vec<u8>),
    /// A key that the application creates, and without which the target does nothing.
    ExistingKey(Vec<u8>),
}

/// All that a kind of target has to define. Only what few kinds need has a default, so a kind that
/// leaves out a piece does not compile. Each `kind` is [`Self::KIND`] with the options of one target.
trait Kind: 'static {
    /// Its settings, its stored code, and how it is scheduled and shown.
    const KIND: TargetKind;

    /// The type that a key must have for a sweep to touch it. A key of another type that merely fits the
    /// template is not one that the rule describes. `None` accepts any name, even if there is no such key.
    const KEY_TYPE: Option<KeyType>;

    /// Commands with which `check` tests the user's rights. See [`Cache::refused_commands`].
    const TRIAL_COMMANDS: &[&str];

    /// Whether it also has applications drop copies of their own. A sweep's second round then gets the keys
    /// of the first again, with no parts, even if they are no longer in Redis.
    const CLEARS_LOCAL_COPIES: bool = false;

    /// Invalidates a batch of entries that rows have given. An entry is a key, or a [`Keys::pair`] if the
    /// kind has a part. Each entry comes at least once in each round.
    async fn delete(kind: TargetKind, cache: &Cache, entries: &Keys, round: Round) -> Result<Deleted, Error>;

    /// Invalidates all that these keys could hold, since it is not known which rows changed.
    async fn sweep(kind: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error>;

    /// For dry runs: visits what a sweep of the key could remove, and changes nothing. If `only_part` is
    /// given, no other part is of interest.
    async fn list(
        kind: TargetKind,
        cache: &Cache,
        key: &[u8],
        only_part: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error>;

    /// Refuses settings that don't go together.
    fn validate(_: &Target) -> Result<(), String> {
        Ok(())
    }

    /// Why the target is probably not what was meant, though it could be.
    fn oddity(_: &Target) -> Option<String> {
        None
    }

    /// What the target uses beside its keys, as far as the config tells.
    fn needs(_: &Target) -> Vec<Need> {
        Vec::new()
    }

    /// If its library keeps a key of this name beside a target's key, the names that the latter may have.
    fn owners_of_side_key(_: &[u8]) -> Vec<&[u8]> {
        Vec::new()
    }
}

type Reply<'a, T> = LocalBoxFuture<'a, Result<T, Error>>;
type ListFn = for<'a> fn(TargetKind, &'a Cache, &'a [u8], Option<&'a [u8]>, Visitor<'a>) -> Reply<'a, ()>;

/// A [`Kind`] as plain data, so that it can be found by its handle at run time.
struct Registration {
    kind: TargetKind,
    key_type: Option<KeyType>,
    clears_local_copies: bool,
    trial_commands: &'static [&'static str],
    delete: for<'a> fn(TargetKind, &'a Cache, &'a Keys, Round) -> Reply<'a, Deleted>,
    sweep: for<'a> fn(TargetKind, &'a mut SweepPass<'_>, Vec<SweptKey<'a>>) -> Reply<'a, ()>,
    list: ListFn,
    validate: fn(&Target) -> Result<(), String>,
    oddity: fn(&Target) -> Option<String>,
    needs: fn(&Target) -> Vec<Need>,
    owners_of_side_key: fn(&[u8]) -> Vec<&[u8]>,
}

const fn register<K: Kind>() -> Registration {
    Registration {
        kind: K::KIND,
        key_type: K::KEY_TYPE,
        clears_local_copies: K::CLEARS_LOCAL_COPIES,
        trial_commands: K::TRIAL_COMMANDS,
        delete: |kind, cache, entries, round| Box::pin(K::delete(kind, cache, entries, round)),
        sweep: |kind, pass, keys| Box::pin(K::sweep(kind, pass, keys)),
        list: |kind, cache, key, only_part, visit| Box::pin(K::list(kind, cache, key, only_part, visit)),
        validate: K::validate,
        oddity: K::oddity,
        needs: K::needs,
        owners_of_side_key: K::owners_of_side_key,
    }
}

// Codes are also places in the registry, which keeps two kinds from sharing one.
const _: () = {
    let mut place = 0;
    while place < REGISTRY.len() {
        assert!(
            REGISTRY[place].kind.description().code as usize == place,
            "a kind's code must be its place in REGISTRY"
        );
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

/// The kind that the mark means by this [`stored_name`], if this release knows it.
pub fn named(stored: &str) -> Option<TargetKind> {
    let (name, options) = stored.split_once('?').unwrap_or((stored, ""));
    with_stored_options(kinds().find(|kind| kind.name == name)?, options.as_bytes())
}

/// See [`Kind::validate`].
pub fn validate(target: &Target) -> Result<(), String> {
    (registration(target.kind).validate)(target)
}

/// See [`Kind::oddity`].
pub fn oddity(target: &Target) -> Option<String> {
    (registration(target.kind).oddity)(target)
}

/// See [`Kind::needs`].
pub fn needs(target: &Target) -> Vec<Need> {
    (registration(target.kind).needs)(target)
}

/// See [`Kind::owners_of_side_key`]. Each name comes with its kind.
pub fn owners_of_side_key(key: &[u8]) -> impl Iterator<Item = (TargetKind, &[u8])> {
    REGISTRY.iter().flat_map(move |it| (it.owners_of_side_key)(key).into_iter().map(|owner| (it.kind, owner)))
}

/// See [`Kind::TRIAL_COMMANDS`].
pub fn trial_commands(kind: TargetKind) -> &'static [&'static str] {
    registration(kind).trial_commands
}

/// See [`Kind::CLEARS_LOCAL_COPIES`].
pub fn clears_local_copies(kind: TargetKind) -> bool {
    registration(kind).clears_local_copies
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
        return key::Key::delete(kind, cache, entries, round).await;
    }
    (registration(kind).delete)(kind, cache, entries, round).await
}

/// See [`Kind::sweep`].
pub async fn sweep(kind: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error> {
    (registration(kind).sweep)(kind, pass, keys).await
}

/// See [`Kind::list`].
pub async fn list(
    kind: TargetKind,
    cache: &Cache,
    key: &[u8],
    only_part: Option<&[u8]>,
    visit: Visitor<'_>,
) -> Result<(), Error> {
    (registration(kind).list)(kind, cache, key, only_part, visit).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_and_codes_stay_as_released() {
        let names = "key hash tag stream set zset publish jetcache redisson_map redisson_bloom";
        for (code, name) in (0..).zip(names.split(' ')) {
            assert_eq!(with_code(code).map(|kind| kind.name), Some(name));
        }
    }

    #[test]
    fn no_two_kinds_share_a_name() {
        for kind in kinds() {
            assert_eq!(kinds().find(|other| other.name == kind.name), Some(kind));
        }
    }
}

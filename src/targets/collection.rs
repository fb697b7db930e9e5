//! What hashes, sets and sorted sets share: a target removes one element of the key.
//!
//! Under `encoding = "java"` an element comes as a serialized `String`. It then also stands for the `Long`
//! and the `Integer` that print the same, since the config does not say which the application uses.

use std::borrow::Cow;

use super::{Kind, SweepPass, SweptKey, Visitor, compile};
use crate::change::{Keys, KindDescription, PartDescription, Round, TargetKind};
use crate::redis::{Cache, Cursor, Deleted, Error, KEYS_PER_COMMAND, KeyType};
use crate::rules::java::{self, Object};

/// A type of key with named elements. Each is a [`Kind`], whose constants it gives.
pub(super) trait Collection: 'static {
    const KIND: TargetKind;
    const KEY_TYPE: KeyType;
    const TRIAL_COMMANDS: &[&str];
    /// The command that removes elements.
    const REMOVE: &str;
    /// The command that takes several elements, and answers nil or the integer 0 for each that is absent.
    const LOOK_UP: &str;

    /// A pass over the elements, which may leave out those that lack the prefix.
    fn cursor(key: &[u8], prefix: &[u8]) -> Cursor;
}

pub(super) const fn describe(name: &'static str, code: u8, element: &'static str) -> KindDescription {
    KindDescription {
        name,
        code,
        pattern_setting: None,
        part: Some(PartDescription {
            setting: element,
            follows_encoding: true,
            is_pattern: false,
            narrows_sweeps: true,
        }),
        options: &[],
        follows_encoding: true,
        names_key: true,
        lists_keys: false,
        only_announces: false,
        sweeps_by_reading_rows: false,
    }
}

impl<C: Collection> Kind for C {
    const KIND: TargetKind = <C as Collection>::KIND;
    const KEY_TYPE: Option<KeyType> = Some(<C as Collection>::KEY_TYPE);
    const TRIAL_COMMANDS: &[&str] = <C as Collection>::TRIAL_COMMANDS;

    async fn delete(_: TargetKind, cache: &Cache, entries: &Keys, _: Round) -> Result<Deleted, Error> {
        let remove = |key: &[u8], elements: &[&[u8]]| {
            let numbers = Vec::from_iter(elements.iter().flat_map(|element| as_numbers(element)));
            redis::cmd(C::REMOVE).arg(key).arg(elements).arg(numbers).take()
        };
        cache.send_for_pairs(entries, KEYS_PER_COMMAND, remove).await
    }

    /// Removes the elements that fit the templates, and leaves the others.
    async fn sweep(kind: TargetKind, pass: &mut SweepPass<'_>, keys: Vec<SweptKey<'_>>) -> Result<(), Error> {
        for SweptKey { key, parts } in keys {
            let matcher = compile(parts.into_iter().map(|outline| (outline, ())))?;
            let prefix = match matcher.common_prefix() {
                prefix if prefix.starts_with(&java::STREAM_HEADER) => &java::STREAM_HEADER,
                prefix => prefix,
            };
            let mut cursor = C::cursor(&key, prefix);
            while let Some(mut elements) = pass.next_page(&mut cursor).await? {
                elements.retain(|element| matcher.matches(&as_string(element)).next().is_some());
                let entries = Vec::from_iter(elements.iter().map(|element| Keys::pair(&key, element)));
                pass.delete(kind, &entries).await?;
            }
        }
        Ok(())
    }

    async fn list(
        _: TargetKind,
        cache: &Cache,
        key: &[u8],
        only_element: Option<&[u8]>,
        visit: Visitor<'_>,
    ) -> Result<(), Error> {
        let Some(element) = only_element else {
            return C::cursor(key, b"").visit_all(cache, |element| visit(&as_string(element))).await;
        };
        let forms = Vec::from_iter(as_numbers(element).chain([element.to_vec()]));
        if has_any::<C>(cache, key, &forms).await? {
            visit(element);
        }
        Ok(())
    }
}

/// Whether the key has one of these elements.
pub(super) async fn has_any<C: Collection>(
    cache: &Cache,
    key: &[u8],
    elements: &[Vec<u8>],
) -> Result<bool, Error> {
    if elements.is_empty() {
        return Ok(false);
    }
    let command = redis::cmd(C::LOOK_UP).arg(key).arg(elements).take();
    let answers = cache.send_all::<Vec<redis::Value>>([command]).await?.remove(0).map_err(Error::Refused)?;
    Ok(answers.iter().any(|answer| !matches!(answer, redis::Value::Nil | redis::Value::Int(0))))
}

/// For a serialized `String` of a whole number, the serialized numbers.
fn as_numbers(element: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let objects =
        java::deserialize(element).into_iter().flat_map(|text| Object::all_printing_as(text.as_bytes()));
    objects.filter(|object| !matches!(object, Object::String(_))).map(Object::serialize)
}

/// A serialized number as the serialized `String` that templates give. Anything else stays as it is.
fn as_string(element: &[u8]) -> Cow<'_, [u8]> {
    match java::deserialize_number(element) {
        Some(number) => java::serialize(number.to_string().as_bytes()).into(),
        None => element.into(),
    }
}

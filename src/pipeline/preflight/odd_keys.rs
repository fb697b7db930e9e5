//! Groups keys that have a separator inside a text value into families that one glob names. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::cached_keys::CachedKey;
use crate::rules::SplitKey;

/// Where some real values have the separator, or it is one that names often have, a family must be
/// this large to count. A smaller one may be the keys of deleted rows.
pub(super) const MIN_FAMILY: usize = 3;

/// A key whose value for a text hole has a separator, such as `user:session:ab12` for `user:{name}`.
pub(super) struct OddKey<'a> {
    pub cached: &'a CachedKey<'a>,
    pub split: SplitKey,
    pub separator: u8,
}

/// Odd keys that share the first segment of their value, or the second.
pub(super) struct Family<'a> {
    /// Names the keys, as in `user:session:*`.
    pub glob: String,
    /// The part of the glob that is in the text hole, as in `session:*`.
    pub value_glob: String,
    /// Never empty.
    pub keys: Vec<&'a OddKey<'a>>,
}

impl OddKey<'_> {
    /// The value's first segment, its second, and the rest if there is more.
    fn segments(&self) -> Vec<&[u8]> {
        self.cached.text()[self.split.value.clone()].splitn(3, |byte| *byte == self.separator).collect()
    }

    /// `session:*`
    fn by_first_segment(&self) -> Vec<u8> {
        [self.segments()[0], b"*"].join(&self.separator)
    }

    /// `*:lock`, or `*:cart:*`
    fn by_second_segment(&self) -> Vec<u8> {
        let segments = self.segments();
        [b"*", segments[1], b"*"][..segments.len()].join(&self.separator)
    }

    /// A glob for the template's keys whose value fits `value_glob`.
    fn key_glob(&self, value_glob: &[u8]) -> String {
        glob_text(&[&self.split.before, value_glob, &self.split.after].concat())
    }

    /// `user:*:*`
    pub fn widest_glob(&self) -> String {
        self.key_glob(&[b'*', self.separator, b'*'])
    }

    /// `user:bob` for `user:bob:lock`.
    fn with_first_segment_only(&self) -> Vec<u8> {
        let (text, value) = (self.cached.text(), &self.split.value);
        [&text[..value.start], self.segments()[0], &text[value.end..]].concat()
    }
}

/// Bytes that are not UTF-8 can't be written in a config, so a `*` stands for them.
pub(super) fn glob_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::REPLACEMENT_CHARACTER, "*")
}

/// Puts each key into the larger of its two possible families, and returns the largest family first.
/// A key that extends one of `copies`, as `user:bob:lock` extends `user:bob`, goes by its second segment,
/// unless only its first gives a family that is large enough to count.
pub(super) fn families<'a>(keys: &'a [OddKey<'a>], copies: &HashSet<&[u8]>) -> Vec<Family<'a>> {
    let mut sizes = HashMap::<String, usize>::new();
    for key in keys {
        for value_glob in [key.by_first_segment(), key.by_second_segment()] {
            *sizes.entry(key.key_glob(&value_glob)).or_default() += 1;
        }
    }
    let mut by_glob = BTreeMap::new();
    for key in keys {
        let (first, second) = (key.by_first_segment(), key.by_second_segment());
        let (first_size, second_size) = (sizes[&key.key_glob(&first)], sizes[&key.key_glob(&second)]);
        let extends_copy = copies.contains(&key.with_first_segment_only()[..]);
        let only_first_counts = first_size >= MIN_FAMILY && second_size < MIN_FAMILY;
        let goes_by_second = second_size > first_size || (extends_copy && !only_first_counts);
        let value_glob = if goes_by_second { second } else { first };
        let family = by_glob.entry(key.key_glob(&value_glob)).or_insert_with_key(|glob| Family {
            glob: glob.clone(),
            value_glob: glob_text(&value_glob),
            keys: Vec::new(),
        });
        family.keys.push(key);
    }
    let mut families = Vec::from_iter(by_glob.into_values());
    families.sort_by_key(|family| std::cmp::Reverse(family.keys.len()));
    families
}

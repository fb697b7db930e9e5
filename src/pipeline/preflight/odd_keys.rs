//! Sorts keys that have a separator in the place of a value into families, each with a glob. Pure.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::rules::SplitKey;

/// A key whose value for a text hole has a separator, such as `user:session:ab12` for `user:{name}`.
pub(super) struct OddKey<'a> {
    /// As it is in Redis.
    pub key: &'a [u8],
    pub text: &'a [u8],
    pub split: SplitKey,
    pub separator: u8,
}

impl OddKey<'_> {
    fn segments(&self) -> Vec<&[u8]> {
        self.text[self.split.value.clone()].splitn(3, |byte| *byte == self.separator).collect()
    }

    fn glob(&self, segments: &[&[u8]]) -> String {
        glob_text(&[&self.split.before[..], &segments.join(&self.separator), &self.split.after].concat())
    }

    /// `user:session:*`
    fn prefix_glob(&self) -> String {
        self.glob(&[self.segments()[0], b"*"])
    }

    /// `user:*:lock`, or `user:*:cart:*`
    fn suffix_glob(&self) -> String {
        let segments = self.segments();
        self.glob(&[b"*", segments[1], b"*"][..segments.len()])
    }

    /// `user:*:*`
    pub fn widest_glob(&self) -> String {
        self.glob(&[b"*", b"*"])
    }

    /// `user:bob` for `user:bob:lock`.
    fn shortened(&self) -> Vec<u8> {
        let value = &self.split.value;
        [&self.text[..value.start], self.segments()[0], &self.text[value.end..]].concat()
    }
}

/// Bytes that are not UTF-8 can't be written in a config, so a `*` stands for them.
pub(super) fn glob_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::REPLACEMENT_CHARACTER, "*")
}

/// Gives each key the glob that more keys share. `copies` has keys that are known to be of rows.
pub(super) fn families<'k, 'a>(
    keys: &'k [OddKey<'a>],
    copies: &HashSet<&[u8]>,
) -> BTreeMap<String, Vec<&'k OddKey<'a>>> {
    let globs = Vec::from_iter(keys.iter().map(|key| [key.prefix_glob(), key.suffix_glob()]));
    let mut counts = HashMap::<&str, usize>::new();
    globs.iter().flatten().for_each(|glob| *counts.entry(glob).or_default() += 1);
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (key, [prefix, suffix]) in keys.iter().zip(&globs) {
        let is_suffix = copies.contains(&key.shortened()[..]) || counts[&**suffix] > counts[&**prefix];
        families.entry(if is_suffix { suffix } else { prefix }.clone()).or_default().push(key);
    }
    families
}

//! Sorts keys into families that one template could have made. Pure.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::words::{looks_secret, not_a_cache, words};

/// Stands between a hash's key and a field.
pub const FIELD: char = '\0';
/// What seldom is a part of a value.
const HARD: &[char] = &[':', '|', '/', ',', '{', '}', '[', ']', '(', ')', '=', '#', '?', '&', ';', FIELD];
const SOFT: &[char] = &['.', '_', ' '];
/// A key with more parts ends in one value.
const MAX_PARTS: usize = 40;
/// More spellings than this at one place are values, unless each is common.
const FEW_SPELLINGS: usize = 12;
const COMMON: usize = 20;

/// A hexadecimal digest or a UUID, or else a run of letters, of digits or of neither.
static FINE_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?s)^(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32,}|\p{L}+|[0-9]+|.)",
    )
    .expect("it is valid")
});

/// Where keys are cut into parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// `sku:AB-1` has the value `AB-1`.
    Coarse,
    /// `post.red-kettle` has the value `red-kettle`.
    Medium,
    /// `user-42` has the value `42`.
    Fine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Number,
    Uuid,
    /// With this many digits.
    Hex(usize),
    Text,
}

impl Class {
    pub fn of(value: &str) -> Self {
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match value.len() {
            1..=20 if value.bytes().all(|byte| byte.is_ascii_digit()) => Self::Number,
            length @ (32 | 40 | 64) if is_hex(value) => Self::Hex(length),
            36 if value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && value.split('-').all(is_hex) => {
                Self::Uuid
            }
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyPart<'a> {
    /// Punctuation.
    Mark(&'a str),
    /// The same in every key.
    Word(&'a str),
    Hole(Class),
}

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub key: &'a str,
    /// The text of each part.
    pub texts: Vec<&'a str>,
    rest: &'a str,
}

#[derive(Debug)]
pub struct Family<'a> {
    pub parts: Vec<KeyPart<'a>>,
    pub members: Vec<Member<'a>>,
}

impl Family<'_> {
    pub fn holes(&self) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).filter(|&at| matches!(self.parts[at], KeyPart::Hole(_)))
    }

    /// Such as `product:*`. A word that may be a secret is a `*` too.
    pub fn shape(&self) -> String {
        let mut shape = String::new();
        for part in &self.parts {
            let follows_state = self.members.len() == 1 && not_a_cache(&words(&shape), &[]).is_some();
            shape += match part {
                KeyPart::Word(text) if follows_state || looks_secret(text) => "*",
                KeyPart::Mark(text) | KeyPart::Word(text) => text,
                KeyPart::Hole(_) => "*",
            };
        }
        shape
    }
}

/// The largest first. `is_name` says whether a word names a table, and so is no value.
pub fn sort<'a>(keys: &[&'a str], cut: Cut, is_name: &dyn Fn(&str) -> bool) -> Vec<Family<'a>> {
    let members = keys.iter().map(|key| Member { key, texts: Vec::new(), rest: key }).collect();
    let (mut open, mut done) = (vec![Family { parts: Vec::new(), members }], Vec::new());
    while let Some(Family { parts, members }) = open.pop() {
        let (ended, members): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| member.rest.is_empty());
        for (part, members) in branch(&parts, members, cut, is_name) {
            open.push(Family { parts: [&parts[..], &[part]].concat(), members });
        }
        done.extend((!ended.is_empty()).then(|| fix_constants(Family { parts, members: ended })));
    }
    done.sort_by(|a, b| b.members.len().cmp(&a.members.len()).then_with(|| a.parts.cmp(&b.parts)));
    done
}

/// Up to the first of the marks, or that mark itself.
fn first_token<'a>(text: &'a str, marks: &[char]) -> &'a str {
    &text[..text.find(marks).map_or(text.len(), |end| end.max(1))]
}

/// Takes the next part off each member, and groups them by it.
fn branch<'a>(
    parts: &[KeyPart],
    members: Vec<Member<'a>>,
    cut: Cut,
    is_name: &dyn Fn(&str) -> bool,
) -> BTreeMap<KeyPart<'a>, Vec<Member<'a>>> {
    let mut by_token = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        let token = match cut {
            _ if parts.len() >= MAX_PARTS => member.rest,
            // As in Spring's `SimpleKey [7, 0]`.
            _ if member.rest.starts_with(' ') => &member.rest[..1],
            Cut::Coarse => first_token(member.rest, HARD),
            Cut::Medium => first_token(first_token(member.rest, HARD), SOFT),
            Cut::Fine => FINE_TOKEN.find(member.rest).map_or(member.rest, |token| token.as_str()),
        };
        by_token.entry(token).or_default().push(member);
    }
    let is_mark = |token: &str| !token.contains(char::is_alphanumeric) && token.len() == 1;
    let spellings = by_token.iter().filter(|(token, _)| Class::of(token) == Class::Text && !is_mark(token));
    let (count, lone) =
        spellings.fold((0, 0), |(all, lone), (_, keys)| (all + 1, lone + usize::from(keys.len() == 1)));
    let is_first = !parts.iter().any(|part| matches!(part, KeyPart::Word(_)));

    let mut branches = BTreeMap::<_, Vec<_>>::new();
    for (token, members) in by_token {
        let is_word = match members.len() {
            1 => lone == 1 || is_first && token.chars().all(char::is_alphabetic),
            keys => is_first || count <= FEW_SPELLINGS || keys >= COMMON,
        };
        let part = match Class::of(token) {
            _ if is_mark(token) => KeyPart::Mark(token),
            // Django puts its version there.
            Class::Number if parts == [KeyPart::Mark(":")] => KeyPart::Word(token),
            Class::Text if is_word || is_name(token) => KeyPart::Word(token),
            class => KeyPart::Hole(class),
        };
        for mut member in members {
            let is_free = part == KeyPart::Hole(Class::Text) && parts.len() < MAX_PARTS;
            let text = if is_free { first_token(member.rest, HARD) } else { token };
            member.texts.push(text);
            member.rest = &member.rest[text.len()..];
            branches.entry(part.clone()).or_default().push(member);
        }
    }
    branches
}

/// A number that all keys share, beside one that they don't, is a version or the like.
fn fix_constants(mut family: Family) -> Family {
    for at in Vec::from_iter(family.holes()).into_iter().filter(|_| family.members.len() > 1) {
        if HashSet::<&str>::from_iter(family.members.iter().map(|member| member.texts[at])).len() == 1 {
            family.parts[at] = KeyPart::Word(family.members[0].texts[at]);
        }
    }
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(templates: &[&str], cut: Cut) -> Vec<String> {
        let keys = templates.iter().flat_map(|key| (1..40).map(|n| key.replace('N', &n.to_string())));
        let keys = Vec::from_iter(keys);
        let families = sort(&Vec::from_iter(keys.iter().map(String::as_str)), cut, &|_| false);
        let mut shapes = Vec::from_iter(families.iter().map(Family::shape));
        shapes.sort();
        shapes
    }

    #[test]
    fn values_are_told_from_words() {
        assert_eq!(
            shapes(
                &["app:2:user:N", "u:nameN:a", "u:nameN:b", "u:mail:xN@é.org", "offers::N,kN"],
                Cut::Coarse
            ),
            ["app:2:user:*", "offers::*,*", "u:*:a", "u:*:b", "u:mail:*"]
        );
        assert_eq!(shapes(&["page::SimpleKey [N, N, 10]"], Cut::Coarse), ["page::SimpleKey [*, *, 10]"]);
        assert_eq!(
            shapes(&["user_N", "order-N.json", "itemN"], Cut::Fine),
            ["item*", "order-*.json", "user_*"]
        );
    }
}

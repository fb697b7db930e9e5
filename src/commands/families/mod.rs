//! Sorts keys into families that one template could have made. It does no I/O.

pub mod shapes;
pub mod words;

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use self::words::{looks_secret, not_a_cache, words};

/// Stands between a hash's key and a field.
pub const FIELD_SEPARATOR: char = '\0';
/// Punctuation that a value seldom contains.
pub const STRONG_SEPARATORS: &[char] =
    &[':', '|', '/', ',', '{', '}', '[', ']', '(', ')', '=', '#', '?', '&', ';', FIELD_SEPARATOR];
/// Punctuation that a value often contains.
const WEAK_SEPARATORS: &[char] = &['.', '_', ' '];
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

/// How finely keys are split into parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Granularity {
    /// `sku:AB-1` has the value `AB-1`.
    Coarse,
    /// `post.red-kettle` has the value `red-kettle`.
    Medium,
    /// `user-42` has the value `42`.
    Fine,
}

/// What a part of a key looks like, which limits the columns that it can come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenKind {
    Number,
    Uuid,
    /// A hexadecimal digest with this many digits.
    Hex(usize),
    Text,
}

impl TokenKind {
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

/// One part of the shape that the keys of a family share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyPart<'a> {
    /// Punctuation.
    Separator(&'a str),
    /// The same in every key.
    Word(&'a str),
    /// Differs from key to key.
    Hole(TokenKind),
}

/// One key of a family, split into the family's parts.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub key: &'a str,
    /// The text of each part.
    pub texts: Vec<&'a str>,
    /// The end of the key that has not been split yet.
    rest: &'a str,
}

/// Keys of one shape, such as `product:7` and `product:8`.
#[derive(Debug)]
pub struct Family<'a> {
    pub parts: Vec<KeyPart<'a>>,
    pub members: Vec<Member<'a>>,
}

impl Family<'_> {
    pub fn holes(&self) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).filter(|&at| matches!(self.parts[at], KeyPart::Hole(_)))
    }

    /// The shape as users see it, such as `product:*`. A word that may be a secret is a `*` too.
    pub fn shape(&self) -> String {
        let mut shape = String::new();
        for part in &self.parts {
            let follows_state = self.members.len() == 1 && not_a_cache(&words(&shape), &[]).is_some();
            shape += match part {
                KeyPart::Word(text) if follows_state || looks_secret(text) => "*",
                KeyPart::Separator(text) | KeyPart::Word(text) => text,
                KeyPart::Hole(_) => "*",
            };
        }
        shape
    }
}

/// Groups the keys into families, the largest first. `is_name` says whether a word names a table, and so is no value.
pub fn sort<'a>(
    keys: &[&'a str],
    granularity: Granularity,
    is_name: &dyn Fn(&str) -> bool,
) -> Vec<Family<'a>> {
    let members = keys.iter().map(|key| Member { key, texts: Vec::new(), rest: key }).collect();
    let (mut open, mut done) = (vec![Family { parts: Vec::new(), members }], Vec::new());
    while let Some(Family { parts, members }) = open.pop() {
        let (ended, members): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| member.rest.is_empty());
        for (part, members) in branch(&parts, members, granularity, is_name) {
            open.push(Family { parts: [&parts[..], &[part]].concat(), members });
        }
        done.extend((!ended.is_empty()).then(|| fix_constants(Family { parts, members: ended })));
    }
    done.sort_by(|a, b| b.members.len().cmp(&a.members.len()).then_with(|| a.parts.cmp(&b.parts)));
    done
}

/// The text up to the first of the separators, or that separator itself.
fn first_token<'a>(text: &'a str, separators: &[char]) -> &'a str {
    &text[..text.find(separators).map_or(text.len(), |end| end.max(1))]
}

/// Takes the next part off each member, and groups them by it.
fn branch<'a>(
    parts: &[KeyPart],
    members: Vec<Member<'a>>,
    granularity: Granularity,
    is_name: &dyn Fn(&str) -> bool,
) -> BTreeMap<KeyPart<'a>, Vec<Member<'a>>> {
    let mut by_token = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        let token = match granularity {
            _ if parts.len() >= MAX_PARTS => member.rest,
            // As in Spring's `SimpleKey [7, 0]`.
            _ if member.rest.starts_with(' ') => &member.rest[..1],
            Granularity::Coarse => first_token(member.rest, STRONG_SEPARATORS),
            Granularity::Medium => first_token(first_token(member.rest, STRONG_SEPARATORS), WEAK_SEPARATORS),
            Granularity::Fine => FINE_TOKEN.find(member.rest).map_or(member.rest, |token| token.as_str()),
        };
        by_token.entry(token).or_default().push(member);
    }
    let is_separator = |token: &str| !token.contains(char::is_alphanumeric) && token.len() == 1;
    let spellings =
        by_token.iter().filter(|(token, _)| TokenKind::of(token) == TokenKind::Text && !is_separator(token));
    let (count, lone) =
        spellings.fold((0, 0), |(all, lone), (_, keys)| (all + 1, lone + usize::from(keys.len() == 1)));
    let is_first = !parts.iter().any(|part| matches!(part, KeyPart::Word(_)));

    let mut branches = BTreeMap::<_, Vec<_>>::new();
    for (token, members) in by_token {
        let is_word = match members.len() {
            1 => lone == 1 || is_first && token.chars().all(char::is_alphabetic),
            keys => is_first || count <= FEW_SPELLINGS || keys >= COMMON,
        };
        let part = match TokenKind::of(token) {
            _ if is_separator(token) => KeyPart::Separator(token),
            // Django puts its version there.
            TokenKind::Number if parts == [KeyPart::Separator(":")] => KeyPart::Word(token),
            TokenKind::Text if is_word || is_name(token) => KeyPart::Word(token),
            class => KeyPart::Hole(class),
        };
        for mut member in members {
            let is_free = part == KeyPart::Hole(TokenKind::Text) && parts.len() < MAX_PARTS;
            let text = if is_free { first_token(member.rest, STRONG_SEPARATORS) } else { token };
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

    fn shapes(templates: &[&str], granularity: Granularity) -> Vec<String> {
        let keys = templates.iter().flat_map(|key| (1..40).map(|n| key.replace('N', &n.to_string())));
        let keys = Vec::from_iter(keys);
        let families = sort(&Vec::from_iter(keys.iter().map(String::as_str)), granularity, &|_| false);
        let mut shapes = Vec::from_iter(families.iter().map(Family::shape));
        shapes.sort();
        shapes
    }

    #[test]
    fn values_are_told_from_words() {
        assert_eq!(
            shapes(
                &["app:2:user:N", "u:nameN:a", "u:nameN:b", "u:mail:xN@é.org", "offers::N,kN"],
                Granularity::Coarse
            ),
            ["app:2:user:*", "offers::*,*", "u:*:a", "u:*:b", "u:mail:*"]
        );
        assert_eq!(
            shapes(&["page::SimpleKey [N, N, 10]"], Granularity::Coarse),
            ["page::SimpleKey [*, *, 10]"]
        );
        assert_eq!(
            shapes(&["user_N", "order-N.json", "itemN"], Granularity::Fine),
            ["item*", "order-*.json", "user_*"]
        );
    }
}

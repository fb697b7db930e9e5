//! The ways in which a part of a key can spell a literal. It does no I/O.

use md5::{Digest, Md5};
use sha1::Sha1;
use sha2::Sha256;

use super::masks::{is_list_of, without_wildcards};
use crate::sql::Literal;

/// The template filters for each way, the plainest first.
const FILTERS: [&str; 12] = [
    "",
    "|lower",
    "|upper",
    "|hex",
    "|hex|upper",
    "|uuid",
    "|md5",
    "|lower|md5",
    "|sha1",
    "|lower|sha1",
    "|sha256",
    "|lower|sha256",
];
const LIST: u16 = 1 << FILTERS.len();

type Hash = fn(&[u8]) -> Vec<u8>;

/// A set of those ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spellings(u16);

impl Spellings {
    /// The ways in which the value spells one of the literals, or lists them all.
    pub fn of_slot(value: &Literal, slot: &[Literal]) -> Self {
        let is_list = slot.len() > 1 && !value.is_number && is_list_of(&value.bytes, slot);
        let each = slot.iter().map(|literal| Self::of(&value.bytes, &literal.bytes).0);
        Self(if is_list { LIST } else { each.fold(0, |all, next| all | next) })
    }

    pub fn of(value: &[u8], literal: &[u8]) -> Self {
        let only = |filter: &str, holds: bool| {
            u16::from(holds) << FILTERS.iter().position(|own| *own == filter).unwrap_or_default()
        };
        if value.len() < 32 && value.iter().all(u8::is_ascii_digit) {
            return Self(only("", value == literal));
        }
        let has_wildcard = literal.contains(&b'%') || literal.contains(&b'\\');
        if value.eq_ignore_ascii_case(literal)
            || has_wildcard && value.eq_ignore_ascii_case(&without_wildcards(literal))
        {
            let lower = only("|lower", !value.iter().any(u8::is_ascii_uppercase));
            let upper = only("|upper", !value.iter().any(u8::is_ascii_lowercase));
            return Self(lower | upper | only("", value == literal || lower | upper == 0));
        }
        let digits = Vec::from_iter(value.iter().copied().filter(|&byte| byte != b'-'));
        let Some(bytes) = hex::decode(&digits).ok().filter(|bytes| bytes.len() >= 8) else { return Self(0) };
        if bytes == literal {
            let is_upper = digits.iter().any(u8::is_ascii_uppercase);
            return Self(only(
                if digits.len() < value.len() {
                    "|uuid"
                } else if is_upper {
                    "|hex|upper"
                } else {
                    "|hex"
                },
                true,
            ));
        }
        let (name, digest): (_, Hash) = match bytes.len() {
            16 => ("|md5", |text| Md5::digest(text).to_vec()),
            20 => ("|sha1", |text| Sha1::digest(text).to_vec()),
            32 => ("|sha256", |text| Sha256::digest(text).to_vec()),
            _ => return Self(0),
        };
        let of_lower =
            !literal.iter().all(u8::is_ascii_digit) && digest(&literal.to_ascii_lowercase()) == bytes;
        Self(only(name, digest(literal) == bytes) | only(&format!("|lower{name}"), of_lower))
    }

    pub fn is_any(self) -> bool {
        self.0 != 0
    }

    pub fn is_list(self) -> bool {
        self.0 == LIST
    }

    /// The ways that explain both. If none does, keys are spelled as readers happen to spell them.
    pub fn and(self, other: Self) -> Self {
        Self(if self.0 & other.0 == 0 { 1 } else { self.0 & other.0 })
    }

    /// The plainest of its filters. A row may be stored in another case than the application asks in, so where the
    /// daemon finds no other spellings, the same in lower case follows if that fits too.
    pub fn filters(self, is_spelling_found: bool) -> Vec<&'static str> {
        let mut all =
            FILTERS.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, filter)| *filter);
        let first = all.next().unwrap_or_default();
        let in_lower_case = all.find(|other| {
            other.strip_prefix("|lower") == Some(first) && !(first.is_empty() && is_spelling_found)
        });
        [first].into_iter().chain(in_lower_case).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plainest_filter_is_chosen() {
        let filters = |value: &str, literal: &[u8]| Spellings::of(value.as_bytes(), literal).filters(true);
        assert_eq!(filters("bob", b"bob"), [""]);
        assert_eq!(filters("bob", b"Bob"), ["|lower"]);
        assert_eq!(filters("0cc175b9c0f1b6a831c399e269772661", b"a"), ["|md5", "|lower|md5"]);
        assert_eq!(filters("0cc175b9c0f1b6a831c399e269772661", b"A"), ["|lower|md5"]);
        assert_eq!(filters("01010101-0101-0101-0101-010101010101", &[1; 16]), ["|uuid"]);
        assert!(!Spellings::of(b"7", b"07").is_any());
    }
}

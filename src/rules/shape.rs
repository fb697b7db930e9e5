//! What an unknown value can look like.

use std::fmt::Write;

use crate::change::{Column, ColumnKind};

/// A regular expression over bytes, in which `.` is any byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shape(pub String);

const ANYTHING: &str = ".*";
/// These go around the bytes that [`Shape::anything_but`] leaves out. No other shape has the second.
const ANYTHING_BUT: [&str; 2] = ["[^", "]*?"];
/// Text within one level of a key.
const ANY_SEGMENT: &str = "[^:]*";
pub(super) const ANY_HEX: &str = "(?:[0-9a-f]{2})*";
const TIME: &str = r"[0-9]{2,3}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?";
const DATE: &str = "[0-9]{4}-[0-9]{2}-[0-9]{2}";

impl Shape {
    pub fn new(regex: impl Into<String>) -> Self {
        Self(regex.into())
    }

    pub fn anything() -> Self {
        Self::new(ANYTHING)
    }

    /// Any text that has none of these bytes.
    pub fn anything_but(absent: impl IntoIterator<Item = u8>) -> Self {
        let class = String::from_iter(absent.into_iter().map(|byte| format!(r"\x{byte:02x}")));
        if class.is_empty() { Self::anything() } else { Self(ANYTHING_BUT.join(&class)) }
    }

    /// The bytes that it leaves out, if it was made by [`Self::anything_but`].
    pub fn absent_bytes(&self) -> Vec<u8> {
        let [start, end] = ANYTHING_BUT;
        let class = self.0.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        class.and_then(|class| hex::decode(class.replace(r"\x", "")).ok()).unwrap_or_default()
    }

    pub fn integer() -> Self {
        Self::new("-?[0-9]+")
    }

    pub fn uuid() -> Self {
        Self::new("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
    }

    pub fn one_of<T: AsRef<[u8]>>(texts: impl IntoIterator<Item = T>) -> Self {
        let texts: Vec<_> = texts.into_iter().map(|text| escape(text.as_ref())).collect();
        Self(format!("(?:{})", texts.join("|")))
    }

    /// The names that a table pattern matches, in any case.
    pub fn wildcard(pattern: &str) -> Self {
        if !pattern.contains(char::is_alphanumeric) {
            return Self::anything();
        }
        let piece = |c: char| match c {
            '*' => ANY_SEGMENT.to_owned(),
            '?' => "[^:]{1,4}".to_owned(),
            c => escape(c.to_string().as_bytes()),
        };
        Self(format!("(?i:{})", pattern.chars().map(piece).collect::<String>()))
    }

    /// What a wildcard matches in the names of tables like the one in which it matched this text.
    pub fn like_capture(text: &str) -> Self {
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            Self::new("[0-9]+")
        } else if text.contains(':') {
            Self::anything()
        } else {
            Self::new(ANY_SEGMENT)
        }
    }

    /// Whatever the column's collation could take for this text, if that can be said.
    pub fn like(text: &[u8], column: &Column) -> Option<Self> {
        let piece = |&byte: &u8| match byte {
            // An accented or wide form, or a part of one that stands for several letters, as ß does.
            _ if column.loose_collation && byte.is_ascii_alphanumeric() => {
                format!(r"(?:(?i:{})|[^\x00-\x7f]{{1,6}})", char::from(byte))
            }
            _ => escape(&[byte]),
        };
        let is_plain = (text.is_ascii() || !column.loose_collation) && text.len() <= 64;
        is_plain.then(|| Self(String::from_iter(text.trim_ascii_end().iter().map(piece)) + r"(?:\x20|\s)*"))
    }

    pub fn of(kind: &ColumnKind) -> Self {
        match kind {
            ColumnKind::Integer => Self::integer(),
            ColumnKind::Decimal => Self::new(r"-?[0-9]+(?:\.[0-9]+)?"),
            ColumnKind::Float => Self::new(r"-?[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?"),
            ColumnKind::Date => Self::new(DATE),
            ColumnKind::DateTime => Self(format!("{DATE} {TIME}")),
            ColumnKind::Time => Self(format!("-?{TIME}")),
            ColumnKind::Uuid => Self::uuid(),
            // A value outside the list is stored as the empty label.
            ColumnKind::Labels(labels) => Self::one_of(labels.iter().map(String::as_str).chain([""])),
            ColumnKind::Bits | ColumnKind::Free => Self::anything(),
        }
    }

    pub fn or(self, other: &Self) -> Self {
        Self(format!("(?:{}|{})", self.0, other.0))
    }

    pub fn matches(&self, text: &str) -> bool {
        regex::bytes::Regex::new(&format!("(?s-u)^(?:{})$", self.0))
            .is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// Whether any text fits it, but for some punctuation at most.
    pub fn is_free(&self) -> bool {
        self.0.contains(ANYTHING) || self.0.contains(ANYTHING_BUT[1])
    }

    /// Whether any word fits it.
    pub fn takes_any_word(&self) -> bool {
        self.is_free() || self.0.contains("[^:]")
    }

    /// Whether it is any text, or the hex of any text.
    pub fn is_unbounded_text(&self) -> bool {
        self.is_free() || self.0.contains(ANY_HEX)
    }

    pub fn is_ascii(&self) -> bool {
        !["8", "9", "a", "b", "c", "d", "e", "f"].iter().any(|digit| self.0.contains(&format!(r"\x{digit}")))
    }
}

/// Text as a regular expression that matches only itself.
pub(super) fn escape(text: &[u8]) -> String {
    let mut regex = String::with_capacity(text.len());
    for &byte in text {
        if byte.is_ascii_alphanumeric() || byte == b':' || byte == b'_' {
            regex.push(char::from(byte));
        } else {
            let _ = write!(regex, r"\x{byte:02x}");
        }
    }
    regex
}

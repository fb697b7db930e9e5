//! The filter `replace:FROM=TO`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::filter_text::unescape;
use super::shape::{Shape, escape};

/// A value that would grow past this many bytes counts as unknown. Each `replace` can multiply its length.
const MAX_GROWN: usize = 1 << 20;
/// A longer expression gives way to one for any text.
const MAX_SHAPE: usize = 2048;

/// One token of a [`Shape`]. The group `byte` is set if the token matches one byte, rather than being syntax.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\(\?i?:|[()|*+?]|\{[0-9,]+\}|(?<byte>\\x..|\\.|\[[^\]]*\]|.)").expect("it is valid")
});

/// Replaces each occurrence of one text in a value with another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Replace {
    from: String,
    to: String,
}

impl FromStr for Replace {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (from, to) = argument.split_once('=').filter(|(from, _)| !from.is_empty()).ok_or(
            "`replace` needs the text to find, `=`, and the text to put in its place, as in `replace:-=_`; \
             to find a `=`, write `\\x3d`",
        )?;
        Ok(Self { from: unescape(from), to: unescape(to) })
    }
}

impl Replace {
    /// Appends the result. `None` if it is too long.
    pub fn apply(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (mut rest, most) = (value, out.len() + value.len().max(MAX_GROWN));
        while let Some(at) = rest.windows(self.from.len()).position(|text| text == self.from.as_bytes()) {
            out.extend_from_slice(&rest[..at]);
            out.extend_from_slice(self.to.as_bytes());
            rest = &rest[at + self.from.len()..];
            if out.len() > most {
                return None;
            }
        }
        out.extend_from_slice(rest);
        Some(())
    }

    /// Whether it finds no letter, so that it does the same to every spelling of a value.
    pub fn keeps_letters(&self) -> bool {
        !self.from.contains(char::is_alphabetic)
    }

    /// How many times as long a value can become, at most.
    pub fn growth(&self) -> usize {
        self.to.len().max(1)
    }

    /// What the output can look like, given what the input can.
    pub fn shape(&self, input: &Shape) -> Shape {
        if input.is_free() {
            let absent = input.absent_bytes().into_iter().chain(self.lone_punctuation());
            return Shape::anything_but(absent.filter(|byte| !self.to.as_bytes().contains(byte)));
        }
        let token = |token: &Captures| match token.name("byte") {
            Some(byte) => self.in_place_of(byte.as_str()),
            None => token[0].to_owned(),
        };
        let regex = TOKEN.replace_all(&input.0, token);
        if regex.len() > MAX_SHAPE { Shape::anything() } else { Shape::new(regex) }
    }

    /// The byte to find, if it is just one, and one that no change of case can give or take.
    fn lone_punctuation(&self) -> Option<u8> {
        match *self.from.as_bytes() {
            [byte] if byte.is_ascii_punctuation() || byte == b' ' => Some(byte),
            _ => None,
        }
    }

    /// What can become of the byte that this token of a shape matches.
    fn in_place_of(&self, token: &str) -> String {
        let (from, to) = (self.from.as_bytes(), escape(self.to.as_bytes()));
        let is_sure = self.lone_punctuation().is_some()
            && [&self.from, &escape(from), &format!(r"\{}", self.from)].iter().any(|form| *form == token);
        // The token may be within a group that ignores case.
        let is_possible =
            regex::bytes::Regex::new(&format!("(?si-u){token}")).map_or(true, |byte| byte.is_match(from));
        match from.len() {
            _ if is_sure => format!("(?:{to})"),
            _ if !is_possible => token.to_owned(),
            1 => format!("(?:{token}|{to})"),
            // One byte of a longer text gives way to the new text, and the others to nothing.
            _ => format!("(?:{token}|{to}|)"),
        }
    }
}

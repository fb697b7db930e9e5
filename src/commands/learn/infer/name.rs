//! An entry's name as text, with a placeholder for each value that is plain to see. It does no I/O.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::commands::families::FIELD_SEPARATOR;
use crate::commands::families::words::looks_secret;
use crate::commands::learn::record::event::Entry;
use crate::rules::key_text;
use crate::targets::Codec;

/// Stands for text that a query has as a literal.
pub const LITERAL: char = '\u{1}';
/// Stands for a hexadecimal digest.
pub const DIGEST: char = '\u{2}';
/// Stands for a UUID, a random token or an address.
pub const TOKEN: char = '\u{3}';
/// Stands for bytes that are no text, or for a field that is a whole serialized query.
pub const OPAQUE: char = '\u{4}';

const MAX_FIELD_BYTES: usize = 128;

/// An address, or a run that is long enough to have a digest or a token in it.
static RUN: LazyLock<Regex> = LazyLock::new(|| regex("[a-zA-Z0-9.+-]+@[a-zA-Z0-9.-]+|[a-zA-Z0-9_-]{12,}"));
static UUID_OR_DIGEST: LazyLock<Regex> =
    LazyLock::new(|| regex("[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[a-zA-Z0-9]{16,}"));
static LEADING_WORDS: LazyLock<Regex> = LazyLock::new(|| regex("^(?:(?:[a-z]{2,}|[A-Z]{2,}|[0-9]+)[_-]+)*"));

fn regex(source: &str) -> Regex {
    Regex::new(source).expect("it is valid")
}

/// How the text of an entry's key and field becomes its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Encoding {
    pub db: u32,
    pub is_key_java: bool,
    pub field: Option<FieldEncoding>,
}

/// How the field of a hash is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FieldEncoding {
    Plain,
    Java,
    /// By another of Redisson's codecs.
    Redisson,
}

/// The key of an entry and then its field, each without what a serializer adds.
pub struct Name {
    pub encoding: Encoding,
    pub bytes: Vec<u8>,
    /// Where the field starts, after one separator.
    field_start: Option<usize>,
}

/// A name in which each value is one placeholder.
#[derive(Default)]
pub struct Masked {
    pub text: String,
    /// What the placeholders stand for, in order.
    pub values: Vec<Box<[u8]>>,
}

impl Name {
    pub fn of(entry: &Entry) -> Self {
        let mut bytes = key_text(&entry.key).to_vec();
        let mut encoding = Encoding { db: entry.db, is_key_java: bytes.len() < entry.key.len(), field: None };
        let field_start = entry.field.as_ref().map(|field| {
            let (field_encoding, text) = match Codec::recognise(field) {
                Some((Codec::Java, text)) => (FieldEncoding::Java, text),
                // A plain number is JSON too.
                Some((_, text)) if *text != **field => (FieldEncoding::Redisson, text),
                _ => (FieldEncoding::Plain, field.to_vec()),
            };
            encoding.field = Some(field_encoding);
            bytes.push(FIELD_SEPARATOR as u8);
            bytes.extend(&text);
            bytes.len() - text.len()
        });
        Self { encoding, bytes, field_start }
    }

    /// The end of the part in which a literal may be looked for.
    pub fn searchable_end(&self) -> usize {
        self.field_start
            .filter(|start| self.bytes.len() - start > MAX_FIELD_BYTES)
            .map_or(self.bytes.len(), |start| start - 1)
    }

    /// `literals` are the places of values that queries have, in order.
    pub fn mask(&self, literals: &[Range<usize>]) -> Masked {
        let mut masked = Masked::default();
        let key = 0..self.field_start.map_or(self.bytes.len(), |start| start - 1);
        masked.add_part(&self.bytes, key, literals);
        if let Some(start) = self.field_start {
            masked.text.push(FIELD_SEPARATOR);
            let field = &self.bytes[start..];
            if field.len() > MAX_FIELD_BYTES
                || literals.iter().all(|own| own.start < start) && text_length(field) < field.len()
            {
                masked.add_value(OPAQUE, field);
            } else {
                masked.add_part(&self.bytes, start..self.bytes.len(), literals);
            }
        }
        masked
    }
}

impl Masked {
    fn add_part(&mut self, name: &[u8], part: Range<usize>, literals: &[Range<usize>]) {
        let mut at = part.start;
        for literal in
            literals.iter().filter(|literal| part.start <= literal.start && literal.end <= part.end)
        {
            self.add_text(&name[at..literal.start]);
            self.add_value(LITERAL, &name[literal.clone()]);
            at = literal.end;
        }
        self.add_text(&name[at..part.end]);
    }

    fn add_text(&mut self, bytes: &[u8]) {
        let length = text_length(bytes);
        // Binary data may begin with what looks like text, so it is taken to start after a separator.
        let end = match bytes[..length].iter().rposition(|byte| b":|/_.".contains(byte)) {
            Some(separator) if length < bytes.len() => separator + 1,
            _ => length,
        };
        let mut at = 0;
        for (placeholder, span) in RUN.find_iter(&bytes[..end]).flat_map(|run| values_in(bytes, run.range()))
        {
            self.text += &String::from_utf8_lossy(&bytes[at..span.start]);
            self.add_value(placeholder, &bytes[span.clone()]);
            at = span.end;
        }
        self.text += &String::from_utf8_lossy(&bytes[at..end]);
        if end < bytes.len() {
            self.add_value(OPAQUE, &bytes[end..]);
        }
    }

    fn add_value(&mut self, placeholder: char, value: &[u8]) {
        self.text.push(placeholder);
        self.values.push(value.into());
    }
}

/// The digests and tokens in a run of the name, each with its placeholder.
fn values_in(name: &[u8], run: Range<usize>) -> Vec<(char, Range<usize>)> {
    let text = &name[run.clone()];
    let is_digest =
        |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit) && !text.iter().all(u8::is_ascii_digit);
    let exact = UUID_OR_DIGEST.find_iter(text).filter_map(|found| {
        let placeholder = if found.as_bytes().contains(&b'-') {
            Some(TOKEN)
        } else {
            is_digest(found.as_bytes()).then_some(DIGEST)
        };
        Some((placeholder?, run.start + found.start()..run.start + found.end()))
    });
    let exact = Vec::from_iter(exact);
    let start = LEADING_WORDS.find(text).map_or(0, |words| words.end());
    match () {
        () if text.contains(&b'@') => vec![(TOKEN, run)],
        () if exact.is_empty() && looks_random(&String::from_utf8_lossy(&text[start..])) => {
            vec![(TOKEN, run.start + start..run.end)]
        }
        () => exact,
    }
}

/// A name such as `userByIdAndType` changes case as often as a token does, but has few capitals and no digit.
fn looks_random(text: &str) -> bool {
    const LONGER_THAN_A_NAME: usize = 24;
    let pairs = || text.as_bytes().windows(2);
    let digits_in_words =
        pairs().filter(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic()).count();
    let has_both_cases = text.contains(|c: char| c.is_ascii_lowercase());
    let is_often_capital =
        has_both_cases && text.bytes().filter(u8::is_ascii_uppercase).count() * 3 > text.len();
    looks_secret(&text.replace(['_', '-'], "")) && (digits_in_words > 1 || is_often_capital)
        || text.len() >= LONGER_THAN_A_NAME && digits_in_words > 1
}

/// How many bytes at the start are printable text.
fn text_length(bytes: &[u8]) -> usize {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    text.find(char::is_control).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(key: &[u8], field: Option<&[u8]>) -> String {
        let entry = Entry { db: 0, key: key.into(), field: field.map(Into::into) };
        let text = Name::of(&entry).mask(&[]).text;
        text.replace(DIGEST, "D").replace(TOKEN, "T").replace(OPAQUE, "O").replace(FIELD_SEPARATOR, " ")
    }

    #[test]
    fn secrets_and_bytes_are_masked_and_names_are_not() {
        assert_eq!(masked(b"q:0cc175b9c0f1b6a831c399e269772661:1700000000123", None), "q:D:1700000000123");
        assert_eq!(masked(b"sess_Zk3vQ9xT7bLm2Rw8:ada.l@example.org", None), "sess_T:T");
        assert_eq!(masked(b"userByIdAndType::7", None), "userByIdAndType::7");
        assert_eq!(masked(b"reset:o4H_RNiQD2AVUkik8e8MQcJ_YbLsy1gK", None), "reset:T");
        assert_eq!(masked(b"u:A\xff\0:", None), "u:O");
        assert_eq!(masked(b"\xac\xed\0\x05t\0\x06prices", Some(b"\x09\x0e")), "prices 7");
        assert_eq!(masked(b"region", Some(b"\x01\0org.hibernate")), "region O");
    }
}

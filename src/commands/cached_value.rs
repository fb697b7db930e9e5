//! A cached value, decoded far enough to search it for a row's values. It does no I/O.
//!
//! No format is parsed. JSON, PHP's `serialize`, pickle, MessagePack and Java's serialization all store text
//! as it is, and the names of fields beside it, so one search serves them all.

use std::io::Read;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use unstale_client::cache::Entry;

/// How much of a value is read, and how much of it is decompressed.
pub const MAX_BYTES: usize = 16 << 10;
/// Cache libraries put a few bytes of their own before a compressed value.
const MAX_HEADER_BYTES: usize = 32;

static JSON_ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+"#).expect("it is valid"));
/// What follows a field's name if its value is a number in digits: in JSON, in PHP's form, or behind the few
/// bytes that announce a string in a binary format.
static WRITTEN_NUMBER: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let separators = r#""\s*:\s*"?|";[id]:|";s:\d+:"|\x94\x8c.|[\xa1-\xbf]"#;
    regex::bytes::Regex::new(&format!(r"(?s-u)^(?:{separators})(-?\d+(?:\.\d+)?)")).expect("it is valid")
});

/// What one key, or one field of a hash, holds. It is never shown.
pub struct CachedValue {
    bytes: Vec<u8>,
    /// The bytes as text, without JSON's escapes.
    pub text: String,
    /// Whether bytes of the format may touch the text that it stores, as lengths and opcodes do.
    pub is_binary: bool,
    /// For a hash, the fields that hold a whole number. `None` for a string.
    pub counter_fields: Option<Vec<String>>,
}

impl CachedValue {
    pub fn of_string(stored: Vec<u8>) -> Self {
        let bytes = payload(stored);
        let text = unescape(&String::from_utf8_lossy(&bytes));
        let is_binary =
            text.contains(|c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace());
        Self { bytes, text, is_binary, counter_fields: None }
    }

    pub fn of_hash(fields: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        let (mut bytes, mut counters) = (Vec::new(), Vec::new());
        for (name, value) in fields {
            if whole_number(&value).is_some() {
                counters.push(String::from_utf8_lossy(&name).into_owned());
            }
            if bytes.len() < MAX_BYTES {
                bytes.extend([b"\"", &name[..], b"\":\"", &payload(value), b"\","].concat());
            }
        }
        bytes.truncate(MAX_BYTES);
        Self { counter_fields: Some(counters), ..Self::of_string(bytes) }
    }

    /// The value as a number, if that is all it is.
    pub fn as_number(&self) -> Option<&str> {
        let text = self.text.trim().trim_start_matches("i:").trim_end_matches(';');
        text.parse::<f64>().is_ok_and(f64::is_finite).then_some(text)
    }

    pub fn is_java(&self) -> bool {
        self.bytes.starts_with(b"\xac\xed")
    }

    pub fn is_markup(&self) -> bool {
        self.text.trim_start().starts_with('<')
    }

    /// The numbers that directly follow a field of this name.
    pub fn numbers_named(&self, name: &str) -> Vec<f64> {
        let windows = self.bytes.windows(name.len().max(1)).enumerate();
        let starts = windows.filter(|(_, window)| window.eq_ignore_ascii_case(name.as_bytes()));
        starts.flat_map(|(start, _)| self.numbers_at(&self.bytes[start + name.len()..])).collect()
    }

    /// Like [`Self::numbers_named`], but only for a text format's field of exactly this name.
    pub fn numbers_in_field(&self, name: &str) -> Vec<f64> {
        if self.is_binary { Vec::new() } else { self.numbers_named(&format!("\"{name}")) }
    }

    fn numbers_at(&self, rest: &[u8]) -> Vec<f64> {
        let written = WRITTEN_NUMBER.captures(rest);
        let mut numbers =
            Vec::from_iter(written.and_then(|found| str::from_utf8(&found[1]).ok()?.parse::<f64>().ok()));
        if self.is_binary {
            numbers.extend(pickled_number(rest).or_else(|| message_pack_number(rest)));
        }
        numbers
    }
}

pub fn whole_number(value: &[u8]) -> Option<i64> {
    str::from_utf8(value).ok()?.parse().ok()
}

/// Undoes JSON's escapes twice, since documents are often stored as strings in other documents.
pub fn unescape(text: &str) -> String {
    let decode = |escapes: &Captures| {
        serde_json::from_str::<String>(&format!("\"{}\"", &escapes[0])).unwrap_or_else(|_| escapes[0].into())
    };
    JSON_ESCAPES.replace_all(&JSON_ESCAPES.replace_all(text, decode), decode).into_owned()
}

/// The value without the reader library's header, and decompressed.
fn payload(stored: Vec<u8>) -> Vec<u8> {
    let value = Entry::parse(stored).and_then(|entry| entry.found?).unwrap_or_default();
    let mut starts = 0..value.len().min(MAX_HEADER_BYTES);
    starts.find_map(|start| decompress(&value[start..])).unwrap_or_else(|| value.to_vec())
}

fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    let decoder: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, 0x08, ..] => Box::new(flate2::read::GzDecoder::new(bytes)),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Box::new(flate2::read::ZlibDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(bytes).ok()?),
        _ => return None,
    };
    let mut plain = Vec::new();
    // Only the start of a long value was read, so an error at its end is expected.
    let _ = decoder.take(MAX_BYTES as u64).read_to_end(&mut plain);
    (!plain.is_empty()).then_some(plain)
}

/// Pickle memoizes a field's name before it writes the value.
fn pickled_number(rest: &[u8]) -> Option<f64> {
    let ([0x94, rest @ ..] | [b'q', _, rest @ ..]) = rest else { return None };
    match rest.split_first()? {
        (b'K', number) => number.first().map(|&byte| byte.into()),
        (b'M', number) => Some(u16::from_le_bytes(*number.first_chunk()?).into()),
        (b'J', number) => Some(i32::from_le_bytes(*number.first_chunk()?).into()),
        (b'G', number) => Some(f64::from_be_bytes(*number.first_chunk()?)),
        _ => None,
    }
}

fn message_pack_number(rest: &[u8]) -> Option<f64> {
    match rest.split_first()? {
        (&small @ 0..0x80, _) => Some(small.into()),
        (0xcc, number) => number.first().map(|&byte| byte.into()),
        (0xcd, number) => Some(u16::from_be_bytes(*number.first_chunk()?).into()),
        (0xce, number) => Some(u32::from_be_bytes(*number.first_chunk()?).into()),
        (0xcb, number) => Some(f64::from_be_bytes(*number.first_chunk()?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_number_is_found_behind_its_name_in_each_format() {
        for stored in [
            &br#"{"total": 300.0}"#[..],
            br#"{"Total":"300"}"#,
            br#"a:1:{s:5:"total";i:300;}"#,
            br#"a:1:{s:5:"total";s:6:"300.00";}"#,
            b"\x80\x04}\x94\x8c\x05total\x94M\x2c\x01s.",
            b"\x81\xa5total\xcd\x01\x2c",
        ] {
            let numbers = CachedValue::of_string(stored.to_vec()).numbers_named("total");
            assert_eq!(numbers, [300.0], "{}", stored.escape_ascii());
        }
    }

    #[test]
    fn a_compressed_value_is_read_up_to_the_limit_even_if_it_is_cut_off() {
        let mut encoder = flate2::write::ZlibEncoder::new(b"\x01".to_vec(), flate2::Compression::default());
        encoder.write_all("Kettle ".repeat(100_000).as_bytes()).unwrap();
        let stored = encoder.finish().unwrap();
        assert_eq!(CachedValue::of_string(stored.clone()).text.len(), MAX_BYTES);
        assert!(CachedValue::of_string(stored[..40].to_vec()).text.starts_with("Kettle Kettle"));
    }
}

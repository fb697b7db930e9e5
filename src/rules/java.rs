//! A `String` as Java serializes it, which is the key that an unconfigured `RedisTemplate` writes.

use std::borrow::Cow;

/// The stream's magic number and version.
pub(super) const STREAM_HEADER: [u8; 4] = [0xAC, 0xED, 0x00, 0x05];
const SHORT_STRING: u8 = 0x74;
const LONG_STRING: u8 = 0x7C;

/// Matches the tag and the length that stand between the header and the text.
pub(super) const LENGTH_REGEX: &str = r"(?:\x74.{2}|\x7c.{8})";

pub(super) fn serialize(text: &[u8]) -> Vec<u8> {
    let text = modified_utf8(text);
    let mut key = STREAM_HEADER.to_vec();
    if let Ok(length) = u16::try_from(text.len()) {
        key.push(SHORT_STRING);
        key.extend(length.to_be_bytes());
    } else {
        key.push(LONG_STRING);
        key.extend((text.len() as u64).to_be_bytes());
    }
    key.extend(text);
    key
}

/// The text of a key that [`serialize`] could have made, if its modified UTF-8 is plain UTF-8 too.
pub fn deserialize(key: &[u8]) -> Option<&str> {
    let (length, text) =
        key.strip_prefix(&STREAM_HEADER)?.strip_prefix(&[SHORT_STRING])?.split_first_chunk()?;
    str::from_utf8(text).ok().filter(|text| text.len() == usize::from(u16::from_be_bytes(*length)))
}

/// The text of a serialized string, in Java's form of UTF-8. Any other key is returned as it is.
pub fn without_header(key: &[u8]) -> &[u8] {
    match key.strip_prefix(&STREAM_HEADER) {
        Some([SHORT_STRING, _, _, text @ ..] | [LONG_STRING, _, _, _, _, _, _, _, _, text @ ..]) => text,
        _ => key,
    }
}

/// UTF-8 over UTF-16 code units, with NUL in two bytes.
pub(super) fn modified_utf8(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for unit in String::from_utf8_lossy(text).encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
        match unit {
            1..0x80 => out.push(unit as u8),
            0 | 0x80..0x800 => out.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
            _ => out.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    out
}

/// The text of any key that [`serialize`] could have made, as plain UTF-8.
pub(super) fn plain_text(key: &[u8]) -> Option<Cow<'_, [u8]>> {
    let text = Some(without_header(key)).filter(|text| text.len() < key.len())?;
    if str::from_utf8(text).is_ok() {
        return Some(text.into());
    }
    let unit = |bytes: &[u8]| {
        let first = bytes[0] & if bytes.len() == 1 { 0x7F } else { 0x3F >> (bytes.len() - 1).min(5) };
        bytes[1..].iter().fold(u16::from(first), |unit, tail| unit << 6 | u16::from(tail & 0x3F))
    };
    let units = Vec::from_iter(text.chunk_by(|_, next| next & 0xC0 == 0x80).map(unit));
    Some(String::from_utf16(&units).ok()?.into_bytes().into())
}

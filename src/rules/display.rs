//! Keys as people read them.

use std::fmt::Write;

use super::java;
use crate::change::Outline;

/// The outline's text, with a `*` for each hole.
pub fn sketch(outline: &Outline) -> Vec<u8> {
    let (mut text, rest) = match outline.rest.strip_prefix(java::LENGTH_REGEX) {
        Some(rest) => (Vec::new(), rest),
        None => (outline.prefix.clone(), outline.rest.as_str()),
    };
    let (mut bytes, mut depth, mut is_in_hole) = (rest.bytes(), 0, false);
    while let Some(byte) = bytes.next() {
        depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        // What `shape::escape` writes is text, unless it is within a group or a class.
        let literal = match byte {
            b'\\' if bytes.next() == Some(b'x') => {
                hex::decode(Vec::from_iter(bytes.by_ref().take(2))).ok().and_then(|mut one| one.pop())
            }
            _ => (byte.is_ascii_alphanumeric() || b":_".contains(&byte)).then_some(byte),
        };
        let literal = literal.filter(|_| depth == 0);
        text.extend(literal.or((!is_in_hole).then_some(b'*')));
        is_in_hole = literal.is_none();
    }
    text
}

/// Safe for a terminal: all that is not printable is escaped. A serialized Java string shows as its text.
pub fn readable(key: &[u8]) -> String {
    if let Some(text) = java::deserialize(key) {
        return format!("{} (Java)", readable(text.as_bytes()));
    }
    let mut text = String::new();
    for chunk in key.utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '"' | '\'') { text.push(c) } else { text.extend(c.escape_debug()) }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

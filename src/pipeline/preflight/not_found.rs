//! Recognizes the values that applications cache for a row that does not exist.

use unstale_client::cache::Entry;

/// Markers that applications write as text, in lower case.
const WORDS: [&str; 10] =
    ["", "null", "nil", "none", "undefined", "notfound", "not_found", "not found", "not-found", "*"];
/// May stand around a word, as in `"null"`, `<nil>` and `__none__`.
const DECORATION: [char; 4] = ['"', '<', '>', '_'];

/// Null as serializers write it.
const SERIALIZED_NULLS: [&[u8]; 8] = [
    b"N;",                 // PHP
    b"a:2:{i:0;N;i:1;N;}", // Yii, with no dependency
    b"\0\0\0\x02\0",       // igbinary
    b"N.",                 // pickle, protocols 0 and 1
    b"\xC0",               // MessagePack
    b"\x04\x080",          // Ruby's Marshal
    b"\0\x04\x08[\0",      // Rails 7.0, with no expiry
    b"\xAC\xED\0\x05p",    // Java
];

/// The classes whose one instance stands for null.
const NULL_CLASSES: [&[u8]; 2] =
    [b"org.springframework.cache.support.NullValue", b"org.redisson.spring.cache.NullValue"];
/// The most that a serializer adds to such a class's name. A longer value only contains a null.
const MAX_CLASS_OVERHEAD: usize = 32;

/// Whether a Redis string says "there is no such row", or holds no value yet.
pub fn is_not_found(stored: Vec<u8>) -> bool {
    Entry::parse(stored).is_some_and(|entry| entry.found.flatten().is_none_or(|value| is_null(&value)))
}

fn is_null(value: &[u8]) -> bool {
    match value {
        // Pickle, from protocol 2 on.
        [0x80, _, b'N', b'.'] => true,
        // Flask-Caching marks what it has pickled.
        [b'!', 0x80, _, b'N', b'.'] => true,
        // Rails 7.0 stores an array of the value and its expiry.
        [0, 4, 8, b'[', _, b'0', ..] => true,
        // Rails 7.1 puts a type, an expiry and a version's length before the value.
        [0, 0x11, rest @ ..] => rest.get(13..).is_some_and(|value| SERIALIZED_NULLS.contains(&value)),
        // A serialized Java string.
        [0xAC, 0xED, 0, 5, b't', _, _, text @ ..] => is_word(text),
        _ => SERIALIZED_NULLS.contains(&value) || is_word(value) || is_null_class(value),
    }
}

fn is_word(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| {
        let text = text.trim_matches(DECORATION);
        WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
    })
}

fn is_null_class(value: &[u8]) -> bool {
    NULL_CLASSES.iter().any(|class| {
        value.len() <= class.len() + MAX_CLASS_OVERHEAD
            && value.windows(class.len()).any(|part| part == *class)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nulls_of_common_frameworks_are_not_founds() {
        let nulls: [&[u8]; 12] = [
            b"",
            b"NULL",
            b"\"null\"",
            b"<nil>",
            b"N;",
            b"\x80\x05N.",
            b"!\x80\x04N.",
            b"\xC0",
            b"\0\x11\x01\0\0\0\0\0\0\xF0\xBF\xFF\xFF\xFF\xFF\x04\x080",
            b"\xAC\xED\0\x05t\0\0",
            b"\xAC\xED\0\x05sr\0+org.springframework.cache.support.NullValue\0\0\0\0\0\0\0\x01\x02\0\0xp",
            br#"{"@class":"org.springframework.cache.support.NullValue"}"#,
        ];
        for value in nulls {
            assert!(is_not_found(value.to_vec()), "{}", value.escape_ascii());
        }
    }

    #[test]
    fn sessions_locks_and_counters_are_not() {
        let others: [&[u8]; 8] = [
            b"0",
            b"1",
            b"{}",
            b"nullable",
            b"\x80\x04K\x01.",
            b"\0\x11",
            b"\xAC\xED\0\x05t\0\x03bob",
            br#"{"user":7,"token":"ab12","cart":{"@class":"org.springframework.cache.support.NullValue"}}"#,
        ];
        for value in others {
            assert!(!is_not_found(value.to_vec()), "{}", value.escape_ascii());
        }
    }
}

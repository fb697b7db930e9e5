//! The codecs with which Redisson turns a map's key or a filter's item into bytes.

use std::fmt::Write;

use super::kryo;
use crate::change::{OptionDescription, TargetKind};
use crate::rules::Target;
use crate::rules::java::{self, Object, parse_number};

pub const CODEC: OptionDescription =
    OptionDescription { setting: "codec", choices: &["kryo", "json", "java", "string"], required: None };
pub const TYPE: OptionDescription =
    OptionDescription { setting: "type", choices: &["long", "integer", "string"], required: None };

const JSON_LONG: &str = "[\"java.lang.Long\",";

/// One of Redisson's codecs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// `Kryo5Codec`, the default.
    Kryo,
    /// `JsonJacksonCodec`.
    Json,
    /// `SerializationCodec`.
    Java,
    /// `StringCodec`, `LongCodec` and `IntegerCodec`.
    Plain,
}

impl Codec {
    /// In the order of the choices of [`CODEC`].
    const ALL: [Self; 4] = [Self::Kryo, Self::Json, Self::Java, Self::Plain];

    /// The target's `codec`, or all of them if it names none.
    pub(super) fn all_of(kind: TargetKind) -> impl Iterator<Item = Self> + Clone {
        let given = kind.option(&CODEC);
        let named = CODEC.choices.iter().zip(Self::ALL);
        named.filter(move |(name, _)| given.is_none_or(|given| given == **name)).map(|(_, codec)| codec)
    }

    pub fn encode(self, object: Object) -> Vec<u8> {
        match (self, object) {
            (Self::Kryo, _) => kryo::encode(object),
            (Self::Java, _) => object.serialize(),
            (Self::Json, Object::Long(long)) => format!("{JSON_LONG}{long}]").into(),
            (Self::Json, Object::String(text)) => json_string(text).into(),
            (Self::Plain, Object::String(text)) => text.into(),
            (Self::Plain, Object::Long(long)) => long.to_string().into(),
            (Self::Json | Self::Plain, Object::Integer(integer)) => integer.to_string().into(),
        }
    }

    /// The text that the target's template must give for this codec to write these bytes.
    pub fn decode(self, kind: TargetKind, bytes: &[u8]) -> Option<Vec<u8>> {
        let text = self.guess_text(bytes)?;
        objects(kind, &text).into_iter().any(|object| self.encode(object) == bytes).then_some(text)
    }

    /// The first codec that writes these bytes for some string or number, with its text.
    pub fn recognise(bytes: &[u8]) -> Option<(Self, Vec<u8>)> {
        Self::ALL.into_iter().find_map(|codec| {
            let text = codec.guess_text(bytes)?;
            let is_written = Object::all_printing_as(&text).any(|object| codec.encode(object) == bytes);
            is_written.then_some((codec, text))
        })
    }

    fn guess_text(self, bytes: &[u8]) -> Option<Vec<u8>> {
        Some(match self {
            Self::Kryo => kryo::guess_text(bytes)?,
            Self::Json => match bytes.strip_prefix(JSON_LONG.as_bytes()) {
                Some(rest) => rest.strip_suffix(b"]")?.into(),
                None => serde_json::from_slice::<String>(bytes).map_or_else(|_| bytes.into(), String::into),
            },
            Self::Java => match java::deserialize_number(bytes) {
                Some(number) => number.to_string().into(),
                None => java::read_chars(java::without_header(bytes)).into(),
            },
            Self::Plain => bytes.into(),
        })
    }
}

/// The object of the target's `type` for a template's text, or those of every type if it names none. A text
/// that is no number of that type gives none, since the application can't have used it either.
pub fn objects(kind: TargetKind, text: &[u8]) -> Vec<Object<'_>> {
    match kind.option(&TYPE) {
        None => Object::all_printing_as(text).collect(),
        Some("long") => Vec::from_iter(parse_number(text).map(Object::Long)),
        Some("integer") => Vec::from_iter(parse_number(text).map(Object::Integer)),
        Some(_) => vec![Object::String(text)],
    }
}

/// Refuses a template that never gives a number, if the target's `type` is one.
pub fn validate(target: &Target) -> Result<(), String> {
    let (Some(part), Some(number @ ("long" | "integer"))) = (&target.part, target.kind.option(&TYPE)) else {
        return Ok(());
    };
    if part.literals().flat_map(str::bytes).all(|byte| byte.is_ascii_digit() || byte == b'-') {
        return Ok(());
    }
    Err(format!("{part} is text, so it is never a `{number}`; write type = \"string\""))
}

/// As Jackson writes it, which escapes each half of a surrogate pair, and in upper case.
fn json_string(text: &[u8]) -> String {
    let mut json = String::from('"');
    for unit in String::from_utf8_lossy(text).encode_utf16() {
        match char::from_u32(unit.into()) {
            Some(c @ ('"' | '\\' | '\n' | '\r' | '\t')) => json.extend(c.escape_default()),
            Some('\u{8}') => json += "\\b",
            Some('\u{c}') => json += "\\f",
            Some(c @ ' '..) => json.push(c),
            _ => _ = write!(json, "\\u{unit:04X}"),
        }
    }
    json + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::targets::named;

    fn texts() -> impl Strategy<Value = String> {
        let number =
            (any::<i64>(), 0..64_u32).prop_map(|(number, shift): (i64, u32)| (number >> shift).to_string());
        prop_oneof![number, "(?s).{0,80}", "[\\x00-\\x7f]{0,70}"]
    }

    proptest! {
        #[test]
        fn a_sweep_reads_whatever_a_delete_writes(text in texts()) {
            let kind = named("redisson_map").unwrap();
            for codec in Codec::ALL {
                for object in objects(kind, text.as_bytes()) {
                    let decoded = codec.decode(kind, &codec.encode(object));
                    prop_assert_eq!(decoded.as_deref(), Some(text.as_bytes()), "{:?} {:?}", codec, object);
                }
            }
        }

        #[test]
        fn other_bytes_are_never_misread(class in 0..10_u8, rest in any::<Vec<u8>>(), length in 0..12_usize) {
            let (kind, bytes) = (named("redisson_map").unwrap(), [&[class], &rest[..length.min(rest.len())]].concat());
            prop_assert_eq!(Codec::Java.decode(kind, &bytes), None);
            prop_assert!(Codec::Kryo.decode(kind, &bytes).is_none() || [2, 3, 9].contains(&class));
        }
    }
}

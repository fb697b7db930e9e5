//! Strings and numbers as Java serializes them, which is what an unconfigured `RedisTemplate` writes.

use std::borrow::Cow;

/// The stream's magic number and version.
pub const STREAM_HEADER: [u8; 4] = [0xAC, 0xED, 0x00, 0x05];
const NULL: u8 = 0x70;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const SHORT_STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const END_OF_ANNOTATIONS: u8 = 0x78;
const LONG_STRING: u8 = 0x7C;
const SERIALIZABLE: u8 = 0x02;

/// Matches the tag and the length that stand between the header and the text.
pub(super) const LENGTH_REGEX: &str = r"(?:\x74.{2}|\x7c.{8})";

/// A `String`, as a stream of its own.
pub fn serialize(text: &[u8]) -> Vec<u8> {
    let mut stream = Stream::default();
    stream.string(text);
    stream.0
}

/// One of the Java objects that applications use as keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object<'a> {
    Long(i64),
    Integer(i32),
    String(&'a [u8]),
}

impl<'a> Object<'a> {
    /// The objects that print as this text: a `String`, and perhaps a `Long` and an `Integer`.
    pub fn all_printing_as(text: &'a [u8]) -> impl Iterator<Item = Self> {
        let long =
            parse_number::<i64>(text).filter(|&long| itoa::Buffer::new().format(long).as_bytes() == text);
        let integer = long.and_then(|long| long.try_into().ok());
        [Some(Self::String(text)), long.map(Self::Long), integer.map(Self::Integer)].into_iter().flatten()
    }

    /// As a stream of its own.
    pub fn serialize(self) -> Vec<u8> {
        let mut stream = Stream::default();
        stream.object(self);
        stream.0
    }
}

pub fn parse_number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The value of a serialized `Long` or `Integer`.
pub fn deserialize_number(bytes: &[u8]) -> Option<i64> {
    let long =
        i64::from_be_bytes(*bytes.last_chunk().filter(|_| bytes.get(STREAM_HEADER.len()) == Some(&OBJECT))?);
    [(Object::Long(long), long), (Object::Integer(long as i32), i64::from(long as i32))]
        .into_iter()
        .find_map(|(object, value)| (object.serialize() == bytes).then_some(value))
}

/// A serializable class, as a stream describes it.
pub struct Class {
    pub name: &'static str,
    pub serial_version: i64,
    /// Each field's type signature and name, in the order in which their values are written.
    pub fields: &'static [(&'static str, &'static str)],
    pub parent: Option<&'static Class>,
}

const NUMBER: Class =
    Class { name: "java.lang.Number", serial_version: -8742448824652078965, fields: &[], parent: None };
const LONG: Class = Class {
    name: "java.lang.Long",
    serial_version: 4290774380558885855,
    fields: &[("J", "value")],
    parent: Some(&NUMBER),
};
const INTEGER: Class = Class {
    name: "java.lang.Integer",
    serial_version: 1360826667806852920,
    fields: &[("I", "value")],
    parent: Some(&NUMBER),
};
const OBJECT_ARRAY: Class =
    Class { name: "[Ljava.lang.Object;", serial_version: -8012369246846506644, fields: &[], parent: None };

/// Writes what an `ObjectInputStream` reads. It describes a class anew each time, which the format allows.
pub struct Stream(pub Vec<u8>);

impl Default for Stream {
    fn default() -> Self {
        Self(STREAM_HEADER.into())
    }
}

impl Stream {
    /// Begins an object. The values of its fields must follow.
    pub fn begin(&mut self, class: &Class) -> &mut Self {
        self.bytes(&[OBJECT]).class(class)
    }

    pub fn object(&mut self, object: Object) -> &mut Self {
        match object {
            Object::Long(long) => self.begin(&LONG).bytes(&long.to_be_bytes()),
            Object::Integer(integer) => self.begin(&INTEGER).int(integer),
            Object::String(text) => self.string(text),
        }
    }

    pub fn array(&mut self, objects: &[Object]) -> &mut Self {
        self.bytes(&[ARRAY]).class(&OBJECT_ARRAY).int(objects.len() as i32);
        objects.iter().fold(self, |stream, &object| stream.object(object))
    }

    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        let text = modified_utf8(text);
        match u16::try_from(text.len()) {
            Ok(length) => self.bytes(&[SHORT_STRING]).bytes(&length.to_be_bytes()),
            Err(_) => self.bytes(&[LONG_STRING]).bytes(&(text.len() as u64).to_be_bytes()),
        }
        .bytes(&text)
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn null(&mut self) -> &mut Self {
        self.bytes(&[NULL])
    }

    fn class(&mut self, class: &Class) -> &mut Self {
        self.bytes(&[CLASS]).name(class.name).bytes(&class.serial_version.to_be_bytes());
        self.bytes(&[SERIALIZABLE]).bytes(&(class.fields.len() as u16).to_be_bytes());
        for (signature, name) in class.fields {
            self.bytes(&signature.as_bytes()[..1]).name(name);
            let is_primitive = signature.len() == 1;
            if !is_primitive {
                self.string(signature.as_bytes());
            }
        }
        self.bytes(&[END_OF_ANNOTATIONS]);
        match class.parent {
            Some(parent) => self.class(parent),
            None => self.null(),
        }
    }

    fn name(&mut self, name: &str) -> &mut Self {
        self.bytes(&(name.len() as u16).to_be_bytes()).bytes(name.as_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }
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
        if unit == 0 { out.extend([0xC0, 0x80]) } else { push_char(unit, &mut out) }
    }
    out
}

/// Appends a UTF-16 code unit as if it were a character in UTF-8.
pub fn push_char(unit: u16, out: &mut Vec<u8>) {
    let tail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
    match unit {
        0..0x80 => out.push(unit as u8),
        0x80..0x800 => out.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
        _ => out.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
    }
}

/// The text that [`modified_utf8`] or [`push_char`] wrote. What they could not have written gives nonsense.
pub fn read_chars(bytes: &[u8]) -> String {
    let unit = |bytes: &[u8]| {
        let lead = bytes[0] & 0x7F_u8.checked_shr(bytes[0].leading_ones()).unwrap_or(0);
        bytes[1..].iter().fold(u16::from(lead), |unit, tail| unit << 6 | u16::from(tail & 0x3F))
    };
    String::from_utf16_lossy(&Vec::from_iter(bytes.chunk_by(|_, next| next & 0xC0 == 0x80).map(unit)))
}

/// The text of any key that [`serialize`] could have made, as plain UTF-8.
pub(super) fn plain_text(key: &[u8]) -> Option<Cow<'_, [u8]>> {
    let text = Some(without_header(key)).filter(|text| text.len() < key.len())?;
    if str::from_utf8(text).is_ok() {
        return Some(text.into());
    }
    Some(read_chars(text).into_bytes().into())
}

//! Objects as Kryo 5 writes them with their class, which is Redisson's default codec.

use crate::rules::java::{Object, push_char, read_chars};

const INTEGER: u8 = 2;
const STRING: u8 = 3;
const LONG: u8 = 9;
/// A class that is not registered, its number in this stream, and its name `[B`.
const BYTE_ARRAY: [u8; 4] = [1, 0, b'[', b'B' | TOP_BIT];
const TOP_BIT: u8 = 0x80;
/// In the first byte of a string's length: more bytes follow.
const LONG_LENGTH: u8 = 0x40;

pub fn encode(object: Object) -> Vec<u8> {
    let number = |class, value: i64| {
        let mut out = vec![class];
        push_varint((value << 1 ^ value >> 63) as u64, &mut out);
        out
    };
    match object {
        Object::Long(long) => number(LONG, long),
        Object::Integer(integer) => number(INTEGER, integer.into()),
        Object::String(text) => string(text),
    }
}

pub fn byte_array(bytes: &[u8]) -> Vec<u8> {
    let mut out = BYTE_ARRAY.to_vec();
    push_varint(bytes.len() as u64 + 1, &mut out);
    out.extend(bytes);
    out
}

/// The text of what [`encode`] may have written. The caller must check that by encoding it again.
pub fn guess_text(bytes: &[u8]) -> Option<Vec<u8>> {
    match bytes.split_first()? {
        (&(INTEGER | LONG), varint) if varint.len() <= 9 => {
            let digit = |(place, &byte): (usize, &u8)| {
                u64::from(if place < 8 { byte & !TOP_BIT } else { byte }) << (7 * place)
            };
            let zigzag: u64 = varint.iter().enumerate().map(digit).sum();
            Some(((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)).to_string().into())
        }
        (&STRING, ascii @ [0..TOP_BIT, ..]) => Some(ascii.iter().map(|byte| byte & !TOP_BIT).collect()),
        (&STRING, [first, rest @ ..]) => {
            let more = if first & LONG_LENGTH == 0 { 0 } else { rest.iter().position(u8::is_ascii)? + 1 };
            Some(read_chars(&rest[more..]).into())
        }
        _ => None,
    }
}

fn string(text: &[u8]) -> Vec<u8> {
    let mut out = vec![STRING];
    // Short ASCII has no length: the top bit marks its last byte.
    if let ([start @ .., last], 2..=32, true) = (text, text.len(), text.is_ascii()) {
        out.extend(start);
        out.push(last | TOP_BIT);
        return out;
    }
    let text = String::from_utf8_lossy(text);
    // 0 would mean null.
    let length = text.encode_utf16().count() as u64 + 1;
    let (low, high) = (length as u8 & (LONG_LENGTH - 1), length >> 6);
    if high == 0 {
        out.push(TOP_BIT | low);
    } else {
        out.push(TOP_BIT | LONG_LENGTH | low);
        push_varint(high, &mut out);
    }
    text.encode_utf16().for_each(|unit| push_char(unit, &mut out));
    out
}

/// Seven bits to a byte, lowest first, except that a ninth byte has eight.
fn push_varint(mut value: u64, out: &mut Vec<u8>) {
    for _ in 0..8 {
        if value < u64::from(TOP_BIT) {
            break;
        }
        out.push(value as u8 | TOP_BIT);
        value >>= 7;
    }
    out.push(value as u8);
}

//! MySQL's binary JSON as `SELECT` prints it.

use super::cursor::Cursor;
use super::layout::{Size, StorageFormat};
use super::print::{clock, date_time, decimal, double, unpack_clock};

/// MySQL's own limit on the nesting of documents.
const MAX_DEPTH: usize = 100;

/// `None` if it is damaged, or holds a value that can't be printed, such as a blob.
pub fn print(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let Some((&kind, data)) = bytes.split_first() else {
        out.extend(b"null");
        return Some(());
    };
    // Offsets that point at one another could make a small document print without end.
    let limit = out.len() + 16 * bytes.len() + 32;
    Printer { out, limit }.value(kind, data, 0)
}

/// Reads a length that is stored seven bits to a byte, and then that many bytes.
fn counted(mut data: Cursor<'_>) -> Option<&[u8]> {
    let length = data.take(data.0.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1)?;
    data.take(length.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7F)))
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, data: &[u8], depth: usize) -> Option<()> {
        let mut cursor = Cursor(data);
        let text = match kind {
            _ if depth > MAX_DEPTH || self.out.len() > self.limit => return None,
            0..=3 => {
                return self.container(data, kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 }, depth);
            }
            4 => ["null", "true", "false"].get(usize::from(cursor.byte()?))?.to_string(),
            5 => (cursor.number(2)? as i16).to_string(),
            6 => cursor.number(2)?.to_string(),
            7 => (cursor.number(4)? as i32).to_string(),
            8 => cursor.number(4)?.to_string(),
            9 => cursor.number(8)?.cast_signed().to_string(),
            10 => cursor.number(8)?.to_string(),
            11 => double(f64::from_bits(cursor.number(8)?))
                .map(|text| if text.contains('.') { text } else { text + ".0" })?,
            12 => return self.string(counted(cursor)?),
            15 => return self.opaque(cursor.byte()?, counted(cursor)?),
            _ => return None,
        };
        self.out.extend(text.bytes());
        Some(())
    }

    /// A value of one of MySQL's own types, by its code.
    fn opaque(&mut self, code: u8, data: &[u8]) -> Option<()> {
        if code == 246 {
            let ([precision, scale], digits) =
                data.split_first_chunk().map(|(sizes, digits)| (sizes.map(usize::from), digits))?;
            let fits = scale <= precision
                && StorageFormat::Decimal { precision, scale }.size() == Size::Fixed(digits.len());
            return decimal(fits.then_some(digits)?, precision - scale, scale, false, self.out);
        }
        let signed = i64::from_le_bytes(data.try_into().ok()?);
        let (packed, micros) = (signed.unsigned_abs() >> 24, signed.unsigned_abs() & 0xFF_FFFF);
        let mut text = Vec::from_iter((signed < 0).then_some(b'-'));
        match code {
            11 => clock(unpack_clock(packed), micros, 6, &mut text),
            7 | 10 | 12 => date_time(packed, micros, 6, &mut text),
            _ => return None,
        }
        self.string(if code == 10 { text.get(..10)? } else { &text })
    }

    fn string(&mut self, text: &[u8]) -> Option<()> {
        serde_json::to_writer(&mut *self.out, str::from_utf8(text).ok()?).ok()
    }

    /// Prints an array or object: a count, a size, an entry for each key and each value, then what the
    /// entries point at.
    fn container(&mut self, data: &[u8], is_object: bool, width: usize, depth: usize) -> Option<()> {
        let mut entries = Cursor(data);
        let count = entries.number(width)? as usize;
        entries.take(width)?;
        let mut keys = Cursor(entries.take(if is_object { count.checked_mul(width + 2)? } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            self.out.extend(if index > 0 { &b", "[..] } else { b"" });
            if is_object {
                let (offset, length) = (keys.number(width)? as usize, keys.number(2)? as usize);
                self.string(data.get(offset..)?.get(..length)?)?;
                self.out.extend(b": ");
            }
            let (kind, slot) = (entries.byte()?, entries.take(width)?);
            let is_inline = matches!(kind, 4..=6) || width == 4 && matches!(kind, 7 | 8);
            self.value(
                kind,
                if is_inline { slot } else { data.get(Cursor(slot).number(width)? as usize..)? },
                depth + 1,
            )?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Some(())
    }
}

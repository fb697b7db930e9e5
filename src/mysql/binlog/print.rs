//! A stored value as `SELECT` prints it.

use super::cursor::{Cursor, big_endian, little_endian};
use super::layout::{StorageFormat, decimal_bytes};
use crate::change::Zone;
use crate::mysql::schema::{ColumnType, ValueFormat};

/// Appends the value's text. `None` if it can't be known.
#[inline]
pub fn print(
    bytes: &[u8],
    stored: StorageFormat,
    value_format: &ValueFormat,
    out: &mut Vec<u8>,
) -> Option<()> {
    match (stored, &value_format.declared) {
        (StorageFormat::Integer(size), ColumnType::Integer { signed: true, .. }) => {
            let unused = 64 - 8 * size;
            let number = (little_endian(bytes) << unused).cast_signed() >> unused;
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        (StorageFormat::Integer(_), ColumnType::Integer { zerofill, .. }) => {
            padded(little_endian(bytes), *zerofill, out)
        }
        (StorageFormat::Varying(_), ColumnType::Varying) => value_format.charset.decode(bytes, out)?,
        // The log drops a fixed-length value's padding. `SELECT` does too, unless it is binary.
        (StorageFormat::Char(_), ColumnType::Char) => value_format.charset.decode(bytes, out)?,
        (StorageFormat::Char(_), ColumnType::Binary(length)) => out.extend(zero_padded(bytes, *length)),
        (StorageFormat::Char(_), ColumnType::Uuid) => {
            let digits = hex::encode(Vec::from_iter(zero_padded(bytes, 16)));
            out.extend(
                [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]]
                    .join("-")
                    .bytes(),
            );
        }
        (StorageFormat::Bit(_), ColumnType::Bit) => out.extend_from_slice(bytes),
        (StorageFormat::Enum(_), ColumnType::Enum(labels)) => {
            if let Some(index) = little_endian(bytes).checked_sub(1) {
                out.extend(labels.get(index as usize)?.as_ref()?.bytes());
            }
        }
        (StorageFormat::Set(_), ColumnType::Set(labels)) => {
            let members = (0..64).filter(|index| little_endian(bytes) >> index & 1 == 1);
            let members: Option<Vec<_>> = members.map(|index| labels.get(index)?.as_deref()).collect();
            // Whether an empty label is followed by a comma depends on the server.
            out.extend(members.filter(|members| !members.contains(&""))?.join(",").bytes());
        }
        (StorageFormat::Decimal { precision, scale }, ColumnType::Decimal { zerofill }) => {
            decimal(bytes, precision - scale, scale, *zerofill, out)?
        }
        (StorageFormat::Float(size), ColumnType::Float { decimals, zerofill: false }) => {
            let bits = little_endian(bytes);
            let number = if size == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
            let text = match decimals {
                // Past fifteen digits, the server pads with zeros where Rust goes on.
                Some(decimals) => Some(format!("{number:.decimals$}")).filter(|text| {
                    text.len() <= 16
                        && (number >= 0.0 && number.is_sign_positive()
                            || text.contains(|c| ('1'..='9').contains(&c)))
                })?,
                // A FLOAT is printed to six digits.
                None if size == 4 => double(format!("{number:.5e}").parse().ok()?)?,
                None => double(number)?,
            };
            out.extend(text.bytes());
        }
        (StorageFormat::Json(_), ColumnType::Json) => super::json::print(bytes, out)?,
        (StorageFormat::Year, ColumnType::Year) => {
            padded(Some(little_endian(bytes)).filter(|&n| n > 0).map_or(0, |n| 1900 + n), 4, out)
        }
        (StorageFormat::Date, ColumnType::Date) => {
            let packed = little_endian(bytes);
            date([packed >> 9, packed >> 5 & 15, packed & 31], out);
        }
        (StorageFormat::DateTime(digits), ColumnType::DateTime) => {
            let (whole, fraction) = bytes.split_at_checked(5)?;
            date_time(big_endian(whole).checked_sub(1 << 39)?, big_endian(fraction), digits, out);
        }
        (StorageFormat::Timestamp(digits), ColumnType::Timestamp) => {
            let (seconds, fraction) = bytes.split_at_checked(4)?;
            timestamp(big_endian(seconds), big_endian(fraction), digits, value_format.zone.as_deref()?, out)?
        }
        (StorageFormat::Time(digits), ColumnType::Time) => {
            // One big-endian number with its fraction, offset so that negative times sort first.
            let signed = big_endian(bytes).cast_signed() - (1 << (8 * bytes.len() - 1));
            let (packed, fraction_bits) = (signed.unsigned_abs(), 8 * digits.div_ceil(2));
            out.extend((signed < 0).then_some(b'-'));
            clock(unpack_clock(packed >> fraction_bits), packed & ((1 << fraction_bits) - 1), digits, out);
        }
        (StorageFormat::OldDateTime(digits), ColumnType::DateTime) => old_date_time(bytes, digits, out),
        (StorageFormat::OldTime(digits), ColumnType::Time) => old_time(bytes, digits, out),
        (StorageFormat::OldTimestamp(digits), ColumnType::Timestamp) => {
            let (seconds, fraction) = bytes.split_at_checked(4)?;
            let seconds = if digits == 0 { little_endian(seconds) } else { big_endian(seconds) };
            timestamp(
                seconds,
                even_digits(big_endian(fraction), digits),
                digits,
                value_format.zone.as_deref()?,
                out,
            )?
        }
        _ => return None,
    }
    Some(())
}

/// The old DATETIME is stored as the number YYYYMMDDhhmmss, or if it has a fraction, as a count of the
/// fraction's units.
#[cold]
fn old_date_time(bytes: &[u8], digits: usize, out: &mut Vec<u8>) {
    let [year, month, day, hour, minute, second, fraction] = match digits {
        0 => split(little_endian(bytes), [1, 100, 100, 100, 100, 100, 1]),
        _ => split(big_endian(bytes), [1, 13, 32, 24, 60, 60, 10_u64.pow(digits as u32)]),
    };
    date([year, month, day], out);
    out.push(b' ');
    clock([hour, minute, second], even_digits(fraction, digits), digits, out);
}

/// The old TIME is stored like the old DATETIME, but signed. A count is offset so that it is positive.
#[cold]
fn old_time(bytes: &[u8], digits: usize, out: &mut Vec<u8>) {
    const OFFSET_SECONDS: u64 = 839 * 3600;
    let units = 10_u64.pow(digits as u32);
    let (signed, bases) = match digits {
        0 => ((little_endian(bytes) << 40).cast_signed() >> 40, [1, 100, 100, 1]),
        _ => (big_endian(bytes).cast_signed() - (OFFSET_SECONDS * units).cast_signed(), [1, 60, 60, units]),
    };
    let [hour, minute, second, fraction] = split(signed.unsigned_abs(), bases);
    out.extend((signed < 0).then_some(b'-'));
    clock([hour, minute, second], even_digits(fraction, digits), digits, out);
}

/// The digits of a number in which each has a base of its own. The first takes all that is left.
fn split<const N: usize>(mut number: u64, bases: [u64; N]) -> [u64; N] {
    let mut parts = [0; N];
    for place in (1..N).rev() {
        (number, parts[place]) = (number / bases[place], number % bases[place]);
    }
    parts[0] = number;
    parts
}

/// An old format's fraction as [`clock`] takes it.
fn even_digits(fraction: u64, digits: usize) -> u64 {
    if digits % 2 == 1 { fraction * 10 } else { fraction }
}

/// The fewest digits that give the number back. `None` where the server might use an exponent.
pub fn double(number: f64) -> Option<String> {
    (number.to_bits() == 0 || (1e-4..1e15).contains(&number.abs())).then(|| number.to_string())
}

fn zero_padded(bytes: &[u8], length: usize) -> impl Iterator<Item = u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(length)
}

#[inline]
fn padded(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// A DECIMAL is stored in big-endian groups of nine digits. The first bit is set unless the number is
/// negative, in which case all bits are inverted.
pub fn decimal(bytes: &[u8], whole: usize, scale: usize, zerofill: bool, out: &mut Vec<u8>) -> Option<()> {
    let negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<u8> = bytes.iter().map(|byte| if negative { !byte } else { *byte }).collect();
    plain[0] ^= 0x80;
    let (mut groups, mut digits) = (Cursor(&plain), Vec::new());
    let widths =
        [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    for width in widths.filter(|&width| width > 0) {
        padded(big_endian(groups.take(decimal_bytes(width))?), width, &mut digits);
    }
    let (integer, fraction) = digits.split_at_checked(whole)?;
    let leading_zeros = if zerofill { 0 } else { integer.iter().take_while(|&&digit| digit == b'0').count() };
    out.extend(negative.then_some(b'-'));
    out.extend_from_slice(if leading_zeros == whole { b"0" } else { &integer[leading_zeros..] });
    out.extend((scale > 0).then_some(b'.'));
    out.extend_from_slice(fraction);
    Some(())
}

fn timestamp(seconds: u64, fraction: u64, digits: usize, zone: &Zone, out: &mut Vec<u8>) -> Option<()> {
    let seconds = seconds.cast_signed();
    let (mut day, mut time) = ([0; 3], [0; 3]);
    if seconds > 0 || fraction > 0 {
        let local =
            jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(zone.local(seconds)?).ok()?);
        day = [local.year() as u64, local.month() as u64, local.day() as u64];
        time = [local.hour(), local.minute(), local.second()].map(|part| part as u64);
    }
    date(day, out);
    out.push(b' ');
    clock(time, fraction, digits, out);
    Some(())
}

fn date([year, month, day]: [u64; 3], out: &mut Vec<u8>) {
    padded(year, 4, out);
    for part in [month, day] {
        out.push(b'-');
        padded(part, 2, out);
    }
}

pub fn date_time(packed: u64, fraction: u64, digits: usize, out: &mut Vec<u8>) {
    date([(packed >> 22) / 13, (packed >> 22) % 13, packed >> 17 & 31], out);
    out.push(b' ');
    clock(unpack_clock(packed & 0x1_FFFF), fraction, digits, out);
}

pub fn unpack_clock(packed: u64) -> [u64; 3] {
    [packed >> 12, packed >> 6 & 63, packed & 63]
}

/// Prints a time of day. Its fraction is stored with an even number of digits.
pub fn clock([hour, minute, second]: [u64; 3], fraction: u64, digits: usize, out: &mut Vec<u8>) {
    padded(hour, 2, out);
    for part in [minute, second] {
        out.push(b':');
        padded(part, 2, out);
    }
    if digits > 0 {
        out.push(b'.');
        padded(if digits % 2 == 1 { fraction / 10 } else { fraction }, digits, out);
    }
}

//! What may follow a `|` in a template.

use std::num::NonZeroU64;
use std::str::FromStr;

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::DateTimeParser;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::json_path::JsonPath;
use super::replace::Replace;
use super::shape::{ANY_HEX, Shape, escape};
use super::time_zone::InTimeZone;
use super::value_map::ValueMap;
use super::{Template, suggest};
use crate::change::{Column, ColumnKind};

const NAMES: [&str; 16] = [
    "lower", "upper", "trim", "hex", "uuid", "md5", "sha1", "sha256", "date", "default", "mod", "div",
    "json", "replace", "map", "tz",
];

/// A function that a template applies to a value, as in `{sku|lower}`. Users know it as a filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Transform {
    Lower,
    Upper,
    Trim,
    Hex,
    Uuid,
    Md5,
    Sha1,
    Sha256,
    Date(String),
    Default(String),
    Mod(NonZeroU64),
    Div(NonZeroU64),
    Json(JsonPath),
    Replace(Replace),
    Map(ValueMap),
    Tz(InTimeZone),
    /// The bytes of a BIT column as a number. No user writes it: [`fit`] puts it before a `map`.
    BitsAsNumber,
}

impl FromStr for Transform {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, argument) =
            text.split_once(':').map_or((text, None), |(name, argument)| (name, Some(argument)));
        let name = name.trim();
        let divisor = |n: &str| {
            n.trim().parse().map_err(|_| format!("`{name}` needs a whole number above 0, as in `{name}:16`"))
        };
        Ok(match (name, argument) {
            ("lower", None) => Self::Lower,
            ("upper", None) => Self::Upper,
            ("trim", None) => Self::Trim,
            ("hex", None) => Self::Hex,
            ("uuid", None) => Self::Uuid,
            ("md5", None) => Self::Md5,
            ("sha1", None) => Self::Sha1,
            ("sha256", None) => Self::Sha256,
            ("date", Some(format)) => {
                date_shape(format)?;
                Self::Date(format.to_owned())
            }
            ("default", Some(text)) => Self::Default(text.to_owned()),
            ("mod", n) => Self::Mod(divisor(n.unwrap_or_default())?),
            ("div", n) => Self::Div(divisor(n.unwrap_or_default())?),
            ("json", Some(path)) => Self::Json(path.parse()?),
            ("replace", texts) => Self::Replace(texts.unwrap_or_default().parse()?),
            ("map", entries) => Self::Map(entries.unwrap_or_default().parse()?),
            ("tz", zone) => Self::Tz(zone.unwrap_or_default().parse()?),
            ("date", None) => return Err("`date` needs a format, as in `date:%Y%m%d`".into()),
            ("default", None) => return Err("`default` needs a text, as in `default:none`".into()),
            ("json", None) => return Err("`json` needs a path, as in `json:$.sku`".into()),
            _ if NAMES.contains(&name) => {
                return Err(format!("`{name}` takes no argument; remove the `:` and what follows it"));
            }
            _ => return Err(format!("unknown filter `{}`; {}", name.escape_debug(), suggest(name, NAMES))),
        })
    }
}

impl Transform {
    /// Appends the transformed value. `None` if it can't be known.
    pub fn apply(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let text = || str::from_utf8(value).ok();
        match self {
            Self::Lower if value.is_ascii() => out.extend(value.iter().map(u8::to_ascii_lowercase)),
            Self::Upper if value.is_ascii() => out.extend(value.iter().map(u8::to_ascii_uppercase)),
            Self::Lower => out.extend(text()?.to_lowercase().bytes()),
            Self::Upper => out.extend(text()?.to_uppercase().bytes()),
            Self::Hex => push_hex(value, out),
            Self::Uuid => push_uuid(value, out)?,
            Self::Md5 => push_hex(&Md5::digest(value), out),
            Self::Sha1 => push_hex(&Sha1::digest(value), out),
            Self::Sha256 => push_hex(&Sha256::digest(value), out),
            Self::Date(format) => {
                let time = DateTimeParser::new().parse_datetime(value).ok()?;
                BrokenDownTime::from(time).format(format, out).ok()?;
            }
            Self::Default(_) => out.extend_from_slice(value),
            Self::Mod(n) => push_divided(text()?, *n, |[_, remainder]| remainder, out)?,
            Self::Div(n) => push_divided(text()?, *n, |[quotient, _]| quotient, out)?,
            Self::Replace(replace) => replace.apply(value, out)?,
            Self::Map(map) => out.extend_from_slice(map.get(value)),
            Self::BitsAsNumber => {
                let number = value.iter().fold(0_u64, |number, &byte| number << 8 | u64::from(byte));
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            // The renderer applies these: they need no copy, can give NULL, and can give two results.
            Self::Trim | Self::Json(_) | Self::Tz(_) => return None,
        }
        Some(())
    }

    /// What the output can look like, given what the input can.
    pub fn shape(&self, input: Shape) -> Shape {
        match self {
            Self::Lower | Self::Upper if input.is_ascii() => Shape(format!("(?i:{})", input.0)),
            Self::Trim if !input.0.contains(r"\x20") => input,
            Self::Lower | Self::Upper | Self::Trim | Self::Json(_) => Shape::anything(),
            Self::Hex => Shape::new(ANY_HEX),
            Self::Uuid => Shape::uuid(),
            Self::Md5 => Shape::new("[0-9a-f]{32}"),
            Self::Sha1 => Shape::new("[0-9a-f]{40}"),
            Self::Sha256 => Shape::new("[0-9a-f]{64}"),
            Self::Date(format) => date_shape(format).unwrap_or_else(|_| Shape::anything()),
            Self::Default(text) => input.or(&Shape::one_of([text])),
            Self::Mod(_) | Self::Div(_) | Self::BitsAsNumber => Shape::integer(),
            Self::Replace(replace) => replace.shape(&input),
            Self::Map(map) => map.shape(input),
            Self::Tz(_) => Shape::of(&ColumnKind::DateTime),
        }
    }

    /// Whether it swaps some texts for others, so that its input says little of its output's characters.
    pub fn substitutes(&self) -> bool {
        matches!(self, Self::Replace(_) | Self::Map(_))
    }

    /// What it needs to be given, if a column of this kind never is that.
    fn needs_instead_of(&self, kind: &ColumnKind) -> Option<&'static str> {
        match (self, kind) {
            (_, ColumnKind::Free | ColumnKind::Labels(_))
            | (Self::Date(_), ColumnKind::Date | ColumnKind::DateTime)
            | (Self::Mod(_) | Self::Div(_), ColumnKind::Integer | ColumnKind::Decimal)
            | (Self::Uuid, ColumnKind::Uuid) => None,
            (Self::Date(_), _) => Some("`date` needs a DATE, DATETIME or TIMESTAMP"),
            (Self::Mod(_) | Self::Div(_), _) => Some("`mod` and `div` need a whole number"),
            (Self::Uuid, _) => Some("`uuid` needs 16 bytes or 32 hex digits"),
            (Self::Json(_), _) => Some("`json` needs a JSON or text column"),
            _ => None,
        }
    }
}

/// The transforms as they are applied to this column of the template, or why they can't be.
pub(super) fn fit(
    transforms: &[Transform],
    column: &Column,
    template: &Template,
) -> Result<Vec<Transform>, String> {
    let name = column.name.escape_debug();
    let misfit = |need| {
        format!("{need}, which `{name}` in {template} is not; remove the filter or name another column")
    };
    let mut fitted = transforms.to_vec();
    // `default` leaves the column's values as they are, so the transform after it has to fit them.
    let first = transforms.iter().take_while(|transform| matches!(transform, Transform::Default(_))).count();
    let is_default = |value: &str| transforms[..first].contains(&Transform::Default(value.to_owned()));
    match transforms.get(first) {
        Some(Transform::Tz(zone)) => {
            fitted[first] = Transform::Tz(zone.fit(column).ok_or_else(|| misfit("`tz` needs a TIMESTAMP"))?)
        }
        Some(Transform::Map(map)) => {
            let is_bits = column.kind == ColumnKind::Bits;
            let shape = if is_bits { Shape::integer() } else { Shape::of(&column.kind) };
            // Such an entry is a slip, and the value that it was meant for would give the wrong key.
            if let Some(value) =
                map.values().find(|value| !shape.is_free() && !shape.matches(value) && !is_default(value))
            {
                let fix = match &column.kind {
                    ColumnKind::Labels(labels) => suggest(value, labels),
                    _ => "write it as SELECT prints it, with 1 and 0 for true and false".into(),
                };
                return Err(format!(
                    "`{name}` can never be {value:?}, which `map` in {template} lists; {fix}"
                ));
            }
            if column.zerofill || column.kind == ColumnKind::Decimal {
                return Err(format!(
                    "`map` in {template} compares text, and `{name}` prints its numbers with zeros added; \
                     use `replace`, or a rule with `when` for each value"
                ));
            }
            if is_bits {
                fitted.insert(0, Transform::BitsAsNumber);
            }
        }
        Some(other)
            if first == 0
                && let Some(need) = other.needs_instead_of(&column.kind) =>
        {
            return Err(misfit(need));
        }
        _ => {}
    }
    Ok(fitted)
}

/// Appends the quotient or the remainder of a whole number's magnitude, with the number's sign.
fn push_divided(text: &str, by: NonZeroU64, pick: fn([u128; 2]) -> u128, out: &mut Vec<u8>) -> Option<()> {
    // Reading, dividing and printing 128 bits is slow.
    let (is_negative, both) = match text.parse::<u64>() {
        Ok(small) => (false, [small / by, small % by].map(u128::from)),
        Err(_) => {
            let (number, by) = (text.parse::<i128>().ok()?, u128::from(by.get()));
            (number < 0, [number.unsigned_abs() / by, number.unsigned_abs() % by])
        }
    };
    let (magnitude, mut digits) = (pick(both), itoa::Buffer::new());
    out.extend((is_negative && magnitude > 0).then_some(b'-'));
    let printed = if let Ok(small) = u64::try_from(magnitude) {
        digits.format(small)
    } else {
        digits.format(magnitude)
    };
    out.extend_from_slice(printed.as_bytes());
    Some(())
}

fn push_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("room was made for it");
}

fn push_uuid(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let bytes: [u8; 16] = value.try_into().ok().or_else(|| {
        let digits: Vec<u8> = value.iter().copied().filter(|&byte| byte != b'-').collect();
        hex::FromHex::from_hex(digits).ok()
    })?;
    for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
        if group.start > 0 {
            out.push(b'-');
        }
        push_hex(&bytes[group], out);
    }
    Some(())
}

fn date_shape(format: &str) -> Result<Shape, String> {
    let mut regex = String::new();
    let mut chars = format.chars();
    while let Some(c) = chars.next() {
        if c != '%' {
            regex += &escape(c.to_string().as_bytes());
            continue;
        }
        let specifier = chars.next().unwrap_or(' ');
        let unpadded = specifier == '-';
        regex += match if unpadded { chars.next().unwrap_or(' ') } else { specifier } {
            'm' | 'd' | 'H' | 'j' if unpadded => "[0-9]{1,3}",
            'Y' | 'G' if !unpadded => "[0-9]{4}",
            'y' | 'm' | 'd' | 'H' | 'M' | 'S' | 'V' if !unpadded => "[0-9]{2}",
            'j' => "[0-9]{3}",
            'u' => "[0-9]",
            'F' => "[0-9]{4}-[0-9]{2}-[0-9]{2}",
            'T' => "[0-9]{2}:[0-9]{2}:[0-9]{2}",
            '%' => "%",
            other => {
                return Err(format!(
                    "`date` does not know `%{}`; use %Y %y %m %d %H %M %S %j %G %V %u %F %T, as in strftime",
                    other.escape_debug()
                ));
            }
        };
    }
    Ok(Shape(regex))
}

//! How long a text column's value can be once a template's transforms have worked on it.

use super::transform::Transform;
use crate::change::{Column, Length};

/// A column that is longer counts as having no limit, since its expression would be slow to compile.
const MAX_COUNTED: usize = 2048;

/// One character in UTF-8 or in Java's form of it. Combining marks count with the letter before them,
/// as `lower` can add one, and a collation takes such a pair for one letter.
pub(super) const CHARACTER: &str = r"(?:.(?:[\x80-\xbf\xcc]|\xed[\xb0-\xbf])*)";
const MAX_BYTES_PER_CHARACTER: usize = 4;
/// The upper case of the ligature U+FB03 is `FFI`.
const MAX_UPPER_CASE_GROWTH: usize = 3;

/// A regular expression for all that is short enough to be the transformed value. `None` if there is no
/// limit, or if a transform gives a shape that says more.
pub(super) fn length_regex(column: &Column, transforms: &[Transform], is_java: bool) -> Option<String> {
    let length = transforms.iter().try_fold(column.max_length?, length_after)?;
    let (unit, count) = match length {
        Length::Bytes(count) if !is_java => (".", count),
        // Java's text has at most one character for each byte.
        Length::Bytes(count) | Length::Characters(count) => (CHARACTER, count),
    };
    // A collation that pads finds the row by a name with any number of spaces at its end.
    let padding = if column.is_text { r"\x20*" } else { "" };
    (count <= MAX_COUNTED).then(|| format!(r"(?:{unit}{{0,{count}}}{padding})"))
}

impl Length {
    fn with_count(self, count: usize) -> Self {
        match self {
            Self::Bytes(_) => Self::Bytes(count),
            Self::Characters(_) => Self::Characters(count),
        }
    }
}

fn length_after(length: Length, filter: &Transform) -> Option<Length> {
    let (Length::Bytes(count) | Length::Characters(count)) = length;
    Some(match (filter, length) {
        (Transform::Trim | Transform::Json(_), _) => length,
        (Transform::Lower, _) => Length::Characters(count),
        (Transform::Upper, _) => Length::Characters(count.checked_mul(MAX_UPPER_CASE_GROWTH)?),
        (Transform::Hex, Length::Bytes(_)) => Length::Bytes(count.checked_mul(2)?),
        (Transform::Hex, Length::Characters(_)) => {
            Length::Bytes(count.checked_mul(2 * MAX_BYTES_PER_CHARACTER)?)
        }
        (Transform::Default(text), Length::Bytes(_)) => Length::Bytes(count.max(text.len())),
        (Transform::Default(text), Length::Characters(_)) => {
            Length::Characters(count.max(text.chars().count()))
        }
        (Transform::Replace(replace), _) => length.with_count(count.checked_mul(replace.growth())?),
        (Transform::Map(map), _) => length.with_count(map.texts().map(String::len).fold(count, usize::max)),
        _ => return None,
    })
}

//! Which values MySQL is sure to take for equal. A `not` may pass over a row only on such grounds.

use super::Collation;
use super::condition::{comparable, without_idle_zeros};
use crate::change::{Column, ColumnKind};

/// How the names of collations go on after the character set, if they weigh each letter by itself. Those of
/// some languages weigh pairs: in Czech, `ch` equals `CH` and not `cH`.
const LETTER_BY_LETTER: [&str; 6] = ["general", "unicode", "swedish", "0900", "uca1400_a", "uca1400_nopad_a"];

/// Whether `column = written` is true of a row that has this value. False if there is any doubt.
pub(super) fn is_surely_equal(
    column: &Column,
    weights: Option<&Collation>,
    printed: &[u8],
    written: &[u8],
) -> bool {
    match (&column.kind, &column.collation) {
        // A FLOAT that prints as 0.1 does not equal 0.1, and one that prints as 1 may not be 1.
        (ColumnKind::Float, _) => [printed, written].iter().all(|number| digits(number).is_empty()),
        (ColumnKind::Decimal, _) => digits(printed) == digits(written),
        (_, Some(collation)) => {
            let (Ok(printed), Ok(written)) = (str::from_utf8(printed), str::from_utf8(written)) else {
                return false;
            };
            is_same_text(collation, weights, printed, written)
        }
        _ => comparable(column, printed) == comparable(column, written),
    }
}

/// A decimal number without the zeros that don't change its value.
fn digits(number: &[u8]) -> String {
    without_idle_zeros(&String::from_utf8_lossy(number)).trim_start_matches('0').to_owned()
}

fn is_same_text(collation: &str, weights: Option<&Collation>, a: &str, b: &str) -> bool {
    let pads = Collation::pads(collation);
    let [a, b] = [a, b].map(|text| if pads { text.trim_end_matches(' ') } else { text });
    let (_, family) = collation.split_once('_').unwrap_or_default();
    let Some(weights) = weights.filter(|_| LETTER_BY_LETTER.iter().any(|start| family.starts_with(start)))
    else {
        return a == b;
    };
    let weigh = |letter: char| {
        let weight = weights.weigh(letter.encode_utf8(&mut [0; 4]).as_bytes());
        (letter.is_alphabetic() && !weight.is_empty()).then_some(weight)
    };
    let is_same = |(a, b): (char, char)| a == b || weigh(a).is_some_and(|weight| Some(weight) == weigh(b));
    a.chars().count() == b.chars().count() && a.chars().zip(b.chars()).all(is_same)
}

//! `when = { status = ["live", 1] }`. Values compare as MySQL would take them, not only as printed.

use std::borrow::Cow;
use std::rc::Rc;

use super::render::Slots;
use super::shape::Shape;
use super::sure_equality::is_surely_equal;
use super::{Collation, suggest};
use crate::change::{Column, ColumnKind, Row, Value};

/// One entry of a rule's `when`. It is true of a row whose column has one of the values, or with `not`, none.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub column: String,
    pub values: Vec<String>,
    pub is_negated: bool,
}

impl Condition {
    /// Whether it is true of every row that the other is true of. False if that depends on the column's type.
    pub fn follows_from(&self, other: &Self) -> bool {
        let is_within = |some: &Self, all: &Self| some.values.iter().all(|value| all.values.contains(value));
        self.column.to_lowercase() == other.column.to_lowercase()
            && match (self.is_negated, other.is_negated) {
                (false, false) => is_within(other, self),
                (true, true) => is_within(self, other),
                _ => false,
            }
    }
}

/// A condition, fitted to a column of one table.
#[derive(Clone, Debug)]
pub(super) struct BoundCondition {
    pub slot: usize,
    column: Column,
    /// In the form that [`comparable`] gives. With `not`, as the column would print them.
    values: Vec<Vec<u8>>,
    is_negated: bool,
    /// The column's collation, and the values' weights by it.
    collated: Option<(Rc<Collation>, Vec<Vec<u8>>)>,
}

impl BoundCondition {
    /// A value that the column can never have would turn the rule off in silence, so it is refused.
    pub fn new(condition: &Condition, slots: &mut Slots) -> Result<Self, String> {
        let place = slots.find(&condition.column)?;
        let column = slots.columns[place].clone();
        let values = condition.values.iter().map(|text| {
            let value = written(&column, text)
                .map_err(|fix| format!("`{}` can never be {text:?}; {fix}", column.name.escape_debug()))?;
            Ok(if condition.is_negated { value } else { comparable(&column, &value).into_owned() })
        });
        Ok(Self {
            values: values.collect::<Result<_, String>>()?,
            is_negated: condition.is_negated,
            slot: slots.slot_of(place),
            column,
            collated: None,
        })
    }

    pub fn use_collation(&mut self, collation: Rc<Collation>) {
        let weights = self.values.iter().map(|value| collation.weigh(value)).collect();
        self.collated = Some((collation, weights));
    }

    /// True wherever there is doubt, since that only deletes more.
    pub fn holds_for(&self, row: &Row) -> bool {
        match row.get(self.slot) {
            Value::Known(printed) if self.is_negated => {
                let weights = self.collated.as_ref().map(|(collation, _)| &**collation);
                !self.values.iter().any(|value| is_surely_equal(&self.column, weights, printed, value))
            }
            Value::Known(printed) => {
                let value = comparable(&self.column, printed);
                self.values.iter().any(|wanted| *wanted == *value)
                    || self
                        .collated
                        .as_ref()
                        .is_some_and(|(collation, weights)| weights.contains(&collation.weigh(&value)))
            }
            Value::Null => self.is_negated,
            Value::Unknown => true,
        }
    }
}

/// Whether a column of a type with a fixed form could show this text.
pub fn could_print(column: &Column, text: &[u8]) -> bool {
    matches!(column.kind, ColumnKind::Labels(_))
        || Shape::of(&column.kind).matches(&String::from_utf8_lossy(text))
}

/// MySQL prints a boolean as a number.
pub(super) fn as_printed(value: &str) -> &str {
    match value {
        "true" => "1",
        "false" => "0",
        other => other,
    }
}

/// A value of the config, as the column could print it.
fn written(column: &Column, text: &str) -> Result<Vec<u8>, String> {
    let number = as_printed(text);
    let ready = |text: &str| comparable(column, text.as_bytes()).into_owned();
    match &column.kind {
        ColumnKind::Bits => number
            .parse::<u64>()
            .map(|bits| bits.to_be_bytes().to_vec())
            .map_err(|_| "give a whole number".into()),
        ColumnKind::Integer if number.parse::<i128>().is_err() => Err("give a whole number".into()),
        ColumnKind::Decimal | ColumnKind::Float if number.parse::<f64>().is_err() => {
            Err("give a number".into())
        }
        ColumnKind::Integer | ColumnKind::Decimal | ColumnKind::Float => Ok(number.into()),
        ColumnKind::Labels(labels) if !labels.iter().any(|label| ready(label) == ready(text)) => {
            Err(suggest(text, labels))
        }
        kind @ (ColumnKind::Date | ColumnKind::DateTime | ColumnKind::Time | ColumnKind::Uuid)
            if !Shape::of(kind).matches(text) =>
        {
            Err("write it as SELECT prints it".into())
        }
        _ => Ok(text.into()),
    }
}

/// Without the zeros at the end of a fraction.
pub(super) fn without_idle_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// Equal for values that differ only in padding, or in a case that the collation ignores.
pub(super) fn comparable<'a>(column: &Column, printed: &'a [u8]) -> Cow<'a, [u8]> {
    let text = || String::from_utf8_lossy(printed);
    match column.kind {
        ColumnKind::Integer => printed[printed.iter().take_while(|&&byte| byte == b'0').count()..].into(),
        ColumnKind::Bits => printed[printed.iter().take_while(|&&byte| byte == 0).count()..].into(),
        // Numbers that a float can't tell apart only make the rule fire more.
        ColumnKind::Decimal | ColumnKind::Float => text()
            .parse::<f64>()
            .map_or(printed.into(), |number| (number + 0.0).to_le_bytes().to_vec().into()),
        ColumnKind::DateTime | ColumnKind::Time => without_idle_zeros(&text()).as_bytes().to_vec().into(),
        _ if column.loose_collation => text().trim_end_matches(' ').to_lowercase().into_bytes().into(),
        _ if column.is_text => {
            printed[..printed.len() - printed.iter().rev().take_while(|&&byte| byte == b' ').count()].into()
        }
        _ => printed.into(),
    }
}

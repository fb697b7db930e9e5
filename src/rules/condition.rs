//! `when = { status = ["live", 1] }`. Values compare as MySQL would take them, not only as printed.

use std::borrow::Cow;
use std::rc::Rc;

use super::render::Slots;
use super::shape::Shape;
use super::{Collation, suggest};
use crate::change::{Column, ColumnKind, Row, Value};

/// One entry of a rule's `when`. It is true of a row whose column has one of the values.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub column: String,
    pub values: Vec<String>,
}

/// A condition, fitted to a column of one table.
#[derive(Clone, Debug)]
pub(super) struct BoundCondition {
    pub slot: usize,
    column: Column,
    /// In the form that [`comparable`] gives.
    values: Vec<Vec<u8>>,
    /// The column's collation, and the values' weights by it.
    collated: Option<(Rc<Collation>, Vec<Vec<u8>>)>,
}

impl BoundCondition {
    /// A value that the column can never have would turn the rule off in silence, so it is refused.
    pub fn new(condition: &Condition, slots: &mut Slots) -> Result<Self, String> {
        let place = slots.find(&condition.column)?;
        let column = slots.columns[place].clone();
        let values = condition.values.iter().map(|text| {
            written(&column, text)
                .map_err(|fix| format!("`{}` can never be {text:?}; {fix}", column.name.escape_debug()))
        });
        Ok(Self {
            values: values.collect::<Result<_, _>>()?,
            slot: slots.slot_of(place),
            column,
            collated: None,
        })
    }

    pub fn use_collation(&mut self, collation: Rc<Collation>) {
        let weights = self.values.iter().map(|value| collation.weigh(value)).collect();
        self.collated = Some((collation, weights));
    }

    pub fn holds_for(&self, row: &Row) -> bool {
        match row.get(self.slot) {
            Value::Known(printed) => {
                let value = comparable(&self.column, printed);
                self.values.iter().any(|wanted| *wanted == *value)
                    || self
                        .collated
                        .as_ref()
                        .is_some_and(|(collation, weights)| weights.contains(&collation.weigh(&value)))
            }
            Value::Null => false,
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

/// A value of the config, in comparable form.
fn written(column: &Column, text: &str) -> Result<Vec<u8>, String> {
    let number = as_printed(text);
    let ready = |text: &[u8]| comparable(column, text).into_owned();
    match &column.kind {
        ColumnKind::Bits => number
            .parse::<u64>()
            .map(|bits| ready(&bits.to_be_bytes()))
            .map_err(|_| "give a whole number".into()),
        ColumnKind::Integer if number.parse::<i128>().is_err() => Err("give a whole number".into()),
        ColumnKind::Decimal | ColumnKind::Float if number.parse::<f64>().is_err() => {
            Err("give a number".into())
        }
        ColumnKind::Integer | ColumnKind::Decimal | ColumnKind::Float => Ok(ready(number.as_bytes())),
        ColumnKind::Labels(labels)
            if !labels.iter().any(|label| ready(label.as_bytes()) == ready(text.as_bytes())) =>
        {
            Err(suggest(text, labels))
        }
        kind @ (ColumnKind::Date | ColumnKind::DateTime | ColumnKind::Time | ColumnKind::Uuid)
            if !Shape::of(kind).matches(text) =>
        {
            Err("write it as SELECT prints it".into())
        }
        _ => Ok(ready(text.as_bytes())),
    }
}

/// Equal for values that differ only in padding, or in a case that the collation ignores.
fn comparable<'a>(column: &Column, printed: &'a [u8]) -> Cow<'a, [u8]> {
    let text = || String::from_utf8_lossy(printed);
    let without_idle_zeros = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    match column.kind {
        ColumnKind::Integer => printed[printed.iter().take_while(|&&byte| byte == b'0').count()..].into(),
        ColumnKind::Bits => printed[printed.iter().take_while(|&&byte| byte == 0).count()..].into(),
        // Numbers that a float can't tell apart only make the rule fire more.
        ColumnKind::Decimal | ColumnKind::Float => text()
            .parse::<f64>()
            .map_or(printed.into(), |number| (number + 0.0).to_le_bytes().to_vec().into()),
        ColumnKind::DateTime | ColumnKind::Time => without_idle_zeros(&text()).into_bytes().into(),
        _ if column.loose_collation => text().trim_end_matches(' ').to_lowercase().into_bytes().into(),
        _ if column.is_text => {
            printed[..printed.len() - printed.iter().rev().take_while(|&&byte| byte == b' ').count()].into()
        }
        _ => printed.into(),
    }
}

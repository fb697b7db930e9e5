//! What a derivation has to know of the tables and views that a query names.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::change::{Column, ColumnKind, TableName};
use crate::sql::{Constant, Select};

/// What each name stands for. The names are as queries write them, with their database and any wildcards.
pub type Schema = BTreeMap<TableName, Named>;

/// What one name stands for. With a wildcard, that can be several tables and views at once.
#[derive(Clone, Debug, Default)]
pub struct Named {
    /// The columns of the tables, if there is one.
    pub columns: Option<Rc<[TypedColumn]>>,
    pub views: Vec<View>,
}

/// A view's query, and the names of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub select: Rc<Select>,
    pub columns: Vec<String>,
}

/// A column, with what decides how a query treats it.
#[derive(Clone, Debug, PartialEq)]
pub struct TypedColumn {
    pub column: Column,
    /// `None` if its printed value does not tell what it equals.
    pub domain: Option<Domain>,
    pub is_nullable: bool,
    /// Whether `*` includes it.
    pub is_visible: bool,
}

/// A way of comparing values. MySQL converts values to compare them across domains, so that many can equal
/// one. Only an equality within a domain ties two columns together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Domain {
    Integer,
    /// Unlike other numbers, the year 2024 equals 24.
    Year,
    Decimal,
    Bits,
    Date,
    DateTime,
    Time,
    Uuid,
    Bytes,
    /// With the name of the collation.
    Text(String),
}

impl TypedColumn {
    /// Whether readers can be expected to spell a value as the row does. One may ask for `1.5`, where the
    /// row has `1.50`.
    pub(super) fn has_one_spelling(&self) -> bool {
        use Domain::{Bytes, Date, Integer, Text, Uuid, Year};
        matches!(self.domain, Some(Integer | Year | Date | Uuid | Bytes | Text(_))) && !self.column.zerofill
    }

    /// The constant as a `when` has it. `None` unless that would compare it just as MySQL does.
    pub(super) fn value_of(&self, constant: &Constant) -> Option<String> {
        let text = constant.text();
        let is_label =
            |label: &String| label == text || self.column.loose_collation && label.eq_ignore_ascii_case(text);
        let fits = match (self.domain.as_ref()?, constant, &self.column.kind) {
            (Domain::Integer, ..) => return Some(text.parse::<i128>().ok()?.to_string()),
            (Domain::Bits, Constant::Number(_), _) => text.parse::<u64>().is_ok(),
            (Domain::Decimal, Constant::Number(_), _) => {
                !text.contains(['e', 'E']) && text.parse::<f64>().is_ok()
            }
            (Domain::Text(_), Constant::Text(_), ColumnKind::Labels(labels)) => labels.iter().any(is_label),
            (Domain::Text(_), Constant::Text(_), _) => true,
            (Domain::Bytes, Constant::Text(_), _) => text.is_ascii(),
            _ => false,
        };
        fits.then(|| text.to_owned())
    }
}

/// A table as one place in a query names it. A self-join has two occurrences of one table.
#[derive(Clone, Debug)]
pub(super) struct Occurrence {
    pub name: TableName,
    pub columns: Rc<[TypedColumn]>,
}

/// A column of an occurrence, by their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ColumnRef {
    pub occurrence: usize,
    pub place: usize,
}

impl ColumnRef {
    pub fn within(self, occurrences: &[Occurrence]) -> &TypedColumn {
        &occurrences[self.occurrence].columns[self.place]
    }
}

//! What a parameter's value can look like in a key, going by how the queries use it.

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::formula::Given;
use super::schema::TypedColumn;
use crate::change::{Column, ColumnKind};
use crate::rules::shape::{Shape, escape};
use crate::sql::Constant;

/// How applications write a missing value or a flag. Any other word may be the name of a key that is no copy.
const WORD: &str = "(?i:null|nil|none|undefined|empty|all|any|default|true|false)|-|";
/// A date or a time, in any of the numeric forms that MySQL compares with one.
const MOMENT: &str = "-?[0-9][0-9TZ:. +/-]*";

/// One place in which a query has a parameter.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Use {
    Equal(Box<TypedColumn>),
    /// With a column of text, as in `LOWER(name) = :name`.
    EqualInAnyCase(Box<TypedColumn>),
    /// In a range, or with `<>`.
    Unequal(Box<TypedColumn>),
    /// In a `LIMIT`.
    RowCount,
    Number,
    /// Compared with a function that gives a date or a time.
    Moment,
    Given(Given),
    Other,
}

/// A place in a derived template whose value no row supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::rules) struct Hole {
    pub shape: Shape,
    /// The column whose length its values can't exceed, if there is one.
    pub column: Option<Column>,
}

impl Hole {
    pub(in crate::rules) fn of(shape: Shape) -> Self {
        Self { shape, column: None }
    }

    fn of_column(column: &Column) -> Self {
        Self { shape: Shape::of(&column.kind), column: Some(column.clone()) }
    }
}

/// The parameters that a rule's keys need, by their names in lower case. Any other is treated like a `?`.
pub(super) struct Parameters {
    uses: BTreeMap<String, Vec<Use>>,
    /// The columns that give parameters their values, as they do for a `value` query.
    sources: Vec<Column>,
    /// See [`Select::binds_lists`](crate::sql::Select::binds_lists).
    pub are_lists: bool,
}

impl Parameters {
    pub fn new(names: impl IntoIterator<Item = String>, sources: Vec<Column>, are_lists: bool) -> Self {
        Self { uses: names.into_iter().map(|name| (name, Vec::new())).collect(), sources, are_lists }
    }

    pub fn is_needed(&self, name: &str) -> bool {
        self.uses.contains_key(name)
    }

    /// Whether a key may spell a whole list in its place.
    pub fn may_be_list(&self, name: &str) -> bool {
        !self.are_lists && self.source(name).is_none()
    }

    /// Whether the parameter has the column's very value where the two are equal. A `value` query may compare
    /// a column of text, such as `01`, with a number.
    pub fn may_tie(&self, name: &str, column: &Column) -> bool {
        let class = |column: &Column| match &column.kind {
            ColumnKind::Labels(_) => discriminant(&ColumnKind::Free),
            kind => discriminant(kind),
        };
        self.source(name).is_none_or(|source| class(source) == class(column) && !source.zerofill)
    }

    fn source(&self, name: &str) -> Option<&Column> {
        self.sources.iter().find(|column| column.is_named(name))
    }

    pub fn note(&mut self, name: &str, used: Use) {
        if let Some(uses) = self.uses.get_mut(name).filter(|uses| !uses.contains(&used)) {
            uses.push(used);
        }
    }

    fn uses(&self, name: &str) -> &[Use] {
        self.uses.get(name).map_or(&[], Vec::as_slice)
    }

    /// Matches every value of the parameter.
    pub fn hole(&self, name: &str) -> Hole {
        match (self.source(name), self.uses(name)) {
            (Some(column), _) => Hole::of_column(column),
            (None, [Use::Equal(typed) | Use::EqualInAnyCase(typed)])
                if typed.column.kind == ColumnKind::Free =>
            {
                Hole::of_column(&typed.column)
            }
            (None, uses) => {
                let given = uses.iter().filter_map(|used| match used {
                    Use::Given(given) => Some(self.shape_if(name, given)),
                    _ => None,
                });
                Hole::of(union([self.plain_shape(name)].into_iter().chain(given)))
            }
        }
    }

    /// The same where no `=` holds for it, so that a result can change though the value is no label of an ENUM.
    pub fn untied_hole(&self, name: &str) -> Hole {
        let has_labels = |used: &Use| matches!(used, Use::Equal(typed) if matches!(typed.column.kind, ColumnKind::Labels(_)));
        let hole = self.hole(name);
        if self.uses(name).iter().any(has_labels) {
            Hole::of(hole.shape.or(&Shape::new("[^:]*")))
        } else {
            hole
        }
    }

    /// Matches the values of the parameter for which `given` holds.
    pub fn shape_if(&self, name: &str, given: &Given) -> Shape {
        match given {
            Given::Null => Shape::new(format!("(?:{WORD}|0|-1)")),
            Given::Constant(Constant::Number(number)) => {
                Shape::new(format!(r"(?:{WORD}|{}(?:\.0*)?)", escape(number.as_bytes())))
            }
            Given::Constant(Constant::Text(text)) => shape_like(text),
            Given::List => match self.plain_shape(name) {
                item if item.is_free() => Shape::new(r"(?:.*[,|].*|\[.*\])"),
                Shape(item) => {
                    Shape::new(format!(r"(?:{item}(?:[,_|+;-] ?{item})+|[\[(]{item}(?:, ?{item})*,?[\])])"))
                }
            },
        }
    }

    /// Matches one value of the type that the parameter is compared with.
    fn plain_shape(&self, name: &str) -> Shape {
        union(self.uses(name).iter().filter_map(|used| match used {
            Use::Equal(typed) => Some(shape_of_equal(&typed.column.kind)),
            Use::Unequal(typed) => Some(shape_of_bound(&typed.column.kind)),
            Use::RowCount => Some(Shape::integer()),
            Use::Number => Some(Shape::of(&ColumnKind::Float)),
            Use::Moment => Some(Shape::new(MOMENT)),
            Use::EqualInAnyCase(_) | Use::Other => Some(Shape::anything()),
            Use::Given(_) => None,
        }))
    }

    /// Why no row can supply the parameter, if that is so wherever the row is in the query.
    pub fn why_never_tied(&self, name: &str) -> Option<String> {
        let why = |used: &Use| match used {
            Use::Equal(typed) if typed.has_one_spelling() => None,
            Use::Equal(typed) => {
                Some(format!("a key may spell a value of `{}` unlike the row", typed.column.name))
            }
            Use::Unequal(typed) => {
                Some(format!("it is compared with `{}`, but not by `=`", typed.column.name))
            }
            Use::RowCount => Some("it is in a LIMIT".to_owned()),
            Use::EqualInAnyCase(_) | Use::Number | Use::Moment | Use::Given(_) | Use::Other => {
                Some("no `=` compares it with a plain column".to_owned())
            }
        };
        let reasons = self.uses(name).iter().map(why).collect::<Option<Vec<_>>>()?;
        Some(reasons.into_iter().next().unwrap_or_else(|| "the query does not have it".to_owned()))
    }
}

/// With nothing to go by, that is any text.
fn union(shapes: impl Iterator<Item = Shape>) -> Shape {
    let mut distinct = Vec::<Shape>::new();
    for shape in shapes {
        if !distinct.contains(&shape) {
            distinct.push(shape);
        }
    }
    if distinct.contains(&Shape::anything()) {
        return Shape::anything();
    }
    distinct.into_iter().reduce(|all, next| all.or(&next)).unwrap_or_else(Shape::anything)
}

/// A value that equals this text, where case, accents and spaces at the end are ignored.
fn shape_like(text: &str) -> Shape {
    let compared = Column { loose_collation: true, ..Column::new("", ColumnKind::Free) };
    let in_any_case = || Shape::new(format!("(?i:{}) *", escape(text.as_bytes())));
    Shape::like(text.as_bytes(), &compared).unwrap_or_else(in_any_case)
}

/// A value that equals one of the column's.
fn shape_of_equal(kind: &ColumnKind) -> Shape {
    match kind {
        ColumnKind::Integer | ColumnKind::Date => Shape::of(kind),
        ColumnKind::Labels(labels) => union(labels.iter().map(String::as_str).chain([""]).map(shape_like)),
        ColumnKind::Uuid => Shape::new(format!("(?i:{})", Shape::of(kind).0)),
        _ => shape_of_bound(kind),
    }
}

/// A value that the column can be compared with, though it may not be able to hold it.
fn shape_of_bound(kind: &ColumnKind) -> Shape {
    match kind {
        ColumnKind::Integer | ColumnKind::Decimal | ColumnKind::Float => Shape::of(&ColumnKind::Float),
        ColumnKind::Date | ColumnKind::DateTime | ColumnKind::Time => Shape::new(MOMENT),
        ColumnKind::Bits | ColumnKind::Uuid | ColumnKind::Labels(_) | ColumnKind::Free => Shape::anything(),
    }
}

//! What must be true of the rows that a query's result depends on.
//!
//! A formula may say less than the query does, and never more. Leaving a fact out only widens a delete.

use super::schema::ColumnRef;
use crate::sql::Constant;

/// One thing that is known of some rows, or of a parameter.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fact {
    /// Both columns have the same domain.
    Equal(ColumnRef, ColumnRef),
    /// The column equals the parameter of this name.
    Tied(ColumnRef, String),
    Test(ColumnRef, Test),
    Given(String, Given),
}

/// A comparison of a column with constants.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Test {
    OneOf(Vec<Constant>),
    NoneOf(Vec<Constant>),
    Null,
    NotNull,
}

/// What a parameter is, in one branch of a query such as `:id IS NULL OR id = :id`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Given {
    Null,
    Constant(Constant),
    /// Several values, as `IN (:ids)` allows.
    List,
}

impl Fact {
    /// The columns that it shows not to be NULL, which therefore belong to real rows.
    pub fn non_null_columns(&self) -> impl Iterator<Item = ColumnRef> {
        let columns = match *self {
            Self::Equal(a, b) => [Some(a), Some(b)],
            Self::Test(_, Test::Null) | Self::Given(..) => [None, None],
            Self::Tied(column, _) | Self::Test(column, _) => [Some(column), None],
        };
        columns.into_iter().flatten()
    }
}

/// The occurrences of tables that make up a row of a result, and the facts that hold for them.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Formula {
    /// A row of this occurrence, which needs a rule.
    Row(usize),
    /// A row of an occurrence that gets its rule elsewhere, and may be used by lookups here.
    Link(usize),
    Fact(Fact),
    All(Vec<Formula>),
    Any(Vec<Formula>),
    /// The optional side of an outer join, with its `ON`. It holds only where its rows are shown to be real.
    Optional(Box<Formula>),
    /// Rows that matter whether or not there are any, as under `NOT EXISTS` or `COUNT(*)`. The facts around
    /// it hold within it, and not the other way round.
    Nested(Box<Formula>),
}

impl Formula {
    pub const TRUE: Self = Self::All(Vec::new());

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::All(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        Self::All(flat)
    }

    pub fn any(mut branches: Vec<Self>) -> Self {
        match () {
            () if branches.len() == 1 => branches.remove(0),
            // Then no branch can narrow the rows around it.
            () if branches.contains(&Self::TRUE) => Self::all(branches.into_iter().map(Self::nested)),
            () => Self::Any(branches),
        }
    }

    pub fn nested(self) -> Self {
        if self.needs_rules() { Self::Nested(Box::new(self)) } else { Self::TRUE }
    }

    pub fn needs_rules(&self) -> bool {
        self.has_part(&|part| matches!(part, Self::Row(_)))
    }

    pub fn has_occurrence(&self, wanted: usize) -> bool {
        self.has_part(
            &|part| matches!(part, Self::Row(occurrence) | Self::Link(occurrence) if *occurrence == wanted),
        )
    }

    /// Whether some fact is about the column.
    pub fn compares(&self, column: ColumnRef) -> bool {
        self.has_part(&|part| match part {
            Self::Fact(Fact::Test(own, _)) => *own == column,
            Self::Fact(fact) => fact.non_null_columns().any(|own| own == column),
            _ => false,
        })
    }

    fn has_part(&self, is_wanted: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.has_part(is_wanted)),
            Self::Optional(inner) | Self::Nested(inner) => inner.has_part(is_wanted),
            leaf => is_wanted(leaf),
        }
    }

    /// The same facts, for rows that get their rules elsewhere.
    pub fn as_links(&self) -> Self {
        match self {
            Self::Row(occurrence) => Self::Link(*occurrence),
            Self::All(parts) => Self::all(parts.iter().map(Self::as_links)),
            Self::Any(branches) => Self::any(branches.iter().map(Self::as_links).collect()),
            Self::Optional(inner) => Self::Optional(Box::new(inner.as_links())),
            Self::Nested(_) => Self::TRUE,
            Self::Link(_) | Self::Fact(_) => self.clone(),
        }
    }
}

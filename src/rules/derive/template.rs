//! Rewrites a query rule's template for one of its tables.

use std::collections::BTreeMap;

use super::parameters::Hole;
use super::paths::has_wildcard;
use crate::change::{NamePart, TableName};
use crate::rules::shape::Shape;
use crate::rules::template::{Source, TemplatePart};
use crate::rules::{TablePattern, Template};

/// What takes the place of a parameter.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fill {
    /// A column of the changed row, or of the lookup's result.
    Column(String),
    Hole {
        hole: Hole,
        /// Whether it matches every value of the parameter, and not only those that pick one branch.
        is_whole: bool,
        why: String,
    },
}

impl Fill {
    /// Whether it gives every key that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hole { is_whole: true, .. }, Self::Column(_) | Self::Hole { is_whole: false, .. }) => true,
            (Self::Hole { hole, .. }, Self::Hole { hole: other, .. }) => hole == other,
            _ => self == other,
        }
    }

    pub fn column(&self) -> Option<&str> {
        if let Self::Column(name) = self { Some(name) } else { None }
    }
}

/// The template with its parameters filled. `{@db}` and the like are parts of the name of the `main` table,
/// and become holes where a change to `table` does not tell them. It keeps its text, by which sweeps know it.
pub(super) fn rewritten(
    template: &Template,
    fills: &BTreeMap<String, Fill>,
    main: &TableName,
    table: &TablePattern,
) -> Template {
    let mut template = template.clone();
    for part in &mut template.parts {
        let TemplatePart::Field(source, _) = part else { continue };
        let hole = match source {
            Source::Column(name) => match fills.get(&name.to_lowercase()) {
                Some(Fill::Column(column)) => {
                    name.clone_from(column);
                    continue;
                }
                Some(Fill::Hole { hole, .. }) => hole.clone(),
                None => Hole::of(Shape::anything()),
            },
            Source::Name(part) if !tells(&table.as_name(), *part, main) => Hole::of(shape_of(*part, main)),
            Source::Name(_) | Source::Hole(_) => continue,
        };
        *source = Source::Hole(Box::new(hole));
    }
    template.use_wildcards_of(table).expect("only wildcards that the table shares are left");
    template
}

/// Whether the name of a table that matches `changed` has this part of the main table's name.
fn tells(changed: &TableName, part: NamePart, main: &TableName) -> bool {
    let is_of_db = match part {
        NamePart::Db => true,
        NamePart::Table => false,
        NamePart::Wildcard(number) => number <= main.db.matches(['*', '?']).count(),
    };
    changed == main || is_of_db && changed.db == main.db
}

fn shape_of(part: NamePart, main: &TableName) -> Shape {
    match part {
        NamePart::Db if has_wildcard(&main.db) => Shape::wildcard(&main.db),
        NamePart::Table if has_wildcard(&main.table) => Shape::wildcard(&main.table),
        NamePart::Db => Shape::one_of([&main.db]),
        NamePart::Table => Shape::one_of([&main.table]),
        NamePart::Wildcard(_) => Shape::like_capture(""),
    }
}

//! Decides whether a family's entries are copies. It does no I/O.
//!
//! Deleting a key that is no copy loses data, so doubt counts against it.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use super::content::Evidence;
use super::family::{Family, Look};
use super::parameters::Parameters;
use crate::change::TableName;
use crate::commands::families::words::{never_a_cache, not_a_cache, words};
use crate::commands::learn::libraries;
use crate::commands::learn::record::clock::Micros;
use crate::commands::learn::record::command::Modification;
use crate::commands::learn::record::event::{Action, FLUSH_TIME};
use crate::commands::learn::record::statements::Statements;

/// Why a family's entries are no copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotCopy {
    Modified(Modification),
    PushedTo,
    Rewritten,
    /// With the glob for its keys, and the library.
    Bookkeeping(&'static str, &'static str),
    /// With the word in its keys.
    Named(String),
    RandomName,
    NoQuery,
}

impl NotCopy {
    /// A key that is written with no query may still be a copy that the application writes through.
    pub fn is_certain(&self) -> bool {
        *self != Self::NoQuery
    }
}

impl fmt::Display for NotCopy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Modified(Modification::Count) => f.write_str("counted up or down"),
            Self::Modified(Modification::Append) => f.write_str("appended to"),
            Self::Modified(Modification::Take) => f.write_str("taken from"),
            Self::PushedTo => f.write_str("pushed to"),
            Self::Rewritten => f.write_str("changed in Redis while no row changed"),
            Self::Bookkeeping(_, library) => write!(f, "the bookkeeping of {library}"),
            Self::Named(word) => write!(f, "named like state, by the word \"{word}\""),
            Self::RandomName => f.write_str("named by a random token"),

            Self::NoQuery => f.write_str("written with no query"),
        }
    }
}

/// Why it can't be told what a family's entries are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    OnlyRead,
    OnlyDeleted,
    FewQueries,
    NoMiss,
    WrittenWithRow,
    Changed,
    RandomName,
    OtherValues,
    NoEvidence,
}

impl Doubt {
    /// Whether something speaks against a copy, so that no rule may take the entries.
    pub fn is_suspicion(self) -> bool {
        !matches!(self, Self::OnlyRead | Self::OnlyDeleted | Self::FewQueries)
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::OnlyRead => "read, but never written",
            Self::OnlyDeleted => "deleted, but never written",
            Self::FewQueries => "no query recurs between the miss and the write",
            Self::NoMiss => "written with no miss, and not named after a row",
            Self::WrittenWithRow => "written together with their rows",
            Self::Changed => "they have rows, but also change while no row does",
            Self::RandomName => "they have rows, but no query has the token in their names",
            Self::OtherValues => "the values are not what the queries before them return",
            Self::NoEvidence => "neither the keys nor the values have anything of the queries before them",
        })
    }
}

/// What Redis's commands alone show.
pub fn by_commands(family: &Family) -> Option<NotCopy> {
    let modification = family.members.iter().find_map(|member| match member.event.action {
        Action::Modify(how) => Some(NotCopy::Modified(how)),
        _ => None,
    });
    let is_pushed_to = family
        .writes()
        .any(|(_, write)| write.is_collection && (write.misses.is_empty() || write.replaces.is_some()));
    let library =
        libraries::bookkeeping(&family.shape().0).map(|(glob, library)| NotCopy::Bookkeeping(glob, library));
    library.or(modification).or(is_pushed_to.then_some(NotCopy::PushedTo))
}

/// A copy changes only when its rows do. With no tables, a write to any may be the cause.
pub fn is_rewritten(family: &Family, tables: &BTreeSet<TableName>, statements: &Statements) -> bool {
    let is_unprompted = |earlier: Micros, later: Micros| {
        let mut writes =
            statements.writes.iter().filter(|(table, _)| tables.is_empty() || tables.contains(table));
        !writes.any(|(_, writes)| writes.any_within(&(earlier - FLUSH_TIME..=later + FLUSH_TIME)))
    };
    let rewrites = family.writes().filter(|(member, write)| {
        write.replaces.is_some_and(|earlier| is_unprompted(earlier, member.event.time))
    });
    rewrites.count() * 6 >= family.writes().count().max(1)
}

/// The word in its keys that marks sessions, locks and the like, unless the `names` of its tables have it too. Some such words
/// are outweighed by evidence.
pub fn by_name(family: &Family, names: &str, has_evidence: bool) -> Option<NotCopy> {
    let (own, of_tables) = (family.words(), words(names));
    let word = if has_evidence { never_a_cache(&own, &of_tables) } else { not_a_cache(&own, &of_tables) };
    word.cloned().map(NotCopy::Named)
}

/// What some of a family's values say of the results of its queries.
#[derive(Default)]
pub struct Values {
    pub evidence: Vec<Evidence>,
    /// Those that are one number or word which no query returned, each with its key's values.
    pub unexplained_scalars: Vec<String>,
    /// How many have a session's fields or a random token.
    pub with_state: usize,
}

impl Values {
    pub fn count(&self, wanted: Evidence) -> usize {
        self.evidence.iter().filter(|&&own| own == wanted).count()
    }

    pub fn are_shown(&self) -> bool {
        self.count(Evidence::Shown) > 0 && self.count(Evidence::Shown) * 3 >= self.evidence.len()
    }

    /// A mark such as `1` or `blue`, or a code such as `493021`, rather than something that is computed from rows.
    fn are_marks_or_codes(&self) -> bool {
        let scalars = &self.unexplained_scalars;
        let is_word =
            |text: &String| text.parse::<f64>().is_err() && text.to_lowercase().parse::<bool>().is_err();
        let is_code = |text: &String| {
            text.len() >= 4 && text.len() == scalars[0].len() && text.chars().all(char::is_alphanumeric)
        };
        scalars.len() * 2 > self.evidence.len()
            && (HashSet::<&String>::from_iter(scalars).len() == 1
                || scalars.iter().all(is_code)
                || scalars.iter().all(is_word))
    }
}

/// Whether a family whose fills run queries may have a rule.
pub fn by_values(
    family: &Family,
    parameters: &Parameters,
    values: &Values,
) -> Result<(), Result<NotCopy, Doubt>> {
    let holes = Vec::from_iter(
        family
            .free_variables()
            .filter(|variable| !parameters.by_variable.contains_key(variable))
            .map(|variable| &family.variables[variable]),
    );
    let in_key = |look| holes.iter().any(|variable| variable.look == look && !variable.is_in_field);
    if in_key(Look::Token) && (parameters.by_variable.is_empty() || !values.are_shown()) {
        return Err(if values.are_shown() { Err(Doubt::RandomName) } else { Ok(NotCopy::RandomName) });
    }
    if values.count(Evidence::Contradicted) * 2 > values.evidence.len() || values.are_marks_or_codes() {
        return Err(Err(Doubt::OtherValues));
    }
    let is_untied = parameters.by_variable.is_empty()
        && holes.iter().any(|variable| !variable.is_in_field && variable.only_value.is_none());
    if is_untied
        && (values.count(Evidence::Shown) == 0
            || values.with_state * 2 > values.evidence.len() && !in_key(Look::Digest))
    {
        return Err(Err(Doubt::NoEvidence));
    }
    Ok(())
}

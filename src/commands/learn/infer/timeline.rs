//! Statements and reads of the cache in one order, since a fill may depend on either. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use super::family::{Families, FamilyId};
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::clock::Micros;
use crate::commands::learn::record::event::{Connection, Entry, Event};
use crate::commands::learn::record::statements::{FormId, Statement};
use crate::sql::Literal;

/// What steps that differ only in their values have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Select(FormId),
    /// An `INSERT`, `UPDATE` or `DELETE`.
    Write(FormId),
    Read(FamilyId),
}

/// One thing that some part of the application asked of a server.
pub struct Step<'a> {
    pub time: Micros,
    pub connection: Connection,
    pub kind: Kind,
    /// For a read, the values of the entry's name.
    pub literals: &'a [Literal],
    pub source: Source<'a>,
}

/// What a [`Step`] was made from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Statement(&'a Statement),
    Read(&'a Entry),
}

impl Step<'_> {
    pub fn is_select(&self) -> bool {
        matches!(self.kind, Kind::Select(_))
    }

    pub fn form(&self) -> Option<FormId> {
        if let Source::Statement(statement) = self.source { Some(statement.form) } else { None }
    }

    /// Its literals, slot by slot.
    pub fn slots(&self) -> impl Iterator<Item = &[Literal]> {
        self.literals.chunk_by(|a, b| a.slot == b.slot)
    }
}

/// The steps near the sampled events, in the order of their times.
pub struct Timeline<'a>(pub Vec<Step<'a>>);

impl<'a> Timeline<'a> {
    /// Only the reads of families that `may_be_copy` are included.
    pub fn new(
        recording: &'a Recording,
        families: &'a Families,
        may_be_copy: impl Fn(FamilyId) -> bool,
    ) -> Self {
        let mut steps = Vec::from_iter(recording.statements.all.iter().map(|statement| {
            let Statement { time, connection, form, ref literals, .. } = *statement;
            let kind = if recording.statements.forms[form].is_write {
                Kind::Write(form)
            } else {
                Kind::Select(form)
            };
            Step { time, connection, kind, literals, source: Source::Statement(statement) }
        }));
        let mut reads = BTreeMap::new();
        for read in recording.events.iter().filter_map(Event::write).flat_map(|write| &write.reads) {
            reads.insert(read.number, read);
        }
        steps.extend(reads.into_values().filter_map(|read| {
            let (family, literals) =
                families.place_of(&read.entry).filter(|(family, _)| may_be_copy(*family))?;
            let (kind, source) = (Kind::Read(*family), Source::Read(&read.entry));
            Some(Step { time: read.time, connection: read.client, kind, literals, source })
        }));
        steps.sort_by_key(|step| step.time);
        Self(steps)
    }

    /// The places of the steps between two times. Of very many, only the first are given.
    pub fn between(&self, start: Micros, end: Micros) -> Range<usize> {
        const MAX_STEPS: usize = 3000;
        let first = self.0.partition_point(|step| step.time <= start);
        first..self.0.partition_point(|step| step.time < end).clamp(first, first + MAX_STEPS)
    }

    pub fn steps(
        &self,
        places: &Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Step<'a>)> + Clone + use<'_, 'a> {
        places.clone().zip(&self.0[places.clone()])
    }
}

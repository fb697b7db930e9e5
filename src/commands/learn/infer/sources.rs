//! The `SELECT`s that each fill's value was made from, directly or through other entries. It does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::anchors::Tie;
use super::family::FamilyId;
use super::fill::Fill;
use super::reruns::Run;
use super::timeline::{Kind, Source, Timeline};
use crate::commands::learn::record::event::Entry;
use crate::sql::Literal;

const MAX_DEPTH: usize = 4;
const MAX_SOURCES: usize = 200;

/// A `SELECT` that a value depends on.
#[derive(Clone)]
pub struct Dependency {
    pub run: Run,
    /// The literals that matter. Of a batch that another entry was filled in, that is only its own element.
    pub literals: Rc<[Literal]>,
    /// Set if no fill of that other entry was recorded, so that this stands in from one of its family.
    pub is_stand_in: bool,
    /// Whether it is an anchor of the fill itself.
    pub is_anchor: bool,
}

/// Follows reads of other entries to the fills of those.
pub struct Sources<'a> {
    timeline: &'a Timeline<'a>,
    ties: &'a [Vec<Tie>],
    by_entry: HashMap<&'a Entry, &'a Fill<'a>>,
    /// For each family, a fill for each combination of steps that its fills have.
    stand_ins: Vec<Vec<&'a Fill<'a>>>,
}

impl<'a> Sources<'a> {
    /// `fills` and `ties` are those of each family. Reads are followed only into the families that `is_loaded`.
    pub fn new(
        timeline: &'a Timeline<'a>,
        fills: &'a [Vec<Fill<'a>>],
        ties: &'a [Vec<Tie>],
        is_loaded: impl Fn(FamilyId) -> bool,
    ) -> Self {
        let fills = Vec::from_iter(
            fills.iter().enumerate().map(|(id, own)| if is_loaded(id) { &own[..] } else { &[] }),
        );
        let explained = |family: &&'a [Fill<'a>]| family.iter().filter(|fill| !fill.own.is_empty());
        // Without ties, another fill says little of an entry's queries, so none stands in for one that was recorded.
        let untied =
            fills.iter().zip(ties).filter(|(_, ties)| ties.is_empty()).flat_map(|(family, _)| *family);
        let by_entry = untied
            .chain(fills.iter().flat_map(explained))
            .map(|fill| (&*fill.member.event.entry, fill))
            .collect();
        let stand_ins = fills.iter().map(|family| {
            let mut seen = BTreeSet::new();
            let is_new = |fill: &&Fill| {
                fill.own.iter().filter(|&&place| seen.insert(timeline.0[place].kind)).count() > 0
            };
            explained(family).filter(is_new).collect()
        });
        Self { timeline, ties, by_entry, stand_ins: stand_ins.collect() }
    }

    pub fn of(&self, fill: &'a Fill<'a>) -> Vec<Dependency> {
        let mut found = Vec::new();
        self.add(fill, None, &mut HashSet::from([&*fill.member.event.entry]), 0, &mut found);
        let mut seen = HashSet::new();
        found.retain(|own| seen.insert((own.run.form, own.literals.clone())));
        found
    }

    /// `read` is the read that leads to this fill, with its family and whether the fill is a stand-in.
    fn add(
        &self,
        fill: &'a Fill<'a>,
        read: Option<(FamilyId, &[Literal], bool)>,
        visited: &mut HashSet<&'a Entry>,
        depth: usize,
        found: &mut Vec<Dependency>,
    ) {
        for place in fill.own.iter().take(MAX_SOURCES.saturating_sub(found.len())) {
            let step = &self.timeline.0[*place];
            let literals = match read {
                Some((family, values, _)) => {
                    self.for_entry(step.kind, step.literals, family, (&fill.member.values, values))
                }
                None => step.literals.into(),
            };
            let is_stand_in = read.is_some_and(|(.., is_stand_in)| is_stand_in);
            match (step.kind, step.source) {
                (Kind::Select(_), Source::Statement(statement)) => {
                    let run = if is_stand_in {
                        Run { literals: literals.clone(), ..statement.into() }
                    } else {
                        statement.into()
                    };
                    found.push(Dependency {
                        run,
                        literals,
                        is_stand_in,
                        is_anchor: depth == 0 && fill.anchors.contains(place),
                    });
                }
                (Kind::Read(family), Source::Read(entry)) if depth < MAX_DEPTH && visited.insert(entry) => {
                    match self.by_entry.get(entry).filter(|_| !is_stand_in) {
                        Some(inner) => {
                            self.add(inner, Some((family, &literals, false)), visited, depth + 1, found)
                        }
                        None => self.stand_ins[family].iter().for_each(|inner| {
                            self.add(inner, Some((family, &literals, true)), visited, depth + 1, found)
                        }),
                    }
                }
                _ => {}
            }
        }
    }

    /// The literals of a step of one entry's fill, as they would be for another entry of that family alone.
    fn for_entry(
        &self,
        kind: Kind,
        literals: &[Literal],
        family: FamilyId,
        (filled, wanted): (&[Literal], &[Literal]),
    ) -> Rc<[Literal]> {
        let slots = literals.chunk_by(|a, b| a.slot == b.slot).flat_map(|slot| {
            let is_tied = |tie: &&Tie| {
                tie.kind == kind
                    && tie.slot == slot[0].slot
                    && slot.iter().any(|literal| literal.bytes == filled[tie.variable].bytes)
            };
            match self.ties[family].iter().find(is_tied) {
                Some(tie) => vec![Literal { bytes: wanted[tie.variable].bytes.clone(), ..slot[0].clone() }],
                None => slot.to_vec(),
            }
        });
        slots.collect()
    }
}

//! Finds the steps that belong to a fill, whatever other clients do meanwhile. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::family::{Family, FamilyId};
use super::fill::Fill;
use super::spelling::Spellings;
use super::timeline::{Kind, Source, Step, Timeline};
use crate::commands::learn::record::statements::Statements;
use crate::sql::{Literal, SlotKind};

/// A slot of some kind of step that has the value of one of a family's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tie {
    pub kind: Kind,
    pub slot: usize,
    pub variable: usize,
}

/// For each tie, the fills and the places of their steps that have it.
type Matches = BTreeMap<Tie, BTreeMap<usize, Vec<usize>>>;

/// Anchors each fill to the steps that have a value of its key, where that is no coincidence. Returns the ties.
pub fn by_literals(
    (id, family): (FamilyId, &Family),
    fills: &mut [Fill],
    timeline: &Timeline,
    statements: &Statements,
) -> Vec<Tie> {
    let count = fills.len();
    let matches = find_matches(family, fills, timeline, |number| Some(&fills[number].member.values));
    // Had the key been another of the family's, a step that is not the fill's own would match as often.
    let by_chance = [1, 2, 3].map(|quarter| {
        find_matches(family, fills, timeline, |number| {
            let others = (0..count)
                .map(|offset| &fills[(number + count * quarter / 4 + offset) % count].member.values[..]);
            others.take(count.min(16)).find(|other| *other != &fills[number].member.values[..])
        })
    });
    let chance = |tie: &Tie| {
        by_chance
            .iter()
            .map(|found| found.get(tie).map_or(0, BTreeMap::len))
            .sum::<usize>()
            .div_ceil(by_chance.len())
    };
    // Many applications look for an entry once more before they write it.
    let mut ranked = Vec::from_iter(
        matches.iter().filter(|(tie, _)| tie.kind != Kind::Read(id) && is_telling(family, tie, statements)),
    );
    ranked.sort_by_key(|(tie, found)| {
        (matches!(tie.kind, Kind::Read(_)), chance(tie) as isize - found.len() as isize)
    });

    let (mut ties, mut anchored) = (Vec::<Tie>::new(), HashSet::<usize>::new());
    for (tie, found) in ranked {
        let has_sibling = |own: &Tie| own.kind == tie.kind;
        let is_constant = found.keys().all(|number| {
            fills[*number].member.values[tie.variable]
                == fills[*found.keys().next().unwrap_or(&0)].member.values[tie.variable]
        });
        let is_universal =
            found.len() * 10 >= count * 9 && (ties.is_empty() || chance(tie) * 2 < found.len());
        let new = found.keys().filter(|number| !anchored.contains(*number)).count();
        let is_significant = !is_constant && found.len() >= 3 * chance(tie) + 2 && new * 2 >= found.len();
        // The same value in another slot adds nothing, and may be a flag that happens to equal it.
        if !is_universal && !is_significant || ties.iter().any(has_sibling) {
            continue;
        }
        ties.push(*tie);
        anchored.extend(found.keys());
    }
    // A few matches among many fills that have none are chance after all.
    if anchored.len() * 10 < count * 6 {
        return Vec::new();
    }
    for (&number, places) in ties.iter().flat_map(|tie| &matches[tie]) {
        fills[number].anchors.extend(places);
    }
    ties
}

/// A value that never varies proves a tie only if it is unlikely to be a flag or a page number.
fn is_telling(family: &Family, tie: &Tie, statements: &Statements) -> bool {
    let Some(value) = &family.variables[tie.variable].only_value else { return true };
    let Kind::Select(form) = tie.kind else { return value.len() > 2 };
    let slot = &statements.forms[form].fingerprint.slots[tie.slot];
    let has_others = family.variables.iter().any(|variable| variable.only_value.is_none());
    let is_id = slot.column.as_ref().is_some_and(|column| column.ends_with("id"));
    slot.kind == SlotKind::OneOf && !has_others && (is_id || value.len() > 2)
}

fn find_matches<'v>(
    family: &Family,
    fills: &[Fill],
    timeline: &Timeline,
    values_of: impl Fn(usize) -> Option<&'v [Literal]>,
) -> Matches {
    let (mut matches, variables) = (Matches::new(), Vec::from_iter(family.free_variables()));
    for (number, fill) in fills.iter().enumerate() {
        let Some(values) = values_of(number) else { continue };
        for (place, step) in
            timeline.steps(&fill.window).filter(|(_, step)| !matches!(step.kind, Kind::Write(_)))
        {
            for (slot, &variable) in
                step.slots().flat_map(|slot| variables.iter().map(move |variable| (slot, variable)))
            {
                if Spellings::of_slot(&values[variable], slot).is_any() {
                    let tie = Tie { kind: step.kind, slot: slot[0].slot, variable };
                    matches.entry(tie).or_default().entry(number).or_default().push(place);
                }
            }
        }
    }
    matches
}

/// Anchors the fills that a family's usual queries don't explain to other `SELECT`s with a value of their keys.
pub fn by_rare_literals(family: &Family, fills: &mut [Fill], timeline: &Timeline, claimed: &HashSet<usize>) {
    let varying = Vec::from_iter(
        family.free_variables().filter(|&number| family.variables[number].only_value.is_none()),
    );
    for fill in fills.iter_mut().filter(|fill| fill.anchors.is_empty()) {
        let has_value = |step: &Step| {
            step.slots().any(|slot| {
                varying.iter().any(|&number| Spellings::of_slot(&fill.member.values[number], slot).is_any())
            })
        };
        let is_own = |(place, step): &(usize, &Step)| {
            if fill.origin.is_sure { fill.is_on_own_connection(step) } else { !claimed.contains(place) }
        };
        let anchors = timeline
            .steps(&fill.load(timeline))
            .filter(is_own)
            .filter(|(_, step)| step.is_select() && has_value(step));
        fill.anchors = anchors.map(|(place, _)| place).collect();
    }
}

/// Anchors fills to the statements whose text is in the entry's field, as it is in the caches of MyBatis and Hibernate.
pub fn by_query_text(fills: &mut [Fill], timeline: &Timeline, statements: &Statements) {
    const MIN_TEXT: usize = 16;
    let letters = |text: &[u8]| {
        String::from_iter(
            text.iter()
                .filter(|byte| byte.is_ascii_alphabetic())
                .map(|&byte| char::from(byte.to_ascii_lowercase())),
        )
    };
    for fill in fills {
        let Some(field) =
            fill.member.event.entry.field.as_deref().map(letters).filter(|field| field.contains("select"))
        else {
            continue;
        };
        for (place, step) in timeline.steps(&fill.window).filter(|(_, step)| step.is_select()) {
            let Source::Statement(statement) = step.source else { continue };
            let text = statements.forms[statement.form].fingerprint.fill(|_| "\0".into());
            let start = letters(text.split('\0').next().unwrap_or_default().as_bytes());
            // A serializer may have changed the last letter.
            fill.anchors.extend(
                (start.len() > MIN_TEXT && field.contains(&start[..start.len() - 1])).then_some(place),
            );
        }
    }
}

/// Anchors the fills that have no anchor to the `SELECT`s that run during them and seldom at other times.
/// `claimed` are the anchors of all families.
pub fn by_recurrence(
    fills: &mut [Fill],
    timeline: &Timeline,
    statements: &Statements,
    claimed: &HashSet<usize>,
) {
    let is_open = |fill: &&Fill| fill.anchors.is_empty() && !fill.origin.is_sure;
    let open = fills.iter().filter(is_open).count();
    if open * 2 < fills.len() {
        return;
    }
    let selects =
        |places| timeline.steps(places).filter(|(place, step)| step.is_select() && !claimed.contains(place));
    let mut seen = BTreeMap::<Kind, (usize, BTreeSet<usize>)>::new();
    for fill in fills.iter().filter(is_open) {
        for kind in BTreeSet::from_iter(selects(&fill.window).map(|(_, step)| step.kind)) {
            seen.entry(kind).or_default().0 += 1;
        }
        selects(&fill.window)
            .for_each(|(place, step)| _ = seen.entry(step.kind).or_default().1.insert(place));
    }
    // In fills that take up much of the recording, most runs of any query fall by chance.
    let covered = seen.values().map(|(_, places)| places.len()).sum::<usize>();
    let is_brief = covered * 3 < statements.all.len();
    let is_own = |kind: Kind, (present, places): &(usize, BTreeSet<usize>)| {
        let Kind::Select(form) = kind else { return false };
        let in_control = fills
            .iter()
            .filter(is_open)
            .filter(|fill| selects(&fill.control).any(|(_, step)| step.kind == kind));
        let is_universal = present * 10 >= open * 9;
        // A query that has no other purpose runs about once for each fill, and at no other time.
        let is_exclusive = places.len() * 10 >= statements.forms[form].runs * 7;
        is_exclusive && is_universal
            || *present >= 4
                && in_control.count() * 4 <= *present
                && (is_universal || is_exclusive && is_brief)
    };
    let own =
        BTreeSet::from_iter(seen.iter().filter(|(kind, seen)| is_own(**kind, seen)).map(|(kind, _)| *kind));
    for fill in fills.iter_mut().filter(|fill| is_open(&&**fill)) {
        let window = fill.window.clone();
        let anchors = timeline
            .steps(&window)
            .filter(|(place, step)| own.contains(&step.kind) && !claimed.contains(place));
        fill.anchors = anchors.map(|(place, _)| place).collect();
    }
}

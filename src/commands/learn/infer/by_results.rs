//! Attributes steps to fills by what queries return, where literals and connections don't tell.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::content::{Cells, Content};
use super::fill::{Fill, ReadOwner, spread};
use super::origin::Pairs;
use super::reruns::{Reruns, Run};
use super::timeline::{Kind, Source, Step, Timeline};
use crate::commands::learn::record::event::{Event, LOOKBACK};
use crate::commands::learn::record::statements::{FormId, Statement};
use crate::mysql::Error;

const MAX_FILLS: usize = 32;
const MAX_CANDIDATES: usize = 24;

/// The last `SELECT`s before a write that can have been its client's, the latest first.
pub fn selects_before<'t>(
    event: &Event,
    timeline: &'t Timeline,
    pairs: &Pairs,
) -> Vec<(usize, &'t Statement)> {
    let start = event.missed_at().unwrap_or(event.time).min(event.time - LOOKBACK);
    let steps =
        timeline.steps(&timeline.between(start, event.time)).rev().filter(|(_, step)| step.is_select());
    let mut found = Vec::from_iter(steps.filter_map(|(place, step)| match step.source {
        Source::Statement(statement) if !pairs.rules_out(step.connection, event.client) => {
            Some((place, statement))
        }
        _ => None,
    }));
    if found.iter().any(|(_, statement)| pairs.has(statement.connection, event.client)) {
        found.retain(|(_, statement)| pairs.has(statement.connection, event.client));
    }
    let mut seen = HashSet::new();
    found.retain(|(_, statement)| seen.insert((statement.form, &statement.literals)));
    found.truncate(MAX_CANDIDATES);
    found
}

/// For some of the fills that have no step of their own, finds the `SELECT` whose result is in the value.
/// Returns the share of those in which it found one.
pub async fn by_content(
    fills: &mut [Fill<'_>],
    timeline: &Timeline<'_>,
    pairs: &Pairs,
    reruns: &mut Reruns<'_>,
) -> Result<f64, Error> {
    let open = spread(fills.iter_mut().filter(|fill| fill.own.is_empty()), MAX_FILLS);
    let (tried, mut explained) = (open.len(), 0);
    for fill in open {
        let content = Content::new(&fill.member.event.entry, fill.write);
        let mut scored = Vec::new();
        for (place, statement) in selects_before(fill.member.event, timeline, pairs) {
            let Some(result) = reruns.result(&statement.into()).await? else { continue };
            let rows = || result.rows.iter().map(Vec::as_slice);
            // The entry may be one row of many.
            let best_row =
                rows().map(|row: Cells| content.texts_found([row])).max_by_key(|(found, _)| *found);
            let counts = [content.texts_found(rows())].into_iter().chain(best_row);
            let found = counts.filter(|(found, all)| found * 2 >= *all).map(|(found, _)| found).max();
            scored.extend(
                found.filter(|&found| found > 0).map(|found| (found, fill.window.contains(&place), place)),
            );
        }
        // A lone word such as a status is in the results of other queries too.
        let best = scored.iter().map(|(found, ..)| *found).max().unwrap_or_default();
        let is_any_in_window = scored.iter().any(|&(found, is_in_window, _)| found == best && is_in_window);
        let chosen = scored.iter().filter(|&&(found, is_in_window, _)| match is_any_in_window {
            true => is_in_window && (found > 1 || found == best),
            false => found == best,
        });
        fill.own
            .extend(chosen.take(if is_any_in_window { MAX_CANDIDATES } else { 1 }).map(|(.., place)| place));
        explained += usize::from(!fill.own.is_empty());
    }
    Ok(explained as f64 / tried.max(1) as f64)
}

/// The values in each id column of the results of a fill's own `SELECT`s.
type Ids = BTreeMap<(FormId, usize), BTreeSet<Box<[u8]>>>;

/// Finds the steps that look up an id which the fill's own `SELECT`s have returned, as a product's brand is.
pub async fn by_returned_ids(
    fills: &mut [Fill<'_>],
    timeline: &Timeline<'_>,
    reruns: &mut Reruns<'_>,
) -> Result<(), Error> {
    let is_open = |fill: &Fill| {
        !fill.anchors.is_empty() && (!fill.origin.is_sure || fill.origin.reads == ReadOwner::None)
    };
    let sample = spread((0..fills.len()).filter(|&number| is_open(&fills[number])), MAX_FILLS);
    let mut ids = Vec::new();
    for &number in &sample {
        ids.push(returned_ids(&fills[number], timeline, reruns).await?);
    }
    let matches = |shift: usize| {
        let mut found = BTreeMap::<_, BTreeMap<usize, Vec<usize>>>::new();
        for (at, &number) in sample.iter().enumerate() {
            let (fill, ids) = (&fills[number], &ids[(at + shift) % ids.len()]);
            let is_after_anchor = |(place, _): &(usize, &Step)| {
                fill.anchors.iter().all(|anchor| anchor != place)
                    && fill.anchors.iter().any(|anchor| anchor < place)
            };
            for (place, step) in timeline
                .steps(&fill.window)
                .filter(is_after_anchor)
                .filter(|(_, step)| !matches!(step.kind, Kind::Write(_)))
            {
                for (slot, (column, values)) in
                    step.slots().flat_map(|slot| ids.iter().map(move |column| (slot, column)))
                {
                    if slot.iter().all(|literal| values.contains(&literal.bytes)) {
                        found
                            .entry((step.kind, slot[0].slot, *column))
                            .or_default()
                            .entry(number)
                            .or_default()
                            .push(place);
                    }
                }
            }
        }
        found
    };
    let (found, by_chance) = (matches(0), matches(sample.len() / 2));
    let is_significant = |(link, found): &(_, BTreeMap<_, _>)| {
        let chance = by_chance.get(link).map_or(0, BTreeMap::len);
        found.len() >= 2 * chance + 4 || found.len() * 10 >= sample.len() * 9 && found.len() >= chance + 6
    };
    let links = Vec::from_iter(found.into_iter().filter(is_significant));
    // The steps that were taken for lack of anything better give way to these.
    for fill in fills.iter_mut() {
        let is_guess =
            |place: &usize| !fill.anchors.contains(place) && !fill.is_on_own_connection(&timeline.0[*place]);
        let is_replaced = |place: &usize| {
            is_guess(place) && links.iter().any(|((kind, ..), _)| *kind == timeline.0[*place].kind)
        };
        fill.own = fill.own.iter().copied().filter(|place| !is_replaced(place)).collect();
    }
    for (number, places) in links.into_iter().flat_map(|(_, found)| found) {
        fills[number].own.extend(places);
    }
    Ok(())
}

async fn returned_ids(
    fill: &Fill<'_>,
    timeline: &Timeline<'_>,
    reruns: &mut Reruns<'_>,
) -> Result<Ids, Error> {
    let mut ids = Ids::new();
    for step in fill.own.iter().map(|&place| &timeline.0[place]).filter(|step| step.is_select()) {
        let Source::Statement(statement) = step.source else { continue };
        let Some(result) = reruns.result(&Run::from(statement)).await? else { continue };
        for (index, _) in
            result.columns.iter().enumerate().filter(|(_, column)| column.name.to_lowercase().ends_with("id"))
        {
            let cells = result.rows.iter().filter_map(|row| row[index].clone());
            let others = cells.filter(|cell| fill.member.values.iter().all(|value| value.bytes != *cell));
            ids.entry((statement.form, index)).or_default().extend(others);
        }
    }
    Ok(ids)
}

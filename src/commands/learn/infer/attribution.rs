//! Decides which of the steps during a family's fills are their own, and which are other clients' noise. It does
//! no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::family::FamilyId;
use super::fill::Fill;
use super::timeline::{Kind, Step, Timeline};

/// With this many fills, a step that is in every one of them is taken for their own, however common it is.
const ENOUGH_FILLS: usize = 8;
/// Of the steps that could be a fill's own, since its connection is not known.
const MAX_AMBIGUOUS: usize = 3;

/// In how many fills a kind of step was seen, other than as an anchor.
#[derive(Default)]
struct Counts {
    on_sure_connection: usize,
    on_likely_connection: usize,
    anywhere: usize,
    in_control: usize,
    in_control_on_connection: usize,
}

/// Sets each fill's own steps. `has_ties` says whether its anchors have values of the keys.
/// `claimed` are the anchors of all families.
pub fn attribute(
    family: FamilyId,
    has_ties: bool,
    fills: &mut [Fill],
    timeline: &Timeline,
    claimed: &HashSet<usize>,
) {
    // Where queries have the key's values, a write with no such query merely came after a read.
    let is_fill = |fill: &Fill| !has_ties || !fill.anchors.is_empty();
    // Reads of the same family are those of a batch.
    let candidates = |fill: &Fill, places| {
        let (anchors, steps) = (fill.anchors.clone(), timeline.steps(&places));
        steps.filter(move |(place, step)| step.kind != Kind::Read(family) && !anchors.contains(place))
    };
    let others = |fill: &Fill| {
        let own = candidates(fill, fill.load(timeline)).filter(|(_, step)| fill.is_on_own_connection(step));
        Vec::from_iter(own).into_iter()
    };
    // Far more steps than usual mean that the application did something else between the load and the write.
    let mut lengths = Vec::from_iter(fills.iter().map(|fill| others(fill).len()));
    lengths.sort_unstable();
    let most =
        lengths.get(lengths.len() * 3 / 4).filter(|_| has_ties).map_or(usize::MAX, |usual| 3 * usual + 3);
    let kinds = |steps: &mut dyn Iterator<Item = (usize, &Step)>| {
        BTreeSet::from_iter(steps.map(|(_, step)| step.kind))
    };

    let (mut counts, mut total, mut with_connection) = (BTreeMap::<Kind, Counts>::new(), 0_usize, 0);
    for fill in fills.iter().filter(|fill| is_fill(fill)) {
        (total, with_connection) = (total + 1, with_connection + usize::from(fill.origin.mysql.is_some()));
        let mut own = Some(others(fill)).filter(|steps| steps.len() <= most).unwrap_or_default();
        // A pool may have lent the connection to another client, whose fill then has that step as its anchor.
        for kind in kinds(&mut own.clone().filter(|(place, _)| !claimed.contains(place))) {
            counts.entry(kind).or_default().on_likely_connection += 1;
        }
        for kind in
            kinds(&mut own).into_iter().filter(|kind| fill.origin.is_sure || matches!(kind, Kind::Read(_)))
        {
            counts.entry(kind).or_default().on_sure_connection += 1;
        }
        for kind in kinds(&mut candidates(fill, fill.window.clone())) {
            counts.entry(kind).or_default().anywhere += 1;
        }
        for kind in kinds(
            &mut candidates(fill, fill.control.clone()).filter(|(_, step)| fill.is_on_own_connection(step)),
        ) {
            counts.entry(kind).or_default().in_control_on_connection += 1;
        }
        for kind in kinds(&mut candidates(fill, fill.control.clone())) {
            counts.entry(kind).or_default().in_control += 1;
        }
    }
    let sure = fills.iter().filter(|fill| is_fill(fill) && fill.origin.is_sure).count();
    // Fills that overlap, as those of a cold start do, all see the same noise.
    let windows = fills.iter().filter(|fill| is_fill(fill)).map(|fill| &fill.window);
    let (separate, _) =
        windows.fold(
            (0, 0),
            |(count, end), window| if window.start < end { (count, end) } else { (count + 1, window.end) },
        );
    let is_on_connection = |kind: Kind, counts: &Counts| {
        let is_beyond_chance =
            counts.on_likely_connection >= 2 * counts.in_control_on_connection + 2 || total <= 2;
        let is_likely = counts.on_likely_connection * 4 >= total && is_beyond_chance
            || counts.on_likely_connection * 10 >= total * 9;
        // Keys with no ties may each have other queries. A read brings in all queries of another family.
        let rarest = match kind {
            Kind::Read(_) => total.div_ceil(12),
            _ if has_ties => total.div_ceil(50),
            _ => 1,
        };
        counts.on_sure_connection >= rarest || is_likely
    };
    // Where many kinds of step are in every fill and at every other time too, the fills are merely long.
    let is_crowded =
        counts.values().filter(|counts| counts.anywhere == total && counts.in_control * 3 > total).count()
            > 2;
    let is_universal = |kind: Kind, counts: &Counts| {
        let is_rare = separate >= 4 && counts.in_control * 3 <= total;
        let is_on_other_connection = matches!(kind, Kind::Select(_)) && with_connection * 2 > total;
        let is_believable =
            is_rare || separate >= ENOUGH_FILLS && !is_crowded && !is_on_other_connection && sure * 2 < total;
        counts.anywhere == total && is_believable && !matches!(kind, Kind::Write(_))
    };

    for fill in fills.iter_mut().filter(|fill| is_fill(fill)) {
        let is_foreign = |&place: &usize| {
            let step = &timeline.0[place];
            fill.origin.is_sure && step.is_select() && !fill.is_on_own_connection(step)
        };
        let mut own = BTreeSet::from_iter(fill.anchors.iter().copied().filter(|place| !is_foreign(place)));
        let on_connection = others(fill).filter(|(_, step)| {
            counts.get(&step.kind).is_some_and(|counts| is_on_connection(step.kind, counts))
        });
        own.extend(on_connection.map(|(place, _)| place));
        for (&kind, _) in counts.iter().filter(|(kind, counts)| is_universal(**kind, counts)) {
            if own.iter().all(|&place| timeline.0[place].kind != kind) {
                let ambiguous = candidates(fill, fill.window.clone()).filter(|(_, step)| step.kind == kind);
                own.extend(ambiguous.take(MAX_AMBIGUOUS).map(|(place, _)| place));
            }
        }
        fill.own = own;
    }
}

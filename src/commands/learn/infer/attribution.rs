//! Decides which of the steps during a family's fills are their own, and which are other clients' noise. It does
//! no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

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

/// What the fills of one family have seen, beside their anchors.
struct Tally {
    counts: BTreeMap<Kind, Counts>,
    has_ties: bool,
    fills: usize,
    /// The fills whose MySQL connection is known, and those whose origin is sure.
    with_connection: usize,
    sure: usize,
    /// The fills that don't overlap. Those that do, as in a cold start, all see the same noise.
    separate: usize,
}

/// The steps of the timeline that may belong to one family's fills.
#[derive(Clone, Copy)]
struct Candidates<'a> {
    family: FamilyId,
    timeline: &'a Timeline<'a>,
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
    let candidates = Candidates { family, timeline };
    let on_connection =
        Vec::from_iter(fills.iter().map(|fill| candidates.on_connection(fill, fill.load(timeline))));
    let most = if has_ties { most_steps(&on_connection) } else { usize::MAX };
    // Where queries have the key's values, a write with no such query merely came after a read.
    let fills = Vec::from_iter(
        fills.iter_mut().zip(on_connection).filter(|(fill, _)| !has_ties || !fill.anchors.is_empty()),
    );

    let mut tally = Tally::new(has_ties, &Vec::from_iter(fills.iter().map(|(fill, _)| &**fill)));
    for (fill, steps) in &fills {
        tally.add(fill, if steps.len() <= most { steps } else { &[] }, candidates, claimed);
    }
    let universal = tally.universal_kinds();
    for (fill, steps) in fills {
        let is_foreign = |&place: &usize| {
            let step = &timeline.0[place];
            fill.origin.is_sure && step.is_select() && !fill.is_on_own_connection(step)
        };
        let mut own = BTreeSet::from_iter(fill.anchors.iter().copied().filter(|place| !is_foreign(place)));
        own.extend(
            steps.iter().filter(|(_, step)| tally.recurs_on_connection(step.kind)).map(|(place, _)| place),
        );
        for &kind in &universal {
            if own.iter().all(|&place| timeline.0[place].kind != kind) {
                let ambiguous = candidates
                    .within(fill, fill.window.clone())
                    .into_iter()
                    .filter(|(_, step)| step.kind == kind);
                own.extend(ambiguous.take(MAX_AMBIGUOUS).map(|(place, _)| place));
            }
        }
        fill.own = own;
    }
}

/// Far more steps than three fills in four have mean that the application did something else between the load and
/// the write.
fn most_steps(steps: &[Vec<PlacedStep>]) -> usize {
    let mut lengths = Vec::from_iter(steps.iter().map(Vec::len));
    lengths.sort_unstable();
    lengths.get(lengths.len() * 3 / 4).map_or(usize::MAX, |usual| 3 * usual + 3)
}

/// A step, with its place in the timeline.
type PlacedStep<'a> = (usize, &'a Step<'a>);

impl<'a> Candidates<'a> {
    /// Reads of the same family are those of a batch, and so are left out.
    fn within(self, fill: &Fill, places: Range<usize>) -> Vec<PlacedStep<'a>> {
        let steps = self.timeline.steps(&places);
        steps
            .filter(|(place, step)| step.kind != Kind::Read(self.family) && !fill.anchors.contains(place))
            .collect()
    }

    fn on_connection(self, fill: &Fill, places: Range<usize>) -> Vec<PlacedStep<'a>> {
        self.within(fill, places).into_iter().filter(|(_, step)| fill.is_on_own_connection(step)).collect()
    }
}

impl Tally {
    fn new(has_ties: bool, fills: &[&Fill]) -> Self {
        let (separate, _) = fills.iter().fold((0, 0), |(count, end), Fill { window, .. }| {
            if window.start < end { (count, end) } else { (count + 1, window.end) }
        });
        Self {
            counts: BTreeMap::new(),
            has_ties,
            fills: fills.len(),
            with_connection: fills.iter().filter(|fill| fill.origin.mysql.is_some()).count(),
            sure: fills.iter().filter(|fill| fill.origin.is_sure).count(),
            separate,
        }
    }

    /// `own` are the steps on the fill's connection.
    fn add(&mut self, fill: &Fill, own: &[PlacedStep], candidates: Candidates, claimed: &HashSet<usize>) {
        let mut count = |steps: &[PlacedStep], field: fn(&mut Counts) -> &mut usize| {
            for kind in BTreeSet::from_iter(steps.iter().map(|(_, step)| step.kind)) {
                *field(self.counts.entry(kind).or_default()) += 1;
            }
        };
        // A pool may have lent the connection to another client, whose fill then has that step as its anchor.
        let likely = own.iter().copied().filter(|(place, _)| !claimed.contains(place));
        let sure =
            own.iter().copied().filter(|(_, step)| fill.origin.is_sure || matches!(step.kind, Kind::Read(_)));
        count(&Vec::from_iter(likely), |counts| &mut counts.on_likely_connection);
        count(&Vec::from_iter(sure), |counts| &mut counts.on_sure_connection);
        count(&candidates.within(fill, fill.window.clone()), |counts| &mut counts.anywhere);
        count(&candidates.on_connection(fill, fill.control.clone()), |counts| {
            &mut counts.in_control_on_connection
        });
        count(&candidates.within(fill, fill.control.clone()), |counts| &mut counts.in_control);
    }

    /// Whether steps of this kind are on the fills' connections too often for chance.
    fn recurs_on_connection(&self, kind: Kind) -> bool {
        let Some(counts) = self.counts.get(&kind) else { return false };
        let is_beyond_chance =
            counts.on_likely_connection >= 2 * counts.in_control_on_connection + 2 || self.fills <= 2;
        let is_likely = counts.on_likely_connection * 4 >= self.fills && is_beyond_chance
            || counts.on_likely_connection * 10 >= self.fills * 9;
        // Keys with no ties may each have other queries. A read brings in all queries of another family.
        let rarest = match kind {
            Kind::Read(_) => self.fills.div_ceil(12),
            _ if self.has_ties => self.fills.div_ceil(50),
            _ => 1,
        };
        counts.on_sure_connection >= rarest || is_likely
    }

    /// The kinds of step that are in every fill, on whichever connection, and not by chance.
    fn universal_kinds(&self) -> Vec<Kind> {
        let in_all = || self.counts.iter().filter(|(_, counts)| counts.anywhere == self.fills);
        let is_common = |counts: &Counts| counts.in_control * 3 > self.fills;
        // Where many kinds of step are in every fill and at every other time too, the fills are merely long.
        let is_crowded = in_all().filter(|(_, counts)| is_common(counts)).count() > 2;
        let is_believable = |kind: Kind, counts: &Counts| {
            let is_on_other_connection =
                matches!(kind, Kind::Select(_)) && self.with_connection * 2 > self.fills;
            self.separate >= 4 && !is_common(counts)
                || self.separate >= ENOUGH_FILLS
                    && !is_crowded
                    && !is_on_other_connection
                    && self.sure * 2 < self.fills
        };
        let chosen = in_all()
            .filter(|(kind, counts)| is_believable(**kind, counts) && !matches!(kind, Kind::Write(_)));
        chosen.map(|(kind, _)| *kind).collect()
    }
}

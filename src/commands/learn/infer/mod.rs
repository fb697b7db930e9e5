//! Works out, from a recording, which families of entries are copies, and of which queries.
//!
//! 1. [`family`] sorts the entries into families, with the help of the literals that [`masks`] finds in their names.
//! 2. [`anchors`] finds steps that surely belong to each fill, [`origin`] finds its connections from those, and
//!    [`attribution`] and [`by_results`] add its other steps.
//! 3. [`sources`] follows reads of other entries to their queries, and [`parameters`] ties those to the key.
//! 4. [`judge`] decides, by the tests in [`verdict`], whether the family is a copy, and [`queries`] writes its queries.

mod anchors;
mod attribution;
mod by_results;
mod cell_masks;
pub mod content;
pub mod evictions;
pub mod family;
mod fill;
mod judge;
mod masks;
pub mod name;
mod origin;
pub mod parameters;
pub mod queries;
pub mod reruns;
mod row_keys;
mod sources;
mod spelling;
mod timeline;
pub mod verdict;

use std::collections::HashSet;

use self::anchors::Tie;
use self::content::Content;
use self::evictions::Eviction;
use self::family::{Families, Family, Member};
use self::fill::{Fill, FilledDigests};
use self::judge::Judge;
use self::origin::Pairs;
use self::parameters::Parameters;
use self::queries::LearnedQuery;
use self::reruns::Reruns;
use self::row_keys::Context;
use self::sources::Sources;
use self::timeline::Timeline;
use self::verdict::{Doubt, NotCopy};
use super::libraries;
use super::record::Recording;
use crate::mysql::Error;

/// A family is taken for a copy only if this share of its fills ran queries.
const MIN_EXPLAINED: f64 = 0.6;
const MAX_COMPARED: usize = 12;

/// What was found out about one family.
pub struct Finding<'a> {
    pub family: &'a Family<'a>,
    pub verdict: Verdict,
    pub evictions: Vec<Eviction>,
}

/// What a family's entries are.
pub enum Verdict {
    Copy(Copy),
    NotCopy(NotCopy),
    Unknown(Doubt),
}

/// What the entries of a family are copies of.
#[derive(Default)]
pub struct Copy {
    pub queries: Vec<LearnedQuery>,
    pub parameters: Parameters,
    /// A sentence for the user, which has no value from the traffic.
    pub evidence: String,
}

impl Finding<'_> {
    pub fn forget_doubtful_queries(&mut self) {
        if let Verdict::Copy(copy) = &mut self.verdict
            && copy.queries.iter().any(|query| !query.is_doubtful)
        {
            copy.queries.retain(|query| !query.is_doubtful);
        }
    }
}

/// A finding for each family, in the same order.
pub async fn findings<'a>(
    recording: &'a Recording,
    families: &'a Families<'a>,
    mut reruns: Reruns<'_>,
) -> Result<Vec<Finding<'a>>, Error> {
    let refuted = Vec::from_iter(families.all.iter().map(verdict::by_commands));
    let is_candidate = Vec::from_iter(families.all.iter().zip(&refuted).map(|(family, refuted)| {
        refuted.is_none() && family.writes().next().is_some() && !is_version(family)
    }));
    let may_be_copy = |id: usize| is_candidate[id];
    let timeline = Timeline::new(recording, families, may_be_copy);
    let digests = FilledDigests::of(&families.all);
    let fills_of = |(id, family): (usize, &'a Family<'a>)| {
        // Hibernate caches whatever a query has loaded, with no miss.
        let is_entity = is_of_hibernate(family);
        let implied_miss =
            |member: &Member| is_entity.then_some(member.event.time).or(digests.miss_for(member));
        if may_be_copy(id) { Fill::all_of(family, &timeline, implied_miss) } else { Vec::new() }
    };
    let mut fills = Vec::from_iter(families.all.iter().enumerate().map(fills_of));
    let (ties, pairs) = attribute(recording, families, &timeline, &mut fills);

    let mut shares = Vec::new();
    for (fills, ties) in fills.iter_mut().zip(&ties) {
        let mut share =
            fills.iter().filter(|fill| !fill.own.is_empty()).count() as f64 / fills.len().max(1) as f64;
        if share < MIN_EXPLAINED || share < 1.0 && ties.is_empty() {
            share += (1.0 - share) * by_results::by_content(fills, &timeline, &pairs, &mut reruns).await?;
        }
        by_results::by_returned_ids(fills, &timeline, &mut reruns).await?;
        shares.push(share);
    }

    let (sources, context) = (
        Sources::new(&timeline, &fills, &ties, |id| shares[id] >= MIN_EXPLAINED),
        Context { recording, timeline: &timeline, pairs: &pairs },
    );
    let mut findings = Vec::new();
    for (id, family) in families.all.iter().enumerate() {
        let verdict = match refuted[id].clone() {
            Some(why) => Verdict::NotCopy(why),
            None => {
                Judge { family, fills: &fills[id], context: &context, reruns: &mut reruns }
                    .judge(&sources, shares[id])
                    .await?
            }
        };
        let evictions = evictions::find(family, &timeline, &recording.statements, &pairs);
        findings.push(Finding { family, verdict, evictions });
    }
    evictions::follow(&mut findings);
    Ok(findings)
}

/// Gives each fill the steps that literals, recurrence and connections show to be its own. Returns each family's ties.
fn attribute(
    recording: &Recording,
    families: &Families,
    timeline: &Timeline,
    fills: &mut [Vec<Fill>],
) -> (Vec<Vec<Tie>>, Pairs) {
    let statements = &recording.statements;
    let mut ties = Vec::new();
    for (id, (family, fills)) in families.all.iter().zip(fills.iter_mut()).enumerate() {
        anchors::by_query_text(fills, timeline, statements);
        ties.push(anchors::by_literals((id, family), fills, timeline, statements));
    }
    let claimed = HashSet::from_iter(fills.iter().flatten().flat_map(|fill| fill.anchors.iter().copied()));
    origin::assign(fills.iter_mut().flatten().collect(), timeline);
    fills.iter_mut().for_each(|fills| anchors::by_recurrence(fills, timeline, statements, &claimed));
    let pairs = origin::assign(fills.iter_mut().flatten().collect(), timeline);
    for ((family, fills), _) in
        families.all.iter().zip(fills.iter_mut()).zip(&ties).filter(|(_, ties)| !ties.is_empty())
    {
        anchors::by_rare_literals(family, fills, timeline, &claimed);
    }
    fills
        .iter_mut()
        .enumerate()
        .for_each(|(id, fills)| attribution::attribute(id, !ties[id].is_empty(), fills, timeline, &claimed));
    (ties, pairs)
}

fn contents<'a>(family: &'a Family) -> impl Iterator<Item = Content> + 'a {
    family.writes().take(MAX_COMPARED).map(|(member, write)| Content::new(&member.event.entry, write))
}

fn is_of_hibernate(family: &Family) -> bool {
    contents(family).any(|content| content.contains(libraries::HIBERNATE_ENTRY))
}

/// Whether it is one key that holds the time at which it was written.
fn is_version(family: &Family) -> bool {
    contents(family).all(|content| content.is_now()) && family.free_variables().next().is_none()
}

//! Works out, from a recording, which families of entries are copies, and of which queries.
//!
//! 1. [`family`] sorts the entries into families, with the help of the literals that [`masks`] finds in their names.
//! 2. [`anchors`] finds steps that surely belong to each fill, [`origin`] finds its connections from those, and
//!    [`attribution`] and [`by_results`] add its other steps.
//! 3. [`sources`] follows reads of other entries to their queries, and [`parameters`] ties those to the key.
//! 4. [`verdict`] decides whether the family is a copy, and [`queries`] writes its queries.

mod anchors;
mod attribution;
mod by_results;
mod cell_masks;
pub mod content;
pub mod evictions;
pub mod family;
mod fill;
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

use std::collections::{BTreeSet, HashSet};

use self::anchors::Tie;
use self::content::{Content, Evidence};
use self::evictions::Eviction;
use self::family::{Families, Family, Member};
use self::fill::{Fill, FilledDigests, spread};
use self::origin::Pairs;
use self::parameters::{Example, Parameters};
use self::queries::LearnedQuery;
use self::reruns::Reruns;
use self::row_keys::{Context, RowKeys};
use self::sources::Sources;
use self::timeline::Timeline;
use self::verdict::{Doubt, NotCopy, Values};
use super::libraries;
use super::record::Recording;
use super::record::event::Action;
use crate::change::TableName;
use crate::commands::terminal::counted;
use crate::mysql::Error;
use crate::sql::quote;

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
    let may_be_copy = |id: usize| {
        refuted[id].is_none() && families.all[id].writes().next().is_some() && !is_version(&families.all[id])
    };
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

fn table_names(tables: &BTreeSet<TableName>) -> String {
    Vec::from_iter(tables.iter().map(|name| name.table.as_str())).join(" ")
}

fn is_of_hibernate(family: &Family) -> bool {
    contents(family).any(|content| content.contains(libraries::HIBERNATE_ENTRY))
}

/// Whether it is one key that holds the time at which it was written.
fn is_version(family: &Family) -> bool {
    contents(family).all(|content| content.is_now()) && family.free_variables().next().is_none()
}

/// WordPress's list of the options that it did not find depends on the names of all options.
fn missing_options(recording: &Recording) -> Option<Copy> {
    let forms = recording.statements.forms.iter();
    let of_options = forms.filter(|form| {
        !form.is_write
            && form.fingerprint.slots.iter().any(|slot| slot.column.as_deref() == Some("option_name"))
    });
    let query = |table: &TableName| LearnedQuery {
        spellings: vec![format!("SELECT option_name FROM {}", quote(&table.table))],
        databases: [table.db.clone()].into(),
        tables: [table.clone()].into(),
        is_doubtful: false,
    };
    let queries = Vec::from_iter(of_options.flat_map(|form| &form.tables).map(query));
    (!queries.is_empty()).then(|| Copy {
        queries,
        evidence: "WordPress lists missing options here".into(),
        ..Copy::default()
    })
}

/// Reaches the verdict on one family that Redis's commands alone do not refute.
struct Judge<'a, 'r> {
    family: &'a Family<'a>,
    fills: &'a [Fill<'a>],
    context: &'a Context<'a>,
    reruns: &'a mut Reruns<'r>,
}

impl<'a> Judge<'a, '_> {
    /// `share` is that of its fills which have steps of their own.
    async fn judge(&mut self, sources: &Sources<'a>, share: f64) -> Result<Verdict, Error> {
        let (family, statements) = (self.family, &self.context.recording.statements);
        if family.writes().next().is_none() {
            let is_deleted =
                family.members.iter().any(|member| matches!(member.event.action, Action::Delete));
            let doubt = Verdict::Unknown(if is_deleted { Doubt::OnlyDeleted } else { Doubt::OnlyRead });
            return Ok(verdict::by_name(family, "", false).map_or(doubt, Verdict::NotCopy));
        }
        if let Some(copy) = libraries::lists_missing_options(&family.shape().0)
            .then(|| missing_options(self.context.recording))
            .flatten()
        {
            return Ok(Verdict::Copy(copy));
        }
        // A load may count a view in another table, but it does not write what it reads.
        let has_write = |fill: &&Fill| {
            let tables = |is_write| {
                let forms = fill
                    .own
                    .iter()
                    .filter_map(|&place| self.context.timeline.0[place].form())
                    .map(|form| &statements.forms[form]);
                BTreeSet::from_iter(
                    forms.filter(|form| form.is_write == is_write).flat_map(|form| &form.tables),
                )
            };
            !tables(true).is_disjoint(&tables(false))
        };
        if self.fills.iter().filter(has_write).count() * 2 > self.fills.len() {
            return Ok(verdict::by_name(family, "", false)
                .map_or(Verdict::Unknown(Doubt::WrittenWithRow), Verdict::NotCopy));
        }
        let loads = self.fills.iter().filter(|fill| !has_write(fill));
        let explained = loads.map(|fill| {
            (
                fill,
                Example {
                    values: &fill.member.values,
                    dependencies: sources.of(fill),
                    is_sure: fill.origin.is_sure,
                },
            )
        });
        let (fills, examples): (Vec<_>, Vec<_>) =
            explained.filter(|(_, example)| !example.dependencies.is_empty()).unzip();
        let dependencies = examples.iter().flat_map(|example| &example.dependencies);
        let tables =
            BTreeSet::from_iter(dependencies.flat_map(|own| &statements.forms[own.run.form].tables).cloned());
        let is_rewritten = verdict::is_rewritten(family, &tables, statements);
        if examples.is_empty() {
            return if is_rewritten {
                Ok(Verdict::NotCopy(NotCopy::Rewritten))
            } else {
                self.judge_without_fills(share).await
            };
        }

        let parameters = Parameters::find(family, &examples, statements);
        let values = self.compare(&fills, &examples).await?;
        if is_rewritten {
            let why = verdict::by_name(family, &table_names(&tables), false)
                .or((!values.are_shown()).then_some(NotCopy::Rewritten));
            return Ok(why.map_or(Verdict::Unknown(Doubt::Changed), Verdict::NotCopy));
        }
        let is_named = family.free_variables().all(|variable| {
            parameters.by_variable.contains_key(&variable) || family.variables[variable].only_value.is_some()
        });
        // A few writes that follow a read by chance must not speak for many that don't.
        let is_mostly_filled = share >= MIN_EXPLAINED && self.fills.len() * 5 >= family.writes().count();
        if !(is_mostly_filled
            || is_named && values.are_shown() && share >= MIN_EXPLAINED / 3.0
            || is_of_hibernate(family))
        {
            return self.judge_without_fills(share).await;
        }
        if let Some(why) = verdict::by_name(
            family,
            &table_names(&tables),
            values.are_shown() && !parameters.by_variable.is_empty(),
        ) {
            return Ok(Verdict::NotCopy(why));
        }
        if let Err(refusal) = verdict::by_values(family, &parameters, &values)
            .or_else(|why| is_of_hibernate(family).then_some(()).ok_or(why))
        {
            return Ok(refusal.map_or_else(Verdict::Unknown, Verdict::NotCopy));
        }
        let queries =
            queries::write(family, &examples, &parameters, self.context.recording, self.reruns).await?;
        let shown = match values.count(Evidence::Shown) {
            0 => String::new(),
            shown => format!("; {shown} of {} values have the results", values.evidence.len()),
        };
        let evidence = format!(
            "{} of {} ran these queries{shown}",
            examples.len(),
            counted(self.fills.len() as u64, "fill")
        );
        Ok(Verdict::Copy(Copy { queries, parameters, evidence }))
    }

    async fn judge_without_fills(&mut self, share: f64) -> Result<Verdict, Error> {
        let found = row_keys::explain(self.family, self.context, self.reruns).await?;
        let names = |found: &RowKeys| {
            let columns =
                found.parameters.by_variable.values().map(|parameter| format!(" {}", parameter.name));
            table_names(&found.query.tables) + &String::from_iter(columns)
        };
        Ok(
            match (
                verdict::by_name(self.family, &found.as_ref().map(names).unwrap_or_default(), false),
                found,
            ) {
                (Some(why), _) => Verdict::NotCopy(why),
                (None, Some(found)) => Verdict::Copy(Copy {
                    evidence: format!(
                        "{} of {} came just after a SELECT of the row that the key spells",
                        found.shown,
                        counted(found.tried as u64, "write")
                    ),
                    queries: vec![found.query],
                    parameters: found.parameters,
                }),
                (None, None) => {
                    let has_select = |fill: &&Fill| {
                        fill.origin.mysql.is_some()
                            || !fill.active_connections(self.context.timeline).is_empty()
                    };
                    let may_load = share > 0.0
                        || self.fills.iter().filter(has_select).count() * 10 > self.fills.len() * 9;
                    let is_substantial =
                        contents(self.family).any(|content| content.scalar.is_none() && content.has_words());
                    match () {
                        () if may_load && !self.fills.is_empty() => Verdict::Unknown(Doubt::FewQueries),
                        // `except` would hide it from every later check.
                        () if is_substantial => Verdict::Unknown(Doubt::NoMiss),
                        () => Verdict::NotCopy(NotCopy::NoQuery),
                    }
                }
            },
        )
    }

    /// Compares some of the latest values with what their queries return now.
    async fn compare(&mut self, fills: &[&Fill<'_>], examples: &[Example<'_>]) -> Result<Values, Error> {
        const MAX_QUERIES: usize = 12;
        let mut values = Values::default();
        for (fill, example) in spread(fills.iter().zip(examples).rev(), MAX_COMPARED) {
            let mut results = Vec::new();
            for dependency in example.dependencies.iter().take(MAX_QUERIES) {
                results.extend(self.reruns.result(&dependency.run).await?);
            }
            let rows = Vec::from_iter(results.iter().flat_map(|result| &result.rows).map(Vec::as_slice));
            let columns = Vec::from_iter(
                results.iter().flat_map(|result| &result.columns).map(|column| column.name.clone()),
            );
            let content = Content::new(&fill.member.event.entry, fill.write);
            let evidence = if results.is_empty() { Evidence::Unknown } else { content.evidence(&rows) };
            values.with_state += usize::from(content.has_state(&rows, &columns));
            values
                .unexplained_scalars
                .extend(content.scalar.filter(|_| evidence == Evidence::Unknown && !rows.is_empty()));
            values.evidence.push(evidence);
        }
        Ok(values)
    }
}

//! Reaches the verdict on one family, from its fills and its values.

use std::collections::BTreeSet;

use super::content::{Content, Evidence};
use super::family::Family;
use super::fill::{Fill, spread};
use super::parameters::{Example, Parameters};
use super::queries::{self, LearnedQuery};
use super::reruns::Reruns;
use super::row_keys::{self, Context, RowKeys};
use super::sources::Sources;
use super::verdict::{self, Doubt, NotCopy, Values};
use super::{Copy, MAX_COMPARED, MIN_EXPLAINED, Verdict, contents, is_of_hibernate};
use crate::change::TableName;
use crate::commands::learn::libraries;
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::event::Action;
use crate::commands::terminal::counted;
use crate::mysql::Error;
use crate::sql::quote;

/// Reaches the verdict on one family that Redis's commands alone do not refute.
pub(super) struct Judge<'a, 'r> {
    pub family: &'a Family<'a>,
    pub fills: &'a [Fill<'a>],
    pub context: &'a Context<'a>,
    pub reruns: &'a mut Reruns<'r>,
}

impl<'a> Judge<'a, '_> {
    /// `share` is that of its fills which have steps of their own.
    pub async fn judge(&mut self, sources: &Sources<'a>, share: f64) -> Result<Verdict, Error> {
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
        // Hibernate's entries are copies by their nature, and most have no miss.
        let is_known_copy = is_of_hibernate(family);
        if !(is_known_copy
            || is_mostly_filled
            || is_named && values.are_shown() && share >= MIN_EXPLAINED / 3.0)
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
        if let Some(objection) = verdict::by_values(family, &parameters, &values).filter(|_| !is_known_copy) {
            return Ok(objection);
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

fn table_names(tables: &BTreeSet<TableName>) -> String {
    Vec::from_iter(tables.iter().map(|name| name.table.as_str())).join(" ")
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

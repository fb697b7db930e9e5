//! Explains entries that are written with no miss, just after a `SELECT` that returned the row which their key
//! spells, as `user:email:...` is beside `user:7`.

use std::collections::BTreeMap;

use super::by_results::selects_before;
use super::content::{Cells, Content};
use super::family::{Family, Look, Member};
use super::fill::spread;
use super::origin::Pairs;
use super::parameters::Parameters;
use super::queries::LearnedQuery;
use super::reruns::Reruns;
use super::spelling::Spellings;
use super::timeline::Timeline;
use crate::commands::learn::record::Recording;
use crate::commands::learn::record::statements::FormId;
use crate::mysql::{Error, ResultSet};
use crate::sql::{SlotKind, quote, source_clauses};

const MAX_WRITES: usize = 10;

/// For each variable, the table's alias and the column that has its value.
type Columns = Vec<(String, String)>;

/// The query for a family whose keys spell a row, and the number of writes that show it, of those that were tried.
pub struct RowKeys {
    pub query: LearnedQuery,
    pub parameters: Parameters,
    pub shown: usize,
    pub tried: usize,
}

/// What is needed to find the `SELECT`s before a write.
pub struct Context<'a> {
    pub recording: &'a Recording,
    pub timeline: &'a Timeline<'a>,
    pub pairs: &'a Pairs,
}

pub async fn explain(
    family: &Family<'_>,
    context: &Context<'_>,
    reruns: &mut Reruns<'_>,
) -> Result<Option<RowKeys>, Error> {
    let variables = Vec::from_iter(family.free_variables());
    if variables.is_empty()
        || variables.iter().any(|&variable| {
            family.variables[variable].look == Look::Opaque && family.variables[variable].is_in_field
        })
    {
        return Ok(None);
    }
    let sample = spread(family.writes(), MAX_WRITES);
    let mut found = BTreeMap::<Vec<String>, Vec<(FormId, Columns, Vec<Spellings>)>>::new();
    for (number, &(member, write)) in sample.iter().enumerate() {
        if number >= MAX_WRITES / 2 && found.is_empty() {
            break;
        }
        let content = Content::new(&member.event.entry, write);
        for (_, statement) in selects_before(member.event, context.timeline, context.pairs) {
            let Some(result) = reruns.result(&statement.into()).await? else { continue };
            let spelled = result.rows.iter().find_map(|row| {
                let (indexes, spellings): (Vec<_>, Vec<_>) = variables
                    .iter()
                    .map(|&variable| column_of(member, variable, &result, row))
                    .collect::<Option<Vec<_>>>()?
                    .into_iter()
                    .unzip();
                is_copy(&content, &result, row, &indexes).then_some((indexes, spellings))
            });
            if let Some((indexes, spellings)) = spelled {
                let columns = Vec::from_iter(indexes.iter().map(|&index| {
                    (result.columns[index].table_alias.clone(), result.columns[index].name.clone())
                }));
                found.entry(columns.iter().map(|(_, name)| name.clone()).collect()).or_default().push((
                    statement.form,
                    columns,
                    spellings,
                ));
                break;
            }
        }
    }
    let Some(best) =
        found.into_values().max_by_key(Vec::len).filter(|best| best.len() * 10 >= sample.len() * 6)
    else {
        return Ok(None);
    };
    // Of the queries that have returned such rows, that with the most tables covers the most.
    let forms = &context.recording.statements.forms;
    let Some((form, columns, _)) = best.iter().max_by_key(|(form, ..)| forms[*form].tables.len()) else {
        return Ok(None);
    };
    let (mut parameters, mut conditions) = (Parameters::default(), Vec::new());
    for (at, (&variable, (table, column))) in variables.iter().zip(columns).enumerate() {
        let spellings =
            best.iter().map(|(.., spellings)| spellings[at]).reduce(Spellings::and).unwrap_or_default();
        let table = quote(&context.recording.tables.general_name(table));
        conditions.push(format!(
            "{table}.{} = :{}",
            quote(column),
            parameters.add(variable, column, spellings)
        ));
    }
    let form = &forms[*form];
    let text = form.fingerprint.fill(|slot| match &form.fingerprint.slots[slot] {
        slot if slot.kind == SlotKind::RowCount => "1".into(),
        slot => slot.with_values(&["?".into()]),
    });
    let spelling = source_clauses(&text)
        .map(|clauses| format!("{} {} WHERE {}", clauses.head, clauses.from, conditions.join(" AND ")));
    let query = LearnedQuery {
        spellings: Vec::from_iter(spelling),
        databases: form.databases.clone(),
        tables: form.tables.clone(),
        is_doubtful: false,
    };
    Ok(Some(RowKeys { query, parameters, shown: best.len(), tried: sample.len() }))
}

/// The column whose cell the variable spells. An id comes before other numbers that happen to equal it.
fn column_of(member: &Member, variable: usize, result: &ResultSet, row: Cells) -> Option<(usize, Spellings)> {
    let spelled = row.iter().enumerate().filter_map(|(index, cell)| {
        Some((index, Spellings::of(&member.values[variable].bytes, cell.as_ref()?)))
    });
    let of_tables =
        spelled.filter(|(index, spellings)| spellings.is_any() && !result.columns[*index].name.is_empty());
    of_tables.min_by_key(|(index, _)| !result.columns[*index].name.to_lowercase().ends_with("id"))
}

/// With no miss to show that the application reloads it, the value must be most of the row or its id, and no more.
fn is_copy(content: &Content, result: &ResultSet, row: Cells, in_key: &[usize]) -> bool {
    let names = Vec::from_iter(result.columns.iter().map(|column| column.name.to_lowercase()));
    let is_own_id = |(index, cell): (usize, &Option<Box<[u8]>>)| {
        names[index].ends_with("id") && cell.as_ref().is_some_and(|cell| content.equals(cell))
    };
    let is_by_id = in_key.iter().all(|&index| names[index].ends_with("id"));
    let (found, all) = content.texts_found([row]);
    let has_most = found * 2 > all && (found > 1 || content.scalar.is_none() || row.len() <= 2);
    (has_most || !is_by_id && row.iter().enumerate().any(is_own_id)) && !content.has_state(&[row], &names)
}

//! The keys that one row maps to, and which of them are in Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use unstale_client::bloom::{Answer, Filter};

use crate::change::{Column, Outline, Removal, Row, RuleId, Value};
use crate::commands::census::{Census, Count};
use crate::config::PipelineConfig;
use crate::mysql::{self, Projection, Session, Wanted};
use crate::pipeline::schema::Table;
use crate::pipeline::sweep::{KeyTypes, Sought};
use crate::redis::Cache;
use crate::rules::{Encoding, Owner, Rule, Specimen, Target, TargetKind, Template, could_print, suggest};
use crate::sql::literal;

const MAX_JOINED_ROWS: usize = 1000;
const MAX_SAMPLES: usize = 5;

pub struct Explanation {
    /// Whether the row is in MySQL, if the given columns name one.
    pub is_stored: Option<bool>,
    pub entries: Vec<ExplainedKey>,
    pub items: Vec<BloomAnswer>,
}

/// What an entry of a rule's `keys` comes to.
pub struct ExplainedKey {
    pub rule: RuleId,
    pub target: usize,
    /// Or why there is nothing.
    pub sought: Result<Sought, String>,
    pub stream_item: Option<Vec<u8>>,
    pub count: Count,
}

/// What a filter says of the row.
pub struct BloomAnswer {
    pub filter: usize,
    pub answer: Result<(Vec<u8>, Answer), String>,
    /// Why the filter can only say `maybe`, if it can.
    pub doubt: Option<String>,
}

/// `given` has columns with their values, of which `None` is NULL.
pub async fn explain(
    config: &PipelineConfig,
    session: &mut Session,
    table: &Table,
    given: &[(String, Option<Vec<u8>>)],
    progress: &ProgressBar,
) -> anyhow::Result<Explanation> {
    let (row, is_stored) = complete(session, table, given).await?;
    let specimen = Specimen { table: table.name(), columns: &table.rules.columns, row: &row };
    let (cache, mut entries, mut items) = (Cache::new(&config.redis), Vec::new(), Vec::new());
    for owner in table.rules.owners() {
        match owner {
            Owner::Rule(id) => {
                entries.extend(of_rule(session, table, (id, &config.rules.rules[id]), specimen).await?)
            }
            Owner::Bloom(id) => items.push(ask_filter(config, &cache, id, specimen).await),
        }
    }
    let mut by_db = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.iter_mut() {
        let db = config.rules.rules[entry.rule].route.db;
        by_db
            .entry(db)
            .or_default()
            .extend(entry.sought.as_ref().ok().map(|sought| (sought, &mut entry.count)));
    }
    let key_types = KeyTypes::new(config, Default::default());
    for (db, wanted) in by_db {
        let mut census =
            Census::new(cache.db(db), &key_types, wanted.iter().map(|(sought, _)| *sought), MAX_SAMPLES)?;
        census.count_all(progress).await.with_context(|| config.redis.to_string())?;
        wanted.into_iter().zip(census.counts).for_each(|((_, place), count)| *place = count);
    }
    Ok(Explanation { is_stored, entries, items })
}

/// Lays the given values over the stored row, if they name one.
async fn complete(
    session: &mut Session,
    table: &Table,
    given: &[(String, Option<Vec<u8>>)],
) -> anyhow::Result<(Row, Option<bool>)> {
    let (columns, mut values) = (&table.rules.columns, BTreeMap::new());
    for (name, value) in given {
        let Some(place) = table.place_of(name) else {
            let hint = suggest(name, columns.iter().map(|column| &column.name));
            bail!("{:?} has no column `{}`; {hint}", table.name().to_string(), name.escape_debug());
        };
        let bytes = value.as_ref().and_then(|text| hex::decode(text.strip_prefix(b"0x")?).ok());
        let value = bytes.filter(|_| table.is_binary(place)).or(value.clone());
        if let Some(text) = value.as_deref().filter(|text| !could_print(&columns[place], text)) {
            bail!(
                "`{}` can never be {:?}; write the value as SELECT prints it",
                columns[place].name.escape_debug(),
                String::from_utf8_lossy(text)
            );
        }
        if values.insert(place, value).is_some() {
            bail!("`{}` is given twice; explain one row at a time", columns[place].name.escape_debug());
        }
    }
    let known = |places: Vec<usize>| {
        let known = places.iter().map(|place| values.get(place)?.clone()).collect::<Option<Vec<_>>>()?;
        (!places.is_empty()).then_some((places, known))
    };
    let places =
        |wanted: fn(&Column) -> bool| (0..columns.len()).filter(move |&place| wanted(&columns[place]));
    let identity = known(places(|column| column.in_primary_key).collect())
        .or_else(|| places(|column| column.unique).find_map(|place| known(vec![place])));

    let (mut row, mut is_stored) = (Row::default(), None);
    row.reset(columns.len());
    if let Some((by, known)) = identity {
        let wanted = Wanted { by: &by, values: &[known], part: Projection::Whole, limit: 1 };
        let stored = session.fetch(&[table], &wanted).await.context("the row can't be read")?.pop();
        is_stored = Some(stored.is_some());
        if let Some(stored) = stored {
            // MySQL may have found it under another spelling, and keys have the stored one.
            values.retain(|place, _| !by.contains(place));
            row = stored;
        }
    }
    values
        .iter()
        .for_each(|(&place, value)| row.set(place, value.as_deref().map_or(Value::Null, Value::Known)));
    Ok((row, is_stored))
}

async fn of_rule(
    session: &mut Session,
    table: &Table,
    (id, rule): (RuleId, &Rule),
    own: Specimen<'_>,
) -> anyhow::Result<Vec<ExplainedKey>> {
    let found = table.rules.join(id).map_or(&[][..], |join| &join.found);
    let (columns, joined) = ([found, own.columns].concat(), look_up(session, table, (id, rule), own).await?);
    let holds = own.meets(&rule.when).map_err(anyhow::Error::msg)?;
    let mut entries = Vec::new();
    for (index, target) in rule.targets.iter().enumerate() {
        let mut used = target.templates().into_iter().flat_map(|(_, template)| template.columns());
        let results = match &joined {
            _ if !holds => [Err("the rule's `when` is false of this row".to_owned())].into(),
            _ if !used.any(|name| found.iter().any(|column| column.is_named(name))) => {
                [fill(target, rule, own)].into()
            }
            Ok(rows) => rows
                .iter()
                .map(|row| fill(target, rule, Specimen { columns: &columns, row, ..own }))
                .collect(),
            Err(why) => BTreeSet::from([Err(why.clone())]),
        };
        entries.extend(results.into_iter().map(|result| ExplainedKey {
            rule: id,
            target: index,
            stream_item: result.as_ref().ok().and_then(|(_, item)| item.clone()),
            sought: result.map(|(sought, _)| sought),
            count: Count::default(),
        }));
    }
    Ok(entries)
}

/// The rows of the rule's lookup, each with the table's row behind it, or why there are none.
async fn look_up(
    session: &mut Session,
    table: &Table,
    (id, rule): (RuleId, &Rule),
    own: Specimen<'_>,
) -> Result<Result<Vec<Row>, String>, mysql::Error> {
    let Some((query, join)) = rule.lookup.as_ref().zip(table.rules.join(id)) else {
        return Ok(Ok(Vec::new()));
    };
    let mut literals = Vec::new();
    for (_, column) in &join.parameters {
        match table.place_of(&column.name).map_or(Value::Unknown, |place| own.row.get(place)) {
            Value::Unknown => return Ok(Err(needs(&column.name))),
            value => literals.push(literal(value, &column.kind)),
        }
    }
    let (mut rows, width) = (Vec::new(), join.found.len());
    let add = |_, found: &Row| {
        let mut row = Row::default();
        row.reset(width + own.columns.len());
        (0..width).for_each(|slot| row.set(slot, found.get(slot)));
        (0..own.columns.len()).for_each(|slot| row.set(width + slot, own.row.get(slot)));
        rows.push(row);
    };
    session.look_up(query, &join.found, &[literals], MAX_JOINED_ROWS + 1, add).await?;
    Ok(match rows.len() {
        0 => Err("the lookup finds no row".into()),
        1..=MAX_JOINED_ROWS => Ok(rows),
        _ => Err(format!("the lookup finds more than {MAX_JOINED_ROWS} rows, too many to list")),
    })
}

fn needs(column: &str) -> String {
    format!("add {}=VALUE", column.escape_debug())
}

/// Fills a template, or says why the row gives no key.
fn fill_one(template: &Template, encoding: Encoding, row: Specimen) -> Result<Outline, String> {
    let first_that_is = |value| {
        template.columns().find(|name| {
            row.columns
                .iter()
                .position(|column| column.is_named(name))
                .is_some_and(|slot| row.row.get(slot) == value)
        })
    };
    match (row.fill(template, encoding)?, first_that_is(Value::Unknown)) {
        (None, _) => Err(first_that_is(Value::Null).map_or("its JSON path leads nowhere".into(), |name| {
            format!("`{}` is NULL", name.escape_debug())
        })),
        (Some(_), Some(name)) => Err(needs(name)),
        (Some(outline), None) => Ok(outline),
    }
}

/// With a stream's item.
fn fill(target: &Target, rule: &Rule, row: Specimen) -> Result<(Sought, Option<Vec<u8>>), String> {
    let key = fill_one(&target.key, rule.encoding, row)?;
    Ok(match &target.kind {
        TargetKind::Key | TargetKind::Value(_) => ((key, Removal::Key), None),
        TargetKind::Hash(field) => ((key, Removal::Fields(fill_one(field, rule.encoding, row)?)), None),
        TargetKind::Tag => ((key, Removal::Tag), None),
        TargetKind::Stream(item) => {
            ((key, Removal::Stream), Some(fill_one(item, Encoding::Utf8, row)?.prefix))
        }
    })
}

async fn ask_filter(config: &PipelineConfig, cache: &Cache, id: usize, row: Specimen<'_>) -> BloomAnswer {
    let bloom = &config.rules.blooms[id];
    let filter = Filter::new(&cache.redis, &config.name, &bloom.name);
    let answer = match fill_one(&bloom.item, Encoding::Utf8, row) {
        Ok(item) => {
            let answer = filter.ask_all(std::slice::from_ref(&item.prefix)).await.pop();
            Ok((item.prefix, answer.unwrap_or(Answer::Maybe)))
        }
        Err(why) => Err(why),
    };
    BloomAnswer { filter: id, answer, doubt: filter.take_doubt().map(|why| why.to_string()) }
}

//! The keys that one row maps to, and which of them are in Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use unstale_client::bloom::{Answer, Filter};

use crate::change::{Column, Outline, Removal, Row, RuleId, TableName, TemplateId, Value};
use crate::commands::census::{Census, Count};
use crate::config::PipelineConfig;
use crate::mysql::{self, LookupLimits, Projection, Session, Wanted};
use crate::pipeline::schema::Table;
use crate::pipeline::sweep::KeyTypes;
use crate::redis::Cache;
use crate::rules::{DryRun, FilledTarget, Owner, Rule, TableRules, Target, Template, could_print, suggest};
use crate::sql::literal;

const MAX_JOINED_ROWS: usize = 1000;
const MAX_SAMPLES: usize = 5;

/// All that `explain` has found out about one row.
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
    /// What the row gives, or why it gives nothing.
    pub filled: Result<FilledTarget, String>,
    pub count: Count,
}

/// What a Bloom filter says of the row.
pub struct BloomAnswer {
    pub filter: usize,
    pub answer: Result<(Vec<u8>, Answer), String>,
    /// Why the filter can only say `maybe`, if it can.
    pub why_unusable: Option<String>,
}

/// A row with a slot for each of these columns, in their order.
#[derive(Clone, Copy)]
struct WholeRow<'a> {
    table: &'a TableName,
    columns: &'a [Column],
    row: &'a Row,
}

impl WholeRow<'_> {
    /// The first of the template's columns that has this value.
    fn first_column_with<'t>(&self, value: Value, template: &'t Template) -> Option<&'t str> {
        template.columns().find(|name| {
            let slot = self.columns.iter().position(|column| column.is_named(name));
            slot.is_some_and(|slot| self.row.get(slot) == value)
        })
    }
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
    let whole_row = WholeRow { table: table.name(), columns: &table.rules.columns, row: &row };
    let (cache, mut entries, mut items) = (Cache::new(&config.redis), Vec::new(), Vec::new());
    for owner in table.rules.owners() {
        match owner {
            Owner::Rule(id) => {
                let rule = &config.rules.rules[id];
                let targets = Vec::from_iter(0..rule.targets.len());
                entries.extend(of_rule(session, &table.rules, (id, rule), &targets, whole_row).await?)
            }
            Owner::Bloom(id) => items.push(ask_filter(config, &cache, id, whole_row).await),
        }
    }
    for (id, derived) in table.rules.derived() {
        let Some(rules) = table.rules.as_if_written(derived) else { continue };
        entries.extend(of_rule(session, &rules, (id, &derived.rule), &derived.targets, whole_row).await?);
    }
    entries.sort_by_key(|entry| entry.rule);
    let mut by_db = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.iter_mut() {
        let rule = &config.rules.rules[entry.rule];
        if let Ok(FilledTarget { key, part }) = entry.filled.clone() {
            let sought = (key, Removal::new(rule.targets[entry.target].kind, part));
            by_db.entry(rule.route.db).or_default().push((sought, &mut entry.count));
        }
    }
    let key_types = KeyTypes::new(config, Default::default());
    for (db, wanted) in by_db {
        let mut census =
            Census::new(cache.db(db), &key_types, wanted.iter().map(|(sought, _)| sought), MAX_SAMPLES)?;
        census.count_all(progress).await.with_context(|| config.redis.to_string())?;
        let counts = census.counts;
        for ((_, place), count) in wanted.into_iter().zip(counts) {
            *place = count;
        }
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
    rules: &TableRules,
    (id, rule): (RuleId, &Rule),
    targets: &[usize],
    own: WholeRow<'_>,
) -> anyhow::Result<Vec<ExplainedKey>> {
    let found = rules.join(id).map_or(&[][..], |join| &join.found);
    let joined_columns = [found, own.columns].concat();
    let joined_rows = look_up(session, rules, (id, rule), own).await?;
    let mut entries = Vec::new();
    for (index, target) in targets.iter().map(|&index| (index, &rule.targets[index])) {
        let dry_run = DryRun::new(rules, TemplateId { rule: id, target: index })
            .with_context(|| format!("{} can't be fitted to the table; run `unstale check`", target.key))?;
        let mut used = target.templates().into_iter().flat_map(|(_, template)| template.columns());
        let needs_lookup = used.any(|name| found.iter().any(|column| column.is_named(name)));
        let results = match &joined_rows {
            _ if !dry_run.fires_on(own.row) => vec![Err("the rule's `when` is false of this row".to_owned())],
            _ if !needs_lookup => vec![or_why_not(dry_run.fill(own.row), target, own)],
            Ok(rows) => Vec::from_iter(rows.iter().map(|row| {
                let joined = WholeRow { columns: &joined_columns, row, ..own };
                or_why_not(dry_run.fill_after_lookup(own.row, row), target, joined)
            })),
            Err(why) => vec![Err(why.clone())],
        };
        // Many rows of a lookup may give the same key.
        for filled in BTreeSet::from_iter(results) {
            entries.push(ExplainedKey { rule: id, target: index, filled, count: Count::default() });
        }
    }
    Ok(entries)
}

/// The rows of the rule's lookup, each with the table's row behind it, or why there are none.
async fn look_up(
    session: &mut Session,
    rules: &TableRules,
    (id, rule): (RuleId, &Rule),
    own: WholeRow<'_>,
) -> Result<Result<Vec<Row>, String>, mysql::Error> {
    let Some((query, join)) = rule.lookup_for(&rules.table).zip(rules.join(id)) else {
        return Ok(Ok(Vec::new()));
    };
    let mut literals = Vec::new();
    for (_, column) in &join.parameters {
        match own
            .columns
            .iter()
            .position(|own| own.is_named(&column.name))
            .map_or(Value::Unknown, |place| own.row.get(place))
        {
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
        true
    };
    Ok(
        match session
            .look_up(&query, &join.found, &[literals], LookupLimits::of_rows(MAX_JOINED_ROWS), add)
            .await?
        {
            true if rows.is_empty() => Err("the lookup finds no row".into()),
            true => Ok(rows),
            false => Err(format!("the lookup finds more than {MAX_JOINED_ROWS} rows, too many to list")),
        },
    )
}

fn needs(column: &str) -> String {
    format!("add {}=VALUE", column.escape_debug())
}

/// Fills one template, or says why the row gives no text for it.
fn fill_template(template: &Template, row: WholeRow) -> Result<Outline, String> {
    let Some(filled) = DryRun::of_template(template, row.table, row.columns)?.fill(row.row) else {
        return Err(match row.first_column_with(Value::Null, template) {
            Some(name) => format!("`{}` is NULL", name.escape_debug()),
            None => "its JSON path leads nowhere".into(),
        });
    };
    match row.first_column_with(Value::Unknown, template) {
        Some(name) => Err(needs(name)),
        None => Ok(filled.key),
    }
}

/// Says which template is at fault if the target gave nothing, or would be swept for want of a value.
fn or_why_not(filled: Option<FilledTarget>, target: &Target, row: WholeRow) -> Result<FilledTarget, String> {
    let templates = Vec::from_iter(target.templates().into_iter().map(|(_, template)| template));
    let lacks_value =
        templates.iter().any(|template| row.first_column_with(Value::Unknown, template).is_some());
    filled.filter(|_| !lacks_value).ok_or_else(|| {
        let why = templates.iter().find_map(|template| fill_template(template, row).err());
        why.unwrap_or_else(|| "the row gives no key".into())
    })
}

async fn ask_filter(config: &PipelineConfig, cache: &Cache, id: usize, row: WholeRow<'_>) -> BloomAnswer {
    let bloom = &config.rules.blooms[id];
    let filter = Filter::new(&cache.redis, config.pair.daemon_name(), &bloom.name);
    let answer = match fill_template(&bloom.item, row) {
        Ok(item) => {
            let answer = filter.ask_all(std::slice::from_ref(&item.prefix)).await.pop();
            Ok((item.prefix, answer.unwrap_or(Answer::Maybe)))
        }
        Err(why) => Err(why),
    };
    BloomAnswer { filter: id, answer, why_unusable: filter.take_doubt().map(|why| why.to_string()) }
}

//! Turns findings into rules that the daemon accepts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::target::{DraftTarget, Surroundings, targets};
use super::trial::Trial;
use crate::change::TableName;
use crate::commands::learn::infer::queries::LearnedQuery;
use crate::commands::learn::infer::{Copy, Finding, Verdict};
use crate::config::PipelineConfig;
use crate::mysql::Error;
use crate::rules::Derivation;
use crate::sql::{Select, quote};

/// Of more queries than this that no parameter narrows, only the columns that they read are written.
const MAX_WIDE_QUERIES: usize = 3;
const MAX_QUERIES: usize = 30;

/// A learned rule.
#[derive(Clone)]
pub struct DraftRule {
    /// The place of the finding that it is for.
    pub finding: usize,
    pub db: u32,
    pub is_java: bool,
    pub database: String,
    pub queries: Vec<String>,
    pub targets: Vec<DraftTarget>,
    pub evidence: String,
}

impl DraftRule {
    pub fn to_json(&self) -> Value {
        let keys = Vec::from_iter(self.targets.iter().map(DraftTarget::to_json));
        let encoding = if self.is_java { "java" } else { "utf8" };
        json!({ "database": self.database, "query": self.queries, "keys": keys, "db": self.db.to_string(), "encoding": encoding })
    }
}

/// A query as the daemon accepts it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Accepted {
    text: String,
    parameters: BTreeSet<String>,
    /// The columns of each table that it reads. Empty if it is as plain as a query can be.
    reads: BTreeMap<TableName, BTreeSet<String>>,
}

/// The rules for each copy. Also returns why a finding got none, by its place.
pub async fn draft(
    config: &PipelineConfig,
    findings: &[&Finding<'_>],
    around: &Surroundings<'_>,
) -> Result<(Vec<DraftRule>, BTreeMap<usize, &'static str>), Error> {
    let copies =
        Vec::from_iter(findings.iter().enumerate().filter_map(|(place, finding)| match &finding.verdict {
            Verdict::Copy(copy) => Some((place, finding.family, copy)),
            _ => None,
        }));
    let accepted = accept(config, copies.iter().map(|(.., copy)| *copy)).await?;
    let (mut rules, mut refusals) = (Vec::new(), BTreeMap::new());
    for (finding, family, copy) in copies {
        let mut by_database = BTreeMap::<_, Vec<_>>::new();
        for query in &copy.queries {
            for database in databases_of(query) {
                let known = query.spellings.iter().find_map(|text| accepted.get(&(database, text.as_str())));
                let whole =
                    || Vec::from_iter(query.tables.iter().map(|table| reading(database, table, None)));
                by_database
                    .entry(database)
                    .or_default()
                    .extend(known.map_or_else(whole, |known| vec![known.clone()]));
            }
        }
        for (database, queries) in by_database {
            let has = |queries: &[Accepted], name: &str| {
                queries.iter().any(|query| query.parameters.contains(name))
            };
            let all_targets =
                targets(family, &copy.parameters, |name| has(&queries, name), around).unwrap_or_default();
            let queries = simplify(database, queries.clone(), &all_targets);
            match targets(family, &copy.parameters, |name| has(&queries, name), around) {
                Ok(targets) => rules.push(DraftRule {
                    finding,
                    db: family.encoding.db,
                    is_java: family.encoding.is_key_java,
                    database: database.to_owned(),
                    queries: queries.into_iter().map(|query| query.text).collect(),
                    targets,
                    evidence: copy.evidence.clone(),
                }),
                Err(why) => drop(refusals.insert(finding, why)),
            }
        }
    }
    Ok((rules, refusals))
}

/// A query that names the database of each table has no need of a default one, so any will do.
fn databases_of(query: &LearnedQuery) -> Vec<&str> {
    let own = Vec::from_iter(query.databases.iter().map(String::as_str));
    if own.is_empty() { query.tables.iter().take(1).map(|table| table.db.as_str()).collect() } else { own }
}

/// Tries each spelling of each query by itself, and returns those that rules can be derived from.
async fn accept<'a>(
    config: &PipelineConfig,
    copies: impl Iterator<Item = &'a Copy>,
) -> Result<HashMap<(&'a str, &'a str), Accepted>, Error> {
    let queries = copies.flat_map(|copy| &copy.queries);
    let all = BTreeSet::from_iter(queries.flat_map(|query| {
        databases_of(query)
            .into_iter()
            .flat_map(|database| query.spellings.iter().map(move |text| (database, text.as_str())))
    }));
    let drafts = Vec::from_iter(
        all.iter().map(|(database, text)| json!({ "database": database, "query": text, "keys": ["trial"] })),
    );
    let (trial, ids) = Trial::of_drafts(config, &drafts).await?;
    let accepted = all.into_iter().zip(ids).filter_map(|((database, text), id)| {
        let Derivation { reads, rules, .. } = trial.derivation(id?)?;
        let mut reads = reads.clone();
        rules.iter().for_each(|derived| _ = reads.entry(derived.rule.table.as_name()).or_default());
        let parameters = text.parse::<Select>().ok()?.parameters;
        Some(((database, text), Accepted { text: text.to_owned(), parameters, reads }))
    });
    Ok(accepted.collect())
}

/// A query that depends on these columns of every row of a table, or on all of them.
fn reading(database: &str, table: &TableName, columns: Option<&BTreeSet<String>>) -> Accepted {
    const MAX_COLUMNS: usize = 8;
    let list = match columns {
        Some(columns) if columns.is_empty() => "COUNT(*)".to_owned(),
        Some(columns) if columns.len() <= MAX_COLUMNS => {
            Vec::from_iter(columns.iter().map(|column| quote(column))).join(", ")
        }
        _ => "*".to_owned(),
    };
    let name = if table.db == database { quote(&table.table) } else { crate::sql::quote_table(table) };
    Accepted {
        text: format!("SELECT {list} FROM {name}"),
        parameters: BTreeSet::new(),
        reads: BTreeMap::new(),
    }
}

/// Shortens a list that would be too long to review, by deleting more.
fn simplify(database: &str, mut queries: Vec<Accepted>, targets: &[DraftTarget]) -> Vec<Accepted> {
    let mut seen = HashSet::new();
    queries.retain(|query| seen.insert(query.text.clone()));
    let is_too_long = queries.len() > MAX_QUERIES;
    let is_wide = |query: &Accepted| {
        !query.reads.is_empty()
            && (is_too_long
                || !query.parameters.iter().any(|name| targets.iter().any(|target| target.uses(name))))
    };
    if queries.iter().filter(|query| is_wide(query)).count() <= MAX_WIDE_QUERIES {
        return queries;
    }
    let mut reads = BTreeMap::<_, BTreeSet<_>>::new();
    for (table, columns) in queries.extract_if(.., |query| is_wide(query)).flat_map(|query| query.reads) {
        reads.entry(table).or_default().extend(columns);
    }
    queries.extend(reads.iter().map(|(table, columns)| reading(database, table, Some(columns))));
    queries
}

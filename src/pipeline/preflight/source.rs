//! Checks a config against MySQL: its settings, its tables and its replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Unavailable, unavailable};
use crate::change::{TableName, TemplateId};
use crate::config::{Findings, PipelineConfig, Problems};
use crate::mysql::{Error, Session, check_settings, current_position};
use crate::pipeline::schema::{Catalog, Outcome, Table};
use crate::rules::{Bindings, Owner, suggest};

/// A suggestion compares a name with every table's, so only the first few wrong names get one.
const MAX_SUGGESTIONS: usize = 20;

/// Finds what is wrong between the config and MySQL. `bindings` learns the shapes of the rules' keys on
/// the way.
pub async fn mysql(config: &PipelineConfig, bindings: &Rc<Bindings>) -> Result<Findings, Unavailable> {
    schema(config, bindings).await.map(|(findings, _)| findings)
}

/// Like [`mysql`], but also returns the tables that were read, if it got that far.
pub async fn schema(
    config: &PipelineConfig,
    bindings: &Rc<Bindings>,
) -> Result<(Findings, Option<Catalog>), Unavailable> {
    let mut findings = Findings::default();
    match inspect_mysql(config, bindings, &mut findings).await {
        Ok(catalog) => return Ok((findings, Some(catalog))),
        Err(denied @ Error::Denied { .. }) => findings.problems.add(&config.mysql, denied.to_string()),
        // Without a log, its end can't be asked for.
        Err(_) if !findings.problems.0.is_empty() => {}
        Err(error) => return Err(unavailable(&config.mysql, error)),
    }
    Ok((findings, None))
}

async fn inspect_mysql(
    config: &PipelineConfig,
    bindings: &Rc<Bindings>,
    findings: &mut Findings,
) -> Result<Catalog, Error> {
    let mut session = Session::open(&config.mysql).await?;
    *findings = check_settings(&mut session, &config.mysql).await?;
    if findings.problems.0.is_empty() {
        findings.merge(super::replication::filters(config, &mut session).await?);
    }
    let mut catalog = Catalog::read_unlocked(session, config.rules.clone(), bindings.clone()).await?;
    findings.warnings.0.extend(config.oddities().0);
    let (listed, idle) = (catalog.list().await?, catalog.idle_owners());
    check_rules(config, &catalog, &listed, &mut findings.problems);
    for owner in &idle {
        findings
            .advice
            .add(&config.places[owner].table, "the source has no such table, so this is idle there");
    }
    for rule in catalog.waiting_rules() {
        let place = &config.places[&Owner::Rule(rule)].table;
        findings
            .warnings
            .add(place, "a table that this rule needs is locked, so the rule can't be checked yet");
    }
    findings.merge(catalog.check_log_filters(&config.mysql).await?);
    for (TemplateId { rule, target }, why) in
        catalog.value_failures().filter(|(id, _)| !idle.contains(&Owner::Rule(id.rule)))
    {
        findings.problems.add(&config.places[&Owner::Rule(rule)].targets[target], why);
    }
    current_position(&config.mysql).await.map(|_| catalog)
}

fn check_rules(
    config: &PipelineConfig,
    catalog: &Catalog,
    listed: &[(TableName, bool)],
    problems: &mut Problems,
) {
    const GRANT: &str = "GRANT SELECT ON *.* TO this account";
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for table in listed {
        catalog
            .owners_of(&table.0)
            .into_iter()
            .for_each(|owner| by_owner.entry(owner).or_default().push(table));
    }
    let (faults, idle) = (catalog.table_faults(), catalog.idle_owners());
    for (owner, pattern) in config.rules.written_tables() {
        let places = &config.places[&owner];
        let (views, tables): (Vec<_>, Vec<_>) =
            by_owner.remove(&owner).into_iter().flatten().partition(|(_, is_view)| *is_view);
        let is_hidden = |name| catalog.get(name).is_none() && !catalog.is_locked(name);
        if let Some(fault) = faults.iter().find(|fault| fault.owner == owner) {
            problems.add(&places.table, &fault.why);
        } else if let Some((hidden, _)) = tables.iter().find(|(name, _)| is_hidden(name)) {
            problems.add(
                &places.table,
                format!("the definition of {:?} can't be read; {GRANT}", hidden.to_string()),
            );
        } else if tables.is_empty() && !views.is_empty() {
            problems.add(
                &places.table,
                format!(
                    "`{pattern}` matches only views, whose rows the log lacks; map the tables behind them"
                ),
            );
        } else if tables.is_empty() && !idle.contains(&owner) {
            let known = if problems.0.len() < MAX_SUGGESTIONS { listed } else { &[] };
            let hint = suggest(&pattern.to_string(), known.iter().map(|(name, _)| name.to_string()));
            problems.add(
                &places.table,
                format!("there is no table `{pattern}` that this account can SELECT from; {hint}"),
            );
        }
    }
    let of_doubtful = Vec::from_iter(catalog.faults_of_doubtful());
    for query in catalog.derived_queries().iter().filter(|query| query.target.is_none()) {
        let owner = Owner::Rule(query.rule);
        if let Some(fault) = of_doubtful.iter().find(|fault| fault.owner == owner) {
            problems.add(query.place(config), &fault.why);
        } else if let Outcome::Failed(why) = &query.outcome
            && !idle.contains(&owner)
        {
            let known = if problems.0.len() < MAX_SUGGESTIONS { listed } else { &[] };
            problems.add(query.place(config), query.with_suggestion(why, known));
        }
    }
    add_mismatches(config, catalog.tables(), problems);
}

/// Adds a problem for each rule or Bloom filter that does not fit one of the tables.
pub fn add_mismatches<'a>(
    config: &PipelineConfig,
    tables: impl IntoIterator<Item = &'a Rc<Table>>,
    problems: &mut Problems,
) {
    // Of a thousand shards with one fault, the first will do.
    let mut reported = BTreeSet::new();
    for table in tables {
        let new: Vec<_> = table
            .rules
            .mismatches
            .iter()
            .filter(|mismatch| !reported.contains(&(mismatch.owner, mismatch.target)))
            .collect();
        for mismatch in new {
            reported.insert((mismatch.owner, mismatch.target));
            let places = &config.places[&mismatch.owner];
            problems.add(
                mismatch.target.map_or(&places.table, |index| &places.targets[index]),
                &mismatch.message,
            );
        }
    }
}

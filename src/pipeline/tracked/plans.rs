//! Derives readers' queries, on a connection of its own, so that the log's reader never waits for that.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::mysql::{Error, Session};
use crate::pipeline::Pipeline;
use crate::pipeline::schema::{Catalog, DerivedQuery, Outcome};
use crate::rules::{Bindings, FollowedQueries, Plan, Rule, Rules};

/// Why a query gets no stamps.
pub(super) struct Refusal {
    /// One of the reasons of the protocol.
    pub reason: &'static str,
    pub explanation: String,
}

impl Refusal {
    fn unsupported(explanation: impl Into<String>) -> Self {
        Self { reason: "unsupported", explanation: explanation.into() }
    }
}

/// A plan or a refusal for each text, by the schema as it is now.
pub(super) async fn make(
    pipeline: &Pipeline,
    followed: &FollowedQueries,
    texts: &[&[u8]],
) -> Result<Vec<Result<Plan, Refusal>>, Error> {
    let mut rules = Rules::default();
    let parsed = Vec::from_iter(texts.iter().map(|text| parse(text).map(|rule| rules.rules.push(rule))));
    if rules.rules.is_empty() {
        return Ok(parsed.into_iter().filter_map(Result::err).map(Err).collect());
    }
    let session = Session::open(&pipeline.config.mysql).await?;
    let bindings = Rc::new(Bindings::default());
    bindings.collations.replace(pipeline.bindings.collations.borrow().clone());
    let mut catalog = Catalog::read_unlocked(session, Rc::new(rules), bindings.clone()).await?;
    let derivations = catalog.derived_queries().iter().filter_map(DerivedQuery::derivation);
    for name in BTreeSet::from_iter(derivations.flat_map(Plan::collations).map(str::to_owned)) {
        catalog.read_collation(&name).await?;
    }
    // The log's reader checks only the databases that had tables when it connected.
    let mut filtered = BTreeMap::new();
    for db in Vec::from_iter(catalog.databases().into_iter().map(str::to_owned)) {
        let found = catalog.session.check_log_filters(&pipeline.config.mysql, &[db.clone()].into()).await?;
        for problem in found.problems.0 {
            // A cascade is in the log only as its parent's change.
            let in_db =
                catalog.tables().map(|table| table.name().clone()).filter(|name| name.db == db).collect();
            let hidden = catalog.with_descendants(in_db).into_iter();
            filtered.extend(hidden.map(|name| (catalog.key(&name), problem.message.clone())));
        }
    }
    let collations = bindings.collations.take();
    pipeline.bindings.collations.borrow_mut().extend(collations.clone());

    let plan = |query: &DerivedQuery| {
        if let Some(name) = query.names().find(|name| !followed.covers(&name.db, catalog.ignores_case())) {
            let explanation =
                format!("it reads {:?}; add its database to `readers.databases`", name.to_string());
            return Err(Refusal { reason: "unknown_database", explanation });
        }
        if let Some(why) = query.names().find_map(|name| filtered.get(&catalog.key(name))) {
            return Err(Refusal::unsupported(why));
        }
        match &query.outcome {
            Outcome::Derived(derivation) => {
                Ok(Plan::new(derivation, query.names(), |name| collations.get(name).cloned()))
            }
            Outcome::Failed(why) => Err(Refusal::unsupported(why)),
            Outcome::Waiting | Outcome::NotTried => {
                Err(Refusal::unsupported("a table that it reads is locked"))
            }
        }
    };
    let mut plans = catalog.derived_queries().iter().map(plan);
    Ok(parsed
        .into_iter()
        .map(|parsed| parsed.and_then(|()| plans.next().expect("each rule has a query")))
        .collect())
}

fn parse(text: &[u8]) -> Result<Rule, Refusal> {
    let parts = str::from_utf8(text).ok().and_then(|text| text.split_once('\0'));
    let (database, sql) = parts.ok_or_else(|| Refusal::unsupported("the query is not in UTF-8"))?;
    let database = Some(database).filter(|name| !name.is_empty());
    sql.parse().and_then(|select| Plan::rule_for(select, database)).map_err(Refusal::unsupported)
}

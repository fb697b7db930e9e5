//! Checks `[readers]` against MySQL.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::change::TableName;
use crate::config::{Findings, PipelineConfig};
use crate::mysql::{Error, Session};
use crate::pipeline::schema::Catalog;
use crate::rules::{Bindings, FollowedQueries, TablePattern, suggest};

pub async fn inspect(config: &PipelineConfig, session: &mut Session) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let Some(readers) = &config.readers else { return Ok(findings) };
    let known = BTreeSet::from_iter(session.list_tables().await?.into_iter().map(|table| table.name.db));
    for name in &readers.databases {
        let (pattern, ignore_case) =
            (TablePattern::from_name(&TableName::new(name, "*")), session.ignores_case());
        // The application may create its tables when it first starts.
        if !known.iter().any(|db| pattern.matches_db(db, ignore_case)) {
            let hint = suggest(name, &known);
            let why = format!(
                "the database `{}` has no table that this account can SELECT from; {hint}",
                name.escape_debug()
            );
            findings.warnings.add(&readers.place, why);
        }
    }
    // The catalog also has the tables of other databases that cascade into these.
    let followed = FollowedQueries::new(&config.name, readers.db, &readers.databases);
    let bindings = Rc::new(Bindings::default().following(Some(followed)));
    let mut catalog =
        Catalog::read_unlocked(Session::open(&config.mysql).await?, Rc::default(), bindings).await?;
    findings.merge(catalog.check_log_filters(&config.mysql).await?);
    Ok(findings)
}

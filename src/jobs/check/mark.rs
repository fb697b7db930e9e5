//! Holds a config against the mark: whose it is, and which of the config's rules it covers.

use std::collections::HashSet;
use std::rc::Rc;

use super::{Away, away, other_shapes};
use crate::change::TemplateId;
use crate::config::{Config, Findings};
use crate::jobs::coverage::{self, Adoption, Coverage};
use crate::jobs::ownership;
use crate::mysql::Reconnecting;
use crate::redis::{Cache, Found, Marks};
use crate::rules::Bindings;

/// Looks for keys of other shapes under the templates that the mark has not vouched for: all, if there is none.
pub async fn other_shapes_of_new_templates(
    config: &Config,
    cache: &Cache,
    bindings: &Rc<Bindings>,
) -> Result<Findings, Away> {
    let mark = Marks::new(cache, &config.name).read().await.map_err(|error| away(&config.redis, error))?;
    let new = Coverage::of(config, bindings).missing_from(&Coverage::recorded_in(&mark));
    let key = |id: &TemplateId| (id.rule, config.rules.rules[id.rule].targets[id.target].key.text());
    let new = HashSet::<_>::from_iter(new.iter().map(key));
    other_shapes(config, cache, bindings, |rule, key| !mark.exists() || new.contains(&(rule, key.text())))
        .await
}

pub async fn inspect(config: &Config, mark: &Found, mysql: &Reconnecting) -> Findings {
    let mut findings = Findings::default();
    if let Ok(Some(problem)) =
        mysql.with(async |session| ownership::foreign_mark(config, session, mark).await).await
    {
        findings.problems.0.push(problem);
        return findings;
    }
    if let Some(why) = coverage::unserved(config, mark).filter(|_| mark.is_led()) {
        findings.warnings.add(&config.redis, why);
    }

    let ours = Coverage::of(config, &Bindings::default());
    let mut new = ours.missing_from(&Coverage::recorded_in(mark));
    if let Some(adoption) = mark.adoption().and_then(Adoption::decode) {
        new = &new & &ours.missing_from(&[adoption.coverage]);
    }
    if !new.is_empty() && mark.checkpoint().position.is_some() {
        let message = format!(
            "the mark does not cover {}, so a start or a reload sweeps those keys; \
             if they are fresh now, `unstale adopt` keeps them",
            coverage::describe(config, &new)
        );
        findings.advice.add(&config.redis, message);
    }
    findings
}

//! Checks a config against the mark: whose it is, and which of the config's rules it covers.

use crate::config::{Findings, PipelineConfig};
use crate::mysql::Reconnecting;
use crate::pipeline::coverage::{self, Adoption, Coverage};
use crate::pipeline::election::ownership;
use crate::redis::MarkSnapshot;
use crate::rules::Bindings;

pub async fn inspect(config: &PipelineConfig, mark: &MarkSnapshot, mysql: &Reconnecting) -> Findings {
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

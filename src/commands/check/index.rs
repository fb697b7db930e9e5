//! Checks that Redis can serve the key index, if the rules need one.

use crate::config::{Findings, PipelineConfig};
use crate::pipeline::index::{explain_refusal, what_is_lost};
use crate::redis::{self, Cache, MarkSnapshot, Tracking, probe_key};
use crate::rules::Bindings;
use crate::telemetry::Summary;

/// Also returns whether patterns will be served by the index.
pub async fn inspect(
    config: &PipelineConfig,
    cache: &Cache,
    bindings: &Bindings,
    mark: &MarkSnapshot,
) -> Result<(Findings, bool), redis::Error> {
    let (mut findings, layouts) = (Findings::default(), bindings.key_layouts());
    if layouts.is_empty() {
        return Ok((findings, true));
    }
    let problem = match Tracking::start(cache, &config.name, &[probe_key(&config.name).into_bytes()]).await {
        Err(redis::Error::Refused(why)) => {
            Some(format!("{}: {}", what_is_lost(layouts.iter().cloned()), explain_refusal(&why)))
        }
        Err(error) => return Err(error),
        // Only a running daemon knows whether the keys fit its memory.
        Ok(_) => Summary::decode(mark.summary())
            .filter(|_| mark.is_led())
            .and_then(|summary| summary.index?.problem),
    };
    let is_available = problem.is_none();
    problem.into_iter().for_each(|problem| findings.warnings.add(&config.redis, problem));
    Ok((findings, is_available))
}

//! Keeps a template from being swept before the cache has been searched for keys of other shapes under it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::sleep;

use super::{Unavailable, other_shapes};
use crate::change::{RuleId, Sweep, TemplateId};
use crate::config::Findings;
use crate::pipeline::Pipeline;
use crate::pipeline::coverage::Coverage;
use crate::redis::MarkSnapshot;
use crate::rules::Owner;
use crate::telemetry::Component;

/// Each check scans the cache, so one that has found other keys is not repeated at once.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The templates that have yet to pass [`other_shapes`]. One can't be checked before it has fitted a table.
#[derive(Default)]
pub struct ShapeGuard {
    unchecked: RefCell<BTreeSet<TemplateId>>,
}

impl ShapeGuard {
    /// Checks the templates that the mark does not vouch for: all of them, if it records no rules, or
    /// has no position and so calls for a sweep of everything.
    pub async fn check_new_templates(
        &self,
        pipeline: &Pipeline,
        mark: &MarkSnapshot,
    ) -> Result<Findings, Unavailable> {
        let (ours, marked) =
            (Coverage::of(&pipeline.config, &pipeline.bindings), Coverage::recorded_in(mark));
        self.unchecked.replace(if marked.is_empty() || mark.checkpoint().position.is_none() {
            ours.templates().map(|(id, ..)| id).collect()
        } else {
            ours.not_fresh_in(&marked)
        });
        self.check(pipeline, |_| true).await
    }

    pub fn has_passed(&self, template: TemplateId) -> bool {
        !self.unchecked.borrow().contains(&template)
    }

    /// Waits, with a fault, for as long as the sweep would take keys of another shape.
    pub async fn wait_until_safe(&self, pipeline: &Pipeline, sweep: &Sweep) {
        let mut fault = pipeline.status.health.fault(Component::Rules);
        loop {
            let check = async || self.check(pipeline, |rule| sweep.rules.contains_key(&rule)).await;
            let Findings { problems, .. } = pipeline.retry(Component::Redis, check).await;
            let Some(problem) = problems.0.first() else { return };
            fault.raise(format!("a sweep is held back: {problem}"));
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// Checks the unchecked templates of the chosen rules, and forgets those that pass.
    async fn check(
        &self,
        pipeline: &Pipeline,
        is_chosen: impl Fn(RuleId) -> bool,
    ) -> Result<Findings, Unavailable> {
        let Pipeline { config, redis, bindings, .. } = pipeline;
        let is_due = |id: &TemplateId| is_chosen(id.rule) && !bindings.shapes(*id).is_empty();
        let due = Vec::from_iter(self.unchecked.borrow().iter().copied().filter(is_due));
        if due.is_empty() {
            return Ok(Findings::default());
        }
        let text = |id: &TemplateId| config.rules.rules[id.rule].targets[id.target].key.text();
        let chosen = HashSet::<_>::from_iter(due.iter().map(|id| (id.rule, text(id))));
        let findings =
            other_shapes(config, redis, bindings, |rule, key| chosen.contains(&(rule, key.text()))).await?;

        // Of the rules that share a template, a problem names only the first.
        let has_problem = |id: &&TemplateId| {
            let place = &config.places[&Owner::Rule(id.rule)].targets[id.target];
            findings.problems.0.iter().any(|problem| problem.place == *place)
        };
        let refused = HashSet::<_>::from_iter(due.iter().filter(has_problem).map(text));
        for id in due.iter().filter(|id| !refused.contains(text(id))) {
            self.unchecked.borrow_mut().remove(id);
        }
        Ok(findings)
    }
}

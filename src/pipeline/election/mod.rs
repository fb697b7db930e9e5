//! Waits, as a standby, until the mark is free or has stopped changing, and then takes it.

pub mod hand_over;
pub mod ownership;
mod standby;

use std::time::{Duration, UNIX_EPOCH};

use tokio::time::Instant;

use crate::config::{Problem, Problems};
use crate::engine::{Checkpoint, Time};
use crate::pipeline::Pipeline;
use crate::pipeline::coverage::{Adoption, Coverage, Succession};
use crate::pipeline::definitions::DefinitionKeeper;
use crate::redis::{self, Leadership, MarkSnapshot, MarkedCheckpoint, NewTerm};
use crate::telemetry::{Component, Role};
use standby::Standby;

/// A leader that is silent for this long is dead or frozen. If it is neither, its next write fails.
const SILENCE: Duration = Duration::from_secs(3);

/// All that a term starts from.
pub struct Won {
    pub leadership: Leadership,
    pub coverage: Coverage,
    pub checkpoint: Checkpoint,
    pub definitions: DefinitionKeeper,
    pub clock: Clock,
    /// The term that the marks were taken from, if they all had the same.
    pub previous_term: Option<String>,
}

/// Redis's time at the start of the term, carried on by this machine's steady clock.
#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
    at_start: Time,
}

impl Clock {
    /// By this machine's time, for work that no other leader takes over.
    pub fn starting_now() -> Self {
        Self { start: Instant::now(), at_start: UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    pub fn now(self) -> Time {
        self.at_start + self.start.elapsed()
    }

    pub fn instant(self, time: Time) -> Instant {
        self.start + time.saturating_sub(self.at_start)
    }
}

pub async fn win(pipeline: &Pipeline) -> Result<Won, Problems> {
    let listener = hand_over::Listener::default();
    tokio::select! {
        biased;
        won = keep_trying(pipeline, &listener) => won,
        never = listener.run(pipeline) => match never {},
    }
}

async fn keep_trying(pipeline: &Pipeline, listener: &hand_over::Listener) -> Result<Won, Problems> {
    let mut attempts = pipeline.attempts(Component::Redis);
    let mut watched: Option<(MarkSnapshot, Instant)> = None;
    let mut standby = Standby::new(pipeline);
    loop {
        match try_to_win(pipeline, &mut watched, &mut standby).await {
            Ok(won) => {
                attempts.succeeded();
                match won {
                    Some(won) => {
                        pipeline.status.forget_other_leader();
                        return Ok(won);
                    }
                    None => {
                        let age = watched.as_ref().map(|(mark, since)| mark.age() + since.elapsed());
                        listener.pause(age.filter(|_| pipeline.status.health.role() == Role::Standby)).await
                    }
                }
            }
            Err(redis::Error::Misconfigured(why)) => {
                return Err(Problem::new(&pipeline.config.redis, why).into());
            }
            Err(error) => attempts.failed(format!("{}: {error}", pipeline.config.redis)).await,
        }
    }
}

/// `watched` is another leader's mark, and since when it has been as it is.
async fn try_to_win(
    pipeline: &Pipeline,
    watched: &mut Option<(MarkSnapshot, Instant)>,
    standby: &mut Standby<'_>,
) -> Result<Option<Won>, redis::Error> {
    let found = pipeline.marks().read().await?;
    let clock = Clock { start: Instant::now(), at_start: found.now() };
    let is_taken = found.leader().is_some_and(|leader| leader != pipeline.id);
    if is_taken && watched.as_ref().is_none_or(|(before, _)| before.stamps() != found.stamps()) {
        let has_changed = watched.replace((found.clone(), clock.start)).is_some();
        if has_changed {
            pipeline.status.heard_leader(found.leader().unwrap_or_default(), found.summary());
            pipeline.catch_up.forget();
            standby.observe(&found).await;
        }
        if has_changed && pipeline.status.health.role() != Role::Standby {
            tracing::info!(leader = found.leader(), "standing by");
            pipeline.status.health.set_role(Role::Standby);
            pipeline.status.health.awaits(Component::Filters, false);
            pipeline.status.health.awaits(Component::Rules, false);
            pipeline.status.stand_by();
        }
    }
    let quiet_for = watched.as_ref().map_or(SILENCE, |(_, since)| clock.start - *since);
    let is_free = match () {
        () if is_taken => quiet_for.max(found.age()) >= SILENCE,
        // A leader whose mark was evicted writes it again within a beat.
        () if !found.exists() => quiet_for >= SILENCE,
        () => true,
    };
    let is_own = found.leader() == Some(&pipeline.id);
    if !is_free || !is_own && !standby.may_take(&found).await {
        return Ok(None);
    }

    let (mut checkpoint, adoption) = (found.checkpoint(), found.adoption().and_then(Adoption::decode));
    let Succession { mut coverage, ends_adoption } = Coverage::of(&pipeline.config, &pipeline.bindings)
        .succeed(&Coverage::recorded_in(&found), adoption.as_ref(), &mut checkpoint);
    if !is_own && !coverage.removed.is_empty() {
        match standby.is_related(&found) {
            Some(true) => {}
            // The rules of an unrelated server's daemon were not removed, and their keys are not ours to delete.
            Some(false) => coverage.removed.clear(),
            None => return Ok(None),
        }
    }
    if let Some(log_end) = pipeline.log_end_at_reload.take().filter(|_| is_own) {
        coverage.end_removed_at(&log_end);
    }
    let recorded = recorded_definitions(&checkpoint, &found, adoption.as_ref()).unwrap_or_default();
    let definitions = DefinitionKeeper::new(&checkpoint, recorded);
    let marked = MarkedCheckpoint { checkpoint: &checkpoint, definitions: recorded.into() };
    let term = NewTerm { leader: &pipeline.id, marked, rules: coverage.encode(), ends_adoption };
    let leadership = pipeline.marks().claim(&found, term).await?;
    let is_of_one_term = found.stamps().iter().all(|(term, _)| !term.is_empty() && *term == found.term());
    let previous_term = is_of_one_term.then(|| found.term().to_owned());
    Ok(leadership.map(|leadership| Won {
        leadership,
        coverage,
        checkpoint,
        definitions,
        clock,
        previous_term,
    }))
}

/// The checkpoint may be that of any one mark, or an adoption may have moved it back.
fn recorded_definitions<'a>(
    checkpoint: &Checkpoint,
    found: &'a MarkSnapshot,
    adoption: Option<&'a Adoption>,
) -> Option<&'a str> {
    let position = checkpoint.position.as_ref()?;
    let adoption = adoption.filter(|adoption| adoption.position == *position);
    found.definitions_at(position).or(adoption.map(|adoption| adoption.definitions.as_str()))
}

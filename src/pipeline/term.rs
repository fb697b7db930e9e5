//! One term as the leader: the loop that feeds the engine and carries out its actions.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, sleep_until, timeout};

use super::bloom::{BloomFilters, upkeep};
use super::coverage::{CoverageKeeper, removed_rules};
use super::definitions::DefinitionKeeper;
use super::election::{Won, hand_over};
use super::perform::{MarkLost, Performed, Performer};
use super::source::{SourceReport, SourceWatch, Tail};
use super::tracked::Registrar;
use super::value::continuous_audit;
use super::{Pipeline, Stop, index};
use crate::change::{Cause, STAMPS, Stale, Step};
use crate::engine::{BEAT, Engine, Outcome, Settings, Ticks};

use crate::redis::Written;
use crate::telemetry::Component;

/// Bytes of keys that the embedded queue may hold.
const QUEUE_MEMORY: usize = 48 << 20;
const GAUGE_INTERVAL: Duration = Duration::from_millis(250);
const HAND_OVER_LIMIT: Duration = Duration::from_secs(2);

/// Why a term is over.
pub enum Ending {
    Stopped,
    MarkLost(&'static str),
}

pub async fn serve(
    pipeline: &Rc<Pipeline>,
    won: Won,
    stop: &mut oneshot::Receiver<Stop>,
) -> anyhow::Result<Ending> {
    let Won { mut leadership, coverage, checkpoint, definitions, clock, previous_term } = won;
    let registrar = Registrar::new(pipeline, leadership.term(), previous_term, clock);
    if checkpoint.position.is_none() && !pipeline.config.rules.rules.is_empty() {
        tracing::warn!(
            "no position is marked, so nothing in the cache is trusted; `unstale adopt` before a first run avoids this"
        );
    }
    pipeline.lookup_races.begin_term();
    let mut tail =
        Tail::start(pipeline, &definitions.journal, checkpoint.position.clone(), checkpoint.seen.clone());
    let stamps = pipeline.bindings.followed.as_ref().map(|followed| (STAMPS, followed.route));
    let settings = Settings {
        routes: pipeline.config.rules.routes().into_iter().chain(stamps).collect(),
        filters: pipeline.config.rules.blooms.len(),
        kafka: pipeline.kafka.is_some(),
        memory: QUEUE_MEMORY,
    };
    let source = SourceWatch::new(pipeline, checkpoint.source.as_deref().cloned());
    let mut engine = Engine::new(settings, checkpoint, clock.now());
    source.note_edge(engine.edge());
    // Until it is known where removed rules end, a change could still fall to them.
    pipeline
        .status
        .health
        .awaits(Component::Rules, coverage.removed.iter().any(|removed| removed.until.is_none()));
    let unfinished_removals = Cell::new(coverage.removed.len());
    let coverage = CoverageKeeper::new(pipeline, coverage);
    coverage.advance(&mut engine);
    let (hurry, hears_readers) = (Notify::new(), Cell::new(false));
    let filters = BloomFilters::resume(&pipeline.config, &pipeline.redis, &hurry, leadership.filter_fields());
    let performer =
        Performer::new(pipeline, &filters, &coverage, &definitions, &source, registrar.as_ref(), leadership);
    upkeep::show(pipeline, &filters);

    // In a set, they are polled only when they have news.
    let mut chores: FuturesUnordered<LocalBoxFuture<Infallible>> = FuturesUnordered::new();
    chores.push(Box::pin(hear_readers(pipeline, &filters, &hurry, &hears_readers)));
    chores.push(Box::pin(index::keep(pipeline)));
    chores.push(Box::pin(follow_primaries(pipeline)));
    chores.push(Box::pin(upkeep::keep(pipeline, &filters)));
    chores.push(Box::pin(removed_rules::finish_all(pipeline, &coverage, &unfinished_removals)));
    if let Some(registrar) = &registrar {
        chores.push(Box::pin(registrar.keep(&hurry)));
    }
    if let Some(audit) = &pipeline.config.audit {
        chores.push(Box::pin(continuous_audit::keep(pipeline, audit)));
    }
    let mut alarm = pin!(sleep_until(clock.instant(clock.now())));
    let mut gauge_alarm = pin!(sleep(Duration::ZERO));
    // Readers of tracked reads judge the lag without asking for barriers.
    let may_rest = !pipeline.config.pair.is_only_pair() && registrar.is_none();
    let ticks = Ticks { origin: clock.now() };
    let (mut actions, mut running) = (Vec::new(), FuturesUnordered::new());
    let how = loop {
        let now = clock.now();
        if engine.take_log_reset() {
            tracing::warn!("the log was reset; going on from its end, and sweeping");
            tail = Tail::start(pipeline, &definitions.journal, None, None);
        }
        engine.await_other_deletes(unfinished_removals.get() > 0);
        engine.poll(now, &mut actions);
        running.extend(actions.drain(..).map(|action| performer.perform(action)));
        let wake_at = clock.instant(engine.wake_at(now));
        if wake_at < alarm.deadline() || alarm.is_elapsed() {
            alarm.as_mut().reset(wake_at);
        }
        tokio::select! {
            biased;
            Some(outcome) = running.next() => match outcome {
                Ok(Performed::Outcome(outcome)) => engine.finish(outcome, clock.now()),
                Ok(Performed::Source(report)) => {
                    let outcome = act_on(*report, pipeline, &coverage, &definitions, &mut engine, &mut tail);
                    engine.finish(outcome, clock.now());
                }
                Err(MarkLost(why)) => return Ok(Ending::MarkLost(why)),
            },
            how = &mut *stop => break how.unwrap_or(Stop::HandOver),
            () = &mut gauge_alarm => {
                coverage.advance(&mut engine);
                let gauges = engine.gauges(clock.now());
                pipeline.status.show(&gauges);
                performer.show_faults(&gauges);
                upkeep::show(pipeline, &filters);
                let ticks = (may_rest && hears_readers.get() && !engine.has_work()).then_some(ticks);
                engine.rest(ticks);
                pipeline.rest.set(clock, ticks);
                gauge_alarm.as_mut().reset(pipeline.rest.end_of(GAUGE_INTERVAL));
            }
            step = tail.next(), if engine.has_room() => {
                let step = step.context("the log's reader has stopped")?;
                if let Step::Changes(batch) = &step {
                    pipeline.redis.overtake_loads(&batch.stale);
                }
                engine.read(step);
                if coverage.has_new_sweep() {
                    coverage.advance(&mut engine);
                }
                source.note_edge(engine.edge());
            }
            () = hurry.notified() => engine.hurry_barrier(),
            () = &mut alarm => {}
            Some(never) = chores.next() => match never {},
        }
    };

    // What is in flight still has its resume point, so the successor does it again.
    drop((running, chores, tail));
    let hands_over = how == Stop::HandOver;
    match timeout(HAND_OVER_LIMIT, performer.finish(hands_over, engine.barrier(), &engine.checkpoint())).await
    {
        Ok(Ok(Written::Yes { .. })) if hands_over => {
            hand_over::announce(pipeline).await;
            tracing::info!("handed the mark over");
        }
        Ok(Ok(Written::Yes { .. })) => {}
        _ => tracing::warn!("the mark could not be handed over; a successor resumes from its last state"),
    }
    Ok(Ending::Stopped)
}

/// Clears what the server's state has made stale, and returns the log's end for the engine's barrier.
fn act_on(
    report: SourceReport,
    pipeline: &Rc<Pipeline>,
    coverage: &CoverageKeeper,
    definitions: &DefinitionKeeper,
    engine: &mut Engine,
    tail: &mut Tail,
) -> Outcome {
    let SourceReport { end, is_of_primary, state, has_unlogged_writes, time_zone_change } = report;
    if has_unlogged_writes {
        tracing::warn!("writes were made that the log lacks; going on from its end, and sweeping");
        engine.abandon_position(Cause::UnloggedWrites);
        *tail = Tail::start(pipeline, &definitions.journal, None, None);
    } else if let Some(zoned) = time_zone_change {
        tracing::info!("the time zone has changed");
        // A reader keeps the zone that it began with, so a new one replays as a successor would.
        let checkpoint = engine.checkpoint();
        *tail = Tail::start(pipeline, &definitions.journal, checkpoint.position, checkpoint.seen);
        coverage.sweep(zoned.templates, Cause::TimeZone, engine);
        let mut stale = Stale::default();
        zoned.filters.into_iter().for_each(|filter| stale.additions.to(filter).unknown = true);
        engine.add(stale);
    }
    pipeline.lookup_races.note_log_end(&end);
    engine.record_source(state);
    Outcome::LogEnd { end, is_of_primary }
}

/// A primary that has been replaced may go on taking deletes, so no error need show it.
async fn follow_primaries(pipeline: &Pipeline) -> Infallible {
    loop {
        pipeline.rest.sleep(BEAT).await;
        let refresh = async || {
            pipeline.redis.redis.refresh().await.map_err(|error| {
                format!("the primaries of {} can't be asked for: {error}", pipeline.config.redis)
            })
        };
        pipeline.retry(Component::Redis, refresh).await;
    }
}

/// Without this subscription barriers still come, only at their own pace.
async fn hear_readers(
    pipeline: &Pipeline,
    filters: &BloomFilters<'_>,
    hurry: &Notify,
    is_heard: &Cell<bool>,
) -> Infallible {
    let heard = |message: &[u8]| {
        filters.hear(message);
        hurry.notify_one();
    };
    pipeline.subscribe(&unstale_client::mark::barrier_channel(&pipeline.config.name), is_heard, heard).await
}

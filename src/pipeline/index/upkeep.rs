//! Builds the key index, sheds its keys that are gone, and builds it again when tracking is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::find::delete_missed;
use super::{Outlook, State, explain_refusal, may_delete, what_is_lost};
use crate::pipeline::Pipeline;
use crate::redis::{Error, KeyIndex, Scan, Tracking};
use crate::rules::{KeyLayout, KeyLayouts, common_prefix};
use crate::telemetry::IndexReport;

/// How often the layouts are compared with those of the index, and checks are begun.
const POLL: Duration = Duration::from_millis(100);
/// How often the connections are tried, and a Cluster is asked for nodes that are taking their first slots.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Far longer than it takes to notice a new primary.
const RECENT_PERIOD: Duration = Duration::from_secs(5);
/// A check keeps deletes waiting for as long as it takes, so it is small.
const KEYS_PER_CHECK: usize = 250;
/// After a refusal or an overflow, the next try comes after the first pause, which doubles up to the last.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LAST_PAUSE: Duration = Duration::from_secs(300);

/// Runs for as long as the term. While no rule has a layout, it asks nothing of Redis.
pub async fn keep(pipeline: &Pipeline) -> Infallible {
    let _term = TermGuard(pipeline);
    tokio::select! {
        never = build_again_and_again(pipeline) => never,
        never = report(pipeline) => never,
    }
}

/// Forgets the index when the term ends, since the next may begin on another server.
struct TermGuard<'a>(&'a Pipeline);

impl Drop for TermGuard<'_> {
    fn drop(&mut self) {
        self.0.index.state.take();
        self.0.status.show_index(None);
    }
}

async fn build_again_and_again(pipeline: &Pipeline) -> Infallible {
    let (index, mut pause) = (&pipeline.index, FIRST_PAUSE);
    loop {
        let layouts = pipeline.bindings.key_layouts();
        if layouts.is_empty() {
            let _ = timeout_at(pipeline.rest.end_of(POLL), index.upkeep_needed.notified()).await;
            continue;
        }
        let mut was_built = false;
        let ending = maintain(pipeline, &layouts, &mut was_built).await;
        let outlook = match &ending {
            Err(Error::Refused(why)) => Outlook::Unavailable(format!(
                "{}: {}",
                what_is_lost(layouts.iter().cloned()),
                explain_refusal(why)
            )),
            Ok(()) => Outlook::Soon,
            Err(_) if was_built => Outlook::Soon,
            Err(_) => Outlook::Interrupted,
        };
        {
            let mut state = index.state.borrow_mut();
            (state.keys, state.tracking) = (KeyIndex::default(), None);
            set_outlook(&mut state, outlook);
        }
        match ending {
            Err(Error::Refused(_)) => back_off(&mut pause).await,
            Err(error) if was_built => tracing::warn!(why = %error, "the key index is being built again"),
            Err(_) => sleep(POLL).await,
            Ok(()) => {}
        }
    }
}

async fn back_off(pause: &mut Duration) {
    sleep(*pause).await;
    *pause = LAST_PAUSE.min(*pause * 2);
}

fn set_outlook(state: &mut State, outlook: Outlook) {
    if let Outlook::Unavailable(why) = &outlook
        && state.outlook != outlook
    {
        tracing::warn!("{why}");
    }
    state.outlook = outlook;
}

/// Keeps one build of the index. Returns `Ok` when the rules have a layout that it does not.
async fn maintain(pipeline: &Pipeline, layouts: &Rc<KeyLayouts>, was_built: &mut bool) -> Result<(), Error> {
    let Pipeline { index, config, redis, .. } = pipeline;
    let tracking = Rc::new(Tracking::start(redis, &config.name, &layouts.prefixes()).await?);
    let may_ask_types = redis.refused_commands(&config.name, &["TYPE KEY"]).await?.is_empty();
    {
        let mut state = index.state.borrow_mut();
        state.may_ask_types = may_ask_types;
        state.keys = KeyIndex::new(layouts.clone(), config.index_memory);
        state.tracking = Some(tracking.clone());
    }
    let listen = async {
        while index.state.borrow().is_tracked_by(&tracking) {
            let notification = tracking.next().await;
            index.state.borrow_mut().apply(notification, pipeline);
        }
        Err(lost())
    };
    let ending = tokio::select! {
        ending = listen => ending,
        ending = watch(pipeline, layouts, &tracking) => ending,
        Err(error) = fill_and_refill(pipeline, was_built) => Err(error),
        Err(error) = shed_absent_keys(pipeline) => Err(error),
    };
    let recent = std::mem::take(&mut index.state.borrow_mut().recent);
    for (layout, groups) in recent.into_iter().flat_map(|groups| groups.by_layout) {
        groups.into_iter().for_each(|group| index.remember_missed(layout, group));
    }
    ending
}

fn lost() -> Error {
    Error::Unavailable("a tracking connection was lost, or the primaries have changed".into())
}

/// Returns once this build of the index no longer serves.
async fn watch(pipeline: &Pipeline, layouts: &Rc<KeyLayouts>, tracking: &Rc<Tracking>) -> Result<(), Error> {
    let index = &pipeline.index;
    let (mut compared, mut pinged_at, mut period_began) = (layouts.clone(), Instant::now(), Instant::now());
    loop {
        let _ = timeout_at(pipeline.rest.end_of(POLL), index.upkeep_needed.notified()).await;
        let wanted = pipeline.bindings.key_layouts();
        if !Rc::ptr_eq(&wanted, &compared) {
            if wanted.is_empty() || wanted.iter().any(|layout| layouts.get(layout.id).is_none()) {
                return Ok(());
            }
            compared = wanted;
        }
        if pinged_at.elapsed() > PING_INTERVAL {
            index.catch_up(pipeline).await;
            if !tracking.covers(&pipeline.redis.nodes_with_keys().await?) {
                return Err(lost());
            }
            pinged_at = Instant::now();
        }
        if !index.state.borrow().is_tracked_by(tracking) {
            return Err(lost());
        }
        if period_began.elapsed() > RECENT_PERIOD {
            let [latest, earlier] = &mut index.state.borrow_mut().recent;
            (*earlier, period_began) = (std::mem::take(latest), Instant::now());
        }
    }
}

/// Fills the index, and from time to time tries again with the layouts that have outgrown its memory.
async fn fill_and_refill(pipeline: &Pipeline, was_built: &mut bool) -> Result<Infallible, Error> {
    let (state, mut pause) = (&pipeline.index.state, FIRST_PAUSE);
    loop {
        let (layouts, started) = (state.borrow_mut().keys.begin_filling(), Instant::now());
        fill(pipeline, &layouts).await?;
        state.borrow_mut().keys.end_filling();
        *was_built = true;
        delete_missed(pipeline, &layouts).await;
        if state.borrow().keys.lacking().is_empty() {
            let (keys, seconds) = (state.borrow().keys.entries(), started.elapsed().as_secs_f32());
            tracing::info!(keys, seconds, "the key index is ready");
            state.borrow_mut().outlook = Outlook::Soon;
        }
        while state.borrow().keys.lacking().is_empty() {
            pipeline.rest.sleep(POLL).await;
        }
        let why = format!(
            "{}: the key index needs more than its {} bytes; raise `memory` under [index]",
            what_is_lost(state.borrow().keys.lacking()),
            pipeline.config.index_memory
        );
        set_outlook(&mut state.borrow_mut(), Outlook::Unavailable(why));
        back_off(&mut pause).await;
    }
}

/// One scan of each database that the layouts are in.
async fn fill(pipeline: &Pipeline, layouts: &[Rc<KeyLayout>]) -> Result<(), Error> {
    for db in BTreeSet::from_iter(layouts.iter().map(|layout| layout.db)) {
        let in_db = layouts.iter().filter(|layout| layout.db == db);
        let prefix = common_prefix(in_db.map(|layout| &layout.outline.prefix[..]));
        let (cache, mut scan) = (pipeline.redis.db(db), Scan::new(prefix));
        while pipeline.index.state.borrow().keys.is_filling()
            && let Some(keys) = pipeline.sweeper.pace.search(scan.next(&cache)).await?
        {
            let mut state = pipeline.index.state.borrow_mut();
            keys.iter().filter(|key| may_delete(pipeline, key)).for_each(|key| state.keys.add(db, key));
        }
    }
    Ok(())
}

async fn shed_absent_keys(pipeline: &Pipeline) -> Result<Infallible, Error> {
    let state = &pipeline.index.state;
    loop {
        let asked = state.borrow_mut().keys.begin_check(KEYS_PER_CHECK);
        let is_backlog = asked.len() >= KEYS_PER_CHECK;
        let (mut by_db, mut absent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        asked.into_iter().for_each(|(db, key)| by_db.entry(db).or_default().push(key));
        for (db, keys) in by_db {
            let answers = pipeline.redis.db(db).exist(&keys).await?;
            let gone = keys.into_iter().zip(answers).filter(|(_, answer)| *answer == Ok(false));
            absent.extend(gone.map(|(key, _)| (db, key)));
        }
        state.borrow_mut().keys.end_check(absent);
        if !is_backlog {
            pipeline.rest.sleep(POLL).await;
        }
    }
}

async fn report(pipeline: &Pipeline) -> Infallible {
    loop {
        let report = {
            let State { keys, tracking, outlook, .. } = &*pipeline.index.state.borrow();
            let layouts = pipeline.bindings.key_layouts();
            let ready = tracking.is_some() && layouts.iter().all(|layout| keys.table(layout.id).is_some());
            let problem = if let Outlook::Unavailable(why) = outlook { Some(why.clone()) } else { None };
            (!layouts.is_empty()).then(|| IndexReport {
                ready,
                keys: keys.entries(),
                bytes: keys.bytes(),
                problem,
            })
        };
        pipeline.status.show_index(report);
        pipeline.rest.sleep(POLL).await;
    }
}

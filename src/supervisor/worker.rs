//! The thread of one pair. It runs the pair's pipeline, and checks its successor when there is a new config.
//!
//! With a thread each, pairs use all cores, and one that is busy or blocked delays no other.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use super::refusal::Refusals;
use crate::config::{Pair, PairName, Problems};
use crate::pipeline::{Pipeline, Stop};
use crate::telemetry::Status;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// That of a main thread, since the parsers of SQL recurse deeply. Only the pages in use take memory.
const STACK_BYTES: usize = 8 << 20;

/// A pair's part of a config that has been read, and that all pairs are to take or refuse together.
pub struct Proposal {
    pub pair: Pair,
    pub is_start: bool,
    /// The worker drops it once it has nothing more to say. `None` in a proposal that the worker has gone back to.
    pub answers: Option<mpsc::UnboundedSender<Answer>>,
    /// Becomes true if the config is taken, and is closed if not.
    pub is_taken: watch::Receiver<bool>,
}

/// What a worker has to say about a [`Proposal`].
pub enum Answer {
    Objection(PairName, Problems),
    /// At a start: the pair has a mark, so a cache depends on this daemon already.
    HasMark,
}

/// The supervisor's handle on a pair's thread.
pub struct Worker {
    pub name: PairName,
    pub status: Arc<Status>,
    /// `None` tells it to stop.
    proposals: mpsc::UnboundedSender<Option<Proposal>>,
}

impl Worker {
    /// It runs nothing until a proposal is taken. `id` names this process, and `failures` gets what ends it.
    pub fn spawn(
        name: PairName,
        id: &str,
        failures: mpsc::UnboundedSender<anyhow::Error>,
    ) -> anyhow::Result<Self> {
        let (proposals, received) = mpsc::unbounded_channel();
        let worker = Self { name: name.clone(), status: Arc::default(), proposals };
        // If two caches turn out to be one server, one pair then stands by for the other.
        let id = name.cache.as_ref().map_or(id.to_owned(), |cache| format!("{id}/{cache}"));
        let status = worker.status.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let work = move || {
            let [(_, source), (_, cache)] = name.labels();
            let _span = name.is_shown().then(|| tracing::error_span!("pair", source, cache).entered());
            let mut task = Task { id, status, running: None };
            let run = async { spawn_local(async move { task.run(received).await }).await? };
            if let Err(error) = LocalSet::new().block_on(&runtime, run) {
                let _ = failures.send(error);
            }
            // A call that is blocked on a server which is unavailable must not keep the thread.
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("pair".into()).stack_size(STACK_BYTES);
        thread.spawn(work).context("a thread can't be started")?;
        Ok(worker)
    }

    pub fn propose(&self, proposal: Proposal) {
        let _ = self.proposals.send(Some(proposal));
    }

    /// Returns once its mark has been handed over.
    pub async fn stop(&self) {
        let _ = self.proposals.send(None);
        self.proposals.closed().await;
    }
}

type Proposals = mpsc::UnboundedReceiver<Option<Proposal>>;

struct Task {
    id: String,
    status: Arc<Status>,
    running: Option<Rc<Pipeline>>,
}

impl Task {
    async fn run(&mut self, mut proposals: Proposals) -> anyhow::Result<()> {
        self.running = self.next_pipeline(&mut proposals).await?.map(Rc::new);
        while let Some(pipeline) = self.running.clone() {
            let (name, (stop, stopped)) = (pipeline.config.name.clone(), oneshot::channel());
            // In a task of its own, the pipeline wakes for its own work only.
            let mut running = spawn_local(async move { pipeline.run(stopped).await });
            let successor = tokio::select! {
                ended = &mut running => return ended?,
                successor = self.next_pipeline(&mut proposals) => successor?,
            };
            let keeps_mark = successor.as_ref().is_some_and(|next| next.config.name == name);
            let _ = stop.send(if keeps_mark { Stop::KeepMark } else { Stop::HandOver });
            running.await??;

            if let Some(successor) = &successor {
                successor.note_reload().await;
                let rules = &successor.config.rules;
                tracing::info!(rules = rules.rules.len(), filters = rules.blooms.len(), "reloaded");
            }
            self.running = successor.map(Rc::new);
        }
        Ok(())
    }

    /// Waits for a proposal that is taken. `None` if it is told to stop.
    async fn next_pipeline(&self, proposals: &mut Proposals) -> Result<Option<Pipeline>, Problems> {
        let mut next = proposals.recv().await.flatten();
        // One that the other pairs have taken, to go back to if those after it are refused.
        let mut interrupted = None;
        while let Some(proposal) = next {
            let (pair, is_taken) = (proposal.pair.clone(), proposal.is_taken.clone());
            let again = Proposal { pair, is_taken, answers: None, ..proposal };
            next = tokio::select! {
                biased;
                verdict = self.consider(proposal) => match verdict {
                    Some(taken) => return taken.map(Some),
                    None if interrupted.is_some() => interrupted.take(),
                    None => proposals.recv().await.flatten(),
                },
                // The files may be others by now.
                later = proposals.recv() => {
                    if *again.is_taken.borrow() {
                        interrupted = Some(again);
                    }
                    later.flatten()
                }
            };
        }
        Ok(None)
    }

    /// `None` if the proposal is refused.
    async fn consider(&self, proposal: Proposal) -> Option<Result<Pipeline, Problems>> {
        let Proposal { pair, is_start, answers, mut is_taken } = proposal;
        let decision = async { is_taken.wait_for(|is_taken| *is_taken).await.map(drop).map_err(drop) };
        if let Some(running) = &self.running {
            // Otherwise the status goes on showing why the latest config is refused.
            let is_latest = answers.is_some();
            let (successor, ()) =
                tokio::try_join!(self.check_successor(running, &pair, answers), decision).ok()?;
            if is_latest {
                self.status.reloaded(None);
            }
            return Some(Ok(successor));
        }
        // If the config is taken before this check has passed, the pipeline checks again as it starts.
        let pipeline = Pipeline::new(pair.pipeline_config(), self.id.clone(), self.status.clone());
        let check = async {
            let answer = match &pipeline {
                Ok(pipeline) => check_new_pair(pipeline, is_start).await,
                Err(problems) => Some(Answer::Objection(pair.name(), problems.clone())),
            };
            if let Some((answers, answer)) = answers.zip(answer) {
                let _ = answers.send(answer);
            }
            std::future::pending().await
        };
        let is_taken = tokio::select! {
            decided = decision => decided.is_ok(),
            never = check => never,
        };
        is_taken.then_some(pipeline)
    }

    /// Waits for servers that are unavailable, and lets the other pairs go ahead meanwhile.
    async fn check_successor(
        &self,
        running: &Pipeline,
        pair: &Pair,
        mut answers: Option<mpsc::UnboundedSender<Answer>>,
    ) -> Result<Pipeline, ()> {
        let (is_latest, mut refusals) = (answers.is_some(), Refusals::default());
        loop {
            let check = async {
                let successor = running.successor(pair.pipeline_config())?;
                loop {
                    match successor.check_for_reload(Some(&running.config)).await {
                        Ok(verdict) => return verdict.map(|()| successor),
                        Err(why) if answers.take().is_some() => {
                            tracing::warn!(%why, "the reload waits; the old rules hold")
                        }
                        Err(why) if is_latest => {
                            self.status.reloaded(Some(format!("it can't be checked yet: {why}")))
                        }
                        Err(_) => {}
                    }
                    sleep(RETRY_PAUSE).await;
                }
            };
            let problems: Problems = match check.await {
                Ok(successor) => return Ok(successor),
                Err(problems) => problems,
            };
            let objection = Answer::Objection(pair.name(), problems.clone());
            if answers.take().is_some_and(|answers| answers.send(objection).is_ok()) {
                return Err(());
            }
            // Too late for the others, so only this pair keeps its old rules.
            sleep(refusals.report(&problems, [&*self.status])).await;
        }
    }
}

async fn check_new_pair(pipeline: &Pipeline, is_start: bool) -> Option<Answer> {
    let pair = &pipeline.config.pair;
    match is_start {
        // With no other pair to agree with, its own start decides.
        true if pair.is_only_pair() => None,
        true if pipeline.has_mark().await.is_ok_and(|has_mark| has_mark) => Some(Answer::HasMark),
        _ => Some(Answer::Objection(pair.name(), pipeline.check_for_reload(None).await.ok()?.err()?)),
    }
}

//! Has all pairs take a config or refuse it together, without waiting long for any of them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::worker::{Answer, Proposal, Worker};
use crate::config::{Pair, Problems};
use crate::pipeline::preflight::tables_in_no_source;
use crate::telemetry::{Component, Status, Statuses};

/// A pair that takes longer to check a config decides for itself alone.
const ANSWER_LIMIT: Duration = Duration::from_secs(4);
const TABLES_INTERVAL: Duration = Duration::from_secs(10);

/// The workers of the running config's pairs.
pub struct Workers {
    statuses: Statuses,
    /// Where the status page is served.
    page: Option<SocketAddr>,
    /// The name under which this process leads.
    id: String,
    workers: Vec<Worker>,
    /// Those of the config that was last taken.
    pairs: Vec<Pair>,
    failures: mpsc::UnboundedSender<anyhow::Error>,
}

impl Workers {
    /// `failures` gets any error that ends a worker.
    pub fn new(
        id: String,
        statuses: Statuses,
        page: Option<SocketAddr>,
        failures: mpsc::UnboundedSender<anyhow::Error>,
    ) -> Self {
        Self { statuses, page, id, workers: Vec::new(), pairs: Vec::new(), failures }
    }

    /// Starts, reloads and stops workers, so that they run these pairs. The inner error is for a config that is
    /// refused, which changes nothing. A start is refused only if it is the first.
    pub async fn take(&mut self, pairs: Vec<Pair>) -> anyhow::Result<Result<(), Problems>> {
        let (is_start, (take, is_taken)) = (self.pairs.is_empty(), watch::channel(false));
        let (answers, received) = mpsc::unbounded_channel();
        for pair in &pairs {
            if self.worker_of(pair).is_none() {
                let worker = Worker::spawn(pair.name(), &self.id, self.failures.clone())?;
                if let Some(address) = self.page {
                    worker.status.served_at(address, &worker.name);
                }
                self.workers.push(worker);
            }
            let (answers, is_taken) = (Some(answers.clone()), is_taken.clone());
            let proposal = Proposal { pair: pair.clone(), is_start, answers, is_taken };
            self.worker_of(pair).expect("it has just been added").propose(proposal);
        }
        drop(answers);
        if is_start {
            self.show(&pairs);
        }
        let wanting = pairs.first().filter(|_| !self.wants_same_tables(&pairs));
        let verdict = gather_objections(wanting, received).await.into_result();
        if verdict.is_ok() {
            self.pairs = pairs;
        }
        // First, since a pair that has only been renamed goes on from the same mark.
        let is_needed = |worker: &Worker| self.pairs.iter().any(|pair| pair.name() == worker.name);
        join_all(self.workers.iter().filter(|worker| !is_needed(worker)).map(Worker::stop)).await;
        self.workers.retain(is_needed);
        if verdict.is_ok() {
            self.show(&self.pairs);
            take.send_replace(true);
        }
        Ok(verdict)
    }

    fn worker_of(&self, pair: &Pair) -> Option<&Worker> {
        let name = pair.name();
        self.workers.iter().find(|worker| worker.name == name)
    }

    fn show(&self, pairs: &[Pair]) {
        let workers = pairs.iter().filter_map(|pair| self.worker_of(pair));
        self.statuses.replace(workers.map(|worker| (worker.name.clone(), worker.status.clone())).collect());
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.workers.iter().map(|worker| &*worker.status)
    }

    /// Whether these pairs need the same tables from the same sources as the running ones. A table that none has is
    /// then a fault already, and no reason to refuse them.
    fn wants_same_tables(&self, pairs: &[Pair]) -> bool {
        let wants = |pairs: &[Pair]| {
            let tables = pairs.first().into_iter().flat_map(Pair::wanted_tables);
            let sources = pairs.iter().map(|pair| pair.mysql().address());
            (Vec::from_iter(tables.map(|table| table.pattern.clone())), Vec::from_iter(sources))
        };
        wants(&self.pairs) == wants(pairs)
    }

    /// Shows a fault on every pair for as long as some rule's table is in no source.
    pub async fn watch_tables(&self) -> Infallible {
        let mut faults =
            Vec::from_iter(self.workers.iter().map(|it| it.status.health.fault(Component::Rules)));
        loop {
            let why = tables_in_no_source(&self.pairs[0]).await.into_result().err();
            faults.iter_mut().for_each(|fault| fault.set(why.as_ref()));
            sleep(TABLES_INTERVAL).await;
        }
    }

    pub async fn stop(&self) {
        join_all(self.workers.iter().map(Worker::stop)).await;
    }
}

/// `wanting` is any of the config's pairs, if its tables have to be looked for.
async fn gather_objections(wanting: Option<&Pair>, mut answers: mpsc::UnboundedReceiver<Answer>) -> Problems {
    let (mut objections, mut of_tables) = (Vec::new(), Problems::default());
    let mut note = |answer| match answer {
        Answer::Objection(name, problems) => {
            objections.push((name, problems));
            Ok(())
        }
        Answer::HasMark => Err(()),
    };
    let listen = async {
        while let Some(answer) = answers.recv().await {
            note(answer)?;
        }
        Ok::<_, ()>(())
    };
    let look_for_tables = async {
        if let Some(pair) = wanting {
            of_tables = tables_in_no_source(pair).await;
        }
        Ok(())
    };
    let heard = timeout(ANSWER_LIMIT, async { tokio::try_join!(listen, look_for_tables) }).await;
    answers.close();
    let late = std::iter::from_fn(|| answers.try_recv().ok()).try_for_each(note);
    if matches!(heard, Ok(Err(()))) || late.is_err() {
        return Problems::default();
    }
    of_tables.0.extend(Problems::of_pairs(objections).0);
    of_tables
}

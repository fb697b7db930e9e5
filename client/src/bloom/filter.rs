//! Gathers questions that are asked together into batches, which share round trips and barriers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::parts::Parts;
use super::prober::Doubt;
use crate::Redis;

const ITEMS_PER_BATCH: usize = 2048;
const MAX_BATCHES: usize = 32;

/// What a Bloom filter says of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// There may be such a row, or the filter can't tell just now. Ask MySQL.
    Maybe,
    /// No such row had been committed when the question was asked.
    Absent,
}

struct Question {
    items: Vec<Vec<u8>>,
    reply: oneshot::Sender<Vec<Answer>>,
}

/// A handle on one `[[bloom]]` of the daemon's config. Clones share their batches.
#[derive(Clone)]
pub struct Filter {
    parts: Arc<Parts>,
    questions: mpsc::Sender<Question>,
}

impl Filter {
    /// Opens the Bloom filter called `filter`, of the daemon whose `name` setting is `name`. It waits at most
    /// a second for a barrier. Needs a Tokio runtime.
    pub fn new(redis: &Redis, name: &str, filter: &str) -> Self {
        Self::with_patience(redis, name, filter, Duration::from_secs(1))
    }

    /// Like [`Self::new`], but a barrier or a read that takes longer than `patience` gives [`Answer::Maybe`].
    pub fn with_patience(redis: &Redis, name: &str, filter: &str, patience: Duration) -> Self {
        let parts = Arc::new(Parts::new(redis.clone(), name, filter, patience));
        let (questions, queue) = mpsc::channel(ITEMS_PER_BATCH);
        tokio::spawn(serve(parts.clone(), queue));
        Self { parts, questions }
    }

    /// Whether a row with this item may exist. Write `item` as the filter's `item` template renders it.
    pub async fn ask(&self, item: impl AsRef<[u8]>) -> Answer {
        self.ask_all([item]).await[0]
    }

    /// One answer for each item, in order.
    pub async fn ask_all(&self, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Answer> {
        let mut items = items.into_iter().map(|item| item.as_ref().to_vec()).peekable();
        let mut replies = Vec::new();
        while items.peek().is_some() {
            let items = Vec::from_iter(items.by_ref().take(ITEMS_PER_BATCH));
            let (reply, answers) = oneshot::channel();
            replies.push((items.len(), answers));
            let _ = self.questions.send(Question { items, reply }).await;
        }
        let mut all = Vec::new();
        for (count, answers) in replies {
            all.extend(answers.await.unwrap_or_else(|_| vec![Answer::Maybe; count]));
        }
        all
    }

    /// The latest reason, since the last call, why a `Maybe` was given without consulting the filter.
    pub fn take_doubt(&self) -> Option<Doubt> {
        self.parts.take_doubt()
    }
}

/// Merges waiting questions into batches, and answers up to [`MAX_BATCHES`] of them at once.
async fn serve(parts: Arc<Parts>, mut queue: mpsc::Receiver<Question>) {
    let permits = Arc::new(Semaphore::new(MAX_BATCHES));
    while let Ok(permit) = permits.clone().acquire_owned().await
        && let Some(first) = queue.recv().await
    {
        let mut items = Vec::new();
        let mut replies = Vec::new();
        let mut next = Some(first);
        while let Some(question) = next {
            replies.push((question.items.len(), question.reply));
            items.extend(question.items);
            next = if items.len() < ITEMS_PER_BATCH { queue.try_recv().ok() } else { None };
        }
        let parts = parts.clone();
        tokio::spawn(async move {
            let mut answers = parts.answer(&items).await.into_iter();
            drop(permit);
            for (count, reply) in replies {
                let _ = reply.send(answers.by_ref().take(count).collect());
            }
        });
    }
}

//! A Bloom filter is either whole, or has a part for each of several sources. An item is then absent only if
//! every part on the stored list says so.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Answer;
use super::prober::{Doubt, Prober};
use crate::Redis;
use crate::sources::{self, List};

/// A check starts again if the list of parts changes meanwhile, up to this many times.
const MAX_TRIES: usize = 3;

/// Asks the whole filter or all of its parts, whichever the daemon keeps.
pub struct Parts {
    redis: Redis,
    name: String,
    filter: String,
    time_limit: Duration,
    whole: Prober,
    /// A prober for each source on the list, as that was last read.
    listed: Mutex<Arc<[Prober]>>,
    doubt: Mutex<Option<Doubt>>,
}

impl Parts {
    pub fn new(redis: Redis, name: &str, filter: &str, time_limit: Duration) -> Self {
        Self {
            whole: Prober::new(redis.clone(), name, filter, time_limit),
            redis,
            name: name.into(),
            filter: filter.into(),
            time_limit,
            listed: Mutex::default(),
            doubt: Mutex::default(),
        }
    }

    pub fn take_doubt(&self) -> Option<Doubt> {
        lock(&self.doubt).take()
    }

    /// One answer for each item, in order. Any failure gives `Maybe`.
    pub async fn answer(&self, items: &[Vec<u8>]) -> Vec<Answer> {
        let (answers, doubt) = self.ask(items).await;
        if doubt.is_some() {
            *lock(&self.doubt) = doubt;
        }
        answers
    }

    async fn ask(&self, items: &[Vec<u8>]) -> (Vec<Answer>, Option<Doubt>) {
        let maybe = |doubt| (vec![Answer::Maybe; items.len()], Some(doubt));
        let mut known = lock(&self.listed).clone();
        for _ in 0..MAX_TRIES {
            // The whole filter counts only if there is no list. That is read while its barrier is waited for.
            let needs_list = Notify::new();
            let list = async {
                needs_list.notified().await;
                self.read_list().await
            };
            let list = list.shared();
            let (answers, doubt) = tokio::select! {
                biased;
                answered = self.ask_each(&known, items, &needs_list) => answered,
                never = async { let _ = list.clone().await; pending().await }, if known.is_empty() => never,
            };
            let is_unled = matches!(doubt, Some(Doubt::NotReady | Doubt::NoBarrier));
            let has_absent = answers.contains(&Answer::Absent);
            if !is_unled && !has_absent {
                return (answers, doubt);
            }
            needs_list.notify_one();
            match list.await {
                Err(error) if has_absent => return maybe(error),
                Ok(listed) if !Arc::ptr_eq(&listed, &known) => known = listed,
                _ => return (answers, doubt),
            }
        }
        maybe(Doubt::NotReady)
    }

    /// With no parts, it asks the whole filter.
    async fn ask_each(
        &self,
        parts: &[Prober],
        items: &[Vec<u8>],
        missed: &Notify,
    ) -> (Vec<Answer>, Option<Doubt>) {
        let parts = if parts.is_empty() { std::slice::from_ref(&self.whole) } else { parts };
        let by_part = join_all(parts.iter().map(|part| part.answer(items, missed))).await;
        let answer = |item| match by_part.iter().all(|answers| answers[item] == Answer::Absent) {
            true => Answer::Absent,
            false => Answer::Maybe,
        };
        let doubts = parts.iter().map(Prober::take_doubt);
        ((0..items.len()).map(answer).collect(), doubts.fold(None, Option::or))
    }

    /// Gives the same probers for as long as the list stays the same.
    async fn read_list(&self) -> Result<Arc<[Prober]>, Doubt> {
        let read = sources::read(&self.redis, self.redis.home_db(), &self.name, Some(&self.filter));
        let List::Settled(prefixes) = timeout(self.time_limit, read).await.map_err(|_| Doubt::Slow)?? else {
            return Err(Doubt::NotReady);
        };
        let mut listed = lock(&self.listed);
        if !listed.iter().map(|part| &part.name).eq(&prefixes) {
            let prober =
                |prefix: &String| Prober::new(self.redis.clone(), prefix, &self.filter, self.time_limit);
            *listed = prefixes.iter().map(prober).collect();
        }
        Ok(listed.clone())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

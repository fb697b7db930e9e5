//! One round for changed keys: each gets its new value, or else is deleted.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Error, Values, distinct, key_of};
use crate::change::Keys;
use crate::mysql::{self, wait_until_visible};
use crate::redis::{StoreResult, Watch, Write};

/// For how long a load is started again when its key changes meanwhile.
const RETRY_LIMIT: Duration = Duration::from_millis(250);
/// The limit on one load and store, which MySQL and Redis enforce too. A takeover takes longer than this.
const SERVER_LIMIT: Duration = Duration::from_secs(1);

/// The result of one round of replacing values.
#[derive(Default)]
pub struct Refreshed {
    pub stored: usize,
    /// The entries whose keys are to be deleted instead.
    pub rest: Keys,
    /// How many of those keys may have a value, and why they did not get it.
    pub given_up: usize,
    pub why: Option<String>,
}

/// What has become of the keys so far. It is kept when the round runs out of time.
#[derive(Default)]
struct Progress<'a> {
    stored: HashSet<&'a [u8]>,
    empty: usize,
    overtaken: Vec<&'a [u8]>,
    refusal: Option<String>,
}

impl Values<'_> {
    pub async fn refresh(&self, entries: &Keys, time_limit: Duration) -> Refreshed {
        let (open, mut progress) = (distinct(entries), Progress::default());
        let keys = open.len();
        let why = match in_time(time_limit, self.replace(open, &mut progress)).await {
            Ok(()) => progress.refusal,
            Err(error) => Some(error.to_string()),
        };
        let (stored, mut rest) = (progress.stored.len(), Keys::default());
        for (template, entry) in
            entries.with_templates().filter(|(_, entry)| !progress.stored.contains(key_of(entry)))
        {
            rest.count_for(template).push(entry);
        }
        Refreshed { stored, rest, given_up: keys - stored - progress.empty, why }
    }

    async fn replace<'e>(&self, mut open: Vec<&'e [u8]>, progress: &mut Progress<'e>) -> Result<(), Error> {
        let mut retry_until = None;
        while !open.is_empty() && retry_until.is_none_or(|until| Instant::now() < until) {
            let watch = self.cache.watch(open.iter().map(|entry| key_of(entry)));
            in_time(SERVER_LIMIT, async { Ok(self.mysql.with(wait_until_visible).await?) }).await?;
            let mut rest = &open[..];
            while !rest.is_empty() {
                rest = &rest[in_time(SERVER_LIMIT, self.load_and_store(rest, &watch, progress)).await?..];
            }
            open = std::mem::take(&mut progress.overtaken);
            retry_until.get_or_insert(Instant::now() + RETRY_LIMIT);
        }
        Ok(())
    }

    /// Loads and stores the values of the first few entries. Returns how many it has dealt with.
    async fn load_and_store<'e>(
        &self,
        entries: &[&'e [u8]],
        watch: &Watch,
        progress: &mut Progress<'e>,
    ) -> Result<usize, Error> {
        let deadline = self.cache.deadline(SERVER_LIMIT).await?;
        let values = self.mysql.with(async |session| self.load(session, entries, SERVER_LIMIT).await).await?;
        let (mut keys, mut writes) = (Vec::new(), Vec::new());
        for (&entry, value) in entries.iter().zip(&values) {
            match value {
                _ if watch.is_overtaken(key_of(entry)) => progress.overtaken.push(entry),
                Ok(Some(value)) => {
                    keys.push(key_of(entry));
                    writes.push(Write { key: key_of(entry), value, expected: None });
                }
                Ok(None) => progress.empty += 1,
                Err(why) => progress.refusal = Some(why.clone()),
            }
        }
        for (key, stored) in
            keys.into_iter().zip(self.cache.store(&writes, self.source.ttl, &deadline).await?)
        {
            match stored {
                StoreResult::Yes => {
                    progress.stored.insert(key);
                }
                StoreResult::Refused(why) => progress.refusal = Some(format!("Redis refuses them: {why}")),
                StoreResult::Late | StoreResult::Changed => {
                    progress.refusal = Some("they reach Redis too late".into())
                }
            }
        }
        Ok(values.len())
    }
}

async fn in_time<T>(limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, call).await.map_err(|_| mysql::Error::Failed("the loads take too long".into()))?
}

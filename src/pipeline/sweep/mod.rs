//! Removes what templates could have made, at a pace that Redis and the database can bear.

mod cascade;
mod key_types;
mod log;
mod search;
mod sought;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use cascade::CascadeCandidates;
use indicatif::ProgressBar;
use key_types::Spared;
pub use key_types::{KeyTypes, Verdict};
pub(super) use log::SweepLog;
pub use search::{Search, literal_length, template_to_verify};
pub use sought::{Sought, sought_by, sweeps_by_db};
use tokio::time::Instant;
use unstale_client::Pace;

use super::Error;
use crate::change::{Keys, Op, Outline, Pattern, Removal, Round, Sweep};
use crate::config::PipelineConfig;
use crate::mysql::{Reconnecting, wait_until_visible};
use crate::redis::{self, Cache, Cursor, Deleted, KeyType, is_own};
use crate::rules::{Bindings, Matcher};

/// Each second's deletes are spread over this many commands.
const STEPS_PER_SECOND: u32 = 50;
/// Looking for keys takes one part in this many of Redis's time, but for a short burst.
const SEARCH_SHARE: u32 = 3;
const SEARCH_BURST: Duration = Duration::from_millis(300);
const CANDIDATES_PER_QUERY: usize = 500;
/// How often the log tells of the keys of one template and type that sweeps spare.
const SPARED_LOG_INTERVAL: Duration = Duration::from_secs(600);

/// Its paces hold for all of its passes together.
pub struct Sweeper {
    bindings: Rc<Bindings>,
    name: String,
    keys_per_second: u32,
    deletes: Pace,
    searches: Pace,
    mysql: Reconnecting,
    pub key_types: KeyTypes,
    spared_logged_at: RefCell<BTreeMap<(String, KeyType), Instant>>,
    /// Counts the keys that are sent to be deleted.
    pub progress: ProgressBar,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub deleted: u64,
    /// Why Redis refused a key, if it did.
    pub refusal: Option<String>,
}

impl Sweeper {
    pub fn new(config: &PipelineConfig, bindings: Rc<Bindings>) -> Self {
        Self {
            key_types: KeyTypes::new(config, bindings.clone()),
            spared_logged_at: RefCell::default(),
            bindings,
            name: config.name.clone(),
            keys_per_second: config.sweep_keys_per_second.get(),
            deletes: Pace::new(Duration::from_secs(1) / STEPS_PER_SECOND),
            searches: Pace::new(SEARCH_BURST),
            mysql: Reconnecting::new(&config.mysql),
            progress: ProgressBar::hidden(),
        }
    }

    /// One pass over a database. After an error, it has to start again.
    pub async fn pass(&self, cache: &Cache, sweep: &Sweep, round: Round) -> Result<Tally, Error> {
        let patterns = self.bindings.patterns(sweep);
        cache.overtake_loads_of(|key| patterns.iter().any(|pattern| key.starts_with(&pattern.key.prefix)));
        if patterns.iter().any(|pattern| matches!(pattern.removal, Removal::KeyIfRowChanged(_))) {
            self.mysql.with(wait_until_visible).await?;
        }
        let mut pass = Pass {
            sweeper: self,
            cache,
            round,
            candidates: CascadeCandidates::default(),
            tally: Tally::default(),
        };
        pass.run(&patterns).await.map(|()| pass.tally)
    }

    fn log_spared(&self, spared: &Spared) {
        let (mut logged_at, subject) =
            (self.spared_logged_at.borrow_mut(), (spared.template.clone(), spared.key_type));
        if logged_at.get(&subject).is_none_or(|at| at.elapsed() > SPARED_LOG_INTERVAL) {
            logged_at.insert(subject, Instant::now());
            tracing::warn!("{spared}");
        }
    }

    /// Times a search, and then rests for long enough to leave Redis most of its time.
    async fn search<T>(&self, search: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let found = search.await;
        // A call that was held up is no measure of its cost.
        self.searches.book(started.elapsed().min(SEARCH_BURST) * SEARCH_SHARE).await;
        found
    }
}

struct Pass<'a> {
    sweeper: &'a Sweeper,
    cache: &'a Cache,
    round: Round,
    candidates: CascadeCandidates<'a>,
    tally: Tally,
}

pub fn compile<'a, T: Ord>(
    outlines: impl IntoIterator<Item = (&'a Outline, T)>,
) -> Result<Matcher<T>, redis::Error> {
    Matcher::new(outlines)
        .map_err(|error| redis::Error::Refused(format!("the templates are too complex: {error}")))
}

impl<'a> Pass<'a> {
    async fn run(&mut self, patterns: &'a [Pattern]) -> Result<(), Error> {
        // A key with no holes needs no search.
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for pattern in patterns.iter().filter(|pattern| pattern.key.rest.is_empty()) {
            by_name.entry(pattern.key.prefix.clone()).or_default().push(&pattern.removal);
        }
        self.remove(by_name).await?;

        let sought = patterns.iter().map(|pattern| (&pattern.key, &pattern.removal, &pattern.removal));
        let mut search = Search::new(self.cache, &self.sweeper.key_types, sought)?;
        while let Some(hits) = self.sweeper.search(search.next()).await? {
            self.remove(hits.into_iter().map(|hit| (hit.key, hit.labels))).await?;
        }
        search.spared.iter().for_each(|spared| self.sweeper.log_spared(spared));
        self.check_candidates().await
    }

    async fn remove(
        &mut self,
        found: impl IntoIterator<Item = (Vec<u8>, Vec<&'a Removal>)>,
    ) -> Result<(), Error> {
        let (mut keys, mut tags) = (Vec::new(), Vec::new());
        for (key, removals) in found.into_iter().filter(|(key, _)| !is_own(&self.sweeper.name, key)) {
            let mut fields = BTreeSet::new();
            for removal in &removals {
                match removal {
                    Removal::KeyIfRowChanged(check) if !removals.contains(&&Removal::Key) => {
                        self.candidates.add(&key, check)
                    }
                    Removal::Fields(outline) => drop(fields.insert(outline)),
                    _ => {}
                }
            }
            // A key of another type that merely fits the outline is not one that a rule describes.
            if !fields.is_empty() && self.cache.is_of_type(&key, "hash").await? {
                self.remove_fields(&key, fields).await?;
            }
            if removals.contains(&&Removal::Stream) {
                let refusal = self.cache.announce_sweep(&key).await?;
                self.count(Deleted { refusal, ..Deleted::default() });
            }
            if removals.contains(&&Removal::Tag) && self.cache.is_of_type(&key, "set").await? {
                tags.push(key);
            } else if removals.contains(&&Removal::Key) {
                keys.push(key);
            }
        }
        self.delete(Op::Unlink, &keys).await?;
        for tag in tags {
            self.remove_tagged(tag).await?;
        }
        if self.candidates.len() >= CANDIDATES_PER_QUERY { self.check_candidates().await } else { Ok(()) }
    }

    async fn remove_fields(&mut self, key: &[u8], outlines: BTreeSet<&Outline>) -> Result<(), Error> {
        let matcher = compile(outlines.into_iter().map(|outline| (outline, ())))?;
        let mut scan = Cursor::fields(key, matcher.common_prefix());
        while let Some(fields) = self.sweeper.search(scan.next(self.cache)).await? {
            let fields = fields.iter().filter(|field| matcher.matches(field).next().is_some());
            self.delete(Op::HashField, &Vec::from_iter(fields.map(|field| Keys::pair(key, field)))).await?;
        }
        Ok(())
    }

    /// Its members go at the pace, and then the tag is cleared like any other.
    async fn remove_tagged(&mut self, tag: Vec<u8>) -> Result<(), Error> {
        let mut scan = Cursor::members(&tag);
        while let Some(members) = self.sweeper.search(scan.next(self.cache)).await? {
            self.delete(Op::Unlink, &members).await?;
        }
        if self.round == Round::Second { self.delete(Op::Tag, &[tag]).await } else { Ok(()) }
    }

    async fn check_candidates(&mut self) -> Result<(), Error> {
        let (candidates, sweeper) = (std::mem::take(&mut self.candidates), self.sweeper);
        if candidates.len() == 0 {
            return Ok(());
        }
        let stale = sweeper
            .mysql
            .with(async |session| candidates.stale_keys(session, &sweeper.bindings).await)
            .await?;
        self.delete(Op::Unlink, &stale).await
    }

    async fn delete(&mut self, op: Op, entries: &[Vec<u8>]) -> Result<(), Error> {
        let (round, rate) = (self.round, self.sweeper.keys_per_second);
        for step in entries.chunks(rate.div_ceil(STEPS_PER_SECOND) as usize) {
            self.sweeper.deletes.book(Duration::from_secs(step.len() as u64) / rate).await;
            let keys = Keys::from_iter(step);
            let deleted = match op {
                // `delete` would note them as keys that rows have given.
                Op::Unlink => self.cache.unlink(&keys).await?,
                _ => self.cache.delete(op, round, &keys).await?,
            };
            self.count(deleted);
            self.sweeper.progress.inc(step.len() as u64);
        }
        Ok(())
    }

    fn count(&mut self, deleted: Deleted) {
        self.tally.deleted += deleted.found;
        self.tally.refusal = self.tally.refusal.take().or(deleted.refusal);
    }
}

//! Removes what templates could have made, at a pace that Redis and the database can bear.

mod cascade;
mod key_types;
mod local_copies;
mod log;
mod refill;
mod search;
mod sought;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::Instant;

use self::cascade::CascadeCandidates;
pub use self::key_types::{KeyTypes, Verdict};
use self::key_types::{Spared, UnprovenKeys};
use self::local_copies::LocalCopies;
pub(super) use self::log::SweepLog;
use self::refill::Refill;
pub use self::search::{Search, literal_length, template_to_verify};
pub use self::sought::{Sought, sought_by, sweeps_by_db};
use super::Error;
use crate::change::{Pattern, Removal, Round, Sweep, TargetKind};
use crate::config::PipelineConfig;
use crate::mysql::{Reconnecting, wait_until_visible};
use crate::redis::{Cache, KeyType, is_own};
use crate::rules::Bindings;
use crate::targets::{self, SweepPace, SweepPass, SweptKey};
pub use crate::targets::{Tally, compile};

const CANDIDATES_PER_QUERY: usize = 500;
/// How often the log tells of the keys of one template and type that sweeps spare.
const SPARED_LOG_INTERVAL: Duration = Duration::from_secs(600);

/// Runs the sweeps of one pipeline. Its pace holds for all of its passes together.
pub struct Sweeper {
    bindings: Rc<Bindings>,
    /// Prefix of the daemon's own Redis keys, which are never swept.
    name: String,
    pub(super) pace: SweepPace,
    mysql: Reconnecting,
    refill: Refill,
    local_copies: LocalCopies,
    pub key_types: KeyTypes,
    spared_logged_at: RefCell<BTreeMap<(String, KeyType), Instant>>,
    /// Counts the keys that are sent to be deleted.
    pub progress: ProgressBar,
}

impl Sweeper {
    pub fn new(config: &PipelineConfig, bindings: Rc<Bindings>) -> Self {
        Self {
            key_types: KeyTypes::new(config, bindings.clone()),
            spared_logged_at: RefCell::default(),
            bindings,
            name: config.name.clone(),
            pace: SweepPace::new(config.sweep_keys_per_second),
            mysql: Reconnecting::new(&config.mysql),
            refill: Refill::new(config),
            local_copies: LocalCopies::new(&config.rules),
            progress: ProgressBar::hidden(),
        }
    }

    /// One pass over a database. After an error, it has to start again.
    pub async fn pass(
        &self,
        cache: &Cache,
        sweep: &Sweep,
        round: Round,
        on_removed: &dyn Fn(u64),
    ) -> Result<Tally, Error> {
        let patterns = self.bindings.patterns(sweep);
        cache.overtake_loads_of(|key| patterns.iter().any(|pattern| key.starts_with(&pattern.key.prefix)));
        if patterns.iter().any(|pattern| pattern.removal.cascade_check.is_some()) {
            self.mysql.with(wait_until_visible).await?;
        }
        let redis = SweepPass {
            cache,
            round,
            pace: &self.pace,
            progress: &self.progress,
            on_removed,
            tally: Tally::default(),
        };
        let mut pass = Pass { sweeper: self, redis, candidates: CascadeCandidates::default() };
        pass.run(&patterns, sweep.may_follow_removed_rows()).await?;
        self.local_copies.repeat_due(&mut pass.redis).await?;
        self.refill.run(sweep, &mut pass.redis).await?;
        Ok(pass.redis.tally)
    }

    /// For each of a template's keys, whether it may be a copy, to judge by its Redis type.
    pub(super) async fn takes_by_type(
        &self,
        cache: &Cache,
        template: &str,
        keys: &[&[u8]],
    ) -> Result<Vec<bool>, Error> {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        let mut takes = vec![false; keys.len()];
        for (place, name) in cache.types(keys).await?.into_iter().enumerate() {
            match name {
                Some(name) => KeyType::parse(&name)
                    .into_iter()
                    .for_each(|key_type| by_type.entry(key_type).or_default().push(place)),
                // If its node is down, the delete is refused too, and tried again.
                None => takes[place] = true,
            }
        }
        for (key_type, places) in by_type {
            let keys = Vec::from_iter(places.iter().map(|&place| keys[place]));
            let unproven = UnprovenKeys {
                template,
                key_type,
                keys: &keys,
                rows_may_be_gone: true,
                are_from_index: true,
            };
            if self.key_types.takes_at_once(cache, template, key_type)
                || self.key_types.are_copies(cache, &unproven).await?
            {
                places.into_iter().for_each(|place| takes[place] = true);
            } else {
                let (template, example) = (template.to_owned(), keys[0].to_vec());
                self.log_spared(&Spared { template, key_type, count: keys.len(), example });
            }
        }
        Ok(takes)
    }

    fn log_spared(&self, spared: &Spared) {
        let (mut logged_at, subject) =
            (self.spared_logged_at.borrow_mut(), (spared.template.clone(), spared.key_type));
        if logged_at.get(&subject).is_none_or(|at| at.elapsed() > SPARED_LOG_INTERVAL) {
            logged_at.insert(subject, Instant::now());
            tracing::warn!("{spared}");
        }
    }
}

/// Finds the keys of one pass, and hands each to the kinds of target whose patterns it matches.
struct Pass<'a> {
    sweeper: &'a Sweeper,
    redis: SweepPass<'a>,
    candidates: CascadeCandidates<'a>,
}

impl<'a> Pass<'a> {
    async fn run(&mut self, patterns: &'a [Pattern], rows_may_be_gone: bool) -> Result<(), Error> {
        // A key with no holes needs no search.
        let (mut by_name, mut announcements) = <(BTreeMap<_, Vec<_>>, BTreeMap<_, _>)>::default();
        for pattern in patterns.iter().filter(|pattern| pattern.key.rest.is_empty()) {
            let named = if pattern.removal.kind.only_announces { &mut announcements } else { &mut by_name };
            named.entry(pattern.key.prefix.clone()).or_default().push(&pattern.removal);
        }
        self.remove(by_name).await?;

        let sought = patterns.iter().map(|pattern| (&pattern.key, &pattern.removal, &pattern.removal));
        let mut search = Search::new(self.redis.cache, &self.sweeper.key_types, sought)?;
        search.rows_may_be_gone = rows_may_be_gone;
        while let Some(hits) = self.sweeper.pace.search(search.next()).await? {
            self.remove(hits.into_iter().map(|hit| (hit.key, hit.labels))).await?;
        }
        search.spared.iter().for_each(|spared| self.sweeper.log_spared(spared));
        self.check_candidates().await?;
        // Last, so that whoever hears of the sweep finds no stale key to refill from.
        self.remove(announcements).await
    }

    async fn remove(
        &mut self,
        found: impl IntoIterator<Item = (Vec<u8>, Vec<&'a Removal>)>,
    ) -> Result<(), Error> {
        let mut whole_keys = Vec::new();
        let mut by_kind = BTreeMap::<TargetKind, Vec<SweptKey>>::new();
        for (key, removals) in found.into_iter().filter(|(key, _)| !is_own(&self.sweeper.name, key)) {
            let mut is_list = false;
            let other_kinds =
                removals.iter().map(|removal| removal.kind).filter(|&kind| kind != TargetKind::KEY);
            for kind in BTreeSet::from_iter(other_kinds) {
                if targets::has_key_type(kind, self.redis.cache, &key).await? {
                    let of_kind = removals.iter().filter(|removal| removal.kind == kind);
                    let parts = of_kind.filter_map(|removal| removal.part.as_ref()).collect();
                    by_kind.entry(kind).or_default().push(SweptKey { key: key.clone(), parts });
                    is_list |= kind.lists_keys;
                }
            }
            if !removals.contains(&&Removal::KEY) {
                for check in removals.iter().filter_map(|removal| removal.cascade_check.as_ref()) {
                    self.candidates.add(&key, check);
                }
            } else if !is_list {
                // A list must stay, or the keys in it could not be found.
                whole_keys.push(SweptKey { key, parts: BTreeSet::new() });
            }
        }
        // Lists come last, since they may be long.
        let (lists, others): (Vec<_>, Vec<_>) = by_kind.into_iter().partition(|(kind, _)| kind.lists_keys);
        for (kind, keys) in others.into_iter().chain([(TargetKind::KEY, whole_keys)]).chain(lists) {
            self.sweeper.local_copies.note(&self.redis, kind, &keys);
            targets::sweep(kind, &mut self.redis, keys).await?;
        }
        if self.candidates.len() >= CANDIDATES_PER_QUERY {
            self.check_candidates().await?;
        }
        Ok(())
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
        Ok(self.redis.unlink(&stale).await?)
    }
}

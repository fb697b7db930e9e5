//! How many of the keys in Redis the config accounts for, by a rule or by `except`, and which it does not.

mod families;
mod sample;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::families::UnaccountedFamily;
use self::sample::Sorter;
use crate::commands::terminal::counted;
use crate::config::{Findings, PipelineConfig, Problems, quoted};
use crate::pipeline::sweep::sweeps_by_db;
use crate::redis::{Cache, Error};
use crate::rules::{Bindings, Rules};

const MAX_FAMILIES: usize = 20;
/// Unless the result can fail the check, the search for tags ends after this many keys of a database.
const MAX_LOOKED_AT: u64 = 1_000_000;

/// What a sample of each Redis database shows. Its fields are those of `keys` in `check --json`.
#[derive(Default, Serialize)]
pub struct Accounting {
    pub sampled: usize,
    /// By a rule or by `except`.
    accounted: usize,
    /// Those of them that only `except` accounts for.
    excepted: usize,
    share: f64,
    /// The largest families of the other keys.
    unaccounted: Vec<UnaccountedFamily>,
    families_left_out: usize,
}

impl Accounting {
    /// `sources` has each pair of one cache, with bindings that have learned its tables. What could not be
    /// looked at is added to `findings`.
    pub async fn take(
        sources: &[(&PipelineConfig, &Bindings)],
        is_strict: bool,
        findings: &mut Findings,
    ) -> Result<Self, Error> {
        let (config, mut rules, mut patterns) =
            (sources[0].0, Rules::default(), BTreeMap::<_, BTreeSet<_>>::new());
        for (config, bindings) in sources {
            rules.rules.extend(config.rules.rules.iter().cloned());
            for (db, sweep) in sweeps_by_db(config.rules.everything()) {
                patterns.entry(db).or_default().extend(bindings.patterns(&sweep));
            }
        }
        let cache = Cache::new(&config.redis);
        let own_dbs = BTreeSet::from_iter(patterns.keys().copied().chain([config.redis.db()]));
        let (mut all, mut keys_of_rules) = (Self::default(), Vec::new());
        for db in BTreeSet::from_iter(cache.sizes().await?.into_keys().chain(own_dbs.iter().copied())) {
            let sorter = Sorter {
                name: &config.name,
                cache: cache.db(db),
                patterns: patterns.remove(&db).into_iter().flatten().collect(),
                tag_search_limit: if is_strict { u64::MAX } else { MAX_LOOKED_AT },
            };
            let sorted = match sorter.sort().await {
                Err(Error::Refused(why)) if !own_dbs.contains(&db) => {
                    let level = if is_strict { &mut findings.warnings } else { &mut findings.advice };
                    level.add(&config.redis, format!("the keys of db {db} can't be sampled: {why}"));
                    continue;
                }
                sorted => sorted?,
            };
            if sorted.has_unread_tags {
                let message =
                    format!("db {db} is large, so not all of its tags were read; `--strict` reads them");
                findings.advice.add(&config.redis, message);
            }
            all.accounted += sorted.of_rules.len() + sorted.excepted;
            all.excepted += sorted.excepted;
            all.sampled += sorted.of_rules.len() + sorted.excepted + sorted.unaccounted.len();
            all.unaccounted.extend(UnaccountedFamily::all_of(db, &sorted.unaccounted));
            keys_of_rules.extend(sorted.of_rules);
        }
        all.share = all.accounted as f64 / all.sampled.max(1) as f64;
        all.unaccounted.sort_by_key(|family| Reverse(family.keys));
        all.families_left_out = all.unaccounted.len().saturating_sub(MAX_FAMILIES);
        all.unaccounted.truncate(MAX_FAMILIES);
        all.unaccounted.iter_mut().for_each(|family| family.offer_glob(&rules, keys_of_rules.iter()));
        Ok(all)
    }

    pub fn is_complete(&self) -> bool {
        self.accounted == self.sampled
    }

    /// The share of the keys that are accounted for, then each family that is not, and what to do about those.
    pub fn remarks(&self, config: &PipelineConfig) -> Problems {
        let (mut remarks, place) = (Problems::default(), &config.redis);
        if self.sampled == 0 {
            remarks.add(place, "there are no keys, so nothing shows whether the rules are complete");
            return remarks;
        }
        // Rounded down, so that only all keys make 100%.
        let percent = (self.accounted * 1000 / self.sampled) as f64 / 10.0;
        let sampled = counted(self.sampled as u64, "sampled key");
        remarks.add(
            place,
            format!("the rules and `except` account for {} of {sampled} ({percent}%)", self.accounted),
        );
        for family in &self.unaccounted {
            let (keys, shape) = (counted(family.keys as u64, "key"), family.describe(config.redis.db()));
            let caveat = if family.except.is_none() { "; that shape is too wide for `except`" } else { "" };
            remarks.add(place, format!("no rule accounts for {keys} like {shape}{caveat}"));
        }
        if self.families_left_out > 0 {
            remarks.add(
                place,
                format!("the same goes for {}", counted(self.families_left_out as u64, "more shape")),
            );
        }
        if !self.is_complete() {
            remarks.add(place, self.fix(config));
        }
        remarks
    }

    fn fix(&self, config: &PipelineConfig) -> String {
        const FIX: &str = "if such keys are copies of rows, they go stale, so run `unstale learn` to get their \
                           rules; name those that are not in `except`, at the top of the config";
        let new = BTreeSet::from_iter(self.unaccounted.iter().flat_map(|family| &family.except));
        if new.is_empty() {
            return FIX.into();
        }
        // TOML takes one `except`, so the line has the present entries too.
        let globs = Vec::from_iter(config.except.iter().chain(new).map(|glob| quoted(glob)));
        format!("{FIX}: except = [{}]", globs.join(", "))
    }
}

//! Compares cached entries with what their queries give.
//!
//! An entry that differs counts only if neither it nor the query's result changes across barriers. A
//! change that was on its way has landed by then.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;
use unstale_client::barrier::wait_for_deletes;
use unstale_client::cache::Entry;

use super::{Error, Failures, Filled, Servers, Values, key_of};
use crate::change::Route;
use crate::jobs::sweep::compile;
use crate::redis::{self, Cache, Marks};
use crate::rules::{Bindings, BoundValue, Finder, Matcher, sketch};

/// A row that flips back and forth can look unchanged once.
const RECHECKS: usize = 2;
const MAX_EXAMPLES: usize = 20;
const BARRIER_LIMIT: Duration = Duration::from_secs(30);
const QUERY_LIMIT: Duration = Duration::from_secs(5);

/// Tells, in one database, which target a key is of, and which row where the key says that.
pub struct Finders<'a> {
    /// `None` for a target without a `value`, whose keys may fit the template of one with.
    targets: Vec<Option<(&'a BoundValue, Option<Finder<'a>>)>>,
    /// How much of a key each template spells out, and its place.
    matcher: Matcher<(usize, usize)>,
}

impl<'a> Finders<'a> {
    /// For each database that has some of the values. `all` has every rule.
    pub fn of(
        values: impl Iterator<Item = &'a BoundValue>,
        all: &Bindings,
    ) -> Result<BTreeMap<u32, Self>, redis::Error> {
        // Shards of one table mostly have the same keys.
        let mut by_db = BTreeMap::<_, BTreeMap<_, _>>::new();
        for value in values {
            by_db.entry(value.route.db).or_default().entry(value.outline()).or_insert(Some(value));
        }
        for (db, outline) in all.tables().iter().flat_map(|table| table.other_keys()) {
            if let Some(targets) = by_db.get_mut(&db)
                && targets
                    .iter()
                    .any(|(own, value)| value.is_some() && outline.prefix.starts_with(&own.prefix))
            {
                targets.entry(outline).or_insert(None);
            }
        }
        let finders = by_db.into_iter().map(|(db, targets)| {
            let spelled = |outline| sketch(outline).into_iter().filter(|byte| *byte != b'*').count();
            let matcher = compile(
                targets.keys().zip(0..).map(|(outline, place)| (outline, (spelled(outline), place))),
            )?;
            let targets = targets.into_values().map(|value| value.map(|value| (value, value.finder())));
            Ok((db, Self { matcher, targets: targets.collect() }))
        });
        finders.collect()
    }

    pub fn common_prefix(&self) -> &[u8] {
        self.matcher.common_prefix()
    }

    /// The key's target, and its entry unless only the table can give that. Of two templates that fit,
    /// the one that spells out more wins.
    pub fn find(&self, key: &[u8]) -> Option<(Route, Option<Vec<u8>>)> {
        let (value, finder) = self.targets[self.matcher.matches(key).max()?.1].as_ref()?;
        Some((value.route, finder.as_ref().and_then(|finder| value.entry_of(finder, key))))
    }
}

#[derive(Default)]
pub struct Findings {
    pub checked: u64,
    pub stale: u64,
    /// The first few stale keys.
    pub examples: Vec<Vec<u8>>,
    pub failures: Failures,
}

pub struct Auditor<'a> {
    pub servers: Servers<'a>,
    /// The daemon's.
    pub name: &'a str,
    pub repairs: bool,
}

/// What Redis held for a key, and then what its query gave. `None` if it held nothing.
type Sight = Option<(Option<Vec<u8>>, Option<Vec<u8>>)>;

impl Auditor<'_> {
    /// An entry with no values stands for a key that no row gives.
    pub async fn check(&self, route: Route, entries: &[&[u8]], findings: &mut Findings) -> Result<(), Error> {
        let Some(values) = self.servers.values(route) else { return Ok(()) };
        let mut suspects = Vec::new();
        let note = |entry, sight: Sight| {
            findings.checked += u64::from(sight.is_some());
            if sight.as_ref().is_some_and(|(cached, true_value)| !is_same(cached, true_value)) {
                suspects.push((entry, fingerprint(&sight)));
            }
        };
        look(&values, entries, &mut findings.failures, note).await?;
        for _ in 0..RECHECKS {
            if suspects.is_empty() {
                break;
            }
            self.wait_for_daemon(self.servers.cache).await?;
            let (entries, before): (Vec<_>, Vec<_>) = std::mem::take(&mut suspects).into_iter().unzip();
            let mut before = before.into_iter();
            let keep = |entry, sight| {
                suspects
                    .extend(before.next().filter(|was| *was == fingerprint(&sight)).map(|was| (entry, was)))
            };
            look(&values, &entries, &mut findings.failures, keep).await?;
        }
        let stale = suspects.into_iter().map(|(entry, _)| entry);
        if self.repairs {
            values.fill(&stale.clone().collect(), &mut Filled::default()).await?;
        }
        findings.stale += stale.len() as u64;
        findings
            .examples
            .extend(stale.take(MAX_EXAMPLES - findings.examples.len()).map(|entry| key_of(entry).to_vec()));
        Ok(())
    }

    /// With no daemon, no change is on its way.
    async fn wait_for_daemon(&self, cache: &Cache) -> Result<(), redis::Error> {
        if Marks::new(cache, self.name).read().await?.is_led() {
            let behind = |_| {
                redis::Error::Away("the daemon is more than 30 s behind; audit once it has caught up".into())
            };
            timeout(BARRIER_LIMIT, wait_for_deletes(&cache.redis, self.name)).await.map_err(behind)??;
        }
        Ok(())
    }
}

/// Calls `each` for every entry, in order.
async fn look<'e>(
    values: &Values<'_>,
    mut entries: &[&'e [u8]],
    failures: &mut Failures,
    mut each: impl FnMut(&'e [u8], Sight),
) -> Result<(), Error> {
    while !entries.is_empty() {
        let keys = entries.iter().take(super::KEYS_PER_TRIP).map(|entry| key_of(entry));
        let cached = values.cache.get_all(keys).await?;
        let loaded =
            values.mysql.with(async |session| values.load(session, entries, QUERY_LIMIT).await).await?;
        let done;
        (done, entries) = entries.split_at(loaded.len());
        for ((entry, cached), true_value) in done.iter().zip(cached).zip(loaded) {
            let cached = cached.and_then(|raw| Entry::parse(raw)?.found);
            let true_value = true_value.inspect_err(|why| failures.add(entry, why)).ok();
            each(entry, cached.map(|cached| cached.map(Vec::from)).zip(true_value));
        }
    }
    Ok(())
}

fn fingerprint(sight: &Sight) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(sight)
}

/// Readers may write the same JSON with other spaces, or in another order.
fn is_same(cached: &Option<Vec<u8>>, true_value: &Option<Vec<u8>>) -> bool {
    let json = |text: &Option<Vec<u8>>| {
        serde_json::from_slice::<serde_json::Value>(text.as_ref()?)
            .ok()
            .filter(|json| json.is_object() || json.is_array())
    };
    cached == true_value || json(cached).is_some_and(|cached| Some(cached) == json(true_value))
}

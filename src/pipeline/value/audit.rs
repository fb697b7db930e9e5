//! Compares cached entries with what their queries give.
//!
//! An entry that differs counts only if neither it nor the query's result changes across barriers. A
//! change that was on its way has landed by then.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::timeout;
use unstale_client::barrier::wait_for_deletes;
use unstale_client::cache::Entry;

use super::{Error, Failures, Filled, KEYS_PER_READ, OtherSources, ValueSources, Values, key_of};
use crate::change::Route;
use crate::redis::{self, Cache, Marks};

/// How often a difference is checked again. A row that flips back and forth can look unchanged once.
const RECHECKS: usize = 2;
const MAX_EXAMPLES: usize = 20;
const BARRIER_LIMIT: Duration = Duration::from_secs(30);
pub(super) const QUERY_LIMIT: Duration = Duration::from_secs(5);

/// How many cached entries an audit has checked, found stale and repaired.
#[derive(Default)]
pub struct AuditFindings {
    pub checked: u64,
    pub stale: u64,
    pub repaired: u64,
    /// The first few stale keys.
    pub examples: Vec<Vec<u8>>,
    pub failures: Failures,
}

/// Checks cached entries against MySQL, and repairs the stale ones if asked to.
pub struct Auditor<'a> {
    pub servers: ValueSources<'a>,
    /// Prefix of the daemon's own Redis keys.
    pub name: &'a str,
    pub other_sources: OtherSources,
    pub repairs: bool,
}

/// What Redis held for a key, and then what its query gave. `None` if it held nothing.
type CachedAndLoaded = Option<(Option<Vec<u8>>, Option<Vec<u8>>)>;

impl Auditor<'_> {
    /// Adds the entries to the findings. An entry with no column values stands for a key that no row gives.
    pub async fn check(
        &self,
        route: Route,
        entries: &[&[u8]],
        findings: &mut AuditFindings,
    ) -> Result<(), Error> {
        let Some(values) = self.servers.values(route) else { return Ok(()) };
        let (mut candidates, mut rowless) = (Vec::new(), Vec::new());
        let note = |entry, pair: CachedAndLoaded| {
            if matches!(pair, Some((Some(_), None))) {
                return rowless.push((entry, fingerprint(&pair)));
            }
            findings.checked += u64::from(pair.is_some());
            if pair.as_ref().is_some_and(|(cached, true_value)| !is_same(cached, true_value)) {
                candidates.push((entry, fingerprint(&pair)));
            }
        };
        read_both(&values, entries, &mut findings.failures, note).await?;
        let entries = rowless.iter().map(|(entry, _)| *entry).collect();
        let orphans = HashSet::<_>::from_iter(self.other_sources.disown(&values, entries).await);
        findings.checked += orphans.len() as u64;
        candidates.extend(rowless.into_iter().filter(|(entry, _)| orphans.contains(entry)));
        for _ in 0..RECHECKS {
            if candidates.is_empty() {
                break;
            }
            self.wait_for_daemon(self.servers.cache).await?;
            let (entries, before): (Vec<_>, Vec<_>) = std::mem::take(&mut candidates).into_iter().unzip();
            let mut before = before.into_iter();
            let keep = |entry, pair| {
                candidates
                    .extend(before.next().filter(|was| *was == fingerprint(&pair)).map(|was| (entry, was)))
            };
            read_both(&values, &entries, &mut findings.failures, keep).await?;
        }
        let stale = candidates.into_iter().map(|(entry, _)| entry);
        if self.repairs {
            let mut filled = Filled { failures: std::mem::take(&mut findings.failures), ..Filled::default() };
            values.fill(&stale.clone().collect(), &mut filled).await?;
            findings.repaired += filled.stored + filled.empty;
            findings.failures = filled.failures;
        }
        findings.stale += stale.len() as u64;
        findings
            .examples
            .extend(stale.take(MAX_EXAMPLES - findings.examples.len()).map(|entry| key_of(entry).to_vec()));
        Ok(())
    }

    /// Waits for a barrier. With no daemon, no change is on its way, so there is nothing to wait for.
    async fn wait_for_daemon(&self, cache: &Cache) -> Result<(), redis::Error> {
        if Marks::new(cache, self.name).read().await?.is_led() {
            let behind = |_| {
                redis::Error::Unavailable(
                    "the daemon is more than 30 s behind; audit once it has caught up".into(),
                )
            };
            timeout(BARRIER_LIMIT, wait_for_deletes(&cache.redis, self.name)).await.map_err(behind)??;
        }
        Ok(())
    }
}

/// Calls `each` with what Redis and MySQL have for every entry, in order.
async fn read_both<'e>(
    values: &Values<'_>,
    mut entries: &[&'e [u8]],
    failures: &mut Failures,
    mut each: impl FnMut(&'e [u8], CachedAndLoaded),
) -> Result<(), Error> {
    while !entries.is_empty() {
        let batch = &entries[..entries.len().min(KEYS_PER_READ)];
        let cached = values.cache.get_all(batch.iter().map(|entry| key_of(entry))).await?;
        let loaded =
            values.mysql.with(async |session| values.load(session, batch, QUERY_LIMIT).await).await?;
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

fn fingerprint(pair: &CachedAndLoaded) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(pair)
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

//! Judges a config by comparing the site's answers with those that it gives from an empty cache.

use std::collections::BTreeSet;
use std::thread;

use anyhow::ensure;
use redis::TypedCommands;

use super::site::{Cache, Site};
use crate::support::*;

/// How the keys of `actions.php` begin, whose data is in the cache alone.
const NON_COPIES: [&str; 5] = [
    "wp:transient:session_",
    "wp:transient:edit_lock_",
    "wp:transient:mail_queue",
    "wp:rate_limit:",
    "wp:views:",
];

/// The changes that went wrong under a config.
#[derive(Debug, Default)]
pub struct Verdict<'a> {
    /// Each change that left answers stale, with their names.
    pub stale: Vec<(&'a str, Vec<String>)>,
    /// Each change that deleted keys which are not copies, with those keys.
    pub lost: Vec<(&'a str, Vec<String>)>,
}

/// Runs a daemon with the config, and makes each change while the cache holds all that the answers need.
pub fn judge<'a>(world: &mut World, site: &Site, config: &str, changes: &[&'a str]) -> Result<Verdict<'a>> {
    site.request_all("non-copies", 1)?;
    let mut non_copies = non_copies(world)?;
    refill(world, site, &non_copies)?;
    let mut before = site.answers(Cache::Empty)?;
    ensure!(site.answers(Cache::Redis)? == before, "the answers differ though nothing has changed");

    let mut daemon = world.daemon(config)?;
    // A second delete could hide what a later change leaves stale.
    daemon.environment.push(("UNSTALE_DELETE__DELAY", "1h".into()));
    daemon.run("adopt")?;
    daemon.start()?;

    let mut verdict = Verdict::default();
    for &change in changes {
        world.sql.run(change)?;
        daemon.run("sync")?;

        let left = keys(world)?;
        let lost = Vec::from_iter(non_copies.extract_if(.., |key| !left.contains(key)));
        if !lost.is_empty() {
            verdict.lost.push((change, lost));
        }

        // Reading through Redis also fills it for the next change.
        let (right, given) = thread::scope(|scope| {
            let right = scope.spawn(|| site.answers(Cache::Empty));
            let given = site.answers(Cache::Redis);
            anyhow::Ok((right.join().unwrap()?, given?))
        })?;
        ensure!(right != before, "no answer shows this change: {change}");
        let stale = Vec::from_iter(right.keys().filter(|name| given[*name] != right[*name]).cloned());
        if !stale.is_empty() {
            verdict.stale.push((change, stale));
            refill(world, site, &non_copies)?;
        }
        before = right;
    }
    Ok(verdict)
}

fn keys(world: &mut World) -> Result<BTreeSet<String>> {
    Ok(world.cache.keys("wp:*")?.into_iter().collect())
}

fn non_copies(world: &mut World) -> Result<BTreeSet<String>> {
    let mut keys = keys(world)?;
    keys.retain(|key| NON_COPIES.iter().any(|start| key.starts_with(start)));
    for start in NON_COPIES {
        ensure!(keys.iter().any(|key| key.starts_with(start)), "the site has no key like {start}");
    }
    Ok(keys)
}

/// Replaces every copy, so that no change is blamed for what was stale before it.
fn refill(world: &mut World, site: &Site, non_copies: &BTreeSet<String>) -> Result<()> {
    let copies = &keys(world)? - non_copies;
    world.cache.del(Vec::from_iter(copies))?;
    site.answers(Cache::Redis).map(drop)
}

//! Checks a config against Redis: its databases and its mark.

use std::collections::BTreeSet;

use super::{Unavailable, unavailable};
use crate::change::Keys;
use crate::config::{Findings, PipelineConfig, Problem};

use crate::redis::{Cache, Error, Marks, NODE_UNAVAILABLE, Scan, probe_key};

const HIDDEN_SHARDS: &str = "this address leads to several shards through a proxy, so a shard that fails over or is \
                             restored could bring deleted keys back unnoticed; use a database that is not sharded, \
                             or the Cluster API with an address for each shard and +cluster|slots allowed";

pub async fn redis(config: &PipelineConfig, cache: &Cache) -> Result<Findings, Unavailable> {
    let findings = usable_redis(config, cache).await?;
    // A refused command may well be the proxy's doing, so this problem comes instead of the others.
    match hidden_shards(config, cache).await {
        Ok(Some(why)) => Ok(Findings { problems: Problem::new(&config.redis, why).into(), ..findings }),
        Err(error) if findings.problems.0.is_empty() => Err(unavailable(&config.redis, error)),
        _ => Ok(findings),
    }
}

/// Why a rollback of Redis could go unnoticed, if its address leads to several servers.
pub async fn hidden_shards(config: &PipelineConfig, cache: &Cache) -> Result<Option<&'static str>, Error> {
    Ok(cache.has_hidden_shards(&config.name).await?.then_some(HIDDEN_SHARDS))
}

/// Like [`redis`], but finds only what keeps the daemon from deleting at all.
pub async fn usable_redis(config: &PipelineConfig, cache: &Cache) -> Result<Findings, Unavailable> {
    let mut findings = Findings::default();
    let dbs: BTreeSet<_> = config
        .rules
        .iter()
        .map(|(_, rule)| rule.route.db)
        .chain([config.redis.db()])
        .chain(config.readers.as_ref().map(|readers| readers.db))
        .collect();
    let mut results = Vec::new();
    for db in dbs {
        let result = probe(&cache.db(db), &config.name).await;
        results.push(result.map_err(|error| {
            (
                error,
                format!("database {db} can't be used"),
                "allow SELECT, UNLINK and SCAN on it, or choose another",
            )
        }));
    }
    let fix = "allow EVAL, TIME, HGETALL, HMGET, HSET and HDEL on it";
    results.push(
        Marks::new(cache, &config.name)
            .read()
            .await
            .map(drop)
            .map_err(|error| (error, "the mark can't be read".into(), fix)),
    );
    for (error, what, fix) in results.into_iter().filter_map(Result::err) {
        match error {
            Error::Unavailable(why) => return Err(unavailable(&config.redis, why)),
            Error::Refused(why) => findings.problems.add(&config.redis, format!("{what}: {why}; {fix}")),
            unfit @ (Error::Login | Error::Misconfigured(_)) => {
                return Ok(Findings {
                    problems: Problem::new(&config.redis, unfit.to_string()).into(),
                    ..findings
                });
            }
        }
    }
    Ok(findings)
}

/// Tries the commands of deletes and sweeps, on a key of the daemon's own that never exists.
async fn probe(cache: &Cache, name: &str) -> Result<(), Error> {
    let key = probe_key(name);
    // A node of a Cluster that is unavailable is no reason not to start.
    if !cache.redis.map().await?.is_cluster() {
        Scan::new(key.as_bytes()).next(cache).await?;
    }
    cache
        .unlink(&Keys::from_iter([key]))
        .await?
        .refusal
        .filter(|why| !why.contains(NODE_UNAVAILABLE))
        .map_or(Ok(()), |why| Err(Error::Refused(why)))
}

/// Why `tag` targets can't be relied on, if Redis may evict a tag's set and keep the keys that it lists.
pub async fn evictable_tags(config: &PipelineConfig, cache: &Cache) -> Result<Option<String>, Error> {
    let mut targets = config.rules.rules.iter().flat_map(|rule| &rule.targets);
    let Some(tag) = targets.find(|target| target.kind.lists_keys) else { return Ok(None) };
    let policy = cache.eviction().await?.map(|eviction| eviction.policy);
    Ok(policy.filter(|policy| policy.starts_with("allkeys")).map(|policy| {
        format!(
            "maxmemory-policy is {}, so the set of a tag such as {} can be evicted before the keys that it \
             lists, which then stay stale; use volatile-lru, and give cached keys a TTL",
            policy.escape_debug(),
            tag.key
        )
    }))
}

//! Holds a config against Redis: its databases and its mark.

use std::collections::BTreeSet;

use super::{Away, away};
use crate::change::Keys;
use crate::config::{Config, Findings, Problem};
use crate::mysql::{Reconnecting, Session};
use crate::redis::{Cache, Error, Found, Marks, Scan, probe_key};

pub async fn redis(config: &Config, cache: &Cache) -> Result<Findings, Away> {
    let mut findings = Findings::default();
    let dbs: BTreeSet<_> =
        config.rules.iter().map(|(_, rule)| rule.route.db).chain([config.redis.db()]).collect();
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
            Error::Away(why) => return Err(away(&config.redis, why)),
            Error::Refused(why) => findings.problems.add(&config.redis, format!("{what}: {why}; {fix}")),
            unfit @ (Error::Login | Error::Unfit(_)) => {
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
    // A node of a Cluster that is away is no reason not to start.
    if !cache.redis.map().await?.is_cluster() {
        Scan::new(key.as_bytes()).next(cache).await?;
    }
    cache
        .unlink(&Keys::from_iter([key]))
        .await?
        .refusal
        .filter(|why| !why.contains("is away"))
        .map_or(Ok(()), |why| Err(Error::Refused(why)))
}

/// A daemon that stands by for the leader of another MySQL server does nothing for its own.
pub async fn leader_of_other_server(config: &Config, mark: &Found, mysql: &Reconnecting) -> Option<Problem> {
    let theirs = mark.checkpoint().position.filter(|_| mark.is_led())?.file.server.clone();
    let ours = mysql.with(Session::log_end).await.ok()?.server;
    let message = format!(
        "the daemon that leads under the name `{}` tails another MySQL server ({theirs}); \
         give this one a `name` of its own",
        config.name
    );
    (theirs != ours).then(|| Problem::new(&config.redis, message))
}

//! Holds a config against its servers, and finds all that is wrong in one go.

pub mod advice;
pub mod fit;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::visible::Servers;
use crate::change::{Keys, TableName};
use crate::config::{Config, Findings, Problem, Problems};
use crate::kafka::{self, Topics};
use crate::mysql::{self, Catalog, Reconnecting, Session, Table};
use crate::redis::{self, Cache, Found, Marks, Scan};
use crate::rules::{Bindings, Owner, suggest};

/// A suggestion compares a name with every table's, so only the first few wrong names get one.
const MAX_SUGGESTIONS: usize = 20;

/// A server could not be asked. It may be there later.
#[derive(Debug, thiserror::Error)]
#[error("{server} is away: {why}")]
pub struct Away {
    pub server: String,
    pub why: String,
}

fn away(server: impl ToString, why: impl ToString) -> Away {
    Away { server: server.to_string(), why: why.to_string() }
}

/// For a command that gives up at once: a wrong account is bad configuration, and the rest a failure.
pub fn blame(config: &Config, error: mysql::Error) -> anyhow::Error {
    match error {
        mysql::Error::Unfit(problems) => problems.into(),
        mysql::Error::Denied { .. } => Problems::from(Problem::new(&config.mysql, error.to_string())).into(),
        _ => anyhow::Error::new(error).context(config.mysql.to_string()),
    }
}

/// `bindings` learns the shapes of the rules' keys on the way.
pub async fn mysql(config: &Config, bindings: &Rc<Bindings>) -> Result<Findings, Away> {
    schema(config, bindings).await.map(|(findings, _)| findings)
}

/// The same, with the tables that were read on the way, if it got that far.
pub async fn schema(config: &Config, bindings: &Rc<Bindings>) -> Result<(Findings, Option<Catalog>), Away> {
    let mut findings = Findings::default();
    match inspect_mysql(config, bindings, &mut findings).await {
        Ok(catalog) => return Ok((findings, Some(catalog))),
        Err(denied @ mysql::Error::Denied { .. }) => findings.problems.add(&config.mysql, denied.to_string()),
        // Without a log, its end can't be asked for.
        Err(_) if !findings.problems.0.is_empty() => {}
        Err(error) => return Err(away(&config.mysql, error)),
    }
    Ok((findings, None))
}

async fn inspect_mysql(
    config: &Config,
    bindings: &Rc<Bindings>,
    findings: &mut Findings,
) -> Result<Catalog, mysql::Error> {
    let mut session = Session::open(&config.mysql).await?;
    *findings = mysql::check_settings(&mut session, &config.mysql, &config.rules).await?;
    let mut catalog = Catalog::read(session, config.rules.clone(), bindings.clone()).await?;
    for (id, rule) in config.rules.iter() {
        for (target, place) in rule.targets.iter().zip(&config.places[&Owner::Rule(id)].targets) {
            findings.warnings.0.extend(
                target
                    .key
                    .oddity()
                    .map(|why| Problem::new(place, format!("{} looks odd: {why}", target.key))),
            );
        }
    }
    let listed = catalog.list().await?;
    check_rules(config, &catalog, &listed, &mut findings.problems);
    findings.merge(catalog.check_log_filters(&config.mysql).await?);
    super::value::check(config, catalog.session().await?, &mut findings.problems).await?;
    mysql::current_position(&config.mysql).await.map(|_| catalog)
}

fn check_rules(config: &Config, catalog: &Catalog, listed: &[(TableName, bool)], problems: &mut Problems) {
    const GRANT: &str = "GRANT SELECT ON *.* TO this account";
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for table in listed {
        catalog
            .owners_of(&table.0)
            .into_iter()
            .for_each(|owner| by_owner.entry(owner).or_default().push(table));
    }
    for (owner, pattern) in config.rules.tables() {
        let places = &config.places[&owner];
        let (views, tables): (Vec<_>, Vec<_>) =
            by_owner.remove(&owner).into_iter().flatten().partition(|(_, is_view)| *is_view);
        if let Some((hidden, _)) = tables.iter().find(|(name, _)| catalog.get(name).is_none()) {
            problems.add(
                &places.table,
                format!("the definition of {:?} can't be read; {GRANT}", hidden.to_string()),
            );
        } else if tables.is_empty() && !views.is_empty() {
            problems.add(
                &places.table,
                format!(
                    "`{pattern}` is a view, and the log has only the rows of tables; map the tables behind it"
                ),
            );
        } else if tables.is_empty() {
            let known = if problems.0.len() < MAX_SUGGESTIONS { listed } else { &[] };
            let hint = suggest(&pattern.to_string(), known.iter().map(|(name, _)| name.to_string()));
            problems.add(
                &places.table,
                format!("there is no table `{pattern}` that this account can SELECT from; {hint}"),
            );
        }
    }
    add_mismatches(config, catalog.tables(), problems);
}

pub fn add_mismatches<'a>(
    config: &Config,
    tables: impl IntoIterator<Item = &'a Rc<Table>>,
    problems: &mut Problems,
) {
    // Of a thousand shards with one fault, the first will do.
    let mut reported = BTreeSet::new();
    for table in tables {
        let new: Vec<_> = table
            .rules
            .mismatches
            .iter()
            .filter(|mismatch| !reported.contains(&(mismatch.owner, mismatch.target)))
            .collect();
        for mismatch in new {
            reported.insert((mismatch.owner, mismatch.target));
            let places = &config.places[&mismatch.owner];
            problems.add(
                mismatch.target.map_or(&places.table, |index| &places.targets[index]),
                &mismatch.message,
            );
        }
    }
}

/// A replica that is away holds second deletes back, which the daemon shows; it does not stop it.
pub async fn replicas(config: &Config) -> Result<Findings, Away> {
    let (servers, mut findings) = (Servers::new(&config.mysql), Findings::default());
    let committed = servers.wait_for_primary().await.ok().flatten();
    for (replica, place) in servers.replicas.iter().zip(&config.mysql.replicas) {
        let Some(committed) = &committed else { break };
        match replica.with(async |session| session.has_applied(committed).await).await {
            Err(error @ (mysql::Error::Denied { .. } | mysql::Error::Failed(_))) => {
                findings.problems.add(place, error.to_string())
            }
            Err(error) => return Err(away(place, error)),
            Ok(_) => {}
        }
    }
    Ok(findings)
}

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
            redis::Error::Away(why) => return Err(away(&config.redis, why)),
            redis::Error::Refused(why) => {
                findings.problems.add(&config.redis, format!("{what}: {why}; {fix}"))
            }
            unfit @ (redis::Error::Login | redis::Error::Unfit(_)) => {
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
async fn probe(cache: &Cache, name: &str) -> Result<(), redis::Error> {
    let key = redis::probe_key(name);
    // A node of a Cluster that is away is no reason not to start.
    if !cache.redis.map().await?.is_cluster() {
        Scan::new(key.as_bytes()).next(cache).await?;
    }
    cache
        .unlink(&Keys::from_iter([key]))
        .await?
        .refusal
        .filter(|why| !why.contains("is away"))
        .map_or(Ok(()), |why| Err(redis::Error::Refused(why)))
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

pub async fn kafka(config: &Config) -> Result<Findings, Away> {
    let mut findings = Findings::default();
    let Some(settings) = &config.kafka else { return Ok(findings) };
    let look = async {
        let topics = Topics::new(settings, &config.name)?;
        for delay in config.rules.delays() {
            if !topics.exists(delay).await? {
                findings.advice.add(
                    settings,
                    format!(
                        "the delay {} has no topic yet; `run` creates `{}`, if Kafka lets it",
                        humantime::format_duration(delay),
                        topics.name(delay)
                    ),
                );
            }
        }
        Ok(())
    };
    match look.await {
        Err(kafka::Error::Away(why)) => return Err(away(settings, why)),
        Err(bad @ kafka::Error::Settings(_)) => findings.problems.add(settings, bad.to_string()),
        Ok(()) => {}
    }
    Ok(findings)
}

/// The rules' examples that do not hold.
pub fn examples(config: &Config) -> Problems {
    let mut problems = Problems::default();
    for placed in &config.examples {
        problems.accept(&placed.place, placed.example.verify(&config.rules.rules[placed.rule]));
    }
    problems
}

/// For commands that need both servers now. Returns the shapes of the rules' keys.
pub async fn require(config: &Config, cache: &Cache) -> anyhow::Result<Rc<Bindings>> {
    let bindings = Rc::default();
    let (mysql, redis) = tokio::join!(mysql(config, &bindings), redis(config, cache));
    Problems(
        [&mysql, &redis].into_iter().flatten().flat_map(|findings| findings.problems.0.clone()).collect(),
    )
    .into_result()?;
    mysql.and(redis)?;
    Ok(bindings)
}

//! Each feature on a small backlog and on one ten times as large, from launch until `sync` returns.
//!
//! Its floor is the slower of two things: the bare event stream, and the least that Redis and MySQL must be
//! asked, sent in plain batches.

mod floor;

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::TypedCommands;
use xtask::daemon::Daemon;
use xtask::mark::MARK;
use xtask::process::free_port;
use xtask::servers::{Certificates, Flavor, Mysql, Proxy, Redis};
use xtask::wait_for;

use super::backlog::{Backlog, read_events};
use super::{Bench, quantile};

const ROUNDS: usize = 3;
/// One row in this many is cached.
const STEP: usize = 10;
/// Of these, the unmapped log has one mapped.
const TABLES: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Keys,
    HashFields,
    Tls,
    RedisOneMsAway,
    Compressed,
    Unmapped,
    Mariadb,
    Tags,
    Streams,
    Patterns,
    Lookups,
    Values,
    Warm,
}

impl Feature {
    fn rule(self) -> String {
        let keys = match self {
            Self::HashFields => r#"[{ hash = "prices", field = "{id}" }]"#,
            Self::Tags => r#"[{ tag = "tag:{id}" }]"#,
            Self::Streams => r#"[{ stream = "changed", item = "{id}" }]"#,
            Self::Patterns => r#"[{ pattern = "product:{id}*" }]"#,
            Self::Lookups => {
                "[\"product:{other}\"]\nlookup = \"SELECT id other FROM bench.t WHERE id = :id\""
            }
            Self::Values | Self::Warm => {
                r#"[{ key = "product:{id}", value = "SELECT c0 FROM bench.t WHERE id = :id" }]"#
            }
            _ => r#"["product:{id}"]"#,
        };
        let table = if self == Self::Unmapped { "t0" } else { "t" };
        format!("sweep.keys_per_second = 100000000\n[[rule]]\ntable = \"bench.{table}\"\nkeys = {keys}\n")
    }
}

pub fn run(bench: &Bench, scale: f64) -> Result<()> {
    use Feature::*;
    let (certificates, tls_port) = (Certificates::make()?, free_port()?.to_string());
    let ([cert, key], tls) = (certificates.mysql_options(), certificates.redis_options(&tls_port));
    let tls = Vec::from_iter(tls.iter().map(String::as_str).chain(["--tls-auth-clients", "no"]));
    let with = |flavor, for_redis: &[&str]| {
        let options = ["--innodb-buffer-pool-size=1G", &cert, &key];
        anyhow::Ok(Bench {
            binary: bench.binary.clone(),
            mysql: Mysql::start(flavor, &options)?,
            redis: Redis::start(for_redis)?,
        })
    };
    let (on_mysql, on_mariadb) = (with(Flavor::mysql(), &tls)?, with(Flavor::Mariadb, &[])?);
    let groups: [(&Bench, f64, &[Feature]); 5] = [
        (&on_mysql, 1e5, &[Keys, HashFields, Tls, RedisOneMsAway]),
        (&on_mysql, 1e5, &[Compressed]),
        (&on_mysql, 1e5, &[Unmapped]),
        (&on_mariadb, 1e5, &[Mariadb]),
        (&on_mysql, 1e4, &[Tags, Streams, Patterns, Lookups, Values, Warm]),
    ];
    println!("\n| feature | rows | seconds | its floor | ratio | |\n| --- | --- | --- | --- | --- | --- |");
    for (bench, small, features) in groups {
        for rows in [small * scale, small * scale * 10.0] {
            let trial = Trial::prepare(bench, features, rows, (&certificates, &tls_port))?;
            features.iter().try_for_each(|&feature| trial.measure(feature))?;
        }
    }
    Ok(())
}

/// A backlog that can be cleared again and again.
struct Trial<'a> {
    bench: &'a Bench,
    rows: u64,
    /// One for each feature, since a mark that records other rules would cause a sweep.
    marks: Vec<(Feature, Vec<u8>)>,
    /// With Redis's port for TLS.
    tls: (&'a Certificates, &'a str),
}

impl<'a> Trial<'a> {
    fn prepare(
        bench: &'a Bench,
        features: &[Feature],
        rows: f64,
        tls: (&'a Certificates, &'a str),
    ) -> Result<Self> {
        let mut backlog = Backlog::new("", rows, 100);
        backlog.tables = if features == [Feature::Unmapped] { TABLES } else { 1 };
        let mut sql = backlog.prepare(bench)?;
        let mut marks = Vec::new();
        for &feature in features {
            bench.redis.ask::<()>("FLUSHALL")?;
            bench.daemon(&feature.rule())?;
            marks.push((feature, bench.redis.ask(&format!("DUMP {MARK}"))?));
        }
        if features == [Feature::Compressed] {
            sql.run("SET binlog_transaction_compression = ON")?;
        }
        sql.run("CALL churn()")?;
        Ok(Self { bench, rows: backlog.rows, marks, tls })
    }

    fn measure(&self, feature: Feature) -> Result<()> {
        let Bench { binary, mysql, redis } = self.bench;
        let far = Proxy::with_delay(redis.port, std::time::Duration::from_micros(500))?;
        let url = match feature {
            Feature::Tls => format!("rediss://127.0.0.1:{}", self.tls.1),
            Feature::RedisOneMsAway => format!("redis://127.0.0.1:{}", far.port),
            _ => redis.url(),
        };
        let mut daemon = Daemon::new(binary, &feature.rule(), mysql.url(), url)?;
        if feature == Feature::Tls {
            daemon.environment.extend(
                ["UNSTALE_MYSQL__CA_FILE", "UNSTALE_REDIS__CA_FILE"]
                    .map(|name| (name, self.tls.0.file("ca"))),
            );
        }
        let mapped = if feature == Feature::Unmapped { self.rows / TABLES } else { self.rows };
        let (mut times, mut floors, mut note) = (Vec::new(), Vec::new(), String::new());
        for _ in 0..ROUNDS {
            self.fill(feature, mapped)?;
            floors.push(
                read_events(self.bench, "binlog.000001")?.max(floor::seconds(self.bench, feature, mapped)?),
            );
            self.fill(feature, mapped)?;
            let started = Instant::now();
            if feature == Feature::Warm {
                daemon.run("warm")?;
                times.push(started.elapsed().as_secs_f64());
            } else {
                daemon.launch()?;
                daemon.run("sync --timeout 60s")?;
                if feature == Feature::Values {
                    wait_for("the new values", || Ok(!self.cached(mapped)?.contains(&None)))?;
                }
                times.push(started.elapsed().as_secs_f64());
                note = match feature {
                    Feature::Values => {
                        format!("{} were deleted first", daemon.metric("values_total{result=\"given_up\"}")?)
                    }
                    _ if daemon.metric("sweeps_total")? > 0.0 => "swept".into(),
                    _ => String::new(),
                };
                daemon.kill();
            }
            ensure!(self.is_cleared(feature, mapped)?, "{feature:?} left a key stale");
        }
        let [time, floor] = [times, floors].map(|all| quantile(&all, 0.5));
        println!("| {feature:?} | {} | {time:.2} | {floor:.2} | {:.1}x | {note} |", self.rows, time / floor);
        Ok(())
    }

    fn fill(&self, feature: Feature, rows: u64) -> Result<()> {
        let mut pipeline = redis::pipe();
        let (_, mark) = self.marks.iter().find(|(own, _)| *own == feature).expect("each feature has a mark");
        pipeline.flushall().cmd("RESTORE").arg(MARK).arg(0).arg(mark);
        for id in (0..rows).step_by(STEP) {
            match feature {
                Feature::HashFields => pipeline.hset("prices", id, "cached"),
                Feature::Tags => pipeline.sadd(format!("tag:{id}"), key(id)).set(key(id), "cached"),
                _ => pipeline.set(key(id), "cached"),
            };
        }
        Ok(pipeline.exec(&mut self.bench.redis.connect()?)?)
    }

    fn is_cleared(&self, feature: Feature, rows: u64) -> Result<bool> {
        let mut redis = self.bench.redis.connect()?;
        Ok(match feature {
            Feature::HashFields => !redis.exists("prices")?,
            Feature::Streams => redis.exists("changed")?,
            _ => !self.cached(rows)?.contains(&Some("cached".into())),
        })
    }

    /// What the keys that were cached hold now.
    fn cached(&self, rows: u64) -> Result<Vec<Option<String>>> {
        Ok(self.bench.redis.connect()?.mget(Vec::from_iter((0..rows).step_by(STEP).map(key)))?)
    }
}

fn key(id: u64) -> String {
    format!("product:{id}")
}

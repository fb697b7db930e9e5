//! Two shards and two caches under two daemons. Each shard has a workload, and both use the same templates and
//! the same Bloom filter.

use std::path::Path;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use xtask::consistency::{Counts, Servers, Workload};
use xtask::daemon::{Daemon, server_lists};
use xtask::process::{Process, Signal};
use xtask::servers::{Flavor, Kafka, Mysql, Redis};

const RULES: &str = r#"
[[rule]]
table = "consistency.guarded"
keys = ["guarded:{id}", { pattern = "guarded-page:{id}:*" }, "guarded-name:{name}"]

[[bloom]]
name = "guarded"
table = "consistency.guarded"
item = "{id}"
"#;
const PREFIXES: [&str; 2] = ["unstale:source:s0", "unstale:source:s1"];

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Fault {
    KillDaemon,
    FreezeDaemon,
    RollBackRedis,
    FreezeRedis,
    EvictOwnKeys,
    RestartMysql,
    FreezeMysql,
    RestartKafka,
}

struct Stage {
    daemons: [Daemon; 2],
    sources: [Mysql; 2],
    caches: [Redis; 2],
    kafka: Kafka,
}

pub fn run(binary: &Path, seed: u64, length: Duration) -> Result<()> {
    let (mut stage, mut rng, started) = (Stage::set(binary)?, Rng::with_seed(seed), Instant::now());
    while started.elapsed() < length {
        // Half of the time, the shards' readers share a cache.
        let caches = [rng.usize(..2), rng.usize(..2)];
        let kinds = <Fault as clap::ValueEnum>::value_variants();
        let faults =
            [(); super::FAULTS_PER_ROUND].map(|()| (kinds[rng.usize(..kinds.len())], rng.usize(..2)));
        let round = stage.play_round(caches, &faults, &mut rng);
        let context =
            || format!("seed {seed}, after {faults:?}; a daemon logged:\n{}", stage.daemons[0].log());
        println!("{:>5.0}s {faults:?}", started.elapsed().as_secs_f64());
        for (source, counts) in round.with_context(context)?.into_iter().enumerate() {
            println!("       s{source} -> c{}: {counts}", caches[source]);
            let false_absents = counts.filter.unwrap_or_default().false_absents;
            ensure!(counts.stale == 0 && false_absents == 0, "FAILED: the daemon broke a promise");
        }
    }
    Ok(())
}

impl Stage {
    fn set(binary: &Path) -> Result<Self> {
        let source = |first_id: u64| {
            let mysql = Mysql::start(Flavor::mysql(), Mysql::GTIDS)?;
            let mut sql = mysql.root()?;
            sql.run(include_str!("../../../migrations/003_consistency_test.sql"))?;
            sql.run(&format!("INSERT INTO consistency.guarded (id) VALUES ({first_id})"))?;
            anyhow::Ok(mysql)
        };
        let (sources, caches) = ([source(1)?, source(1 << 40)?], [Redis::start(&[])?, Redis::start(&[])?]);
        let kafka = Kafka::start()?;
        let lists = server_lists(&sources.each_ref().map(Mysql::url), &caches.each_ref().map(Redis::url));
        let daemon = || {
            let mut daemon = Daemon::with_own_servers(binary, &format!("{lists}{RULES}"))?;
            daemon.environment.push(("UNSTALE_KAFKA__BROKERS", kafka.brokers()));
            daemon.start().map(|()| daemon)
        };
        Ok(Self { daemons: [daemon()?, daemon()?], sources, caches, kafka })
    }

    /// `caches` says which cache the readers of each source use.
    fn play_round(
        &mut self,
        caches: [usize; 2],
        faults: &[(Fault, usize)],
        rng: &mut Rng,
    ) -> Result<[Counts; 2]> {
        let servers = [0, 1].map(|source: usize| Servers {
            mysql: self.sources[source].root_options(),
            redis_urls: self.caches[caches[source]].url(),
        });
        let first = Workload::under(PREFIXES[0], &servers[0], "guarded")?;
        let second = Workload::under(PREFIXES[1], &servers[1], "guarded")?;
        let (is_over, ending) = std::sync::mpsc::channel::<()>();
        scope(|scope| {
            let second = &second;
            let other = scope.spawn(move || {
                second.run(|| {
                    let _ = ending.recv();
                    Ok(())
                })
            });
            let counts = first.run(|| {
                let _is_over = is_over;
                for &(fault, victim) in faults {
                    sleep(Duration::from_millis(rng.u64(300..3000)));
                    self.suffer(fault, victim, Duration::from_millis(rng.u64(500..6000)))?;
                }
                Ok(())
            });
            Ok([counts?, other.join().expect("the thread does not panic")?])
        })
    }

    /// Returns once the victim is back.
    fn suffer(&mut self, fault: Fault, victim: usize, spell: Duration) -> Result<()> {
        let freeze = |process: &Process| {
            process.signal(Signal::STOP)?;
            sleep(spell);
            process.signal(Signal::CONT)
        };
        let (daemon, mysql, redis) =
            (&mut self.daemons[victim], &mut self.sources[victim], &mut self.caches[victim]);
        match fault {
            Fault::KillDaemon => {
                daemon.kill();
                sleep(spell);
                daemon.launch()
            }
            Fault::FreezeDaemon => freeze(daemon.process()),
            Fault::RollBackRedis => {
                redis.ask::<()>("SAVE")?;
                sleep(spell);
                redis.restart()
            }
            Fault::FreezeRedis => freeze(redis.process()),
            Fault::EvictOwnKeys => {
                let keys = redis.ask::<Vec<String>>("KEYS unstale:*")?;
                keys.iter().try_for_each(|key| redis.ask::<()>(&format!("DEL {key}")))
            }
            Fault::RestartMysql => mysql.restart(),
            Fault::FreezeMysql => freeze(mysql.process()),
            Fault::RestartKafka => self.kafka.restart(),
        }
    }
}

//! The servers and daemons of a chaos run, and what can befall them.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use redis::Cmd;
use xtask::cache::Cache;
use xtask::consistency::Servers;
use xtask::daemon::Daemon;
use xtask::process::{Process, Signal};
use xtask::servers::{Deployment, Flavor, Kafka, Mysql, Proxy, Topology};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Fault {
    KillDaemon,
    FreezeLeader,
    /// From an old snapshot, or to a replica that lags.
    LoseRedis,
    FreezeRedis,
    FillRedis,
    EvictOwnKeys,
    MoveSlots,
    DropTracking,
    FlushRedis,
    OverflowIndex,
    RestartMysql,
    FreezeMysql,
    SwitchMysql,
    RestartKafka,
    WipeKafka,
}

pub struct Stage {
    /// The first is never killed, so that its memory shows any leak.
    daemons: [Daemon; 2],
    /// The primary, then its replica.
    mysql: [Mysql; 2],
    address: Proxy,
    redis: Deployment,
    kafka: Kafka,
}

impl Stage {
    pub fn set(binary: &Path, topology: Topology) -> Result<Self> {
        let mysql =
            [Mysql::start(Flavor::mysql(), Mysql::GTIDS)?, Mysql::start(Flavor::mysql(), Mysql::GTIDS)?];
        mysql[1].follow(&mysql[0])?;
        let mut sql = mysql[0].root()?;
        sql.run(include_str!("../../../migrations/002_demo_schema.sql"))?;
        sql.run(include_str!("../../../migrations/003_consistency_test.sql"))?;
        sql.run("CREATE USER writer; GRANT ALL ON *.* TO writer")?;
        let (address, redis, kafka) =
            (Proxy::start(mysql[0].port)?, Deployment::start(topology)?, Kafka::start()?);
        let daemon = || {
            let mut daemon = Daemon::new(
                binary,
                include_str!("../../../compose/config.toml"),
                Mysql::url_at(address.port),
                redis.urls(),
            )?;
            daemon.environment.push(("UNSTALE_KAFKA__BROKERS", kafka.brokers()));
            daemon.environment.push(("UNSTALE_INDEX__MEMORY", "2MiB".into()));
            daemon.start().map(|()| daemon)
        };
        Ok(Self { daemons: [daemon()?, daemon()?], mysql, address, redis, kafka })
    }

    pub fn servers(&self) -> Servers {
        let options =
            mysql_async::OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.address.port);
        Servers {
            mysql: options.user(Some("writer")).prefer_socket(false).into(),
            redis_urls: self.redis.urls(),
        }
    }

    pub fn survivor(&mut self) -> &mut Daemon {
        &mut self.daemons[0]
    }

    pub fn log_tails(&self) -> String {
        let tail =
            |log: String| Vec::from_iter(log.lines().skip(log.lines().count().saturating_sub(40))).join("\n");
        self.daemons.each_ref().map(|daemon| tail(daemon.log())).join("\n\n")
    }

    /// Returns once the victim is back.
    pub fn suffer(&mut self, fault: Fault, rng: &mut Rng) -> Result<()> {
        let (spell, primaries) = (Duration::from_millis(rng.u64(500..6000)), self.redis.primaries());
        let turn = rng.usize(..6);
        let (node, other_node) = (primaries[turn % primaries.len()], primaries[(turn + 1) % primaries.len()]);
        let freeze = |process: &Process, spell| {
            process.signal(Signal::STOP)?;
            sleep(spell);
            process.signal(Signal::CONT)
        };
        match (fault, self.redis.topology) {
            (Fault::KillDaemon, _) => {
                // The other one has to lead for its death to matter.
                if self.daemons[0].metric("leader")? == 1.0 {
                    freeze(self.daemons[0].process(), Duration::from_secs(4))?;
                    sleep(spell / 4);
                }
                self.daemons[1].kill();
                sleep(spell / 4);
                self.daemons[1].launch()?;
            }
            (Fault::FreezeLeader, _) => {
                let leader = usize::from(self.daemons[0].metric("leader")? == 0.0);
                freeze(self.daemons[leader].process(), spell)?;
            }
            (Fault::LoseRedis, Topology::Single) => {
                self.redis.nodes[0].ask::<()>("SAVE")?;
                sleep(spell);
                self.redis.nodes[0].restart()?;
            }
            (Fault::LoseRedis, _) => {
                self.redis.fail_over_to_lagging_replica(node, || {
                    sleep(spell);
                    Ok(())
                })?;
                self.redis.nodes[node].restart()?;
            }
            (Fault::FreezeRedis, _) => freeze(self.redis.nodes[node].process(), spell)?,
            (Fault::FillRedis, _) => {
                self.redis.nodes[node].ask::<()>("CONFIG SET maxmemory 1")?;
                sleep(spell);
                self.redis.nodes[node].ask::<()>("CONFIG SET maxmemory 0")?;
            }
            (Fault::MoveSlots, Topology::Cluster) => self.redis.move_slots(node, other_node, 100)?,
            (Fault::EvictOwnKeys | Fault::MoveSlots, _) => {
                for key in self.redis.nodes[node].ask::<Vec<String>>("KEYS unstale:*")? {
                    self.redis.nodes[node].ask::<()>(&format!("DEL {key}"))?;
                }
            }
            (Fault::DropTracking, _) => self.redis.nodes[node].kill_tracking_clients()?,
            (Fault::FlushRedis, _) => self.redis.nodes[node].ask::<()>("FLUSHALL")?,
            (Fault::OverflowIndex, _) => {
                let pages = (0..50_000).map(|page| {
                    Cmd::pset_ex(format!("guarded-page:0:{page}"), 1, spell.as_millis() as u64 + 2000)
                });
                Cache::new(&self.redis.urls())?.all::<()>(pages)?;
                sleep(spell);
            }
            (Fault::RestartMysql, _) => self.mysql[0].restart()?,
            (Fault::FreezeMysql, _) => freeze(self.mysql[0].process(), spell * 2)?,
            (Fault::SwitchMysql, _) => {
                self.address.lead_to(None);
                self.mysql[0].root()?.run("SET GLOBAL super_read_only = ON")?;
                self.mysql[1].catch_up_with(&self.mysql[0])?;
                self.mysql.swap(0, 1);
                self.mysql[0].promote()?;
                self.mysql[1].follow(&self.mysql[0])?;
                self.address.lead_to(Some(self.mysql[0].port));
            }
            (Fault::RestartKafka, _) => self.kafka.restart()?,
            (Fault::WipeKafka, _) => self.kafka.wipe()?,
        }
        self.redis.wait_until_whole()
    }
}

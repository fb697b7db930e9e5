mod browser;
mod watch;

use std::path::Path;
use std::process::Output;
use std::thread::JoinHandle;

pub use anyhow::Result;
pub use browser::Browser;
use rdkafka::ClientConfig;
use redis::{Connection, TypedCommands};
pub use watch::{Watch, now};
pub use xtask::daemon::Daemon;
use xtask::mark;
pub use xtask::mark::MARK;
pub use xtask::servers::{Flavor, Kafka, Mysql, Redis, Sql};
pub use xtask::wait_for;

pub const RULE: &str = "[[rule]]\ntable = \"c.t\"\nkeys = [\"t:{id}\"]\n";

/// MySQL with the table `c.t (id, v)`, and an empty Redis.
pub struct World {
    pub sql: Sql,
    pub cache: Connection,
    pub mysql: Mysql,
    pub redis: Redis,
}

impl World {
    pub fn new() -> Result<Self> {
        Self::on(Flavor::available(), &[])
    }

    pub fn on(flavor: Flavor, options: &[&str]) -> Result<Self> {
        let (mysql, redis) = (Mysql::start(flavor, options)?, Redis::start(&[])?);
        let mut sql = mysql.root()?;
        if flavor == Flavor::Mysql("9.6") {
            // For MD5().
            sql.run("INSTALL COMPONENT 'file://component_classic_hashing'")?;
        }
        sql.run("CREATE DATABASE c; USE c; CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0)")?;
        Ok(Self { sql, cache: redis.connect()?, mysql, redis })
    }

    pub fn daemon(&self, config: &str) -> Result<Daemon> {
        Daemon::new(Path::new(env!("CARGO_BIN_EXE_unstale")), config, self.mysql.url(), self.redis.url())
    }

    /// The world's MySQL is the primary, and the other its replica.
    pub fn with_replica(flavor: Flavor, options: &[&str]) -> Result<(Self, Mysql)> {
        let options = [options, &["--log-slave-updates=ON"]].concat();
        let (world, replica) = (Self::on(flavor, &options)?, Mysql::start(flavor, &options)?);
        replica.follow(&world.mysql)?;
        replica.catch_up_with(&world.mysql)?;
        Ok((world, replica))
    }

    /// A daemon that has adopted the cache and is ready.
    pub fn running(&self, config: &str) -> Result<Daemon> {
        self.running_at(self.mysql.port, config)
    }

    /// The same, for the MySQL server or the proxy at this port.
    pub fn running_at(&self, port: u16, config: &str) -> Result<Daemon> {
        let mut daemon = self.daemon(config)?;
        daemon.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(port)));
        daemon.run("adopt")?;
        daemon.start()?;
        Ok(daemon)
    }

    pub fn restart_mysql(&mut self) -> Result<()> {
        self.mysql.restart()?;
        self.sql = self.mysql.root()?;
        self.sql.run("USE c")
    }

    pub fn restart_redis(&mut self) -> Result<()> {
        self.redis.restart()?;
        self.cache = self.redis.connect()?;
        Ok(())
    }

    /// Runs a Redis command, given as words.
    pub fn tell(&mut self, command: &str) -> Result<()> {
        Ok(redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).exec(&mut self.cache)?)
    }

    /// Adds the Redis user of `docs/operations.md`, with these rights instead of `~product:*`. Returns its URL.
    pub fn add_documented_user(&mut self, names: &str) -> Result<String> {
        let manual = include_str!("../../../docs/operations.md");
        for acl in manual.lines().filter(|line| line.starts_with("ACL SETUSER")) {
            self.tell(&acl.replace(" ~product:*", ""))?;
        }
        self.tell(&format!("ACL SETUSER unstale {names}"))?;
        Ok(format!("redis://unstale:password@{}", self.redis.address()))
    }

    /// Inserts or updates the row whose key is `t:ID`.
    pub fn change(&mut self, id: u32) -> Result<()> {
        self.sql.run(&format!("INSERT INTO t (id) VALUES ({id}) ON DUPLICATE KEY UPDATE v = v + 1"))
    }

    /// Returns once MySQL's semi-sync, with no replica to answer, holds the insert of this row back.
    pub fn hold_insert(&mut self, id: u32, millis: u32) -> Result<JoinHandle<Result<()>>> {
        let mut writer = self.mysql.root()?;
        self.sql.run(&format!(
            "SET GLOBAL rpl_semi_sync_source_timeout = {millis}, GLOBAL rpl_semi_sync_source_enabled = 1"
        ))?;
        let commit = std::thread::spawn(move || writer.run(&format!("INSERT INTO c.t (id) VALUES ({id})")));
        let waiting = "SHOW STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'";
        wait_for("the commit to be held back", || Ok(self.sql.value::<(String, u8)>(waiting)?.1 == 1))?;
        Ok(commit)
    }

    pub fn put(&mut self, keys: &[impl AsRef<[u8]>]) -> Result<()> {
        keys.iter().try_for_each(|key| Ok(self.cache.set(key.as_ref(), "cached")?))
    }

    /// Those of the keys that are in Redis.
    pub fn cached(&mut self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<String>> {
        let mut cached = Vec::new();
        for key in keys.iter().map(AsRef::as_ref) {
            cached.extend(self.cache.exists(key)?.then(|| String::from_utf8_lossy(key).into_owned()));
        }
        Ok(cached)
    }

    pub fn wait_until_gone(&mut self, key: &str) -> Result<()> {
        wait_for(&format!("{key} to be deleted"), || Ok(!self.cache.exists(key)?))
    }

    pub fn checkpoint(&mut self) -> Result<serde_json::Value> {
        mark::checkpoint(&mut self.cache)
    }

    /// Waits until second deletes are done, or in Kafka.
    pub fn settle(&mut self) -> Result<()> {
        wait_for("the mark to reach the end of the log", || {
            mark::is_at_log_end(&self.checkpoint()?, &mut self.sql)
        })
    }
}

/// One rule for `c.t`, with this delay.
pub fn config(delay: &str) -> String {
    format!("{RULE}[delete]\ndelay = \"{delay}\"\n")
}

/// The exit code, and all that was printed.
pub fn outcome(daemon: &Daemon, args: &str) -> Result<(i32, String)> {
    let Output { status, stdout, stderr } = daemon.command(args).output()?;
    Ok((status.code().unwrap_or(-1), String::from_utf8([stdout, stderr].concat())?))
}

pub fn kafka_client(kafka: &Kafka) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", kafka.brokers()).set("group.id", "unstale").clone()
}

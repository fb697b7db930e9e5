use std::process::Command;

use anyhow::Result;
use redis::{Client, Connection, FromRedisValue};
use tempfile::TempDir;

use crate::PATIENCE;
use crate::install::{self, Prefix};
use crate::process::{Process, free_port};

/// A Redis, Valkey or Sentinel server on a loopback port. It is killed when it is dropped.
pub struct Redis {
    process: Option<Process>,
    prefix: Prefix,
    /// `redis` or `valkey`.
    brand: &'static str,
    pub port: u16,
    options: Vec<String>,
    folder: TempDir,
}

impl Redis {
    /// The environment variable that chooses another package, such as `redis-server=6.2` or `valkey-server`.
    pub const PACKAGE_VARIABLE: &str = "TEST_REDIS_PACKAGE";

    /// Starts a server that saves a snapshot only when told to.
    pub fn start(options: &[&str]) -> Result<Self> {
        Self::of(std::env::var(Self::PACKAGE_VARIABLE).ok().as_deref(), "save \"\"", options)
    }

    /// Starts a server from this conda package.
    pub fn of_package(package: &str) -> Result<Self> {
        Self::of(Some(package), "save \"\"", &[])
    }

    /// Starts a Sentinel with a quorum of one, which watches the primary on this port under the name `cache`.
    pub fn sentinel(primary: u16) -> Result<Self> {
        let config = format!(
            "sentinel monitor cache 127.0.0.1 {primary} 1\nsentinel down-after-milliseconds cache 1500\nsentinel failover-timeout cache 3000"
        );
        Self::of(std::env::var(Self::PACKAGE_VARIABLE).ok().as_deref(), &config, &["--sentinel"])
    }

    fn of(package: Option<&str>, config: &str, options: &[&str]) -> Result<Self> {
        let prefix = package.map_or_else(install::redis, install::redis_package)?;
        let folder = tempfile::tempdir()?;
        let brand =
            if package.is_some_and(|package| package.starts_with("valkey")) { "valkey" } else { "redis" };
        std::fs::write(folder.path().join("server.conf"), format!("{config}\n"))?;
        let options = options.iter().map(ToString::to_string).collect();
        let mut server = Self { process: None, prefix, brand, port: free_port()?, options, folder };
        server.restart()?;
        Ok(server)
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, and starts it on the same port from its last snapshot.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.prefix.command(&format!("{}-server", self.brand));
        command.current_dir(&self.folder).args([
            "server.conf",
            "--bind",
            "127.0.0.1",
            "--port",
            &self.port.to_string(),
        ]);
        let mut process =
            Process::spawn(command.args(&self.options), &self.folder.path().join("server.log"))?;
        process.wait_until("Redis answers", || self.ask::<()>("PING").is_ok())?;
        self.process = Some(process);
        Ok(())
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server runs")
    }

    pub fn connect(&self) -> Result<Connection> {
        let connection = Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs a command, given as words.
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> Result<T> {
        Ok(redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).query(&mut self.connect()?)?)
    }

    /// Closes the connections over which clients hear of changes to keys.
    pub fn kill_tracking_clients(&self) -> Result<()> {
        for client in self.ask::<String>("CLIENT LIST")?.lines().filter(|line| line.contains(" flags=tB")) {
            let id = client.split([' ', '=']).nth(1).unwrap_or_default();
            self.ask::<()>(&format!("CLIENT KILL ID {id}"))?;
        }
        Ok(())
    }

    pub fn cli(&self) -> Command {
        self.prefix.command(&format!("{}-cli", self.brand))
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }
}

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use mysql_async::{Opts, OptsBuilder};
use tempfile::TempDir;

use super::Sql;
use crate::install::{self, Prefix, Unavailable};
use crate::process::{Process, free_port, output};
use crate::wait_for;

/// Which database server to run: a version of MySQL, or MariaDB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mysql(&'static str),
    Mariadb,
}

impl Flavor {
    /// The environment variable that chooses another version of MySQL.
    pub const VERSION_VARIABLE: &str = "TEST_MYSQL_VERSION";

    pub fn mysql() -> Self {
        static VERSION: LazyLock<String> =
            LazyLock::new(|| std::env::var(Flavor::VERSION_VARIABLE).unwrap_or("8.4".into()));
        Self::Mysql(&VERSION)
    }

    /// MySQL if it can be installed on this machine, and otherwise MariaDB.
    pub fn available() -> Self {
        if Self::mysql().install().is_err_and(|error| error.is::<Unavailable>()) {
            Self::Mariadb
        } else {
            Self::mysql()
        }
    }

    pub fn install(self) -> Result<Prefix> {
        match self {
            Self::Mysql(version) => install::mysql(version),
            Self::Mariadb => install::mariadb(),
        }
    }

    /// `program` with the options that initialising and running share.
    fn command(self, prefix: &Prefix, program: &str, data: &Path) -> Command {
        let mut command = prefix.command(program);
        command
            .arg("--no-defaults")
            .arg(format!("--basedir={}", prefix.path.display()))
            .arg(format!("--datadir={}", data.display()));
        command.arg(if self == Self::Mariadb {
            "--innodb-log-file-size=32M"
        } else {
            "--loose-innodb-redo-log-capacity=32M"
        });
        command
    }

    /// A data folder to copy, which is quicker than making one.
    fn blank_data(self, prefix: &Prefix) -> Result<PathBuf> {
        install::cached(&format!("data-{}", self.to_string().to_lowercase().replace(' ', "-")), |data| {
            if self == Self::Mariadb {
                let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
                return output(self.command(prefix, "mariadb-install-db", data).args(options)).map(drop);
            }
            output(self.command(prefix, "mysqld", data).arg("--initialize-insecure").args(as_root()))?;
            // Without it, each copy draws an identity of its own.
            Ok(std::fs::remove_file(data.join("auto.cnf"))?)
        })
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mysql(version) => write!(f, "MySQL {version}"),
            Self::Mariadb => f.write_str("MariaDB"),
        }
    }
}

fn as_root() -> Option<&'static str> {
    rustix::process::geteuid().is_root().then_some("--user=root")
}

/// A MySQL or MariaDB server with a binlog, on a loopback port. It is killed when it is dropped.
pub struct Mysql {
    process: Option<Process>,
    pub flavor: Flavor,
    pub prefix: Prefix,
    pub port: u16,
    /// Command-line options, used from the next start on.
    pub options: Vec<String>,
    /// The server's system time zone, which is passed as `TZ`.
    pub time_zone: &'static str,
    folder: TempDir,
}

impl Mysql {
    /// The options that turn on GTIDs in MySQL.
    pub const GTIDS: &[&str] = &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

    /// Starts a new server that has the daemon's account.
    pub fn start(flavor: Flavor, options: &[&str]) -> Result<Self> {
        let (prefix, folder) = (flavor.install()?, tempfile::tempdir()?);
        output(
            Command::new("cp").arg("-R").arg(flavor.blank_data(&prefix)?).arg(folder.path().join("data")),
        )?;
        let options = options.iter().map(ToString::to_string).collect();
        let mut server =
            Self { process: None, flavor, prefix, port: free_port()?, options, time_zone: "UTC", folder };
        server.restart()?;
        server
            .root()?
            .run(&format!("SET sql_log_bin = 0; {}", include_str!("../../../migrations/001_account.sql")))?;
        Ok(server)
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, and starts it on the same port with the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let (program, options) = match self.flavor {
            Flavor::Mysql(_) => ("mysqld", &["--mysqlx=OFF"][..]),
            Flavor::Mariadb => ("mariadbd", &["--log-bin=binlog", "--binlog-format=ROW"][..]),
        };
        let mut command = self.flavor.command(&self.prefix, program, &self.folder.path().join("data"));
        command.args(options).args(as_root()).args([
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
        ]);
        // Commits need only survive the process, not the machine.
        command.args([
            "--sync-binlog=0",
            "--innodb-flush-log-at-trx-commit=2",
            "--relay-log=relay",
            "--relay-log-recovery=ON",
            "--innodb-doublewrite=0",
            "--innodb-use-native-aio=0",
        ]);
        command.args([
            format!("--port={}", self.port),
            format!("--server-id={}", self.port),
            format!("--socket={}", self.socket()),
        ]);
        command
            .env("TZ", self.time_zone)
            .arg(format!("--tmpdir={}", self.folder.path().display()))
            .args(&self.options);
        let mut process = Process::spawn(&mut command, &self.folder.path().join("server.log"))?;
        process.wait_until("MySQL answers", || self.root().is_ok())?;
        self.process = Some(process);
        Ok(())
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server runs")
    }

    pub fn socket(&self) -> String {
        self.folder.path().join("socket").display().to_string()
    }

    /// The path of a file in the data folder, such as the `ca.pem` that MySQL makes for itself.
    pub fn data_file(&self, name: &str) -> String {
        self.folder.path().join("data").join(name).display().to_string()
    }

    pub fn root_options(&self) -> Opts {
        let options = OptsBuilder::default()
            .user(Some("root"))
            .socket(Some(self.socket()))
            .max_allowed_packet(Some(1 << 30));
        options.init(vec!["SET NAMES utf8mb4"]).into()
    }

    /// A new connection with every privilege.
    pub fn root(&self) -> Result<Sql> {
        Sql::connect(self.root_options())
    }

    /// The URL for the daemon's account.
    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// The same URL with another port, such as a proxy's.
    pub fn url_at(port: u16) -> String {
        format!("mysql://unstale:demo-password@127.0.0.1:{port}")
    }

    /// Adds an account for the daemon that may read only these tables, such as `shop.*`. Returns its URL.
    pub fn add_account(&self, user: &str, tables: &str) -> Result<String> {
        self.root()?.run(&format!(
            "CREATE USER {user} IDENTIFIED BY 'demo-password'; GRANT SELECT ON {tables} TO {user}; \
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
        ))?;
        Ok(format!("mysql://{user}:demo-password@127.0.0.1:{}", self.port))
    }

    /// Makes it a replica: by GTID if that is on, and otherwise from the start of the primary's log.
    pub fn follow(&self, primary: &Self) -> Result<()> {
        let source = format!(
            "SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'unstale', \
             SOURCE_PASSWORD = 'demo-password', SOURCE_CONNECT_RETRY = 1",
            primary.port
        );
        let by_gtid = u8::from(self.options.iter().any(|option| option == Self::GTIDS[0]));
        self.root()?.run(&match self.flavor {
            Flavor::Mariadb => format!(
                "CHANGE MASTER TO {}, MASTER_USE_GTID = slave_pos; START REPLICA",
                source.replace("SOURCE", "MASTER")
            ),
            Flavor::Mysql(_) => format!(
                "CHANGE REPLICATION SOURCE TO {source}, SOURCE_RETRY_COUNT = 1000, \
                 GET_SOURCE_PUBLIC_KEY = 1, SOURCE_AUTO_POSITION = {by_gtid}; START REPLICA"
            ),
        })
    }

    /// Waits until this replica has applied all that the primary has logged.
    pub fn catch_up_with(&self, primary: &Self) -> Result<()> {
        let end: mysql_async::Row = primary.root()?.value("SHOW BINARY LOGS")?;
        let (file, offset) =
            end.get::<String, _>(0).zip(end.get::<u64, _>(1)).context("the log has no end")?;
        let function = if self.flavor == Flavor::Mariadb { "MASTER_POS_WAIT" } else { "SOURCE_POS_WAIT" };
        let mut sql = self.root()?;
        wait_for("the replica to catch up", || {
            Ok(sql.value::<Option<i64>>(&format!("SELECT {function}('{file}', {offset}, 1)"))? >= Some(0))
        })
    }

    /// Turns this replica into a writable primary.
    pub fn promote(&self) -> Result<()> {
        self.root()?.run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")
    }
}

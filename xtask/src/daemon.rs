//! The `unstale` binary with a config of its own, driven from outside.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::http::get;
use crate::process::{Process, Signal, free_port, output};

/// The running daemon has a copy of the config, since it would follow the changes that are meant for commands.
const RUNNING_CONFIG: &str = "running-config.toml";

/// Builds the binary, and xtask beside it. Returns where the binary is.
pub fn build(release: bool) -> Result<PathBuf> {
    let mut cargo = crate::cargo();
    cargo.args(["build", "--locked", "--workspace", "--bins", "--message-format=json-render-diagnostics"]);
    let messages = output(cargo.args(release.then_some("--release")).stderr(std::process::Stdio::inherit()))?;
    let executable = |line| {
        Some(PathBuf::from(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?))
    };
    messages
        .lines()
        .rev()
        .filter_map(executable)
        .find(|path| path.ends_with("unstale"))
        .context("cargo named no binary")
}

/// `[[mysql]]` for each of the URLs in `sources`, named `s0`, `s1` and so on, and `[[redis]]` named `c0` and so on.
pub fn server_lists(sources: &[String], caches: &[String]) -> String {
    let mut text = String::new();
    for (kind, letter, urls) in [("mysql", 's', sources), ("redis", 'c', caches)] {
        for (number, url) in urls.iter().enumerate() {
            text += &format!("[[{kind}]]\nname = \"{letter}{number}\"\nurl = {url:?}\n");
        }
    }
    text
}

/// The `unstale` binary with its own config and log, in a temporary folder.
///
/// Create it with [`Self::new`], and then [`Self::start`] it or [`Self::run`] one of its commands. It may be
/// stopped and started again, and is killed when it is dropped.
pub struct Daemon {
    process: Option<Process>,
    binary: PathBuf,
    pub http_port: u16,
    /// `UNSTALE_*` variables, which override the config.
    pub environment: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Daemon {
    /// Writes the config, and starts nothing.
    pub fn new(binary: &Path, config: &str, mysql_url: String, redis_url: String) -> Result<Self> {
        let http_port = free_port()?;
        let environment = vec![
            ("UNSTALE_MYSQL__URL", mysql_url),
            ("UNSTALE_REDIS__URL", redis_url),
            ("UNSTALE_HTTP__LISTEN", format!("127.0.0.1:{http_port}")),
        ];
        let daemon = Self {
            process: None,
            binary: binary.to_owned(),
            http_port,
            environment,
            folder: tempfile::tempdir()?,
        };
        daemon.write_config(config)?;
        Ok(daemon)
    }

    /// For a config that lists its servers itself, as [`server_lists`] does.
    pub fn with_own_servers(binary: &Path, config: &str) -> Result<Self> {
        let mut daemon = Self::new(binary, config, String::new(), String::new())?;
        daemon.environment.retain(|(name, _)| !name.ends_with("__URL"));
        Ok(daemon)
    }

    pub fn write_config(&self, config: &str) -> Result<()> {
        Ok(std::fs::write(self.folder.path().join("config.toml"), config)?)
    }

    /// A file in the folder of the config.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file that the running daemon watches.
    pub fn running_config(&self) -> PathBuf {
        self.path(RUNNING_CONFIG)
    }

    /// `unstale ARGS`, in the folder of the config.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(&self.folder).args(args.split(' ')).envs(self.environment.iter().cloned());
        command
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, args: &str) -> Result<String> {
        output(&mut self.command(args)).with_context(|| format!("the daemon's log:\n{}", self.log()))
    }

    /// Spawns `unstale run`, without waiting for it to be ready.
    pub fn launch(&mut self) -> Result<()> {
        std::fs::copy(self.path("config.toml"), self.running_config())?;
        let mut run = self.command(&format!("run --config {RUNNING_CONFIG}"));
        self.process = Some(Process::spawn(&mut run, &self.folder.path().join("log"))?);
        Ok(())
    }

    /// Launches it, and waits until it is ready.
    pub fn start(&mut self) -> Result<()> {
        self.launch()?;
        self.wait_for_readyz(200, "")
    }

    /// Waits until `/readyz` answers with this status code and a body that contains the text.
    pub fn wait_for_readyz(&mut self, code: u16, text: &str) -> Result<()> {
        let port = self.http_port;
        let answers = || get(port, "/readyz").is_ok_and(|answer| answer.0 == code && answer.1.contains(text));
        self.process().wait_until(&format!("/readyz answers {code} {text}"), answers)
    }

    /// Writes the config, sends SIGHUP, and waits until the log has the text once more.
    pub fn reload(&mut self, config: &str, logged: &str) -> Result<()> {
        let before = self.log().matches(logged).count();
        self.write_config(config)?;
        std::fs::write(self.running_config(), config)?;
        self.process().signal(Signal::HUP)?;
        crate::wait_for(&format!("the log to say {logged}"), || {
            Ok(self.log().matches(logged).count() > before)
        })
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM, and waits for it to exit.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.process().signal(Signal::TERM)?;
        self.process().wait_for_exit()
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the daemon was launched")
    }

    /// What all of its runs have logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Makes an HTTP request to it, and returns the status code and the body.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        get(self.http_port, path)
    }

    /// The sum of the series that start with `unstale_` and then `prefix`.
    pub fn metric(&self, prefix: &str) -> Result<f64> {
        let (_, text) = self.get("/metrics")?;
        let series = text
            .lines()
            .filter(|line| line.strip_prefix("unstale_").is_some_and(|line| line.starts_with(prefix)));
        let values: Vec<f64> = series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
        ensure!(!values.is_empty(), "there is no metric {prefix}");
        Ok(values.iter().sum())
    }

    /// The most memory that it has had at once. Linux only.
    pub fn peak_mebibytes(&mut self) -> Result<f64> {
        self.process().mebibytes("VmHWM:")
    }

    pub fn resident_mebibytes(&mut self) -> Result<f64> {
        self.process().mebibytes("VmRSS:")
    }
}

//! A file or folder for each command, with the logic that only it needs.

mod adopt;
mod bloom;
mod cached_value;
mod census;
mod check;
mod completions;
mod drafting;
mod explain;
mod families;
mod init;
mod learn;
mod pairs;
mod run;
mod servers;
mod status;
mod sweep;
mod sync;
mod tables;
mod tail;
mod terminal;
mod values;

use std::path::PathBuf;

use clap::{Args, Parser};
use pairs::{Delivery, PairChoice};
use values::{audit, warm};

use crate::config::{Config, Pair, PipelineConfig, Problems};
use crate::redis;

/// `EX_CONFIG` of sysexits.h. Restarting will not help.
const BAD_CONFIGURATION: u8 = 78;

/// Keeps a Redis cache from going stale by tailing MySQL's binlog.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 success, 1 failure, 2 usage, 78 bad configuration.")]
enum Command {
    /// Run the daemon, until SIGTERM or Ctrl-C
    Run(run::Options),
    /// Draft a config from the live schema and a sample of the keys in Redis
    Init(init::Options),
    /// Watch a running application, and write the rules for its cache or check that they are complete
    Learn(learn::Options),
    /// Check the config against the servers, and list every problem with its fix
    Check(check::Options),
    /// Show the rules that are derived from queries, or the keys that a row maps to and which are in Redis now
    Explain(explain::Options),
    /// A dry run: show live changes with their keys, and delete nothing
    Tail(tail::Options),
    /// Before a first run, or one with new rules: trust what the cache holds now, so that nothing is swept
    Adopt(adopt::Options),
    /// Wait until all that was committed before now has had its first delete or sweep
    Sync(sync::Options),
    /// Show the leader, its lag, its queue, refused keys, sweeps and filters
    Status(status::Options),
    /// Remove every key that the rules could have made, now and again after the delay
    Sweep(sweep::Options),
    /// Load the keys that have a `value` query
    Warm(warm::Options),
    /// Compare cached entries with their `value` queries; exit 1 if some stay stale
    Audit(audit::Options),
    /// Ask or rebuild a Bloom filter
    #[command(subcommand)]
    Bloom(bloom::Command),
    /// Print the completions for a shell
    Completions(completions::Options),
}

#[derive(Args)]
struct ConfigFile {
    /// The config file
    #[arg(long, short, value_name = "FILE", default_value = "config.toml")]
    config: PathBuf,
    #[command(flatten)]
    choice: PairChoice,
}

impl ConfigFile {
    fn load(&self) -> Result<Vec<Pair>, Problems> {
        self.choice.among(Config::load(&self.config)?)
    }

    /// Runs a command for each of the chosen pairs, and returns the exit code.
    async fn for_each_pair(
        &self,
        output: Output,
        command: impl AsyncFn(PipelineConfig) -> anyhow::Result<()>,
    ) -> anyhow::Result<u8> {
        let command = async |config| command(config).await.map(|()| 0);
        pairs::for_each(&self.load()?, output, Delivery::InOrder, command).await
    }
}

#[derive(Args, Clone, Copy)]
struct Output {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    fn print(self, json: &serde_json::Value, text: &str) {
        terminal::print(if self.json { format!("{json}\n") } else { format!("{text}\n") });
    }
}

/// An error would quote a server's URL that is given in place of something else, password and all.
fn refuse_misplaced_urls() {
    let line = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let is_misplaced = |pair: &[String]| {
        let joined = pair[1].split_once('=').filter(|_| pair[1].starts_with('-'));
        let (option, value) = joined.unwrap_or((&pair[0], &pair[1]));
        let scheme = value.split_once("://").map_or("", |(scheme, _)| scheme);
        ["mysql", "redis", "rediss"].contains(&scheme) && !["--mysql", "--redis"].contains(&option)
    };
    if line.windows(2).any(is_misplaced) {
        let message = "a server's URL does not belong there; `init` takes --mysql URL and --redis URL, \
                       and other commands read the config or UNSTALE_MYSQL__URL and UNSTALE_REDIS__URL\n";
        clap::Error::raw(clap::error::ErrorKind::UnknownArgument, message).exit();
    }
}

/// Returns the exit code.
pub fn main() -> u8 {
    refuse_misplaced_urls();
    let command = Command::parse();
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(
            |runtime| {
                let result = tokio::task::LocalSet::new().block_on(&runtime, command.run());
                // A call that is blocked on a server which is unavailable must not hold up the exit.
                runtime.shutdown_background();
                result
            },
        );
    result.unwrap_or_else(|error| report_error(&error))
}

/// Returns the exit code.
fn report_error(error: &anyhow::Error) -> u8 {
    let problems = error.downcast_ref::<Problems>();
    let lines = problems.map_or_else(
        || vec![format!("{error:#}")],
        |problems| problems.0.iter().map(ToString::to_string).collect(),
    );
    lines.iter().for_each(|line| terminal::remark(format!("error: {line}")));
    let is_wrong_redis =
        matches!(error.downcast_ref(), Some(redis::Error::Login | redis::Error::Misconfigured(_)));
    if problems.is_some() || is_wrong_redis { BAD_CONFIGURATION } else { 1 }
}

impl Command {
    async fn run(self) -> anyhow::Result<u8> {
        match self {
            Self::Check(options) => return Ok(check::run(options).await),
            Self::Learn(options) => return learn::run(options).await,
            Self::Audit(options) => return audit::run(options).await,
            Self::Warm(options) => return warm::run(options).await,
            Self::Run(options) => run::run(options).await?,
            Self::Init(options) => init::run(options).await?,
            Self::Explain(options) => return explain::run(options).await,
            Self::Tail(options) => return tail::run(options).await,
            Self::Completions(options) => completions::run(options),
            Self::Adopt(options) => return adopt::run(options).await,
            Self::Status(options) => return status::run(options).await,
            Self::Sync(options) => return sync::run(options).await,
            Self::Bloom(command) => return bloom::run(command).await,
            Self::Sweep(options) => return sweep::run(options).await,
        }
        Ok(0)
    }
}

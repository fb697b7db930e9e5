mod bench;
mod chaos;
mod compose;
mod demo;
mod lint;
mod package;
mod test;

use clap::Parser;

/// Development tasks. Each installs the servers that it needs into ~/.cache/unstale.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show a stale read, the same read with the daemon, and a race that the second delete repairs
    Demo {
        /// Show the sample application of this library instead
        #[arg(value_parser = ["spring"])]
        library: Option<String>,
    },
    /// Run every test, on real servers
    Test(test::Options),
    /// Run the formatters' checks and the linters
    Lint,
    /// Run the consistency test of docker-compose.yml on stand-in images, pulling none
    Compose,
    /// What the test's container runs
    #[command(hide = true)]
    Consistency(compose::inside::Options),
    /// Run the consistency workload under a random schedule of faults
    Chaos(chaos::Options),
    /// Measure speed, latency and memory
    Bench(bench::Options),
    /// One process of the reader benchmark
    #[command(hide = true)]
    Crowd { url: String },
    /// Build a tar.gz of the binary and what a deployment needs, in target/package
    Package(package::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo { library: None } => demo::run(),
        Task::Demo { library: Some(_) } => demo::spring::run(),
        Task::Test(options) => test::run(options),
        Task::Lint => lint::run(),
        Task::Compose => compose::run(),
        Task::Consistency(options) => compose::inside::run(options),
        Task::Chaos(options) => chaos::run(options),
        Task::Crowd { url } => bench::reader::crowd::take_part(&url),
        Task::Bench(options) => bench::run(options),
        Task::Package(options) => package::run(options),
    }
}

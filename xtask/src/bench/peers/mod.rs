//! The daemon beside the tools that users would pick instead: the same logs, Redis and keys.

mod chart;
pub mod consumers;
mod contestant;
mod report;
mod rounds;
mod steady;
mod sysbench;
mod throughput;

use anyhow::{Context, Result};
use xtask::project_root;
use xtask::servers::Kafka;

use self::contestant::{Entrant, Program};
use super::{Bench, backlog};

/// The older peers, and sysbench, know no later way to log in.
pub const OLD_PASSWORDS: &str = "--loose-mysql-native-password=ON";

#[derive(clap::Args)]
#[group(id = "peers")]
pub struct Options {
    /// For `peers`: only these workloads, with commas between them
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Workload>,
    /// For `peers`: multiplies the time that a workload may spend on rounds to make its intervals tight
    #[arg(long, default_value_t = 1)]
    patience: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Workload {
    /// The next three
    Throughput,
    /// 100-row commits
    Bulk,
    /// 20 columns
    Wide,
    /// 1-row commits
    Single,
    /// The next two
    Latency,
    /// Latency with no other load
    Alone,
    /// Latency beside sysbench
    Sysbench,
}

pub(super) fn run(bench: &Bench, options: &Options, scale: f64) -> Result<()> {
    // Maxwell keeps its state in MySQL, and Debezium locks the tables as it starts.
    let account = "SET sql_log_bin = 0;
        CREATE USER peer IDENTIFIED WITH mysql_native_password BY 'demo-password'; GRANT ALL ON *.* TO peer";
    let mut sql = bench.mysql.root()?;
    sql.run(account).context("the peers need MySQL 8")?;
    // MySQL must not hang up on a contestant that is paused.
    sql.run("SET GLOBAL net_write_timeout = 3600")?;

    let kafka = Kafka::start()?;
    let mut field = Field { entrants: Vec::new(), absent: Vec::new(), patience: options.patience };
    field.entrants.push(Entrant { name: "unstale".into(), program: Program::Unstale(None) });
    field
        .entrants
        .push(Entrant { name: "unstale with Kafka".into(), program: Program::Unstale(Some(&kafka)) });
    for (name, consumer) in consumers::install() {
        if let Some(consumer) = excuse(&mut field.absent, &name, "can't be installed", consumer) {
            field.entrants.push(Entrant { name, program: Program::Peer(consumer) });
        }
    }

    let wanted = |group, workload| {
        options.only.is_empty() || options.only.contains(&group) || options.only.contains(&workload)
    };
    let (mut races, backlogs) = (Vec::new(), [Workload::Bulk, Workload::Wide, Workload::Single]);
    for (workload, backlog) in backlogs.into_iter().zip(backlog::of_rows(scale)) {
        if wanted(Workload::Throughput, workload) {
            races.push(throughput::run(bench, &mut field, &kafka, backlog)?);
        }
    }
    let [alone, beside_sysbench] =
        [Workload::Alone, Workload::Sysbench].map(|load| wanted(Workload::Latency, load));
    let mut steady = steady::Results::default();
    if alone || beside_sysbench {
        steady = steady::run(bench, &mut field, alone, beside_sysbench, scale)?;
    }
    report::print(&races, &steady, &field.absent);
    if scale < 1.0 {
        println!("\nAt a small scale, backlogs fit in a socket and JITs stay cold: the figures mislead.");
    }
    if races.is_empty() {
        return Ok(());
    }

    let chart = project_root().join("target/peers.svg");
    std::fs::create_dir_all(project_root().join("target"))?;
    std::fs::write(&chart, chart::draw(&races))?;
    eprintln!("the chart is {}", chart.display());
    Ok(())
}

struct Field<'a> {
    entrants: Vec<Entrant<'a>>,
    /// Who is missing from which figures, and why.
    absent: Vec<String>,
    patience: u32,
}

/// Notes a failure for the report, so that the run can go on.
fn excuse<T>(absent: &mut Vec<String>, name: &str, what: &str, result: Result<T>) -> Option<T> {
    let note = |error: &anyhow::Error| {
        eprintln!("{name} {what}: {error:?}");
        let cause = error.root_cause().to_string();
        let lines = Vec::from_iter(cause.lines().take(2));
        absent.push(format!("{name} {what}: {}", lines.join(" ")));
    };
    result.inspect_err(note).ok()
}

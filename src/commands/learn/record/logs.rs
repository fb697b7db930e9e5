//! The general logs of the source and its replicas.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, ensure};

use super::Stopwatch;
use super::clock::{Micros, SECOND};
use super::event::Event;
use super::statements::{LogReader, Statements};
use super::tables::Tables;
use crate::commands::terminal::remark;
use crate::config::{self, PipelineConfig, Problems};
use crate::mysql::{GeneralLogSettings, Session};

/// Reminds the user to turn the general log off when it is dropped, however the command ends.
pub struct Reminder;

impl Drop for Reminder {
    fn drop(&mut self) {
        remark(
            "the general log slows MySQL down and keeps growing, so turn it off when you are done: \
             SET GLOBAL general_log = OFF; TRUNCATE mysql.general_log;",
        );
    }
}

struct GeneralLog {
    server: config::Mysql,
    session: Session,
    /// When the recording began, in seconds since the Unix epoch by the server's clock.
    start: u64,
    connection_databases: HashMap<u64, String>,
    selects_before: u64,
}

/// A connection to each server that the application may read from.
pub(super) struct GeneralLogs(Vec<GeneralLog>);

impl GeneralLogs {
    /// Adds a problem for each server whose log is of no use.
    pub async fn open(config: &PipelineConfig, problems: &mut Problems) -> anyhow::Result<Self> {
        let mut logs = Vec::new();
        for server in [&config.mysql].into_iter().chain(&config.mysql.replicas) {
            let mut session = Session::open(server).await.with_context(|| server.to_string())?;
            let settings = session.general_log_settings().await.with_context(|| server.to_string())?;
            if let Some(problem) = problem_with(&settings) {
                problems.add(server, problem);
                continue;
            }
            let opened = async {
                let (start, connection_databases) =
                    (session.try_general_log().await?, session.connection_databases().await?);
                let selects_before = session.select_count().await?;
                anyhow::Ok(GeneralLog {
                    server: server.clone(),
                    session,
                    start,
                    connection_databases,
                    selects_before,
                })
            };
            logs.push(opened.await.with_context(|| format!("{server}: the general log can't be read"))?);
        }
        Ok(Self(logs))
    }

    pub async fn send_markers(&mut self, stopwatch: &Stopwatch, count: usize) -> anyhow::Result<()> {
        for log in &mut self.0 {
            for _ in 0..count {
                log.session.log_marker(&stopwatch.marker()).await.with_context(|| log.server.to_string())?;
            }
        }
        Ok(())
    }

    /// How many `SELECT`s the servers have run since the recording began.
    pub async fn select_count(&mut self) -> anyhow::Result<u64> {
        let mut count = 0;
        for log in &mut self.0 {
            let total = log.session.select_count().await.with_context(|| log.server.to_string())?;
            count += total.saturating_sub(log.selects_before);
        }
        Ok(count)
    }

    /// The statements near these events, in the order of their times.
    pub async fn read(
        self,
        tables: &Tables,
        stopwatch: &Stopwatch,
        events: &[Event],
    ) -> anyhow::Result<Statements> {
        let mut statements = Statements::default();
        for (number, mut log) in (0..).zip(self.0) {
            let server = (number, log.connection_databases);
            let mut reader = LogReader::new(&mut statements, (tables, &stopwatch.markers), server, events);
            let read = log.session.read_general_log(log.start, |row| reader.read(row)).await;
            read.with_context(|| format!("{}: the general log can't be read", log.server))?;
            // A log that ends early would make fills look as if they ran no query.
            let has_all = |span: RangeInclusive<Micros>| {
                events.iter().all(|event| (span.start() - SECOND..=span.end() + SECOND).contains(&event.time))
            };
            ensure!(
                reader.span.is_some_and(has_all),
                "{}: the general log was turned off or emptied while `learn` listened; leave it on until `learn` ends",
                log.server
            );
        }
        statements.all.sort_by_key(|statement| statement.time);
        Ok(statements)
    }
}

fn problem_with(GeneralLogSettings { is_on, output }: &GeneralLogSettings) -> Option<String> {
    let has_table = output.contains("TABLE") && !output.contains("NONE");
    let cause = match (is_on, has_table) {
        (true, true) => return None,
        (false, _) => "the general log is off",
        (true, false) => "the general log does not go to its table",
    };
    // The slow query log goes to the same places.
    let wanted = if output.contains("FILE") && *is_on { "FILE,TABLE" } else { "TABLE" };
    Some(format!(
        "{cause}, and `learn` reads the application's queries there; as an administrator, run: \
         SET GLOBAL log_output = '{wanted}'; SET GLOBAL general_log = ON;"
    ))
}

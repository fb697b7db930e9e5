//! Records an application's traffic: Redis's commands as they run, and then MySQL's general log.

pub mod clock;
pub mod command;
pub mod event;
mod logs;
mod monitors;
pub mod recorder;
mod sample;
pub mod statements;
pub mod tables;

use std::cell::RefCell;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::ensure;
use indicatif::{HumanCount, ProgressBar};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use self::clock::{Markers, Micros};
use self::event::Event;
use self::logs::{GeneralLogs, Reminder};
use self::monitors::Monitors;
use self::recorder::Recorder;
use self::statements::Statements;
use self::tables::Tables;
use super::libraries::Broadcasts;
use crate::commands::terminal::{self, remark};
use crate::config::{PipelineConfig, Problems};
use crate::redis::Cache;

const TICK: Duration = Duration::from_millis(250);
/// Markers go out back to back, since the first finds the server asleep and takes longer.
const MARKERS_PER_TICK: usize = 3;
const MARKERS_AT_START: usize = 20;
/// A server that has had no traffic for this long is reported.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often progress is written as a line, where no terminal shows it.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// All that is kept of an application's traffic.
#[derive(Default)]
pub struct Recording {
    /// A sample, in the order of their times.
    pub events: Vec<Event>,
    pub statements: Statements,
    pub broadcasts: Broadcasts,
    pub tables: Tables,
    /// All Redis commands that used a key of the application.
    pub command_count: u64,
}

/// The recording's own clock, and the markers that tie the servers' clocks to it.
struct Stopwatch {
    started: Instant,
    markers: Markers,
}

impl Stopwatch {
    fn now(&self) -> Micros {
        self.started.elapsed().as_micros() as Micros
    }

    fn marker(&self) -> String {
        self.markers.text(self.now())
    }
}

/// Listens until a signal comes or the time is over.
pub async fn record(
    config: &PipelineConfig,
    tables: Tables,
    limit: Option<Duration>,
) -> anyhow::Result<(Recording, Reminder)> {
    let (cache, stopwatch) =
        (Cache::new(&config.redis), Stopwatch { started: Instant::now(), markers: Markers::new() });
    let mut problems = Problems::default();
    let mut logs = GeneralLogs::open(config, &mut problems).await?;
    let (monitors, commands) = Monitors::open(config, &cache, &mut problems).await?;
    problems.into_result()?;
    let reminder = Reminder;

    let recorder = RefCell::new(Recorder::new(&config.name));
    let listen = async {
        listen(config, (&mut logs, &monitors), &stopwatch, &recorder, limit).await?;
        monitors.send_last_markers(&stopwatch).await
    };
    tokio::try_join!(listen, monitors.read(commands, &stopwatch, &recorder))?;
    let Recorder { sample, broadcasts, commands: command_count, .. } = recorder.into_inner();
    ensure!(command_count > 0, "{}", no_commands(config));

    let _progress = terminal::progress("reading the general log");
    let mut events = sample.into_events();
    let statements = logs.read(&tables, &stopwatch, &events).await?;
    ensure!(statements.select_count > 0, "{}", no_selects(config));
    if let Some(end) = statements.incomplete_from {
        remark(
            "warning: the traffic is too varied to keep in memory, so its end is left out; learn again from that part",
        );
        events.retain(|event| event.time < end);
    }
    Ok((Recording { events, statements, broadcasts, tables, command_count }, reminder))
}

/// Sends markers and shows progress, while the recorder is fed.
async fn listen(
    config: &PipelineConfig,
    (logs, monitors): (&mut GeneralLogs, &Monitors<'_>),
    stopwatch: &Stopwatch,
    recorder: &RefCell<Recorder>,
    limit: Option<Duration>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let send_markers = async |logs: &mut GeneralLogs, count| {
        let _pause = monitors.pause.lock().await;
        logs.send_markers(stopwatch, count).await?;
        monitors.send_markers(stopwatch, count).await
    };
    send_markers(logs, MARKERS_AT_START).await?;
    let until =
        limit.map_or("until Ctrl-C".into(), |limit| format!("for {}", humantime::format_duration(limit)));
    remark(format!(
        "listening to {} and {} {until}; use the application, or run its tests",
        config.redis, config.mysql
    ));

    let (started, mut progress) = (Instant::now(), Progress::new());
    let mut is_over = false;
    while !is_over {
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(started.elapsed()));
        is_over = tokio::select! {
            () = sleep(left.min(TICK)) => limit.is_some() && left <= TICK,
            _ = terminate.recv() => true,
            _ = interrupt.recv() => true,
        };
        send_markers(logs, MARKERS_PER_TICK).await?;
        let selects = logs.select_count().await?;
        progress.show(config, &recorder.borrow(), selects, started.elapsed());
    }
    // A handler stays installed for good, so a second signal must be acted on.
    tokio::task::spawn_local(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        remark("error: stopped by a second signal, so nothing was learned");
        std::process::exit(1)
    });
    Ok(())
}

struct Progress {
    bar: ProgressBar,
    lines: u32,
    has_warned: bool,
}

impl Progress {
    fn new() -> Self {
        Self { bar: terminal::progress(""), lines: 0, has_warned: false }
    }

    fn show(&mut self, config: &PipelineConfig, recorder: &Recorder, selects: u64, elapsed: Duration) {
        let counts = [recorder.commands, selects, recorder.fills].map(HumanCount);
        let text =
            format!("{} Redis commands, {} SELECTs, {} writes after a miss", counts[0], counts[1], counts[2]);
        if !std::io::stderr().is_terminal() && elapsed > PROGRESS_INTERVAL * (self.lines + 1) {
            self.lines += 1;
            remark(format!("after {}s: {text}", elapsed.as_secs()));
        }
        self.bar.set_message(text);
        if elapsed > PATIENCE && !self.has_warned && recorder.commands == 0 {
            self.has_warned = true;
            self.bar.suspend(|| remark(format!("warning: {}", no_commands(config))));
        }
    }
}

fn no_commands(config: &PipelineConfig) -> String {
    format!(
        "there is no traffic on {}; use the application or run its tests while `learn` listens, and check that \
         this is its Redis",
        config.redis
    )
}

fn no_selects(config: &PipelineConfig) -> String {
    format!(
        "there is no traffic on {}: the application ran no SELECT; start it with an empty cache, check that this is \
         its MySQL, and list any replica that it reads in `mysql.replicas`",
        config.mysql
    )
}

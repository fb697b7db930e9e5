//! `MONITOR` on each primary, merged into one stream in the order of the commands' times.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, bail};
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream, SelectAll};
use tokio::sync::Mutex;
use unstale_client::deployment::Address;

use super::Stopwatch;
use super::clock::{Clock, Micros};
use super::event::Connection;
use super::recorder::{Command, Recorder};
use crate::config::{PipelineConfig, Problems};
use crate::redis::{self, Cache, Monitored};

/// A server that falls this far behind the others is not waited for.
const MAX_WAITING: usize = 100_000;

/// The commands of all servers, each with the server's number. `None` says that its connection has ended.
type Commands = SelectAll<LocalBoxStream<'static, (usize, Option<Monitored>)>>;

/// The primaries that are being watched.
pub(super) struct Monitors<'a> {
    config: &'a PipelineConfig,
    cache: &'a Cache,
    addresses: Vec<Address>,
    /// A server is read up to its first marker from this time on.
    end: Cell<Option<Micros>>,
    /// Held while markers are sent. A flood of commands would otherwise delay each of them, and so skew the clock.
    pub pause: Mutex<()>,
}

#[derive(Default)]
struct Server {
    clock: Clock,
    /// The client and the number of its last command, which a script's commands belong to.
    last_call: (Connection, u64),
    waiting: VecDeque<Command>,
    /// It has reported all of its commands up to this time.
    reached: Micros,
    has_ended: bool,
}

impl<'a> Monitors<'a> {
    /// Adds a problem if the user may not watch.
    pub async fn open(
        config: &'a PipelineConfig,
        cache: &'a Cache,
        problems: &mut Problems,
    ) -> anyhow::Result<(Self, Commands)> {
        let map =
            cache.redis.map().await.map_err(redis::Error::from).with_context(|| config.redis.to_string())?;
        let addresses = Vec::from_iter(map.nodes.iter().map(|node| node.address.clone()));
        let mut commands = Commands::new();
        for (number, address) in addresses.iter().enumerate() {
            let opened = async { cache.ping_with(address, "").await.and(cache.monitor(address).await) };
            match opened.await {
                Ok(own) => commands.push(
                    own.map(Some).chain(stream::iter([None])).map(move |it| (number, it)).boxed_local(),
                ),
                Err(redis::Error::Refused(why)) => {
                    problems.add(&config.redis, refusal(config, &why));
                    break;
                }
                Err(error) => return Err(error).with_context(|| config.redis.to_string()),
            }
        }
        Ok((Self { config, cache, addresses, end: Cell::default(), pause: Mutex::default() }, commands))
    }

    pub async fn send_markers(&self, stopwatch: &Stopwatch, count: usize) -> anyhow::Result<()> {
        for address in &self.addresses {
            for _ in 0..count {
                self.cache
                    .ping_with(address, &stopwatch.marker())
                    .await
                    .with_context(|| self.config.redis.to_string())?;
            }
        }
        Ok(())
    }

    /// Has [`Self::read`] end once it has all commands that came before.
    pub async fn send_last_markers(&self, stopwatch: &Stopwatch) -> anyhow::Result<()> {
        self.end.set(Some(stopwatch.now()));
        self.send_markers(stopwatch, 1).await
    }

    pub async fn read(
        &self,
        mut commands: Commands,
        stopwatch: &Stopwatch,
        recorder: &RefCell<Recorder>,
    ) -> anyhow::Result<()> {
        let mut servers = Vec::from_iter(self.addresses.iter().map(|_| Server::default()));
        let (hasher, mut calls) = (RandomState::new(), 0);
        while servers.iter().any(|server| !server.has_ended) {
            let Some((number, Some(Monitored { time, db, client, words }))) = commands.next().await else {
                bail!(
                    "{}: the connection for MONITOR was lost, so commands were missed; learn again",
                    self.config.redis
                );
            };
            let server = &mut servers[number];
            if let Some(sent_at) = words.get(1).and_then(|text| stopwatch.markers.sent_at(text)) {
                server.clock.note_marker(sent_at, time);
                server.has_ended = self.end.get().is_some_and(|end| sent_at >= end);
            }
            let Some(time) = server.clock.convert(time) else { continue };
            if let Some(client) = client {
                calls += 1;
                server.last_call = (hasher.hash_one((number, client)), calls);
            }
            // A marker may set the clock back a little.
            server.reached = server.reached.max(time);
            let (client, call) = server.last_call;
            server.waiting.push_back(Command { time: server.reached, db, client, call, words });
            record_in_order(&mut servers, &mut recorder.borrow_mut());
            drop(self.pause.lock().await);
        }
        Ok(())
    }
}

/// Records the commands that no server can still report an earlier one than.
fn record_in_order(servers: &mut [Server], recorder: &mut Recorder) {
    let safe_until = servers.iter().filter(|server| !server.has_ended).map(|server| server.reached).min();
    loop {
        let is_full = servers.iter().any(|server| server.waiting.len() > MAX_WAITING);
        let queues = servers.iter_mut().map(|server| &mut server.waiting).filter(|queue| !queue.is_empty());
        let is_due = |command: &mut Command| is_full || safe_until.is_none_or(|until| command.time <= until);
        match queues.min_by_key(|queue| queue[0].time).and_then(|queue| queue.pop_front_if(is_due)) {
            Some(command) => recorder.record(&command),
            None => return,
        }
    }
}

fn refusal(config: &PipelineConfig, why: &str) -> String {
    let fix = if why.contains("NOPERM") || why.contains("permission") {
        format!(
            "as an administrator, run on each primary: ACL SETUSER {} +monitor +ping",
            config.redis.user()
        )
    } else {
        "this server has it turned off, so have the application use one that allows it".to_owned()
    };
    format!("`learn` watches the cache with MONITOR, which is refused ({why}); {fix}")
}

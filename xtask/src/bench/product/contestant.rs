//! One copy of the application under load, with a database, a Redis and perhaps a daemon of its own.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::{try_join_all, try_join3};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use tokio::runtime::Runtime;
use tokio::time::sleep_until;
use unstale_client::Cache;
use unstale_client::tracked::{SERVER_SQL, Server};
use xtask::daemon::Daemon;
use xtask::servers::Redis;

use super::application::{Application, Strategy, score};
use super::oracle::Oracle;
use super::workload::{self, Request, Write};
use crate::bench::Bench;

pub const READERS: usize = 16;
pub const WRITERS: usize = 4;
pub const WRITES_A_SECOND: u32 = 200;

pub struct Contestant<'a> {
    bench: &'a Bench,
    pub application: Application,
    readers: Vec<(Conn, Rng)>,
    writers: Vec<Conn>,
    monitor: Conn,
    oracle: RefCell<Oracle>,
    writes_begun: Cell<u32>,
    /// The length of its turns so far.
    age: Duration,
    daemon: Option<Daemon>,
    _redis: Redis,
}

/// What happened in the timed part of a turn.
pub struct Turn {
    pub seconds: f64,
    pub requests: f64,
    pub loads: f64,
    pub stale_reads: f64,
    pub writes: f64,
    /// MySQL's own count, which includes the daemon's lookups.
    pub selects: f64,
    pub mysql_cpu_seconds: f64,
}

impl<'a> Contestant<'a> {
    pub fn new(bench: &'a Bench, runtime: &Runtime, strategy: Strategy) -> Result<Self> {
        let (database, redis) = (format!("shop{}", strategy as u8), Redis::start(&[])?);
        workload::create(&mut bench.mysql.root()?, &database)?;
        let start = |config: String| {
            let mut daemon = Daemon::new(&bench.binary, &config, bench.mysql.url(), redis.url())?;
            daemon.run("adopt")?;
            daemon.start().map(|()| daemon)
        };
        let daemon = strategy.config(&database).map(start).transpose()?;
        runtime.block_on(async {
            let connect =
                || Conn::new(OptsBuilder::from_opts(bench.mysql.root_options()).db_name(Some(&database)));
            let mut monitor = connect().await?;
            let (identity, database) =
                monitor.query_first(SERVER_SQL).await?.context("the server has no identity")?;
            let application = Application {
                strategy,
                redis: redis::Client::open(redis.url())?.get_multiplexed_async_connection().await?,
                cache: Cache::new(&unstale_client::Redis::open(&redis.url())?),
                server: Server::new(identity, database),
                loads: Cell::default(),
            };
            let mut seeds = Rng::with_seed(1);
            let readers = try_join_all((0..READERS).map(|_| connect())).await?;
            Ok(Self {
                bench,
                application,
                readers: readers.into_iter().map(|connection| (connection, seeds.fork())).collect(),
                writers: try_join_all((0..WRITERS).map(|_| connect())).await?,
                monitor,
                oracle: Oracle::new().into(),
                writes_begun: Cell::default(),
                age: Duration::ZERO,
                daemon,
                _redis: redis,
            })
        })
    }

    /// Readers ask as fast as they are answered. Writers keep to a schedule, and make every write that is on it.
    pub async fn take_turn(&mut self, lead_in: Duration, timed: Duration) -> Result<Turn> {
        let Self { bench, application, oracle, writes_begun, age, monitor, .. } = self;
        let (application, oracle, writes_begun) = (&*application, &*oracle, &*writes_begun);
        let (started, length, first_write, age_before) =
            (Instant::now(), lead_in + timed, writes_begun.get(), *age);
        let [requests, stale_reads, writes] = &[const { Cell::new(0_u64) }; 3];

        let reading = self.readers.iter_mut().map(async |(mysql, rng)| {
            while started.elapsed() < length {
                let (request, began) = (Request::draw(rng), Instant::now());
                let answer = application.read(mysql, request, age_before + (began - started)).await?;
                let is_stale = oracle.borrow().is_stale(request, began, score(&answer)?);
                requests.set(requests.get() + 1);
                stale_reads.set(stale_reads.get() + u64::from(is_stale));
                // A hit in the process's memory does not wait, and would starve the writers.
                tokio::task::coop::consume_budget().await;
            }
            anyhow::Ok(())
        });
        let writing = self.writers.iter_mut().map(async |mysql| {
            loop {
                let number = writes_begun.get();
                let due = Duration::from_secs(1) * (number - first_write) / WRITES_A_SECOND;
                if due >= length {
                    return anyhow::Ok(());
                }
                writes_begun.set(number + 1);
                sleep_until((started + due).into()).await;
                let write = Write::nth(number);
                mysql.query_iter(write.sql()).await?.drop_result().await?;
                oracle.borrow_mut().commit(write, Instant::now());
                application.invalidate(write).await?;
                writes.set(writes.get() + 1);
            }
        });
        let mut totals_at = async |time: Duration| {
            sleep_until((started + time).into()).await;
            let status: Option<(String, f64)> =
                monitor.query_first("SHOW GLOBAL STATUS LIKE 'Com_select'").await?;
            let [requests, loads, stale_reads, writes] =
                [requests, &application.loads, stale_reads, writes].map(|count| count.get() as f64);
            let (selects, cpu) =
                (status.context("MySQL counts no SELECTs")?.1, bench.mysql.process().cpu_seconds()?);
            anyhow::Ok([started.elapsed().as_secs_f64(), requests, loads, stale_reads, writes, selects, cpu])
        };
        let watching = async { anyhow::Ok((totals_at(lead_in).await?, totals_at(length).await?)) };
        let (.., (before, after)) = try_join3(try_join_all(reading), try_join_all(writing), watching).await?;
        *age += length;
        let [seconds, requests, loads, stale_reads, writes, selects, mysql_cpu_seconds] =
            std::array::from_fn(|place| after[place] - before[place]);
        Ok(Turn { seconds, requests, loads, stale_reads, writes, selects, mysql_cpu_seconds })
    }

    /// Counts the entries that the application would still serve, though MySQL's answer differs. It also checks
    /// the oracle's model against MySQL.
    pub async fn entries_left_stale(&mut self) -> Result<usize> {
        if let Some(daemon) = &self.daemon {
            daemon.run("sync")?;
        }
        let (application, oracle, mut stale) = (&self.application, self.oracle.get_mut(), 0);
        for request in oracle.written() {
            let served = application.read(&mut self.monitor, request, self.age).await?;
            let right = application.load(&mut self.monitor, request).await?;
            ensure!(score(&right)? == oracle.score(request), "the oracle is wrong about {request:?}");
            stale += usize::from(served != right);
        }
        Ok(stale)
    }
}

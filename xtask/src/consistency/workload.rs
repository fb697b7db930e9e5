//! Writers walk through a table, changing each row once, and readers work just around them, so that no later
//! write hides a lost delete. A thread that meets a fault gives up that one step.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{ScopedJoinHandle, scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use redis::Cmd;

use super::Servers;
use crate::bloom::{Asker, Probed, probe};
use crate::cache::Cache;
use crate::servers::Sql;
use crate::{mark, wait_for};

const ROWS: u64 = 30_000;
const WRITERS: usize = 2;
const PAUSE: Duration = Duration::from_millis(6);
/// For each reader, the time between loading a row and caching it.
const STALLS_MS: [u64; 8] = [0, 0, 100, 200, 300, 300, 400, 500];
/// The promise covers readers that fill a key within the delay. One whose write is held up for
/// longer, by a starved machine or a frozen Redis, has it dropped.
const FILL_LIMIT: Duration = Duration::from_millis(1500);
const SET_IN_TIME: &str = "local t = redis.call('TIME') if t[1] * 1e3 + t[2] / 1e3 < tonumber(ARGV[2]) then redis.call('SET', KEYS[1], ARGV[1]) end";
const NOT_FOUND: &str = "not found";

/// What one run of a [`Workload`] did and found.
#[derive(Default)]
pub struct Counts {
    pub writes: u64,
    pub reads: u64,
    pub checked: usize,
    pub stale: usize,
    /// From a commit until a reader could tell that its key was gone.
    pub longest_staleness: Duration,
    pub filter: Option<Probed>,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} writes, {} reads, {} cached keys checked, {} stale",
            self.writes, self.reads, self.checked, self.stale
        )?;
        let Some(filter) = &self.filter else { return Ok(()) };
        write!(
            f,
            "; {} inserts raced by questions, {} false absent; stale for {:.1?} at the longest",
            filter.inserted, filter.false_absents, self.longest_staleness
        )
    }
}

/// Concurrent writers and cache-aside readers on one table.
///
/// [`Self::new`] fills the table, and [`Self::run`] applies the load and then counts stale keys.
pub struct Workload<'a> {
    servers: &'a Servers,
    /// The prefix of the marks of these servers.
    prefix: &'a str,
    name: &'static str,
    table: String,
    /// Whether the daemon's guarantees are meant to hold for this table, which is not so for a control.
    is_guarded: bool,
    /// The id of the first row.
    first: u64,
    /// The next row to be written.
    cursor: AtomicU64,
    stop: AtomicBool,
}

impl<'a> Workload<'a> {
    /// Replaces the rows of earlier runs with rows that have new ids.
    pub fn new(servers: &'a Servers, name: &'static str) -> Result<Self> {
        Self::under("unstale", servers, name)
    }

    /// The same for one of several sources, whose marks have this prefix.
    pub fn under(prefix: &'a str, servers: &'a Servers, name: &'static str) -> Result<Self> {
        let table = format!("consistency.{name}");
        let mut sql = Sql::connect(servers.mysql.clone())?;
        let first: u64 = sql.value(&format!("SELECT COALESCE(MAX(id), 0) + 1000 FROM {table}"))?;
        let rows = Vec::from_iter((first..first + ROWS).map(|id| format!("({id})")));
        sql.run(&format!("DELETE FROM {table}; INSERT INTO {table} (id) VALUES {}", rows.join(",")))?;
        let workload = Self {
            servers,
            prefix,
            name,
            table,
            is_guarded: name == "guarded",
            first,
            cursor: first.into(),
            stop: false.into(),
        };
        workload.wait_for_all_deletes()?;
        Ok(workload)
    }

    /// Keeps the load up while `meanwhile` runs.
    pub fn run(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<Counts> {
        fn join<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
            thread.join().expect("the thread does not panic")
        }
        let mut counts = scope(|scope| {
            let writers =
                Vec::from_iter((0..WRITERS).map(|_| scope.spawn(|| self.repeat(|sql, _| self.write(sql)))));
            let readers = STALLS_MS.map(|stall| {
                scope.spawn(move || {
                    self.repeat(|sql, cache| self.read(sql, cache, Duration::from_millis(stall)))
                })
            });
            let prober = self.is_guarded.then(|| {
                scope.spawn(|| {
                    Ok(probe(|| self.sql(), &self.table, &self.asker()?, self.first + ROWS, &self.stop))
                })
            });
            let canary = self.is_guarded.then(|| scope.spawn(|| self.time_deletes()));
            let result = meanwhile();
            self.stop.store(true, Relaxed);
            let writes = writers.into_iter().map(join).sum::<Result<_>>()?;
            let reads = readers.into_iter().map(join).sum::<Result<_>>()?;
            let filter = prober.map(join).transpose()?;
            let longest_staleness = canary.map(join).transpose()?.unwrap_or_default();
            result.and(Ok(Counts { writes, reads, filter, longest_staleness, ..Counts::default() }))
        })?;
        self.wait_for_all_deletes()?;
        self.compare(&mut counts)?;
        Ok(counts)
    }

    fn sql(&self) -> Result<Sql> {
        Sql::connect(self.servers.mysql.clone())
    }

    fn asker(&self) -> Result<Asker> {
        Asker::new(&self.servers.redis_urls, self.name)
    }

    /// Of the guarded table's rows, two in three have a key that only the key index finds.
    fn key(&self, id: u64) -> String {
        match id % 3 {
            1 if self.is_guarded => format!("{}-page:{id}:1", self.name),
            2 if self.is_guarded => format!("{}-name:Row{id}", self.name),
            _ => format!("{}:{id}", self.name),
        }
    }

    /// Takes steps until told to stop, and returns how many worked.
    fn repeat(&self, mut step: impl FnMut(&mut Sql, &Cache) -> Result<()>) -> Result<u64> {
        let cache = Cache::new(&self.servers.redis_urls)?;
        let mut connection = None;
        let mut steps = 0;
        while !self.stop.load(Relaxed) {
            // A connection is dropped after a failure, and opened again for the next step.
            connection = connection
                .or_else(|| self.sql().ok())
                .and_then(|mut sql| step(&mut sql, &cache).is_ok().then_some(sql));
            steps += u64::from(connection.is_some());
            sleep(if connection.is_some() { PAUSE } else { PAUSE * 20 });
        }
        Ok(steps)
    }

    fn write(&self, sql: &mut Sql) -> Result<()> {
        let id = self.first + (self.cursor.fetch_add(1, Relaxed) - self.first) % (ROWS - 1);
        let change = if id.is_multiple_of(10) {
            format!("DELETE FROM {}", self.table)
        } else {
            format!("UPDATE {} SET v = v + 1", self.table)
        };
        sql.run(&format!("{change} WHERE id = {id}"))
    }

    fn read(&self, sql: &mut Sql, cache: &Cache, stall: Duration) -> Result<()> {
        let cursor = self.cursor.load(Relaxed);
        let behind = if fastrand::bool() { self.first } else { cursor } - 600;
        self.read_through(
            sql,
            cache,
            fastrand::u64(if stall.is_zero() { behind..cursor + 200 } else { cursor..cursor + 40 }),
            stall,
        )
    }

    /// Reads a row as a cache-aside application does, stalling between the load and the write to Redis.
    fn read_through(&self, sql: &mut Sql, cache: &Cache, id: u64, stall: Duration) -> Result<()> {
        if cache.one::<Option<String>>(Cmd::get(self.key(id)))?.is_none() {
            let deadline = (SystemTime::UNIX_EPOCH.elapsed()? + FILL_LIMIT).as_millis() as u64;
            let value = sql.rows::<String>(&format!("SELECT v FROM {} WHERE id = {id}", self.table))?.pop();
            sleep(stall);
            cache.one::<()>(
                redis::cmd("EVAL")
                    .arg(SET_IN_TIME)
                    .arg(1)
                    .arg(self.key(id))
                    .arg(value.as_deref().unwrap_or(NOT_FOUND))
                    .arg(deadline)
                    .take(),
            )?;
        }
        Ok(())
    }

    /// Repeatedly caches a row of its own, changes it, and waits for its key to go. Returns the longest wait.
    fn time_deletes(&self) -> Result<Duration> {
        let (id, mut longest) = (self.first + ROWS - 1, Duration::ZERO);
        self.repeat(|sql, cache| {
            self.read_through(sql, cache, id, Duration::ZERO)?;
            sql.run(&format!("UPDATE {} SET v = v + 1 WHERE id = {id}", self.table))?;
            let committed = Instant::now();
            let result = wait_for("the key to go", || {
                Ok(cache.one(Cmd::exists(self.key(id))).is_ok_and(|exists: bool| !exists))
            });
            longest = longest.max(committed.elapsed());
            sleep(PAUSE * 10);
            result
        })?;
        Ok(longest)
    }

    fn wait_for_all_deletes(&self) -> Result<()> {
        let (mut sql, cache) = (self.sql()?, Cache::new(&self.servers.redis_urls)?);
        wait_for("the daemon to finish its deletes", || {
            Ok(mark::all_are_done_under(self.prefix, &cache, &mut sql).unwrap_or(false))
        })
    }

    fn compare(&self, counts: &mut Counts) -> Result<()> {
        let rows: HashMap<u64, String> =
            self.sql()?.rows(&format!("SELECT id, v FROM {}", self.table))?.into_iter().collect();
        let ids = self.first - 600..self.cursor.load(Relaxed) + 200;
        let cached: Vec<Option<String>> =
            Cache::new(&self.servers.redis_urls)?.all(ids.clone().map(|id| Cmd::get(self.key(id))))?;
        for (id, cached) in ids.zip(cached).filter_map(|(id, cached)| Some((id, cached?))) {
            counts.checked += 1;
            counts.stale += usize::from(cached != rows.get(&id).map_or(NOT_FOUND, String::as_str));
        }
        if let Some(filter) = &mut counts.filter {
            let asker = self.asker()?;
            wait_for("the filter to answer", || Ok(asker.is_serving()))?;
            filter.false_absents += asker.absent(rows.keys());
        }
        Ok(())
    }
}

//! How the application reads and writes under each strategy.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use unstale_client::Cache;
use unstale_client::cache::Error;
use unstale_client::tracked::{Parameter, Server};

use super::workload::{Query, Request, Write};

pub const TTL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    MysqlAlone,
    Ttl,
    Tables,
    QueryRules,
    TrackedReads,
}

impl Strategy {
    pub const ALL: [Self; 5] =
        [Self::MysqlAlone, Self::Ttl, Self::Tables, Self::QueryRules, Self::TrackedReads];

    pub fn name(self) -> String {
        match self {
            Self::MysqlAlone => "MySQL alone".into(),
            Self::Ttl => format!("a TTL of {TTL:?}"),
            Self::Tables => "table-level invalidation".into(),
            Self::QueryRules => "unstale, query rules".into(),
            Self::TrackedReads => "unstale, tracked reads".into(),
        }
    }

    /// The daemon's config, if the strategy has a daemon. All other settings are the defaults.
    pub fn config(self, database: &str) -> Option<String> {
        let rule = |query: Query| {
            let (sql, key) = (query.definition().sql, query.definition().key);
            format!("[[rule]]\ndatabase = {database:?}\nquery = {sql:?}\nkeys = [{key:?}]\n")
        };
        match self {
            Self::QueryRules => Some(Query::ALL.map(rule).concat()),
            Self::TrackedReads => Some(format!("[readers]\ndatabases = [{database:?}]\n")),
            _ => None,
        }
    }
}

/// The part of an application that all its readers and writers share.
pub struct Application {
    pub strategy: Strategy,
    pub redis: MultiplexedConnection,
    pub cache: Cache,
    pub server: Server,
    /// The requests that have gone to MySQL.
    pub loads: Cell<u64>,
}

impl Application {
    /// `age` is how long the application has run. TTLs count by it, so that none ends in another's turn.
    pub async fn read(&self, mysql: &mut Conn, request: Request, age: Duration) -> Result<Vec<u8>> {
        let (mut redis, key) = (self.redis.clone(), request.key());
        match self.strategy {
            Strategy::MysqlAlone => self.load(mysql, request).await,
            Strategy::Ttl => {
                let entry: Option<Vec<u8>> = redis.get(&key).await?;
                let fresh = entry.as_ref().and_then(|entry| entry.split_first_chunk());
                if let Some((_, answer)) =
                    fresh.filter(|(end, _)| age.as_secs_f64() < f64::from_le_bytes(**end))
                {
                    return Ok(answer.into());
                }
                self.fill(mysql, request, &(age + TTL).as_secs_f64().to_le_bytes()).await
            }
            // Each table has a generation. An entry starts with those that were read before it was loaded.
            Strategy::Tables => {
                let mget = redis::cmd("MGET").arg(request.query.definition().tables).arg(&key).take();
                let mut values: Vec<Option<Vec<u8>>> = mget.query_async(&mut redis).await?;
                let entry = values.pop().flatten().unwrap_or_default();
                let generations = Vec::from_iter(
                    values.into_iter().flat_map(|value| value.into_iter().flatten().chain([b':'])),
                );
                match entry.strip_prefix(&generations[..]) {
                    Some(answer) => Ok(answer.into()),
                    None => self.fill(mysql, request, &generations).await,
                }
            }
            Strategy::QueryRules => match redis.get(&key).await? {
                Some(answer) => Ok(answer),
                None => self.fill(mysql, request, &[]).await,
            },
            Strategy::TrackedReads => {
                let connection = &mut *mysql;
                let found = self.cache.get_tracked(key, |reads| async move {
                    let parameters = Vec::from_iter(request.parameters().into_iter().map(Parameter::from));
                    reads.select(&self.server, &request.sql(), &parameters).await;
                    self.load(connection, request).await.map(Some)
                });
                match found.await {
                    Ok(answer) => Ok(answer.context("every query has an answer")?.into()),
                    // The others have no cap on their loads either.
                    Err(Error::Overloaded) => self.load(mysql, request).await,
                    Err(Error::Load(error)) => Err(error),
                }
            }
        }
    }

    /// What the application does once a write has committed.
    pub async fn invalidate(&self, write: Write) -> Result<()> {
        if self.strategy == Strategy::Tables {
            let mut pipeline = redis::pipe();
            for table in write.tables() {
                pipeline.incr(table, 1);
            }
            pipeline.exec_async(&mut self.redis.clone()).await?;
        }
        Ok(())
    }

    async fn fill(&self, mysql: &mut Conn, request: Request, header: &[u8]) -> Result<Vec<u8>> {
        let answer = self.load(mysql, request).await?;
        self.redis.clone().set::<_, _, ()>(request.key(), [header, &answer].concat()).await?;
        Ok(answer)
    }

    /// Runs the query as a prepared statement. An answer is its score in eight bytes, and then its cells.
    pub async fn load(&self, mysql: &mut Conn, request: Request) -> Result<Vec<u8>> {
        self.loads.set(self.loads.get() + 1);
        let (mut score, mut cells) = (0, Vec::new());
        for row in mysql.exec::<Row, _, _>(request.sql(), request.parameters()).await? {
            for (from_end, cell) in row.unwrap().into_iter().rev().enumerate() {
                match &cell {
                    Value::Bytes(bytes) => cells.extend(bytes),
                    Value::Int(number) => cells.extend(number.to_le_bytes()),
                    other => cells.extend(other.as_sql(false).bytes()),
                }
                if from_end < request.query.definition().scored_columns {
                    score += mysql_async::from_value_opt::<u64>(cell)?;
                }
            }
        }
        Ok([&score.to_le_bytes()[..], &cells].concat())
    }
}

pub fn score(answer: &[u8]) -> Result<u64> {
    Ok(u64::from_le_bytes(*answer.first_chunk().context("an answer has no score")?))
}

//! Tracked reads, with the Rust library beside the daemon.

mod changes;
mod failures;
mod race;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{OptsBuilder, Pool, Row, Value};
use tokio::runtime::Runtime;
use unstale_client::Cache;
use unstale_client::cache::Options;
use unstale_client::tracked::{Parameter, Reads, SERVER_SQL, Server};
use xtask::PATIENCE;
use xtask::servers::{Deployment, Topology};

use crate::support::*;

const READERS: &str = "[readers]\ndatabases = [\"c\"]\n";

/// MySQL with the table `c.t (id, v)`, a daemon with `[readers]`, and an application process.
pub struct Stage {
    pub cache: Cache,
    pool: Pool,
    runtime: Runtime,
    pub server: Server,
    pub identity: String,
    pub sql: Sql,
    pub redis: xtask::cache::Cache,
    pub daemon: Daemon,
    pub mysql: Mysql,
    pub deployment: Deployment,
}

/// What a read gave, and whether it came from the cache.
#[derive(Debug, PartialEq)]
pub struct Got {
    rows: String,
    is_hit: bool,
}

fn options() -> Options {
    Options { redis_timeout: PATIENCE, fallback_wait: PATIENCE, ..Options::default() }
}

fn pool(mysql: &Mysql) -> Pool {
    Pool::new(OptsBuilder::from_opts(mysql.root_options()).db_name(Some("c")))
}

async fn rows(pool: &Pool, sql: &str, values: &[Value]) -> String {
    let rows: Vec<Row> = pool.get_conn().await.unwrap().exec(sql, values.to_vec()).await.expect(sql);
    format!(
        "{:?}",
        Vec::from_iter(
            rows.into_iter().map(|row| Vec::from_iter(row.unwrap().iter().map(|value| value.as_sql(true))))
        )
    )
}

/// Reports the query, and runs it.
async fn select(reads: &Reads, server: &Server, pool: &Pool, sql: &str, values: &[Value]) -> String {
    let parameter = |value: &Value| match value {
        Value::Int(number) => Parameter::from(*number),
        Value::Bytes(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| Parameter::bytes(bytes), Parameter::from)
        }
        _ => Parameter::other(),
    };
    reads.select(server, sql, &Vec::from_iter(values.iter().map(parameter))).await;
    rows(pool, sql, values).await
}

impl Stage {
    pub fn new(topology: Topology, rules: &str) -> Result<Self> {
        Self::on(Mysql::start(Flavor::available(), &[])?, topology, rules)
    }

    fn on(mysql: Mysql, topology: Topology, rules: &str) -> Result<Self> {
        let (mut sql, deployment, runtime) = (mysql.root()?, Deployment::start(topology)?, Runtime::new()?);
        sql.run("CREATE DATABASE c; USE c; CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0)")?;
        let (identity, database): (String, _) = sql.value(SERVER_SQL)?;
        let (binary, urls) = (Path::new(env!("CARGO_BIN_EXE_unstale")), deployment.urls());
        let mut daemon = Daemon::new(binary, &format!("{rules}{READERS}"), mysql.url(), urls.clone())?;
        daemon.start()?;
        let redis = xtask::cache::deployment(&urls)?;
        let stage = Self {
            cache: runtime.block_on(async { Cache::with_options(&redis, options()) }),
            pool: pool(&mysql),
            server: Server::new(identity.clone(), database),
            redis: xtask::cache::Cache::new(&urls)?,
            runtime,
            identity,
            sql,
            daemon,
            mysql,
            deployment,
        };
        stage.register("SELECT 1", &[])?;
        Ok(stage)
    }

    /// That of another application process.
    fn cache_with(&self, url: &str, options: Options) -> Result<Cache> {
        let redis = unstale_client::Redis::open(url)?;
        Ok(self.runtime.block_on(async { Cache::with_options(&redis, options) }))
    }

    /// Inserts or updates a row of `t`.
    pub fn change(&mut self, id: u32) -> Result<()> {
        self.sql.run(&format!("INSERT INTO t (id) VALUES ({id}) ON DUPLICATE KEY UPDATE v = v + 1"))
    }

    fn get_from(&self, cache: &Cache, key: &str, sql: &str, values: &[Value]) -> Got {
        let mut is_hit = true;
        let load = |reads| {
            is_hit = false;
            async move { Ok::<_, Infallible>(Some(select(&reads, &self.server, &self.pool, sql, values).await)) }
        };
        let found = self.runtime.block_on(cache.get_tracked(key, load)).unwrap().unwrap();
        Got { rows: String::from_utf8_lossy(&found).into_owned(), is_hit }
    }

    /// A handle whose reads show all commits so far.
    fn synced(&self) -> Result<Cache> {
        Ok(self.runtime.block_on(self.cache.sync(PATIENCE))?)
    }

    /// Reads after all commits so far, checks the result against MySQL, and returns whether it was a hit.
    #[track_caller]
    fn check(&self, key: &str, sql: &str, values: &[Value]) -> bool {
        let got = self.get_from(&self.synced().unwrap(), key, sql, values);
        assert_eq!(got.rows, self.runtime.block_on(rows(&self.pool, sql, values)), "{sql} with {values:?}");
        got.is_hit
    }

    /// Reads until the key is cached.
    pub fn fill(&self, key: &str, sql: &str, values: &[Value]) -> Result<()> {
        wait_for(&format!("{sql} to be cached"), || Ok(self.check(key, sql, values)))
            .map_err(|error| error.context(format!("{:?}\n{}", self.cache.uncached(), self.daemon.log())))
    }

    /// Waits until the daemon has answered about the query.
    pub fn register(&self, sql: &str, values: &[Value]) -> Result<()> {
        self.fill(&format!("registered:{}", fastrand::u64(..)), sql, values)
    }

    /// The keys that match, on all primaries.
    pub fn keys(&self, pattern: &str) -> Result<Vec<Vec<u8>>> {
        let nodes = self.deployment.primaries().into_iter().map(|node| &self.deployment.nodes[node]);
        Ok(nodes.map(|node| node.ask(&format!("KEYS {pattern}"))).collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    pub fn wait_until_distrusted(&self) -> Result<()> {
        let before = self.cache.uncached().remove("lagging");
        wait_for("entries to be distrusted", || {
            self.get_from(&self.cache, "constant", "SELECT 1", &[]);
            Ok(self.cache.uncached().remove("lagging") > before)
        })?;
        // Others may have asked a moment later, and have rounded their time.
        std::thread::sleep(Duration::from_millis(20));
        Ok(())
    }
}

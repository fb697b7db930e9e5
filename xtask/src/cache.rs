//! A blocking client for any kind of Redis deployment.

use anyhow::Result;
use redis::{Cmd, FromRedisValue};
use tokio::runtime::Runtime;
use unstale_client::Redis;
use unstale_client::deployment::Options;

/// A blocking client for database 0 of any kind of Redis deployment.
pub struct Cache {
    pub redis: Redis,
    pub runtime: Runtime,
}

/// The library's asynchronous client for these URLs, which are separated by spaces.
pub fn deployment(urls: &str) -> Result<Redis> {
    let seeds =
        urls.split(' ').map(redis::IntoConnectionInfo::into_connection_info).collect::<Result<_, _>>()?;
    Ok(Redis::new(Options { seeds, sentinel_master: None, sentinel_password: None }))
}

impl Cache {
    pub fn new(urls: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { redis: deployment(urls)?, runtime })
    }

    /// Runs the commands, and returns a reply for each.
    pub fn all<T: FromRedisValue>(&self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<T>> {
        let replies = self.runtime.block_on(async {
            // Lets background tasks notice dead connections and renew them.
            tokio::task::yield_now().await;
            self.redis.route(0, commands.into_iter().collect()).await
        })?;
        replies.into_iter().map(|reply| Ok(redis::from_redis_value(reply?)?)).collect()
    }

    /// Runs one command.
    pub fn one<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        Ok(self.all([command])?.remove(0))
    }

    /// Caches a placeholder value under each key.
    pub fn put(&self, keys: &[String]) -> Result<()> {
        self.all::<()>(keys.iter().map(|key| Cmd::set(key, "cached"))).map(drop)
    }

    /// Those of the keys that exist.
    pub fn cached(&self, keys: &[String]) -> Result<Vec<String>> {
        let found: Vec<bool> = self.all(keys.iter().map(Cmd::exists))?;
        Ok(keys.iter().zip(found).filter(|(_, found)| *found).map(|(key, _)| key.clone()).collect())
    }

    /// The key of each primary's mark.
    pub fn marks(&self) -> Result<Vec<String>> {
        self.marks_under("unstale")
    }

    /// The same for the marks with this prefix, such as one source's.
    pub fn marks_under(&self, prefix: &str) -> Result<Vec<String>> {
        let map = self.runtime.block_on(self.redis.refresh())?;
        Ok(map.nodes.iter().map(|node| unstale_client::mark::key(prefix, node)).collect())
    }
}

//! Reads and writes the keys that have a `value` query.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, RedisResult};
use unstale_client::cache::jittered;
use unstale_client::deployment::{Map, Node, script};

use super::{Cache, Error};

/// A moment by each primary's own clock. Redis refuses a write that comes later, so a process that
/// was frozen after its load can do no harm.
pub struct Deadline {
    map: Arc<Map>,
    milliseconds: Vec<u64>,
}

pub struct Write<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// What the key must still hold, if that matters.
    pub expected: Option<Option<&'a [u8]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Yes,
    Late,
    Changed,
    Refused(String),
}

impl Cache {
    /// For a node that is away, it has passed already.
    pub async fn deadline(&self, after: Duration) -> Result<Deadline, Error> {
        let map = self.redis.map().await?;
        let of_node = async |node: &Node| {
            let mut link = self.redis.link(&node.address, self.db).await?;
            let (seconds, micros) = self.redis.ask(&mut link, redis::cmd("TIME")).await?;
            RedisResult::Ok(
                (Duration::from_secs(seconds) + Duration::from_micros(micros) + after).as_millis(),
            )
        };
        let times = join_all(map.nodes.iter().map(of_node)).await;
        if let Some(Err(error)) = times.first().filter(|_| times.iter().all(Result::is_err)) {
            return Err(error.clone().into());
        }
        Ok(Deadline { milliseconds: times.into_iter().map(|time| time.unwrap_or(0) as u64).collect(), map })
    }

    pub async fn store(
        &self,
        writes: &[Write<'_>],
        ttl: Option<Duration>,
        by: &Deadline,
    ) -> Result<Vec<Stored>, Error> {
        self.loads.overtake(self.db, writes.iter().map(|write| write.key));
        let command = |write: &Write| {
            script(include_str!("store_value.lua"), &[write.key])
                .arg(by.milliseconds[by.map.owner_of(write.key)])
                .arg(write.value)
                .arg(ttl.map_or(0, |ttl| jittered(ttl).as_millis() as u64))
                .arg(write.expected.map(|old| old.map_or_else(Vec::new, |old| [b"=", old].concat())))
                .take()
        };
        let verdict = |reply: Result<String, String>| match reply.as_deref() {
            Ok("stored") => Stored::Yes,
            Ok("late") => Stored::Late,
            Ok(_) => Stored::Changed,
            Err(why) => Stored::Refused(why.clone()),
        };
        Ok(self.send_all(writes.iter().map(command)).await?.into_iter().map(verdict).collect())
    }

    /// What each key holds. One of another type counts as missing.
    pub async fn get_all<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let held = |reply: Result<_, String>| match reply {
            Err(why) if why.contains("WRONGTYPE") => Ok(None),
            other => other.map_err(Error::Refused),
        };
        self.send_all(keys.map(Cmd::get)).await?.into_iter().map(held).collect()
    }
}

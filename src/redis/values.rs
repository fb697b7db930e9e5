//! Reads and writes the keys that have a `value` query.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, RedisResult};
use unstale_client::cache::jittered;
use unstale_client::deployment::{Map, Node, script};

use super::{Cache, Error};

/// Redis answers nobody else while a script runs.
const WRITES_PER_COMMAND: usize = 100;

/// A moment by each primary's own clock. Redis refuses a write that comes later, so a process that
/// was frozen after its load can do no harm.
pub struct Deadline {
    map: Arc<Map>,
    milliseconds: Vec<u64>,
}

/// A value to store in a key.
pub struct Write<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// What the key must still hold, if that matters.
    pub expected: Option<Option<&'a [u8]>>,
}

/// Whether a [`Write`] was stored, or why not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreResult {
    Yes,
    Late,
    Changed,
    Refused(String),
}

impl Cache {
    /// The moment `after` from now. For a node that is unavailable, it has passed already.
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
    ) -> Result<Vec<StoreResult>, Error> {
        self.loads.overtake(self.db, writes.iter().map(|write| write.key));
        let command = |writes: &[Write]| {
            let keys = Vec::from_iter(writes.iter().map(|write| write.key));
            let mut command = script(include_str!("store_values.lua"), &keys);
            command.arg(by.milliseconds[by.map.owner_of(keys[0])]);
            for write in writes {
                let expected = write.expected.map(|old| old.map_or(b"-".into(), |old| [b"=", old].concat()));
                command.arg(write.value).arg(ttl.map_or(0, |ttl| jittered(ttl).as_millis() as u64));
                command.arg(expected.unwrap_or_default());
            }
            command
        };
        let verdict = |letter| match letter {
            b's' => StoreResult::Yes,
            b'l' => StoreResult::Late,
            _ => StoreResult::Changed,
        };
        // A Cluster's keys are in different slots.
        let batches = writes.chunks(if by.map.is_cluster() { 1 } else { WRITES_PER_COMMAND });
        let mut stored = Vec::new();
        for (batch, reply) in batches.clone().zip(self.send_all::<String>(batches.map(command)).await?) {
            match reply {
                Ok(letters) => stored.extend(letters.bytes().map(verdict)),
                // One key fails its whole command. The others are not sent again, as a delete may have
                // overtaken them by now.
                Err(why) => stored.extend(batch.iter().map(|_| StoreResult::Refused(why.clone()))),
            }
        }
        Ok(stored)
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

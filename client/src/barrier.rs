//! Waiting for the daemon to catch up with MySQL.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, ParsingError, RedisResult, Value};

use crate::deployment::{Link, Node};
use crate::polls::Polls;
use crate::sources::{self, List};
use crate::{Redis, mark};

/// How often a long wait looks whether the list of sources has changed.
const LIST_POLL: Duration = Duration::from_millis(250);
/// After this many polls without a barrier, check that the server is still a primary.
const POLLS_PER_CHECK: u32 = 100;

/// Returns once all that was committed before the call has had its first delete or sweep, in
/// every source of the daemon.
///
/// It waits for as long as that takes, also for a leader to appear: give it a time-out.
pub async fn wait_for_deletes(redis: &Redis, name: &str) -> RedisResult<()> {
    wait_for_deletes_in(redis, redis.home_db(), name).await
}

/// Like [`wait_for_deletes`], for marks that are in database `db`.
pub(crate) async fn wait_for_deletes_in(redis: &Redis, db: u32, name: &str) -> RedisResult<()> {
    // It begins before the list is known, so that a single source takes no further round trip.
    let unlisted = wait_for_mark(redis, db, name).shared();
    tokio::select! {
        biased;
        Err(error) = unlisted.clone() => Err(error),
        result = wait_for_sources(redis, db, name, unlisted) => result,
    }
}

/// Waits for the sources on the list, or for `unlisted` if there is none. While a list exists, an instance with a
/// single `[mysql]` can't vouch for them all.
async fn wait_for_sources(
    redis: &Redis,
    db: u32,
    name: &str,
    unlisted: impl Future<Output = RedisResult<()>> + Clone,
) -> RedisResult<()> {
    let read = async || sources::read(redis, db, name, None).await.unwrap_or(List::Unsettled);
    loop {
        let list = read().await;
        let change = async {
            tokio::time::sleep(LIST_POLL).await;
            while read().await == list {
                tokio::time::sleep(LIST_POLL).await;
            }
        };
        let List::Settled(listed) = &list else {
            change.await;
            continue;
        };
        let all = try_join_all(listed.iter().map(|source| wait_for_mark(redis, db, source)));
        tokio::select! {
            result = unlisted.clone(), if listed.is_empty() => return result,
            result = all, if !listed.is_empty() => {
                result?;
                if read().await == list {
                    return Ok(());
                }
            }
            () = change => {}
        }
    }
}

async fn wait_for_mark(redis: &Redis, db: u32, name: &str) -> RedisResult<()> {
    let on_node = async |node: &Node| {
        let mut link = redis.link(&node.address, db).await?;
        let read = Reading::command(name, node, mark::BARRIER_DELETES, "");
        let first = redis.ask(&mut link, read.clone()).await?;
        wait(redis, node, &mut link, name, &read, first).await
    };
    try_join_all(redis.refresh().await?.nodes.iter().map(on_node)).await?;
    Ok(())
}

/// One read of a mark's barrier fields, and of one extra field. All are empty if there is no mark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub term: String,
    pub begun: u64,
    pub passed: u64,
    pub extra: Option<String>,
}

impl Reading {
    /// The command whose reply is a `Reading`. `passed` names the field of the barrier to wait for.
    pub fn command(name: &str, node: &Node, passed: &str, extra: &str) -> Cmd {
        redis::cmd("HMGET")
            .arg(mark::key(name, node))
            .arg(&[mark::TERM, mark::BARRIER_BEGUN, passed, extra])
            .take()
    }

    /// Whether a barrier has passed that began after `start` was read.
    pub fn has_passed_since(&self, start: &Self) -> bool {
        self.term == start.term && self.passed > start.begun
    }
}

impl FromRedisValue for Reading {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (term, begun, passed, extra): (Option<String>, Option<u64>, Option<u64>, _) =
            redis::from_redis_value(value)?;
        Ok(Self {
            term: term.unwrap_or_default(),
            begun: begun.unwrap_or(0),
            passed: passed.unwrap_or(0),
            extra,
        })
    }
}

/// Polls the mark until a barrier passes that began after the reading `start`. If the term changes, the wait
/// starts over from a new reading. Returns the reading from which it last started.
pub(crate) async fn wait(
    redis: &Redis,
    node: &Node,
    link: &mut Link,
    name: &str,
    read: &Cmd,
    mut start: Reading,
) -> RedisResult<Reading> {
    loop {
        // Asks for a barrier now. If this is refused, the next one comes within two seconds anyway.
        let _ = redis
            .ask::<()>(link, redis::cmd("PUBLISH").arg(mark::barrier_channel(name)).arg("").take())
            .await;
        let mut polls = Polls::begin();
        loop {
            polls.pause().await;
            let reading: Reading = redis.ask(link, read.clone()).await?;
            if reading.has_passed_since(&start) {
                return Ok(start);
            }
            // Barriers of different terms don't compare: a rollback of Redis can bring back an old term.
            if reading.term != start.term {
                start = reading;
                break;
            }
            if polls.pauses % POLLS_PER_CHECK == POLLS_PER_CHECK - 1
                && redis.refresh().await.is_ok_and(|map| !map.nodes.contains(node))
            {
                return Err((redis::ErrorKind::Io, "the primaries have changed").into());
            }
        }
    }
}

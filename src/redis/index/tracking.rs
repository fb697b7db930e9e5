//! Hears of every change to the keys with some prefixes, by `CLIENT TRACKING` on each primary.

use std::cell::RefCell;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use unstale_client::deployment::Address;

use crate::redis::{Cache, Error, probe_key};

/// A connection that takes longer than this to answer counts as lost.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// What a tracking connection reports.
pub enum Notification {
    /// These keys were written, deleted or expired, in some database.
    Keys(Vec<Vec<u8>>),
    Flushed,
    /// Later changes go unreported.
    Disconnected,
}

/// A tracking connection to each primary. Dropping it ends the tracking.
pub struct Tracking {
    connections: Vec<(Address, MultiplexedConnection)>,
    notifications: RefCell<UnboundedReceiver<Notification>>,
}

impl Tracking {
    /// The prefixes must not overlap. Fails with [`Error::Refused`] if a server works, but will not serve
    /// an index. `name` is the prefix of the daemon's own keys.
    pub async fn start(cache: &Cache, name: &str, prefixes: &[Vec<u8>]) -> Result<Self, Error> {
        let mut options = vec![&b"BCAST"[..]];
        options.extend(prefixes.iter().flat_map(|prefix| [b"PREFIX", &prefix[..]]));
        let (sender, notifications) = unbounded_channel();
        cache.redis.refresh().await?;
        let nodes = cache.nodes_with_keys().await?.into_iter();
        let connections =
            try_join_all(nodes.map(|address| connect(cache, address, &options, sender.clone()))).await?;
        let tracking = Self { connections, notifications: notifications.into() };
        tracking.catch_up().await?;
        cache.require::<bool>(redis::Cmd::exists(probe_key(name))).await?;
        Ok(tracking)
    }

    /// Whether each of these nodes is tracked.
    pub fn covers<'a>(&self, nodes: impl IntoIterator<Item = &'a Address>) -> bool {
        nodes.into_iter().all(|node| self.connections.iter().any(|(address, _)| address == node))
    }

    /// Returns once every change that Redis made before the call is waiting in [`Self::try_next`].
    pub async fn catch_up(&self) -> Result<(), Error> {
        // Redis sends notifications at the end of a turn of its event loop, after the replies of that turn.
        // The second reply is from a later turn.
        let ping_twice = async |mut connection: MultiplexedConnection| {
            redis::cmd("PING").exec_async(&mut connection).await?;
            redis::cmd("PING").exec_async(&mut connection).await
        };
        let all = try_join_all(self.connections.iter().map(|(_, connection)| ping_twice(connection.clone())));
        timeout(ANSWER_LIMIT, all).await??;
        Ok(())
    }

    pub fn try_next(&self) -> Option<Notification> {
        self.notifications.borrow_mut().try_recv().ok()
    }

    pub async fn next(&self) -> Notification {
        let next = poll_fn(|context| self.notifications.borrow_mut().poll_recv(context));
        next.await.unwrap_or(Notification::Disconnected)
    }
}

async fn connect(
    cache: &Cache,
    address: Address,
    options: &[&[u8]],
    sender: UnboundedSender<Notification>,
) -> Result<(Address, MultiplexedConnection), Error> {
    let on_push = move |push| notification_of(push).map_or(Ok(()), |notification| sender.send(notification));
    let answers = async || {
        let mut link = cache.redis.link(&address, cache.db).await?;
        Ok::<_, Error>(cache.redis.send(&mut link, redis::pipe().cmd("PING")).await?)
    };
    answers().await?;
    match cache.redis.tracking(&address, options, on_push).await {
        Ok(connection) => Ok((address, connection)),
        // A proxy may refuse by closing the connection, so the error alone does not tell.
        Err(error) => Err(answers().await.err().unwrap_or(Error::Refused(error.to_string()))),
    }
}

fn notification_of(push: PushInfo) -> Option<Notification> {
    match (push.kind, push.data.into_iter().next()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            let name = |key| if let Value::BulkString(key) = key { Some(key) } else { None };
            Some(Notification::Keys(keys.into_iter().filter_map(name).collect()))
        }
        (PushKind::Invalidate, _) => Some(Notification::Flushed),
        (PushKind::Disconnection, _) => Some(Notification::Disconnected),
        _ => None,
    }
}

impl Cache {
    /// For each key, whether it is there.
    pub async fn exist(&self, keys: &[Vec<u8>]) -> Result<Vec<Result<bool, String>>, Error> {
        self.send_all(keys.iter().map(redis::Cmd::exists)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::CacheSettings;

    /// Keeps Redis busy for some milliseconds.
    const BUSY: &str = "for i = 1, 2000000 do end";

    #[tokio::test]
    async fn a_write_in_the_same_turn_as_the_first_ping_is_heard_of_in_time() -> anyhow::Result<()> {
        let redis = xtask::servers::Redis::start(&[])?;
        let deployment = xtask::cache::deployment(&redis.url())?;
        let cache = Cache::new(CacheSettings { deployment, db: 0, except: Default::default() });
        let tracking = Tracking::start(&cache, "unstale", &[b"k:".to_vec()]).await?;
        let (mut blocker, mut writer) = (redis.connect()?, redis.connect()?);
        for round in 0..20 {
            blocker.send_packed_command(&redis::cmd("EVAL").arg(BUSY).arg(0).get_packed_command())?;
            writer.send_packed_command(&redis::Cmd::set(format!("k:{round}"), 1).get_packed_command())?;
            tracking.catch_up().await?;
            assert!(matches!(tracking.try_next(), Some(Notification::Keys(_))), "round {round}");
            blocker.recv_response()?;
            writer.recv_response()?;
        }
        Ok(())
    }
}

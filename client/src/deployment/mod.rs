//! One Redis deployment: a single server, a primary that Sentinels name, or a Cluster. The first
//! two are treated as a cluster with one node.

mod certified_name;
mod discover;
mod links;
mod map;
mod route;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, IntoConnectionInfo, Pipeline,
    ProtocolVersion, RedisResult, Value,
};
use tokio::time::Instant;

pub use self::links::{Link, is_passing};
use self::links::{Links, in_time};
pub use self::map::{Address, Map, Node, slot_of};
pub use self::route::script;
use crate::PasswordFile;

/// How long connecting, or any one call, may take. In a Cluster, a node that hangs must not keep
/// the others waiting for long.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const CLUSTER_TIME_LIMIT: Duration = Duration::from_secs(2);
/// However many calls fail, the map is asked for no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(50);

/// How to reach a deployment. Its kind is detected by asking the servers.
#[derive(Clone)]
pub struct Options {
    /// The server, some nodes of the Cluster, or the Sentinels. The first one's credentials, TLS
    /// and database hold for every server that has data.
    pub seeds: Vec<ConnectionInfo>,
    /// Needed if the Sentinels watch more than one primary, or if their password differs.
    pub sentinel_master: Option<String>,
    pub sentinel_password: Option<String>,
}

/// A client for a Redis deployment of any kind, which many tasks can share. It connects when it is first
/// used, and again after a failure.
///
/// [`Self::route`] sends commands to the owners of their keys. To address one server, take its address from
/// [`Self::map`], get a [`Self::link`] to it, and use [`Self::send`] or [`Self::ask`].
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    links: Links,
    map: Mutex<Option<Arc<Map>>>,
    /// Whether the map may be out of date.
    is_map_stale: AtomicBool,
    discovery: tokio::sync::Mutex<discover::Discovery>,
}

impl Redis {
    /// A client for the deployment at this URL. It does not connect yet.
    pub fn open(url: &str) -> RedisResult<Self> {
        Ok(Self::new(Options {
            seeds: vec![url.into_connection_info()?],
            sentinel_master: None,
            sentinel_password: None,
        }))
    }

    /// A client for the deployment that the options describe. It does not connect yet.
    ///
    /// # Panics
    /// If there is no seed.
    pub fn new(options: Options) -> Self {
        Self::with_password_file(options, None)
    }

    /// Each new connection takes its password from the file, if there is one.
    ///
    /// # Panics
    /// If there is no seed.
    pub fn with_password_file(options: Options, file: Option<Arc<PasswordFile>>) -> Self {
        assert!(!options.seeds.is_empty(), "a deployment needs an address");
        Self::with_links(Links::new(options, file, None))
    }

    /// A client with its own connections and time limit. Once a server has failed or timed out, calls to it
    /// fail at once until it answers again.
    pub(crate) fn failing_fast(&self, limit: Duration) -> Self {
        Self::with_links(self.0.links.with_time_limit(limit))
    }

    fn with_links(links: Links) -> Self {
        Self(Arc::new(Shared {
            links,
            map: Mutex::default(),
            is_map_stale: false.into(),
            discovery: Default::default(),
        }))
    }

    /// The database that the first seed names.
    pub fn home_db(&self) -> u32 {
        self.0.links.options().seeds[0].redis_settings().db() as u32
    }

    fn known_map(&self) -> Option<Arc<Map>> {
        self.0.map.lock().expect("no holder panics").clone()
    }

    /// The primaries as last seen. If they may have changed, they are also looked up in the background.
    pub async fn map(&self) -> RedisResult<Arc<Map>> {
        let Some(map) = self.known_map() else { return self.refresh().await };
        let is_due = |discovery: tokio::sync::MutexGuard<discover::Discovery>| {
            discovery.asked.is_none_or(|at| at.elapsed() > REFRESH_INTERVAL)
        };
        if self.0.is_map_stale.load(Ordering::Relaxed) && self.0.discovery.try_lock().is_ok_and(is_due) {
            self.0.is_map_stale.store(false, Ordering::Relaxed);
            tokio::spawn(self.clone().discover(Instant::now()));
        }
        Ok(map)
    }

    /// Looks up the primaries as they are now.
    pub async fn refresh(&self) -> RedisResult<Arc<Map>> {
        // It runs in a task, so that it gets past a seed that hangs even if the caller gives up.
        tokio::spawn(self.clone().discover(Instant::now())).await.map_err(std::io::Error::other)?
    }

    /// Finds the primaries, or reuses the result of a discovery that began after `wanted`.
    async fn discover(self, wanted: Instant) -> RedisResult<Arc<Map>> {
        let mut discovery = self.0.discovery.lock().await;
        if let Some(answer) = discovery.answer.clone().filter(|_| discovery.asked > Some(wanted)) {
            return answer;
        }
        discovery.asked = Some(Instant::now());
        let answer = discovery.find(&self.0.links, self.known_map().as_deref()).await.map(Arc::new);
        if let Ok(map) = &answer {
            *self.0.map.lock().expect("no holder panics") = Some(map.clone());
        }
        discovery.answer.insert(answer).clone()
    }

    /// Notes that the primaries may have changed, so that the next [`Self::map`] looks them up again.
    pub fn suspect(&self) {
        self.0.is_map_stale.store(true, Ordering::Relaxed);
    }

    /// A connection to one server. All that is sent over it reaches the same process, or fails.
    pub async fn link(&self, address: &Address, db: u32) -> RedisResult<Link> {
        self.0.links.get(address, db).await.inspect_err(|_| self.suspect())
    }

    /// Sends the commands to one server, and gives a reply or a refusal for each.
    pub async fn send(&self, link: &mut Link, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = self.0.links.send(link, pipeline).await.inspect_err(|_| self.suspect())?;
        if replies.iter().any(|reply| matches!(reply, Value::ServerError(error) if error.code() == "MOVED")) {
            self.suspect();
            if self.known_map().is_some_and(|map| !map.is_cluster()) {
                return Err((
                    redis::ErrorKind::InvalidClientConfig,
                    "this is a Cluster that does not show its slots; allow +cluster|slots",
                )
                    .into());
            }
        }
        Ok(replies)
    }

    /// Sends one command to one server.
    pub async fn ask<T: FromRedisValue>(&self, link: &mut Link, command: Cmd) -> RedisResult<T> {
        let reply = self.send(link, redis::pipe().add_command(command)).await?.pop().unwrap_or(Value::Nil);
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }

    /// Whether some primary answered when it was last called.
    pub fn has_live_node(&self) -> bool {
        self.known_map().is_some_and(|map| map.nodes.iter().any(|node| self.0.links.is_up(&node.address)))
    }

    /// A connection of its own, over which the server tells of changes to keys. `options` are those of
    /// `CLIENT TRACKING ON`. With none, it tells of the keys that the connection has read.
    pub async fn tracking(
        &self,
        address: &Address,
        options: &[&[u8]],
        on_push: impl AsyncPushSender,
    ) -> RedisResult<MultiplexedConnection> {
        let config = &AsyncConnectionConfig::new().set_push_sender(on_push);
        let open = |info: ConnectionInfo| async move {
            let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
            certified_name::connect(info.set_redis_settings(settings), address, config.clone()).await
        };
        let connect = async {
            let mut connection = self.0.links.log_in(address, self.home_db(), open).await?;
            redis::cmd("CLIENT").arg("TRACKING").arg("ON").arg(options).exec_async(&mut connection).await?;
            Ok(connection)
        };
        in_time(TIME_LIMIT, connect).await
    }

    /// A connection of its own, over which the server reports every command that it runs.
    pub async fn monitor(&self, address: &Address) -> RedisResult<redis::aio::Monitor> {
        let open = |info| async move {
            let client = certified_name::client(info, address).await?;
            // A `Monitor` takes a refusal for success, so a connection that reports one asks first.
            redis::cmd("MONITOR").exec_async(&mut client.get_multiplexed_async_connection().await?).await?;
            client.get_async_monitor().await
        };
        in_time(TIME_LIMIT, self.0.links.log_in(address, 0, open)).await
    }

    /// A connection of its own for a subscription. In a Cluster, every node hears every message.
    pub async fn subscriber(&self) -> RedisResult<redis::aio::PubSub> {
        let map = self.map().await?;
        let node = map.nodes.iter().find(|node| self.0.links.is_up(&node.address)).unwrap_or(&map.nodes[0]);
        match self.subscriber_at(&node.address).await {
            // The node may be certified only under a name that leads to another.
            Err(error) if map.is_cluster() && !error.is_timeout() => {
                self.subscriber_at(&Address::of(self.0.links.options().seeds[0].addr())).await
            }
            other => other,
        }
    }

    async fn subscriber_at(&self, address: &Address) -> RedisResult<redis::aio::PubSub> {
        let open =
            |info| async move { certified_name::client(info, address).await?.get_async_pubsub().await };
        in_time(TIME_LIMIT, self.0.links.log_in(address, 0, open)).await
    }
}

//! One Redis deployment: a single server, a primary that Sentinels name, or a Cluster. The first
//! two are a cluster of one.

mod discover;
mod links;
mod map;
mod route;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use links::{Link, is_passing};
use links::{Links, in_time};
pub use map::{Address, Map, Node, slot_of};
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, IntoConnectionInfo, Pipeline,
    ProtocolVersion, RedisResult, Value,
};
pub use route::script;
use tokio::time::Instant;

use crate::PasswordFile;

/// How long connecting, or any one call, may take. In a Cluster, a node that hangs must not keep
/// the others waiting for long.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const CLUSTER_TIME_LIMIT: Duration = Duration::from_secs(2);
/// However many calls fail, the map is asked for no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(50);

/// Where a deployment is. Which kind it is, is found out by asking.
#[derive(Clone)]
pub struct Options {
    /// The server, some nodes of the Cluster, or the Sentinels. The first one's credentials, TLS
    /// and database hold for every server that has data.
    pub seeds: Vec<ConnectionInfo>,
    /// Needed if the Sentinels watch more than one primary, or if their password differs.
    pub sentinel_master: Option<String>,
    pub sentinel_password: Option<String>,
}

/// A handle that many tasks can share. It connects when it is used, and again after a failure.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    links: Links,
    map: Mutex<Option<Arc<Map>>>,
    is_suspect: AtomicBool,
    discovery: tokio::sync::Mutex<discover::Discovery>,
}

impl Redis {
    pub fn open(url: &str) -> RedisResult<Self> {
        Ok(Self::new(Options {
            seeds: vec![url.into_connection_info()?],
            sentinel_master: None,
            sentinel_password: None,
        }))
    }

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
        Self::over(Links::new(options, file, None))
    }

    /// A handle with connections of its own, on which a server that has failed or run past the limit
    /// fails calls at once, until it answers again.
    pub(crate) fn impatient(&self, limit: Duration) -> Self {
        Self::over(self.0.links.with_patience(limit))
    }

    fn over(links: Links) -> Self {
        Self(Arc::new(Shared {
            links,
            map: Mutex::default(),
            is_suspect: false.into(),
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

    /// The primaries as last seen. If there is reason to doubt that, they are looked for meanwhile.
    pub async fn map(&self) -> RedisResult<Arc<Map>> {
        let Some(map) = self.known_map() else { return self.refresh().await };
        let is_due = |discovery: tokio::sync::MutexGuard<discover::Discovery>| {
            discovery.asked.is_none_or(|at| at.elapsed() > REFRESH_INTERVAL)
        };
        if self.0.is_suspect.load(Ordering::Relaxed) && self.0.discovery.try_lock().is_ok_and(is_due) {
            self.0.is_suspect.store(false, Ordering::Relaxed);
            tokio::spawn(self.clone().discover(Instant::now()));
        }
        Ok(map)
    }

    /// The primaries as they are now.
    pub async fn refresh(&self) -> RedisResult<Arc<Map>> {
        // In a task, so that a caller who gives up does not keep it from getting past a seed that hangs.
        tokio::spawn(self.clone().discover(Instant::now())).await.map_err(std::io::Error::other)?
    }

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

    /// Has the next call look for the primaries again.
    pub fn suspect(&self) {
        self.0.is_suspect.store(true, Ordering::Relaxed);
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

    /// A connection of its own, over which the server tells of changes to the keys that it has read.
    pub(crate) async fn tracking(
        &self,
        address: &Address,
        hear: impl AsyncPushSender,
    ) -> RedisResult<MultiplexedConnection> {
        let config = &AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(hear);
        let open = |info: ConnectionInfo| async move {
            let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
            let client = redis::Client::open(info.set_redis_settings(settings))?;
            client.get_multiplexed_async_connection_with_config(config).await
        };
        let connect = async {
            let mut connection = self.0.links.log_in(address, self.home_db(), open).await?;
            redis::cmd("CLIENT").arg("TRACKING").arg("ON").exec_async(&mut connection).await?;
            Ok(connection)
        };
        in_time(TIME_LIMIT, connect).await
    }

    /// A connection of its own for a subscription. In a Cluster, every node hears every message.
    pub async fn subscriber(&self) -> RedisResult<redis::aio::PubSub> {
        let map = self.map().await?;
        let node = map.nodes.iter().find(|node| self.0.links.is_up(&node.address)).unwrap_or(&map.nodes[0]);
        let open = |info| async move { redis::Client::open(info)?.get_async_pubsub().await };
        in_time(TIME_LIMIT, self.0.links.log_in(&node.address, 0, open)).await
    }
}

//! The connections to each server.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ErrorKind, Pipeline, RedisConnectionInfo,
    RedisError, RedisResult, Value,
};

use super::{Address, CLUSTER_TIME_LIMIT, Options, TIME_LIMIT, certified_name};
use crate::PasswordFile;

const PROBE_PAUSE: Duration = Duration::from_millis(100);

/// Whether an error code reports a temporary state of the server, and not a fault of the command.
pub fn is_passing(code: &str) -> bool {
    ["LOADING", "BUSY", "READONLY", "MASTERDOWN", "MISCONF", "NOREPLICAS", "CLUSTERDOWN", "NOAUTH"]
        .contains(&code)
}

/// A connection to one database of one Redis server.
#[derive(Clone)]
pub struct Link {
    pub address: Address,
    /// Random, and new after every failure of a connection to this address.
    pub generation: u64,
    connection: MultiplexedConnection,
}

/// One server's connections. They are all dropped when one fails, so that all lead to the same process.
struct Server {
    generation: u64,
    by_db: HashMap<u32, MultiplexedConnection>,
    /// Why it last failed, until it answers again.
    failure: Option<RedisError>,
    /// Whether a reconnection is being tried in the background.
    is_probed: bool,
    connecting: Arc<tokio::sync::Mutex<()>>,
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// The pool of connections to a deployment's servers, with a circuit breaker for each server.
#[derive(Clone)]
pub(super) struct Links(Arc<Shared>);

struct Shared {
    options: Options,
    /// Overrides the password in the options.
    password_file: Option<Arc<PasswordFile>>,
    /// A reader's own time limit. It also makes calls fail fast, as a reader can fall back on the database.
    reader_time_limit: Option<Duration>,
    is_cluster: AtomicBool,
    servers: Mutex<HashMap<Address, Server>>,
}

pub(super) async fn in_time<T>(
    limit: Duration,
    call: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, "no answer in time").into())
    })
}

impl Links {
    pub fn new(
        options: Options,
        password_file: Option<Arc<PasswordFile>>,
        reader_time_limit: Option<Duration>,
    ) -> Self {
        let (is_cluster, servers) = Default::default();
        Self(Arc::new(Shared { options, password_file, reader_time_limit, is_cluster, servers }))
    }

    /// The same servers, over connections of their own with this time limit.
    pub fn with_time_limit(&self, limit: Duration) -> Self {
        Self::new(self.0.options.clone(), self.0.password_file.clone(), Some(limit))
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    pub fn set_cluster(&self) {
        self.0.is_cluster.store(true, Ordering::Relaxed);
    }

    fn is_cluster(&self) -> bool {
        self.0.is_cluster.load(Ordering::Relaxed)
    }

    pub fn time_limit(&self) -> Duration {
        self.0.reader_time_limit.unwrap_or(if self.is_cluster() { CLUSTER_TIME_LIMIT } else { TIME_LIMIT })
    }

    /// Limits the call's time. Where there are several servers, a failure says which it was.
    async fn call_server<T>(
        &self,
        address: &Address,
        call: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let is_named = Address::of(self.options().seeds[0].addr()) == *address;
        in_time(self.time_limit(), call).await.map_err(|error| {
            if error.is_io_error() && !is_named {
                std::io::Error::other(format!("{address}: {error}")).into()
            } else {
                error
            }
        })
    }

    fn with_server<T>(&self, address: &Address, call: impl FnOnce(&mut Server) -> T) -> T {
        let mut servers: MutexGuard<_> = self.0.servers.lock().expect("no holder panics");
        if let Some(server) = servers.get_mut(address) {
            return call(server);
        }
        let new = Server {
            generation: random(),
            by_db: HashMap::new(),
            failure: None,
            is_probed: false,
            connecting: Arc::default(),
        };
        call(servers.entry(address.clone()).or_insert(new))
    }

    pub fn is_up(&self, address: &Address) -> bool {
        self.with_server(address, |server| server.failure.is_none() && !server.by_db.is_empty())
    }

    /// Makes a new connection with `connect`, which gets the [name to certify](certified_name) as the host.
    pub async fn log_in<T, F: Future<Output = RedisResult<T>>>(
        &self,
        address: &Address,
        db: u32,
        connect: impl Fn(ConnectionInfo) -> F,
    ) -> RedisResult<T> {
        let mut result = self.log_in_with(address, self.info(address, &address.host, db), &connect).await;
        let seeds = Vec::from_iter(self.options().seeds.iter().map(|seed| Address::of(seed.addr())));
        for seed in &seeds {
            if seeds.contains(address) || !result.as_ref().is_err_and(certified_name::is_name_mismatch) {
                break;
            }
            result = self.log_in_with(address, self.info(address, &seed.host, db), &connect).await;
        }
        result
    }

    /// Logs in under the password that the server takes now.
    async fn log_in_with<T, F: Future<Output = RedisResult<T>>>(
        &self,
        address: &Address,
        info: ConnectionInfo,
        connect: &impl Fn(ConnectionInfo) -> F,
    ) -> RedisResult<T> {
        let Some(file) = self.0.password_file.as_ref().filter(|_| !self.has_sentinel_login(address)) else {
            return connect(info).await;
        };
        let with_password = |password: String| {
            connect(info.clone().set_redis_settings(info.redis_settings().clone().set_password(password)))
        };
        let is_refusal = |error: &RedisError| {
            error.kind() == ErrorKind::AuthenticationFailed
                || matches!(error.code(), Some("WRONGPASS" | "NOAUTH"))
        };
        file.log_in(with_password, is_refusal).await
    }

    /// Whether it is a Sentinel that takes `sentinel_password`, or none.
    fn has_sentinel_login(&self, address: &Address) -> bool {
        let Options { seeds, sentinel_master, .. } = self.options();
        sentinel_master.is_some() && seeds.iter().any(|seed| Address::of(seed.addr()) == *address)
    }

    fn info(&self, address: &Address, name: &str, db: u32) -> ConnectionInfo {
        let Options { seeds, sentinel_password, .. } = self.options();
        let mut place = seeds[0].addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut place {
            (*host, *port) = (name.to_owned(), address.port);
        }
        let settings = if self.has_sentinel_login(address) {
            sentinel_password.iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_password)
        } else {
            seeds[0].redis_settings().clone().set_db(db.into())
        };
        let tcp = seeds[0].tcp_settings().clone().set_nodelay(true);
        seeds[0].clone().set_addr(place).set_redis_settings(settings).set_tcp_settings(tcp)
    }

    /// The connection that is already open, if there is one.
    fn existing_link(&self, address: &Address, db: u32) -> Option<Link> {
        self.with_server(address, |server| {
            Some(Link {
                address: address.clone(),
                generation: server.generation,
                connection: server.by_db.get(&db)?.clone(),
            })
        })
    }

    /// A connection to this database of this server, opened if need be.
    pub async fn get(&self, address: &Address, db: u32) -> RedisResult<Link> {
        if let Some(link) = self.existing_link(address, db) {
            return Ok(link);
        }
        // The circuit breaker: where there is another node or the database to turn to, calls to a failed
        // server fail at once. It is tried again in the background.
        let fails_fast = self.is_cluster() || self.0.reader_time_limit.is_some();
        match self.with_server(address, |server| server.failure.clone()).filter(|_| fails_fast) {
            Some(failure) => {
                self.probe(address, db);
                Err(failure)
            }
            // Boxed, since its nested futures would take a caller past the compiler's recursion limit.
            None => Box::pin(self.connect(address, db)).await,
        }
    }

    async fn connect(&self, address: &Address, db: u32) -> RedisResult<Link> {
        let connecting = self.with_server(address, |server| server.connecting.clone());
        let connect = async {
            let _guard = connecting.lock().await;
            if let Some(link) = self.existing_link(address, db) {
                return Ok(link);
            }
            let open = |info| certified_name::connect(info, address, AsyncConnectionConfig::new());
            let connection = self.log_in(address, db, open).await?;
            let generation = self.with_server(address, |server| {
                server.by_db.insert(db, connection.clone());
                server.generation
            });
            Ok(Link { address: address.clone(), generation, connection })
        };
        self.call_server(address, connect).await.inspect_err(|error| {
            // A database that does not exist says nothing against the server.
            if error.code().is_none() {
                self.with_server(address, |server| server.failure = Some(error.clone()));
            }
        })
    }

    /// Tries to reconnect in the background, unless that is already under way.
    fn probe(&self, address: &Address, db: u32) {
        let was_probed = self.with_server(address, |server| std::mem::replace(&mut server.is_probed, true));
        if was_probed {
            return;
        }
        let (links, address) = (self.clone(), address.clone());
        tokio::spawn(async move {
            let _ = links.connect(&address, db).await;
            tokio::time::sleep(PROBE_PAUSE).await;
            links.with_server(&address, |server| server.is_probed = false);
        });
    }

    /// Sends a pipeline. A failure, or a temporary error in any reply, drops all the server's connections.
    pub async fn send(&self, link: &mut Link, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = self
            .call_server(&link.address, link.connection.send_packed_commands(pipeline, 0, pipeline.len()))
            .await
            .and_then(|replies| {
                let passing = replies.iter().find_map(|reply| {
                    if let Value::ServerError(error) = reply {
                        is_passing(error.code()).then(|| error.clone())
                    } else {
                        None
                    }
                });
                passing.map_or(Ok(replies), |error| Err(error.into()))
            });
        self.with_server(&link.address, |server| {
            if server.generation == link.generation {
                server.failure = replies.as_ref().err().cloned();
                // Reconnect from scratch, as the host name may lead to another server by now.
                if replies.is_err() {
                    server.generation = random();
                    server.by_db = HashMap::new();
                }
            }
        });
        replies
    }
}

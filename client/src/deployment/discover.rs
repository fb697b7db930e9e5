//! Finds out what kind of deployment the seeds lead to, and who its primaries are.

use std::collections::HashMap;
use std::sync::Arc;

use redis::{
    AsyncConnectionConfig, ConnectionInfo, ErrorKind, ProtocolVersion, RedisError, RedisResult, Value,
};
use tokio::time::Instant;

use super::certified_name::connect;
use super::links::{Links, in_time};
use super::{Address, Map};

#[derive(Clone)]
enum Kind {
    Single,
    Sentinel(String),
    Cluster,
}

/// Finds a deployment's primaries, and remembers the latest result.
#[derive(Default)]
pub(super) struct Discovery {
    kind: Option<Kind>,
    /// The server that answered last. It is asked first, so that servers whose views differ don't alternate.
    last_responder: Option<Address>,
    /// When the latest discovery began.
    pub asked: Option<Instant>,
    /// The latest discovery's result.
    pub answer: Option<RedisResult<Arc<Map>>>,
}

fn config_error(why: &'static str) -> RedisError {
    (ErrorKind::InvalidClientConfig, why).into()
}

impl Discovery {
    /// Asks the known servers and the seeds, one after another, until one names the primaries.
    pub async fn find(&mut self, links: &Links, known: Option<&Map>) -> RedisResult<Map> {
        let seeds = links.options().seeds.iter().map(|seed| Address::of(seed.addr()));
        let nodes = known
            .filter(|map| map.is_cluster())
            .into_iter()
            .flat_map(|map| &map.nodes)
            .map(|node| node.address.clone());
        let mut candidates = Vec::new();
        for address in self.last_responder.take().into_iter().chain(nodes).chain(seeds) {
            if !candidates.contains(&address) {
                candidates.push(address);
            }
        }
        let mut result = Err(config_error("there is no address"));
        for address in candidates {
            result = self.ask(links, &address).await;
            if result.is_ok() {
                self.last_responder = Some(address);
                break;
            }
            let has_hung_up = |error: &RedisError| error.is_io_error() && !error.is_timeout();
            if self.kind.is_none()
                && result.as_ref().is_err_and(has_hung_up)
                && is_twemproxy(links, &address).await
            {
                return Err(config_error(
                    "this is Twemproxy, or a proxy like it that hangs up on SCAN, which is not supported; \
                     give the address of a Redis server, a Sentinel or a Cluster",
                ));
            }
        }
        result
    }

    async fn ask(&mut self, links: &Links, address: &Address) -> RedisResult<Map> {
        let send = async |words: &[&str]| {
            let mut pipeline = redis::pipe();
            pipeline.add_command(redis::Cmd::new()).arg(words);
            RedisResult::Ok(
                links.send(&mut links.get(address, 0).await?, &pipeline).await?.pop().unwrap_or(Value::Nil),
            )
        };
        let kind = match self.kind.clone().or(links.options().sentinel_master.clone().map(Kind::Sentinel)) {
            Some(kind) => kind,
            None => match send(&["CLUSTER", "SLOTS"]).await? {
                Value::Array(_) => Kind::Cluster,
                // A Sentinel has no `CLUSTER`, and Redis has no error code for an unknown command.
                Value::ServerError(error)
                    if error.details().is_some_and(|text| text.starts_with("unknown command")) =>
                {
                    match send(&["SENTINEL", "MASTERS"]).await? {
                        masters @ Value::Array(_) => Kind::Sentinel(only_master(masters)?),
                        _ => Kind::Single,
                    }
                }
                _ => Kind::Single,
            },
        };
        match self.kind.insert(kind) {
            Kind::Single if links.options().seeds.len() > 1 => Err(config_error(
                "this is neither a Sentinel nor a node of a Cluster; give one address, the primary's",
            )),
            Kind::Single => Ok(Map::of_one(address.clone())),
            Kind::Sentinel(master) => {
                let primary: Option<(String, u16)> = redis::from_redis_value(
                    send(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", master]).await?.extract_error()?,
                )?;
                let (host, port) = primary.ok_or_else(|| {
                    config_error("the Sentinels watch no primary of that name; check `sentinel_master`")
                })?;
                Ok(Map::of_one(Address { host, port }))
            }
            Kind::Cluster => {
                links.set_cluster();
                let slots = send(&["CLUSTER", "SLOTS"]).await?.extract_error()?;
                Map::of_cluster(&slots, address)
                    .ok_or_else(|| (ErrorKind::Io, "the Cluster has no slots yet").into())
            }
        }
    }
}

/// Twemproxy closes the connection on any command that it lacks, such as those that a client starts with.
async fn is_twemproxy(links: &Links, address: &Address) -> bool {
    let hangs_up = || async move {
        let open = |info: ConnectionInfo| {
            let settings =
                info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
            connect(info.set_redis_settings(settings), address, AsyncConnectionConfig::new())
        };
        let mut connection = links.log_in(address, 0, open).await?;
        redis::cmd("PING").exec_async(&mut connection).await?;
        let scan = redis::cmd("SCAN").arg(0).exec_async(&mut connection).await;
        RedisResult::Ok(scan.is_err_and(|error| error.is_io_error() && !error.is_timeout()))
    };
    // A server that is shutting down can do so once.
    let twice = async { Ok(hangs_up().await? && hangs_up().await?) };
    in_time(links.time_limit(), twice).await.unwrap_or(false)
}

fn only_master(masters: Value) -> RedisResult<String> {
    let mut masters: Vec<HashMap<String, String>> = redis::from_redis_value(masters)?;
    let name = masters.pop().filter(|_| masters.is_empty()).and_then(|mut master| master.remove("name"));
    name.ok_or_else(|| {
        config_error("the Sentinels do not watch just one primary; name it with `sentinel_master`")
    })
}

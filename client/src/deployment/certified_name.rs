//! Reaches a server whose certificate lacks the address that it is announced under.
//!
//! A managed Cluster may announce IP addresses, and certify only the host name that its users are given. Such a
//! server is dialled at its announced address, and must show a certificate for a host name of the seeds.

use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisError, RedisFuture, RedisResult,
};
use tokio::net::lookup_host;

use super::Address;

pub(super) fn is_name_mismatch(error: &RedisError) -> bool {
    error.to_string().contains("certificate not valid for name")
}

/// Connects to `address`. The host in `info` is only the name that the certificate must have.
pub(super) async fn connect(
    info: ConnectionInfo,
    address: &Address,
    config: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let config = config.set_connection_timeout(None).set_response_timeout(None);
    let config = config.set_dns_resolver(FixedAddress(address.clone()));
    Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await
}

/// A client for subscriptions and monitors, which can only dial the host in `info`. It fails unless that leads
/// to `address`.
pub(super) async fn client(info: ConnectionInfo, address: &Address) -> RedisResult<Client> {
    if let ConnectionAddr::TcpTls { host, port, .. } = info.addr()
        && *host != address.host
    {
        let own = Vec::from_iter(lookup_host((address.host.as_str(), *port)).await?);
        let is_other =
            |found: SocketAddr| own.iter().any(|own| own.is_ipv4() == found.is_ipv4() && *own != found);
        if lookup_host((host.as_str(), *port)).await?.any(is_other) {
            return Err(
                std::io::Error::other(format!("{address} has no certificate for its own address")).into()
            );
        }
    }
    Client::open(info)
}

/// Resolves every name to one address.
struct FixedAddress(Address);

impl AsyncDNSResolver for FixedAddress {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        _port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            let found = lookup_host((self.0.host.as_str(), self.0.port)).await?;
            Ok(Box::new(found) as Box<dyn Iterator<Item = SocketAddr> + Send>)
        })
    }
}

//! Asks the MySQL server that a mark names whether it is still in service.

use std::time::Duration;

use mysql_async::OptsBuilder;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::change::SourceState;
use crate::config;
use crate::mysql::{Error, Session, identity_fits};

const GREETING_LIMIT: Duration = Duration::from_millis(500);
const LOGIN_LIMIT: Duration = Duration::from_secs(2);
/// An account that is not expected to exist. Its refusal shows that a server is there.
const PROBE_USER: &str = "unstale-probe";

/// What became of the marked server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It takes writes, and replicates from no other server.
    WritablePrimary,
    /// It is dead, read-only or a replica, or another server has its address.
    Retired,
    /// A server answers at its address, and the daemon can't log in to learn more.
    Unverified,
}

/// Whether a server greets at the address.
///
/// It opens a connection and sends nothing. MySQL counts that against the host, so ask only once.
pub async fn greets(address: &str) -> bool {
    let greeting = async { TcpStream::connect(address).await?.peek(&mut [0]).await };
    matches!(timeout(GREETING_LIMIT, greeting).await, Ok(Ok(1)))
}

/// Tries to log in to the marked server. This may be repeated: MySQL blocks no host for refused logins.
pub async fn condition(ours: &config::Mysql, theirs: &SourceState) -> Condition {
    let Some(login) = login_at(ours, &theirs.address) else { return Condition::Retired };
    let is_writable_primary = async {
        let probe = Session::open(&login).await?.probe().await?;
        let is_primary = !probe.replication.is_read_only && !probe.replication.applies_others_writes;
        Ok(is_primary && identity_fits(&theirs.server, &probe.state.server))
    };
    match timeout(LOGIN_LIMIT, is_writable_primary).await {
        Ok(Ok(true)) => Condition::WritablePrimary,
        Ok(Err(Error::Denied { .. } | Error::Failed(_))) => Condition::Unverified,
        _ => Condition::Retired,
    }
}

/// The address comes from Redis, which others can write to. So the daemon's account is used only on a host
/// that the config names, or one that must show a certificate signed by the config's `ca_file`.
fn login_at(ours: &config::Mysql, address: &str) -> Option<config::Mysql> {
    let (host, port) = address.rsplit_once(':')?;
    let is_named = ours.replicas.iter().chain([ours]).any(|server| server.options.ip_or_hostname() == host);
    let is_certified = ours.options.ssl_opts().is_some_and(|tls| {
        tls.disable_built_in_roots() && !tls.accept_invalid_certs() && !tls.skip_domain_validation()
    });
    let (options, password_file) = if is_named || is_certified {
        (OptsBuilder::from_opts(ours.options.clone()), ours.password_file.clone())
    } else {
        (OptsBuilder::default().user(Some(PROBE_USER)), None)
    };
    let options = options.socket(None::<String>).ip_or_hostname(host).tcp_port(port.parse().ok()?).into();
    Some(config::Mysql { options, password_file, ..ours.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_goes_only_to_a_host_that_the_config_names() {
        let server = |url, replicas| config::Mysql {
            options: mysql_async::Opts::from_url(url).unwrap(),
            password_file: None,
            replicas,
            ignore_statements_on: Vec::new(),
        };
        let ours = server("mysql://u:secret@db?require_ssl=true", vec![server("mysql://copy", Vec::new())]);
        for (address, password) in
            [("db:3307", Some("secret")), ("copy:3306", Some("secret")), ("other:3306", None)]
        {
            let login = login_at(&ours, address).unwrap();
            assert_eq!((login.address().as_str(), login.options.pass()), (address, password));
        }
        assert!(login_at(&ours, "").is_none());
    }
}

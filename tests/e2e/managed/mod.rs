//! What managed services and proxies do differently, on servers that look alike or on small imitations.

mod mysql;
mod mysql_proxy;
mod redis;
mod sharding_proxy;

use crate::refusals::expect_refusal;
use crate::support::*;

#[test]
fn logins_that_kafka_can_not_be_given_are_refused() -> Result<()> {
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_unstale"));
    let daemon = Daemon::new(binary, "", Mysql::url_at(1), "redis://127.0.0.1:1".into())?;
    let configure = |login: &str| {
        daemon.write_config(&format!(
            "{RULE}[kafka]\nbrokers = '127.0.0.1:1'\nsecurity.protocol = 'SASL_SSL'\n{login}"
        ))
    };
    for (login, named) in [
        ("", "GSSAPI"),
        ("sasl.mechanism = 'OAUTHBEARER'", "OAUTHBEARER"),
        ("sasl.mechanisms = 'AWS_MSK_IAM'", "AWS_MSK_IAM"),
    ] {
        configure(login)?;
        assert_eq!(outcome(&daemon, "check --offline")?.0, 78, "{login}");
        expect_refusal(&daemon, &[named, "is not supported", "SCRAM-SHA-512"])?;
    }
    configure("sasl.mechanisms = 'SCRAM-SHA-256'")?;
    daemon.run("check --offline").map(drop)
}

use xtask::servers::Certificates;

use super::mysql_proxy;
use crate::refusals::expect_refusal;
use crate::support::*;

/// The certificates that MySQL makes for itself have no subject alternative name, like Cloud SQL's.
#[test]
fn nameless_certificates_and_a_client_certificate_on_mysql() -> Result<()> {
    let (mut world, stranger) = (World::on(Flavor::mysql(), &[])?, Certificates::make()?);
    world.sql.run("ALTER USER unstale REQUIRE X509")?;
    let [ca, cert, key] =
        ["ca.pem", "client-cert.pem", "client-key.pem"].map(|name| world.mysql.data_file(name));
    let mut daemon = world.daemon(RULE)?;
    let files = |ca: &str, key: &str| format!("ca_file = '{ca}'\ncert_file = '{cert}'\nkey_file = '{key}'");
    let any_name = "?verify_identity=false";
    for (parameters, settings, expected_code, expected) in [
        ("", files(&ca, &key), 1, "add ?verify_identity=false"),
        (any_name, files(&stranger.file("ca"), &key), 1, "UnknownIssuer"),
        (any_name, files(&ca, &stranger.file("key")), 78, "`cert_file` and `key_file` can't be used"),
        (any_name, format!("ca_file = '{ca}'"), 78, "Access denied"),
        ("?require_ssl=true&verify_identity=false", String::new(), 78, "own authority as `ca_file`"),
        (any_name, files(&ca, &key), 0, ""),
    ] {
        daemon.environment.push(("UNSTALE_MYSQL__URL", world.mysql.url() + parameters));
        daemon.write_config(&format!("{RULE}[mysql]\n{settings}"))?;
        let (code, text) = outcome(&daemon, "check")?;
        assert!(code == expected_code && text.contains(expected), "{settings} gave {code}: {text}");
    }
    expect_a_delete(&mut world, &mut daemon)
}

#[test]
fn the_version_that_a_proxy_announces_is_not_believed_on_mysql() -> Result<()> {
    let mut world = World::on(Flavor::mysql(), &[])?;
    let port = mysql_proxy::start(world.mysql.port, "8.0.11", str::to_owned)?;
    let mut daemon = world.daemon(RULE)?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(port)));
    expect_a_delete(&mut world, &mut daemon)
}

#[test]
fn a_binlog_inside_innodb_is_refused_on_mariadb() -> Result<()> {
    let world = World::on(Flavor::Mariadb, &[])?;
    let with_setting = |query: &str| {
        query.replace(
            "SHOW GLOBAL VARIABLES WHERE",
            "SELECT * FROM (SELECT LOWER(VARIABLE_NAME) Variable_name, VARIABLE_VALUE \
             FROM information_schema.GLOBAL_VARIABLES UNION ALL SELECT 'binlog_storage_engine', 'innodb') v WHERE",
        )
    };
    let port = mysql_proxy::start(world.mysql.port, "12.3.1-MariaDB", with_setting)?;
    let mut daemon = world.daemon(RULE)?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(port)));
    expect_refusal(&daemon, &["binlog_storage_engine is InnoDB", "without that option"])
}

fn expect_a_delete(world: &mut World, daemon: &mut Daemon) -> Result<()> {
    daemon.run("adopt")?;
    daemon.start()?;
    world.put(&["t:1"])?;
    world.change(1)?;
    world.wait_until_gone("t:1")?;
    assert!(!daemon.log().contains("\"fault\""), "{}", daemon.log());
    Ok(())
}

//! A setup that would break a promise exits 78, with the place and the fix.

use crate::support::*;

pub fn expect_refusal(daemon: &Daemon, expected: &[&str]) -> Result<()> {
    for command in ["check", "run"] {
        let (code, text) = outcome(daemon, command)?;
        assert!(
            code == 78 && expected.iter().all(|part| text.contains(part)),
            "{command} gave {code}: {text}"
        );
        assert!(!text.contains("demo-password") && !text.contains("hunter2"), "{text}");
    }
    Ok(())
}

#[test]
fn rules_that_do_not_fit_the_schema() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE VIEW seen AS SELECT * FROM t; CREATE TABLE pages (slug VARCHAR(9))")?;
    let rules = [
        ("c.t", "t:{di}"),
        ("c.page", "p:{slug}"),
        ("c.seen", "s:{id}"),
        ("c.pages", "{slug}"),
        ("c.t", "d:{id|date:%Y}"),
    ];
    let config: String =
        rules.map(|(table, key)| format!("[[rule]]\ntable = \"{table}\"\nkeys = [\"{key}\"]\n")).concat();
    expect_refusal(
        &world.daemon(&config)?,
        &[
            "config.toml:3:9: \"c.t\" has no column `di`; did you mean `id`?",
            "config.toml:5:1: there is no table `c.page` that this account can SELECT from; did you mean `c.pages`?",
            "config.toml:8:1: `c.seen` is a view",
            "config.toml:12:9: a sweep for \"{slug}\" would match any key",
            "config.toml:15:9: `date` needs a DATE",
        ],
    )?;
    expect_refusal(&world.daemon("[[rule]]\ntable = c.t")?, &["config.toml:2:9: this is not valid TOML"])
}

#[test]
fn wrong_passwords_and_missing_grants() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.daemon(RULE)?;
    daemon.environment.push(("UNSTALE_MYSQL__PASSWORD", "hunter2".into()));
    expect_refusal(&daemon, &["Access denied", "[mysql]"])?;
    daemon.environment.pop();

    for grant in ["REPLICATION SLAVE", "REPLICATION CLIENT"] {
        world.sql.run(&format!("REVOKE {grant} ON *.* FROM unstale"))?;
        expect_refusal(&daemon, &["GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT"])?;
        world.sql.run(&format!("GRANT {grant} ON *.* TO unstale"))?;
    }

    world.put(&[MARK])?;
    expect_refusal(&daemon, &["is not a mark", "`name`"])?;
    world.tell("CONFIG SET requirepass right")?;
    expect_refusal(&daemon, &["password is wrong or missing"])?;
    daemon.environment.push(("UNSTALE_REDIS__PASSWORD", "hunter2".into()));
    expect_refusal(&daemon, &["password is wrong or missing"])
}

#[test]
fn tls_to_servers_that_do_not_pass_it_is_an_error_and_no_panic() -> Result<()> {
    let world = World::new()?;
    let mut daemon = world.daemon(RULE)?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", world.mysql.url() + "?require_ssl=true"));
    daemon.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("redis:", "rediss:")));
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 1 && text.contains("error: MySQL at") && text.contains("error: Redis at"), "{text}");
    Ok(())
}

fn server_settings(flavor: Flavor, no_log: &str, replicate: &str) -> Result<()> {
    let mut world = World::on(flavor, &["--binlog-format=MIXED", "--binlog-ignore-db=c"])?;
    let daemon = world.daemon(RULE)?;
    expect_refusal(
        &daemon,
        &["binlog_format is MIXED", "SET GLOBAL binlog_format = 'ROW'", "binlog_ignore_db"],
    )?;

    world.mysql.options = vec!["--log-slave-updates=OFF".into(), "--binlog-do-db=other".into()];
    world.restart_mysql()?;
    world.sql.run(&replicate.replace("PORT_NUMBER", &world.mysql.port.to_string()))?;
    expect_refusal(&daemon, &["does not log what it applies", "binlog_do_db"])?;

    world.mysql.options = vec![no_log.into()];
    world.restart_mysql()?;
    expect_refusal(&daemon, &["the binary log is off"])
}

/// The server prints both filters alike.
fn two_databases_on_one_line_are_told_from_two_lines(flavor: Flavor) -> Result<()> {
    let mut world = World::on(flavor, &["--binlog-do-db=c,other"])?;
    let mut daemon = world.daemon(RULE)?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 0 && text.contains("on one line"), "{text}");
    world.change(1)?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("the log has no row"), "{text}");
    daemon.launch()?;
    daemon.wait_for_readyz(503, "the log has no row")?;
    daemon.kill();

    world.mysql.options = vec!["--binlog-do-db=c".into(), "--binlog-do-db=other".into()];
    world.restart_mysql()?;
    daemon.run("check")?;
    // A false alarm ends by itself.
    world.sql.run("SET sql_log_bin = 0; UPDATE t SET v = 7; SET sql_log_bin = 1")?;
    daemon.launch()?;
    daemon.wait_for_readyz(503, "the log has no row")?;
    world.put(&["t:2"])?;
    world.change(2)?;
    world.wait_until_gone("t:2")?;
    daemon.run("check")?;
    world.sql.run("FLUSH BINARY LOGS")?;
    daemon.run("check").map(drop)
}

#[test]
fn two_databases_on_one_line_are_told_from_two_lines_on_mysql() -> Result<()> {
    two_databases_on_one_line_are_told_from_two_lines(Flavor::mysql())
}

#[test]
fn two_databases_on_one_line_are_told_from_two_lines_on_mariadb() -> Result<()> {
    two_databases_on_one_line_are_told_from_two_lines(Flavor::Mariadb)
}

#[test]
fn server_settings_on_mysql() -> Result<()> {
    server_settings(
        Flavor::mysql(),
        "--skip-log-bin",
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = PORT_NUMBER; START REPLICA SQL_THREAD",
    )
}

#[test]
fn server_settings_on_mariadb() -> Result<()> {
    server_settings(
        Flavor::Mariadb,
        "--skip-log-bin",
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = PORT_NUMBER, MASTER_USER = 'nobody'; START SLAVE",
    )
}

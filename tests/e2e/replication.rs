//! MySQL as more than one server: failover, tailing a replica, and replicas that readers use.

use std::time::Duration;

use xtask::process::Signal;
use xtask::servers::Proxy;

use crate::support::*;

fn fails_over_by_gtid(flavor: Flavor, options: &[&str]) -> Result<()> {
    // Whether the daemon runs through it, and whether the replica has every transaction.
    for (runs, is_whole) in [(true, true), (false, true), (true, false), (false, false)] {
        let (mut world, replica) = World::with_replica(flavor, options)?;
        let address = Proxy::start(world.mysql.port)?;
        let mut daemon = world.running_at(address.port, &config("100ms"))?;
        replica.root()?.run("FLUSH LOCAL BINARY LOGS")?;
        if !is_whole {
            replica.root()?.run("STOP REPLICA")?;
        }
        world.change(1)?;
        world.settle()?;
        world.put(&["t:1", "t:2", "t:3", "t:4"])?;
        daemon.run("sync")?;

        address.lead_to(None);
        if !runs {
            daemon.stop()?;
        }
        if is_whole {
            world.change(2)?;
            replica.catch_up_with(&world.mysql)?;
        }
        replica.promote()?;
        (world.sql, world.mysql) = (replica.root()?, replica);
        world.sql.run("USE c")?;
        world.change(3)?;
        address.lead_to(Some(world.mysql.port));
        if !runs {
            daemon.launch()?;
        }
        daemon.run("sync")?;
        world.settle()?;
        // A daemon that was down can't tell whether the old primary had more than the new.
        let kept: &[&str] = if runs && is_whole { &["t:1", "t:4"] } else { &[] };
        assert_eq!(world.cached(&["t:1", "t:2", "t:3", "t:4"])?, kept, "{}", daemon.log());
    }
    Ok(())
}

#[test]
fn fails_over_by_gtid_on_mysql() -> Result<()> {
    fails_over_by_gtid(Flavor::mysql(), Mysql::GTIDS)
}

#[test]
fn fails_over_by_gtid_on_mariadb() -> Result<()> {
    fails_over_by_gtid(Flavor::Mariadb, &[])
}

#[test]
fn a_replica_can_be_tailed_but_has_no_filters() -> Result<()> {
    let (mut world, replica) = World::with_replica(Flavor::available(), &[])?;
    let mut daemon =
        world.daemon(&format!("{RULE}[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{{id}}\""))?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", replica.url()));
    let (code, text) = outcome(&daemon, "run")?;
    assert!(code == 78 && text.contains("this is a replica"), "{text}");

    daemon.write_config(&config("1s"))?;
    daemon.run("adopt")?;
    daemon.start()?;
    Watch::start(&world.redis)?.expect_both_deletes("t:1", Duration::from_secs(1), || world.change(1))
}

fn the_delay_waits_for_listed_replicas(flavor: Flavor, options: &[&str]) -> Result<()> {
    let ((mut world, mut replica), delay) = (World::with_replica(flavor, options)?, Duration::from_secs(1));
    let mut daemon = world.running(&format!(
        "mysql.replicas = [\"mysql://127.0.0.1:{}\"]\n{}",
        replica.port,
        config("1s")
    ))?;
    let mut watch = Watch::start(&world.redis)?;
    replica.root()?.run("STOP REPLICA SQL_THREAD")?;
    world.change(1)?;
    watch.next_delete("t:1")?;
    daemon.wait_for_readyz(503, "a listed replica that lags")?;
    let resumed = now();
    replica.root()?.run("START REPLICA")?;
    replica.catch_up_with(&world.mysql)?;
    watch.expect_second_delete("t:1", resumed + delay, now() + delay)?;

    replica.kill();
    world.change(2)?;
    watch.next_delete("t:2")?;
    daemon.wait_for_readyz(503, "wait for the replica")?;
    let back = now();
    replica.restart()?;
    assert!(watch.next_delete("t:2")? > back + delay);
    Ok(())
}

#[test]
fn the_delay_waits_for_listed_replicas_on_mysql() -> Result<()> {
    the_delay_waits_for_listed_replicas(Flavor::mysql(), &[])?;
    the_delay_waits_for_listed_replicas(Flavor::mysql(), Mysql::GTIDS)
}

#[test]
fn the_delay_waits_for_listed_replicas_on_mariadb() -> Result<()> {
    the_delay_waits_for_listed_replicas(Flavor::Mariadb, &[])
}

#[test]
fn a_connection_that_goes_silent_is_noticed() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&config("100ms"))?;
    let frozen = now();
    world.mysql.process().signal(Signal::STOP)?;
    daemon.wait_for_readyz(503, "mysql: ")?;
    assert!(now() - frozen < Duration::from_secs(20));
    world.mysql.process().signal(Signal::CONT)?;
    world.put(&["t:1", "t:2"])?;
    world.change(1)?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:2"])?, ["t:2"]);
    Ok(())
}

#[test]
fn a_lossy_switchover_that_leaves_old_connections_open_on_mysql() -> Result<()> {
    let (mut world, replica) = World::with_replica(Flavor::mysql(), Mysql::GTIDS)?;
    let address = Proxy::start(world.mysql.port)?;
    let filter = "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\n";
    let mut daemon =
        world.daemon(&format!("mysql.replicas = [\"{}\"]\n{}{filter}", replica.url(), config("1s")))?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(address.port)));
    daemon.run("adopt")?;
    daemon.start()?;
    // This change's second delete waits for a replica that will never have it.
    replica.root()?.run("STOP REPLICA IO_THREAD")?;
    world.change(1)?;
    daemon.wait_for_readyz(503, "a listed replica that lags")?;

    world.sql.run("SET GLOBAL read_only = ON")?;
    address.lead_new_connections_to(replica.port);
    daemon.wait_for_readyz(503, "this is a replica")?;
    replica.promote()?;
    world.sql = replica.root()?;
    world.put(&["t:2"])?;
    world.sql.run("INSERT INTO c.t (id) VALUES (2)")?;
    assert_eq!(xtask::bloom::Asker::new(&world.redis.url(), "f")?.absent([2]), 0);
    world.wait_until_gone("t:2")?;
    world.settle()
}

#[test]
fn transactions_that_were_applied_and_not_logged_cause_a_sweep() -> Result<()> {
    let flavor = Flavor::available();
    let options =
        [if flavor == Flavor::Mariadb { &[] } else { Mysql::GTIDS }, &["--log-slave-updates=OFF"]].concat();
    let (mut world, other) = (World::on(flavor, &options)?, Mysql::start(flavor, &options)?);
    let mut daemon = world.running(&config("100ms"))?;
    daemon.stop()?;
    other.root()?.run(
        "SET sql_log_bin = 0; CREATE DATABASE c; CREATE TABLE c.t (id INT PRIMARY KEY, v INT); \
         SET sql_log_bin = 1 /*M! , gtid_domain_id = 7 */; INSERT INTO c.t VALUES (1, 0)",
    )?;
    world.mysql.follow(&other)?;
    world.mysql.catch_up_with(&other)?;
    world.mysql.promote()?;
    world.put(&["t:1"])?;
    daemon.start()?;
    world.wait_until_gone("t:1")
}

fn a_replicas_slow_statement_holds_up_no_delete(options: &[&str]) -> Result<()> {
    let (mut world, replica) = World::with_replica(Flavor::mysql(), options)?;
    world.sql.run("CREATE TABLE other (id INT PRIMARY KEY)")?;
    replica.catch_up_with(&world.mysql)?;
    let _daemon = world.running_at(replica.port, &config("100ms"))?;

    let (mut reader, mut writer) = (replica.root()?, replica.root()?);
    reader.run("BEGIN; SELECT * FROM c.other")?;
    world.sql.run("ALTER TABLE other ADD v INT")?;
    let waiting =
        "SELECT COUNT(*) FROM performance_schema.threads WHERE PROCESSLIST_STATE LIKE '%metadata lock'";
    wait_for("the ALTER to be held up", || Ok(writer.value::<u32>(waiting)? == 1))?;
    let mut watch = Watch::start(&world.redis)?;
    writer.run("INSERT INTO c.t (id) VALUES (1)")?;
    watch.next_delete("t:1")?;
    watch.next_delete("t:1").map(drop)
}

#[test]
fn a_replicas_slow_statement_holds_up_no_delete_on_mysql() -> Result<()> {
    a_replicas_slow_statement_holds_up_no_delete(&[])
}

#[test]
fn a_replicas_slow_statement_holds_up_no_delete_on_mysql_with_gtids() -> Result<()> {
    a_replicas_slow_statement_holds_up_no_delete(Mysql::GTIDS)
}

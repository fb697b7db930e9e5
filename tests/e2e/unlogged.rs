//! Changes that the log does not show: restores, replication that has stopped, and a new time zone.

use std::io::Write;
use std::process::Stdio;

use xtask::bloom::Asker;
use xtask::process::output;
use xtask::servers::Proxy;

use crate::support::*;

const FILTER: &str = "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\n";

fn wait_until_serving(world: &World) -> Result<Asker> {
    let asker = Asker::new(&world.redis.url(), "f")?;
    wait_for("the filter to serve", || Ok(asker.is_serving())).map(|()| asker)
}

#[test]
fn a_restored_dump_is_swept_when_it_ends_and_a_purge_is_not_on_mysql() -> Result<()> {
    let start = || World::on(Flavor::mysql(), Mysql::GTIDS);
    let (mut world, mut other) = (start()?, start()?);
    let client = |mysql: &Mysql, program| {
        let mut command = mysql.prefix.command(program);
        command.args(["--no-defaults", "--user=root", &format!("--socket={}", mysql.socket())]);
        command
    };
    other.change(7)?;
    let dump = output(client(&other.mysql, "mysqldump").args(["--databases", "c"]))?;
    let mut daemon = world.running(&(config("50ms") + FILTER))?;

    world.put(&["t:7"])?;
    world.change(1)?;
    world.sql.run("FLUSH BINARY LOGS")?;
    let newest: mysql_async::Row = world.sql.value("SHOW BINARY LOGS")?;
    wait_for("a file to be purged", || {
        world
            .sql
            .run(&format!("PURGE BINARY LOGS TO '{}'", newest.get::<String, _>(0).unwrap_or_default()))?;
        world.sql.value("SELECT @@gtid_purged <> ''")
    })?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:7"])?, ["t:7"]);

    // The dump sets `gtid_purged` long before it writes its rows.
    let asker = wait_until_serving(&world)?;
    let mut restore = client(&world.mysql, "mysql").stdin(Stdio::piped()).spawn()?;
    let (mut input, (head, rows)) =
        (restore.stdin.take().unwrap(), dump.split_once("CREATE DATABASE").unwrap());
    input.write_all(head.as_bytes())?;
    daemon.wait_for_readyz(503, "a dump is restored")?;
    assert_eq!(outcome(&daemon, "sync --timeout 1s")?.0, 1);
    world.put(&["t:7"])?;
    write!(input, "CREATE DATABASE{rows}")?;
    drop(input);
    assert!(restore.wait()?.success());

    assert_eq!(asker.absent([7]), 0);
    daemon.run("sync")?;
    assert!(world.cached(&["t:7"])?.is_empty());
    assert_eq!(wait_until_serving(&world)?.absent([7]), 0);
    daemon.wait_for_readyz(200, "leader")?;

    // The server's own dump brings no GTID that the daemon has not seen.
    let dump = output(client(&world.mysql, "mysqldump").args(["--databases", "c"]))?;
    let (head, rows) = dump.split_once("CREATE DATABASE").unwrap();
    for (resets, is_slow) in [(false, true), (false, false), (true, true), (true, false)] {
        world.change(1)?;
        world.settle()?;
        daemon.run("sync")?;
        world.put(&["t:7"])?;
        if resets {
            let sql = &mut world.sql;
            sql.run("RESET BINARY LOGS AND GTIDS").or_else(|_| sql.run("RESET MASTER"))?;
        }
        let mut restore = client(&world.mysql, "mysql").arg("--force").stdin(Stdio::piped()).spawn()?;
        let mut input = restore.stdin.take().unwrap();
        input.write_all(head.as_bytes())?;
        if is_slow {
            daemon.wait_for_readyz(503, "a dump is restored")?;
            world.put(&["t:7"])?;
        }
        write!(input, "CREATE DATABASE{rows}")?;
        drop(input);
        restore.wait()?;
        world.wait_until_gone("t:7")?;
        daemon.wait_for_readyz(200, "leader")?;
    }
    Ok(())
}

#[test]
fn a_sweep_has_filters_built_again() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&(config("50ms") + FILTER))?;
    for (id, command, is_running) in [(1, "sweep", true), (2, "sweep c.t", false)] {
        let asker = wait_until_serving(&world)?;
        world
            .sql
            .run(&format!("SET sql_log_bin = 0; INSERT INTO t (id) VALUES ({id}); SET sql_log_bin = 1"))?;
        if is_running {
            daemon.run(command)?;
        } else {
            daemon.stop()?;
            daemon.run(command)?;
            daemon.start()?;
        }
        assert_eq!(asker.absent([id]), 0);
        assert_eq!(wait_until_serving(&world)?.absent([id]), 0);
    }
    Ok(())
}

fn a_tailed_replica_that_stops_applying_is_a_fault(flavor: Flavor) -> Result<()> {
    let (mut world, replica) = World::with_replica(flavor, &[])?;
    let mut daemon = world.running_at(replica.port, &config("50ms"))?;
    let mut sql = replica.root()?;

    // A spare channel that has never connected is no fault.
    let (add_spare, drop_spare) = match flavor {
        Flavor::Mariadb => {
            sql.run("SET sql_log_bin = 0; GRANT SLAVE MONITOR ON *.* TO unstale; SET sql_log_bin = 1")?;
            ("CHANGE MASTER 'spare' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = 1", "RESET SLAVE 'spare' ALL")
        }
        Flavor::Mysql(_) => (
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = 1 FOR CHANNEL 'spare'",
            "RESET REPLICA ALL FOR CHANNEL 'spare'",
        ),
    };
    sql.run(add_spare)?;
    daemon.run("check")?;
    daemon.run("sync")?;
    sql.run(drop_spare)?;
    if flavor == Flavor::Mariadb {
        sql.run("SET sql_log_bin = 0; REVOKE SLAVE MONITOR ON *.* FROM unstale; SET sql_log_bin = 1")?;
    }

    for (id, read_only, threads) in [(1, 0, "SQL_THREAD"), (2, 0, "IO_THREAD"), (3, 0, ""), (4, 1, "")] {
        sql.run(&format!("SET GLOBAL read_only = {read_only}; STOP REPLICA {threads}"))?;
        world.put(&[format!("t:{id}")])?;
        world.change(id)?;
        assert_eq!(outcome(&daemon, "sync --timeout 1s")?.0, 1, "{threads}");
        daemon.wait_for_readyz(503, "its log lacks the primary's changes")?;
        assert!(outcome(&daemon, "check")?.1.contains("lacks the primary's changes"));
        sql.run("START REPLICA")?;
        world.wait_until_gone(&format!("t:{id}"))?;
        daemon.wait_for_readyz(200, "leader")?;
    }

    // A promoted replica may keep its channel.
    sql.run("STOP REPLICA; SET GLOBAL read_only = OFF")?;
    daemon.run("sync")?;

    // One that was writable all along is promoted by a row, and not by maintenance that moves its log.
    let warnings = |daemon: &Daemon| daemon.log().matches("taken for a promoted primary").count();
    let warned = warnings(&daemon);
    sql.run("START REPLICA")?;
    world.change(5)?;
    replica.catch_up_with(&world.mysql)?;
    daemon.run("sync")?;
    sql.run("STOP REPLICA")?;
    daemon.wait_for_readyz(503, "its log lacks the primary's changes")?;
    sql.run("ANALYZE TABLE c.t; FLUSH PRIVILEGES")?;
    assert_eq!(outcome(&daemon, "sync --timeout 2s")?.0, 1);
    assert_eq!(warnings(&daemon), warned);
    sql.run("INSERT INTO c.t (id) VALUES (6)")?;
    daemon.run("sync")?;
    assert!(warnings(&daemon) > warned);
    Ok(())
}

#[test]
fn a_tailed_replica_that_stops_applying_is_a_fault_on_mysql() -> Result<()> {
    a_tailed_replica_that_stops_applying_is_a_fault(Flavor::mysql())
}

#[test]
fn a_tailed_replica_that_stops_applying_is_a_fault_on_mariadb() -> Result<()> {
    a_tailed_replica_that_stops_applying_is_a_fault(Flavor::Mariadb)
}

fn a_primary_that_becomes_a_replica_vouches_for_no_filter(flavor: Flavor, options: &[&str]) -> Result<()> {
    let (mut world, replica) = World::with_replica(flavor, options)?;
    let mut daemon = world.running(&(config("50ms") + FILTER))?;
    wait_for("the warning", || Ok(daemon.log().contains("replicas are connected that are not listed")))?;
    assert!(daemon.run("check")?.contains("not listed"));
    daemon.write_config(&format!("mysql.replicas = [\"{}\"]\n{RULE}", replica.url()))?;
    assert!(!daemon.run("check")?.contains("not listed"));
    daemon.write_config(&(config("50ms") + FILTER))?;

    let asker = wait_until_serving(&world)?;
    replica.promote()?;
    world.sql.run("/*M! SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos */")?;
    world.mysql.follow(&replica)?;
    world.sql.run("STOP REPLICA")?;
    let delay = if flavor == Flavor::Mariadb { "MASTER TO MASTER" } else { "REPLICATION SOURCE TO SOURCE" };
    world.sql.run(&format!("CHANGE {delay}_DELAY = 3600; START REPLICA"))?;
    replica.root()?.run("INSERT INTO c.t (id) VALUES (1)")?;
    assert_eq!(asker.absent([1]), 0);
    daemon.wait_for_readyz(503, "this is a replica")?;

    // Deletes go on.
    world.put(&["t:2"])?;
    world.change(2)?;
    daemon.run("sync")?;
    assert!(world.cached(&["t:2"])?.is_empty());
    Ok(())
}

#[test]
fn a_primary_that_becomes_a_replica_vouches_for_no_filter_on_mysql() -> Result<()> {
    a_primary_that_becomes_a_replica_vouches_for_no_filter(Flavor::mysql(), Mysql::GTIDS)
}

#[test]
fn a_primary_that_becomes_a_replica_vouches_for_no_filter_on_mariadb() -> Result<()> {
    a_primary_that_becomes_a_replica_vouches_for_no_filter(Flavor::Mariadb, &[])
}

#[test]
fn a_new_time_zone_sweeps_only_the_keys_that_have_a_timestamp() -> Result<()> {
    let mut world = World::new()?;
    world
        .sql
        .run("ALTER TABLE t ADD at TIMESTAMP NULL; INSERT INTO t VALUES (1, 0, '2030-01-01 10:00:00')")?;
    let mut daemon =
        world.running(&config("50ms").replace("\"t:{id}\"", "\"t:{id}\", \"hour:{at|date:%H}\""))?;
    for (hours, is_running) in [(2, true), (5, false)] {
        world.settle()?;
        world.put(&["t:2", "hour:00"])?;
        if !is_running {
            daemon.stop()?;
        }
        world.sql.run(&format!("SET GLOBAL time_zone = '+0{hours}:00'"))?;
        if !is_running {
            daemon.start()?;
        }
        daemon.run("sync")?;
        assert_eq!(world.cached(&["t:2", "hour:00"])?, ["t:2"]);

        // The mark passes this change only after the sweep's second round.
        world.change(3)?;
        world.settle()?;
        let keys = ["hour:10".to_owned(), format!("hour:1{hours}")];
        world.put(&keys)?;
        world.change(1)?;
        daemon.run("sync")?;
        assert_eq!(world.cached(&keys)?, ["hour:10"]);
    }
    Ok(())
}

#[test]
fn a_server_with_no_log_is_waited_for_once_there_is_a_mark() -> Result<()> {
    let (mut world, reader) = (World::new()?, Mysql::start(Flavor::available(), &["--skip-log-bin"])?);
    let address = Proxy::start(world.mysql.port)?;
    let mut daemon = world.running_at(address.port, &config("50ms"))?;
    world.put(&["t:1", "t:2", "t:3"])?;
    for (id, restarts) in [(1, false), (2, true)] {
        address.lead_to(Some(reader.port));
        if restarts {
            daemon.stop()?;
            daemon.launch()?;
        }
        daemon.wait_for_readyz(503, "the binary log is off")?;
        world.change(id)?;
        address.lead_to(Some(world.mysql.port));
        world.wait_until_gone(&format!("t:{id}"))?;
    }
    world.settle()?;
    assert_eq!(world.cached(&["t:3"])?, ["t:3"]);
    Ok(())
}

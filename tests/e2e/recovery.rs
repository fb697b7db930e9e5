//! No crash, outage or rollback loses either delete.

use redis::TypedCommands;
use xtask::process::Signal;

use crate::support::*;

#[test]
fn without_a_mark_it_sweeps_twice() -> Result<()> {
    let mut world = World::new()?;
    world.put(&["t:1", "t:1:lock"])?;
    let mut daemon = world.daemon(&config("2s"))?;
    daemon.start()?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:1:lock"])?, ["t:1:lock"]);

    // Until the second pass, the mark vouches for nothing.
    daemon.kill();
    world.put(&["t:2"])?;
    daemon.start()?;
    world.wait_until_gone("t:2")?;
    world.put(&["t:3"])?;
    world.wait_until_gone("t:3")
}

#[test]
fn kill_9_loses_neither_delete() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&config("2s"))?;
    world.change(1)?;
    daemon.run("sync")?;
    wait_for("the mark to pass the change", || {
        Ok(world.checkpoint()?["seen"]["offset"].as_u64()
            > world.checkpoint()?["position"]["offset"].as_u64())
    })?;
    daemon.kill();
    world.put(&["t:1", "t:2", "t:3"])?;
    world.change(2)?;

    daemon.start()?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:2", "t:3"])?, ["t:3"]);
    world.put(&["t:1", "t:2"])?;
    world.settle()?;
    assert_eq!(world.cached(&["t:1", "t:2", "t:3"])?, ["t:3"]);
    Ok(())
}

#[test]
fn a_standby_takes_over_from_a_stopped_or_frozen_leader() -> Result<()> {
    let mut world = World::new()?;
    let mut first = world.running(&config("100ms"))?;
    let mut second = world.daemon(&config("100ms"))?;
    second.launch()?;
    second.wait_for_readyz(200, "standby")?;
    world.put(&["t:1", "t:2"])?;

    first.process().signal(Signal::STOP)?;
    world.change(1)?;
    world.wait_until_gone("t:1")?;
    first.process().signal(Signal::CONT)?;
    first.wait_for_readyz(200, "standby")?;

    assert!(second.stop()?.success());
    assert!(second.log().contains("handed the mark over"));
    first.wait_for_readyz(200, "leader")?;
    first.run("sync")?;
    assert_eq!(world.cached(&["t:2"])?, ["t:2"]);
    Ok(())
}

#[test]
fn deletes_wait_for_redis_and_follow_it_back_to_an_old_snapshot() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&config("100ms"))?;
    world.put(&["t:1", "t:2", "t:3"])?;
    world.tell("SAVE")?;
    world.change(1)?;
    world.settle()?;

    world.redis.kill();
    world.change(2)?;
    daemon.wait_for_readyz(503, "redis: ")?;
    assert_eq!(daemon.get("/healthz")?.0, 200);
    world.restart_redis()?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:2", "t:3"])?, ["t:3"]);
    daemon.wait_for_readyz(200, "leader")?;
    assert_eq!(daemon.log().matches("\"fault\"").count(), 1, "{}", daemon.log());
    Ok(())
}

#[test]
fn a_rollback_with_no_reconnect_is_replayed() -> Result<()> {
    let mut world = World::new()?;
    let _daemon = world.running(&config("100ms"))?;
    let old_mark: Vec<u8> = redis::cmd("DUMP").arg(MARK).query(&mut world.cache)?;
    world.change(1)?;
    world.settle()?;
    redis::pipe()
        .atomic()
        .mset(&[("t:1", "old"), ("t:2", "old")])
        .cmd("RESTORE")
        .arg(MARK)
        .arg(0)
        .arg(old_mark)
        .arg("REPLACE")
        .exec(&mut world.cache)?;
    world.wait_until_gone("t:1")?;
    world.settle()?;
    assert_eq!(world.cached(&["t:2"])?, ["t:2"]);
    Ok(())
}

#[test]
fn an_evicted_mark_and_a_full_redis_cause_no_sweep() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.daemon(&config("100ms"))?;
    daemon.run("adopt")?;
    world.put(&["t:1", "t:2"])?;
    world.tell("CONFIG SET maxmemory 1")?;
    assert!(world.put(&["t:3"]).is_err());
    daemon.start()?;

    world.cache.del(MARK)?;
    world.change(1)?;
    world.settle()?;
    assert_eq!(world.cached(&["t:1", "t:2"])?, ["t:2"]);
    Ok(())
}

#[test]
fn a_refused_key_is_parked_and_holds_up_no_other() -> Result<()> {
    let mut world = World::new()?;
    world.tell("ACL SETUSER daemon on >secret +@all -@dangerous ~unstale:* ~t:2")?;
    let mut daemon = world.daemon(&config("100ms"))?;
    daemon.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("//", "//daemon:secret@")));
    daemon.run("adopt")?;
    daemon.start()?;
    world.put(&["t:1", "t:2"])?;
    world.sql.run("INSERT INTO t (id) VALUES (1), (2)")?;

    world.wait_until_gone("t:2")?;
    daemon.wait_for_readyz(503, "deletes: Redis refuses \"t:1\"")?;
    wait_for("the key to show", || Ok(daemon.metric("parked_keys")? == 1.0))?;
    assert_eq!(outcome(&daemon, "sync --timeout 1s")?.0, 1);

    daemon.kill();
    daemon.launch()?;
    daemon.wait_for_readyz(503, "deletes: ")?;
    world.tell("ACL SETUSER daemon ~t:*")?;
    world.wait_until_gone("t:1")?;
    daemon.wait_for_readyz(200, "leader")
}

#[test]
fn servers_that_are_away_are_waited_for() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.daemon(&config("100ms"))?;
    daemon.run("adopt")?;
    world.put(&["t:1", "t:2", "t:3"])?;
    world.tell("SAVE")?;
    world.mysql.kill();
    world.redis.kill();
    daemon.launch()?;
    daemon.wait_for_readyz(503, "redis: ")?;
    daemon.wait_for_readyz(503, "mysql: ")?;
    assert_eq!(outcome(&daemon, "check")?.0, 1);

    world.restart_redis()?;
    for id in [1, 2] {
        world.restart_mysql()?;
        world.change(id)?;
        world.wait_until_gone(&format!("t:{id}"))?;
    }
    world.settle()?;
    assert_eq!(world.cached(&["t:3"])?, ["t:3"]);
    assert!(!daemon.log().contains("demo-password"));

    world.redis.kill();
    assert!(daemon.stop()?.success());
    Ok(())
}

fn a_reset_log_sweeps(flavor: Flavor, reset: &str) -> Result<()> {
    let mut world = World::on(flavor, &[])?;
    let mut daemon = world.running(&config("100ms"))?;
    // The new log ends before the old position, then after it; the daemon runs, then it is stopped.
    for (commits, stopped) in [(0, false), (50, false), (100, true)] {
        world.settle()?;
        world.put(&["t:1000"])?;
        if stopped {
            daemon.stop()?;
        }
        let born = world.checkpoint()?["position"]["born"].as_u64().unwrap();
        wait_for("the next second", || Ok(now().as_secs() > born))?;
        // MariaDB refuses while a reader is connected.
        wait_for("the log to be reset", || {
            let readers = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
            let reset = world.sql.run(reset).is_ok();
            for id in world.sql.rows::<u64>(readers)?.into_iter().filter(|_| !reset) {
                let _ = world.sql.run(&format!("KILL {id}"));
            }
            Ok(reset)
        })?;
        (0..commits).try_for_each(|id| world.change(id))?;
        if stopped {
            daemon.start()?;
        }
        world.wait_until_gone("t:1000").map_err(|error| error.context(daemon.log()))?;
    }
    world.settle()
}

#[test]
fn a_reset_log_sweeps_on_mysql() -> Result<()> {
    let is_old = Flavor::mysql() == Flavor::Mysql("8.0");
    a_reset_log_sweeps(Flavor::mysql(), if is_old { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" })
}

#[test]
fn a_reset_log_sweeps_on_mariadb() -> Result<()> {
    a_reset_log_sweeps(Flavor::Mariadb, "RESET MASTER")
}

#[test]
fn an_event_that_fails_its_checksum_sweeps() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.daemon(&config("100ms"))?;
    daemon.run("adopt")?;
    let id = u32::from_le_bytes(*b"mine");
    world.put(&[format!("t:{id}")])?;
    world.change(id)?;
    let file = world.sql.value::<String>("SELECT CONCAT(@@log_bin_basename, '.000001')")?;
    world.sql.run("FLUSH BINARY LOGS")?;
    // Taken on trust, the event would name another row.
    let mut log = std::fs::read(&file)?;
    let at = log.windows(4).rposition(|bytes| bytes == b"mine").expect("the row is in the log");
    log[at] ^= 1;
    std::fs::write(&file, log)?;
    daemon.launch()?;
    world.wait_until_gone(&format!("t:{id}"))?;
    assert!(daemon.log().contains("fails its checksum"), "{}", daemon.log());
    Ok(())
}

#[test]
fn another_server_at_the_same_address_sweeps() -> Result<()> {
    let mut world = World::new()?;
    let _daemon = world.running(&config("100ms"))?;
    let mut other = World::new()?;
    world.put(&["t:1"])?;
    world.mysql.kill();
    other.mysql.port = world.mysql.port;
    other.restart_mysql()?;
    world.wait_until_gone("t:1")
}

#[test]
#[cfg(target_os = "linux")]
fn memory_does_not_grow_with_the_number_of_large_rows() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("ALTER TABLE t ADD photo LONGBLOB")?;
    let mut daemon = world.running(&config("50ms"))?;
    let before = daemon.resident_mebibytes()?;
    for id in 0..70 {
        world.sql.run(&format!("INSERT INTO t (id, photo) VALUES ({id}, REPEAT('x', 3000000))"))?;
    }
    daemon.run("sync")?;
    let grown = daemon.peak_mebibytes()? - before;
    assert!(grown < 40.0, "it grew by {grown} MiB");
    Ok(())
}

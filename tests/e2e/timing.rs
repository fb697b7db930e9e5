//! The second delete comes after the delay, counted from when readers can see the commit.

use std::time::Duration;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn each_rule_gets_its_second_delete_on_time() -> Result<()> {
    let mut world = World::new()?;
    let slow = "[[rule]]\ntable = \"c.t\"\nkeys = [\"slow:{id}\"]\ndelay = \"2s\"\ndb = 3\n";
    let _daemon = world.running(&format!("{slow}{}", config("1s")))?;
    world.tell("SELECT 3")?;
    world.put(&["slow:1", "t:1"])?;
    let mut watch = Watch::start(&world.redis)?;
    watch.expect_both_deletes("t:1", SECOND, || world.change(1))?;
    watch.expect_both_deletes("slow:2", 2 * SECOND, || world.change(2))?;
    assert_eq!(world.cached(&["slow:1", "t:1"])?, ["t:1"]);
    Ok(())
}

/// Sessions that hold a GTID and commit nothing, from origins that sort before and after the server's own.
fn replay_slowly(world: &mut World) -> Result<Vec<Sql>> {
    let gtids: &[&str] = match world.mysql.flavor {
        Flavor::Mariadb => &[],
        _ if world.sql.value::<String>("SELECT @@gtid_mode")? != "ON" => &["ANONYMOUS"],
        _ => &["00000000-0000-0000-0000-000000000001:1", "ffffffff-ffff-ffff-ffff-ffffffffffff:1"],
    };
    let replay = |gtid| {
        let mut session = world.mysql.root()?;
        session.run(&format!("SET gtid_next = '{gtid}'; BEGIN; SELECT * FROM c.t"))?;
        Ok(session)
    };
    gtids.iter().map(replay).collect()
}

/// With no replica to answer, semi-sync hides a logged commit until its time-out.
fn with_semi_sync(flavor: Flavor, options: &[&str]) -> Result<World> {
    let mut world = World::on(flavor, options)?;
    world.sql.run(match flavor {
        Flavor::Mariadb => "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC",
        Flavor::Mysql(_) => "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'",
    })?;
    Ok(world)
}

/// Holds a commit back for two seconds. The delay is one.
fn expect_delay_after_hold(world: &mut World, key: &str, commit: &str) -> Result<()> {
    let semi_sync =
        if world.mysql.flavor == Flavor::Mariadb { "rpl_semi_sync_master" } else { "rpl_semi_sync_source" };
    world.sql.run(&format!(
        "SET GLOBAL {semi_sync}_enabled = 0; SET GLOBAL {semi_sync}_timeout = 2000; \
         SET GLOBAL {semi_sync}_enabled = 1"
    ))?;
    let (mut watch, mut writer) = (Watch::start(&world.redis)?, world.mysql.root()?);
    let sent = now();
    writer.run(commit)?;
    let visible = now();
    assert!(visible - sent >= 2 * SECOND, "the commit was not held back");
    assert!(watch.next_delete(key)? < visible, "the event did not come before the commit");
    watch.expect_second_delete(key, sent + 3 * SECOND, visible + SECOND)
}

fn delay_starts_when_the_commit_is_visible(flavor: Flavor, options: &[&str]) -> Result<()> {
    let mut world = with_semi_sync(flavor, options)?;
    let _daemon = world.running(&config("1s"))?;
    // A transaction that stays open is not a commit to wait for.
    let mut bystander = world.mysql.root()?;
    bystander.run("BEGIN; INSERT INTO c.t (id) VALUES (99)")?;
    let _replayers = replay_slowly(&mut world)?;
    world.sql.run("CREATE PROCEDURE finish() xa commit 'x3'")?;
    for id in [2, 3] {
        let insert = format!("INSERT INTO c.t (id) VALUES ({id})");
        world
            .mysql
            .root()?
            .run(&format!("XA START 'x{id}'; {insert}; XA END 'x{id}'; XA PREPARE 'x{id}'"))?;
    }

    expect_delay_after_hold(&mut world, "t:1", "INSERT INTO c.t (id) VALUES (1)")?;
    if flavor != Flavor::Mariadb {
        expect_delay_after_hold(&mut world, "t:2", "XA COMMIT 'x2'")?;
        expect_delay_after_hold(&mut world, "t:3", "CALL c.finish()")?;
    }
    Ok(())
}

#[test]
fn delay_starts_when_the_commit_is_visible_on_mysql() -> Result<()> {
    delay_starts_when_the_commit_is_visible(Flavor::mysql(), &[])
}

#[test]
fn delay_starts_when_the_commit_is_visible_on_mysql_with_gtids() -> Result<()> {
    delay_starts_when_the_commit_is_visible(Flavor::mysql(), Mysql::GTIDS)
}

#[test]
fn delay_starts_when_the_commit_is_visible_on_mariadb() -> Result<()> {
    delay_starts_when_the_commit_is_visible(Flavor::Mariadb, &[])
}

#[test]
fn delay_waits_for_a_commit_that_fills_a_log_file_on_mariadb() -> Result<()> {
    let mut world = with_semi_sync(Flavor::Mariadb, &["--max-binlog-size=65536"])?;
    world.sql.run("ALTER TABLE t ADD body LONGTEXT")?;
    let _daemon = world.running(&config("1s"))?;
    expect_delay_after_hold(&mut world, "t:1", "INSERT INTO c.t (id, body) VALUES (1, SPACE(70000))")
}

#[test]
fn delay_waits_for_a_commit_that_performance_schema_misses_on_mysql() -> Result<()> {
    let mut world = with_semi_sync(Flavor::mysql(), &["--gtid-mode=OFF"])?;
    let daemon = world.daemon(RULE)?;
    let is_warned = || anyhow::Ok(outcome(&daemon, "check")?.1.contains("performance_schema"));
    assert!(!is_warned()?);
    let switches = [
        ("setup_consumers", "NAME = 'thread_instrumentation'"),
        ("setup_instruments", "NAME = 'statement/sql/xa_commit'"),
        ("setup_actors", "TRUE"),
    ];
    for (id, (table, row)) in switches.into_iter().enumerate() {
        let switch = |to| format!("UPDATE performance_schema.{table} SET ENABLED = '{to}' WHERE {row}");
        world.sql.run(&switch("NO"))?;
        assert!(is_warned()?, "{table}");
        let _daemon = world.running(&format!("name = \"n{id}\"\n{}", config("1s")))?;
        expect_delay_after_hold(
            &mut world,
            &format!("t:{id}"),
            &format!("INSERT INTO c.t (id) VALUES ({id})"),
        )?;
        world.sql.run(&switch("YES"))?;
    }
    Ok(())
}

#[test]
fn sessions_that_performance_schema_has_no_room_for_are_noticed_on_mysql() -> Result<()> {
    let world =
        World::on(Flavor::mysql(), &["--gtid-mode=OFF", "--performance-schema-max-thread-instances=70"])?;
    let _crowd = (0..70).map(|_| world.mysql.root()).collect::<Result<Vec<_>>>()?;
    assert!(outcome(&world.daemon(RULE)?, "check")?.1.contains("performance_schema"));
    Ok(())
}

#[test]
fn a_commit_that_stays_hidden_holds_up_no_start_on_mysql() -> Result<()> {
    let mut world = with_semi_sync(Flavor::mysql(), &[])?;
    // Enough of them to be read together.
    (0..30).try_for_each(|number| world.sql.run(&format!("CREATE TABLE t{number} LIKE t")))?;
    let mut daemon = world.daemon(&RULE.replace("c.t", "c.t*"))?;
    daemon.run("adopt")?;
    world.put(&["t:1"])?;
    let held = world.hold_insert(1, 600_000)?;
    daemon.launch()?;
    world.wait_until_gone("t:1")?;
    assert!(!held.is_finished());
    Ok(())
}

#[test]
fn second_deletes_do_not_wait_for_mysql_to_return() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&config("3s"))?;
    let mut watch = Watch::start(&world.redis)?;
    world.change(1)?;
    watch.next_delete("t:1")?;
    wait_for("the key to wait", || Ok(daemon.metric("waiting_keys")? == 1.0))?;
    daemon.run("sync")?;
    world.mysql.kill();
    daemon.wait_for_readyz(503, "mysql: ")?;
    watch.next_delete("t:1").map(drop)
}

#[test]
fn a_sweep_keeps_its_pace_and_holds_up_no_delete() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE big (id INT PRIMARY KEY)")?;
    let big = "[[rule]]\ntable = \"c.big\"\nkeys = [\"big:{id}\"]\n[sweep]\nkeys_per_second = 100\n";
    let daemon = world.running(&format!("{big}{}", config("100ms")))?;
    let keys = Vec::from_iter((0..400).map(|id| format!("big:{id}")));
    world.put(&keys)?;
    world.put(&["t:1"])?;

    let started = now();
    world.sql.run("TRUNCATE big")?;
    world.change(1)?;
    world.wait_until_gone("t:1")?;
    assert!(!world.cached(&keys)?.is_empty(), "the delete waited for the sweep");
    daemon.run("sync")?;
    assert!(world.cached(&keys)?.is_empty());
    assert!(now() - started >= Duration::from_millis(3900), "the sweep was too quick");
    Ok(())
}

//! `absent` is never wrong, and the filter looks after itself.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::TypedCommands;
use xtask::bloom::{Asker, Probed, probe};
use xtask::process::Signal;

use crate::support::*;

const FILTER: &str = "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\n";
/// The prober's ids start here.
const RACED: u64 = 10_000_000;

fn insert(world: &mut World, ids: std::ops::Range<u64>) -> Result<()> {
    world.sql.run(&format!(
        "INSERT INTO t (id) VALUES {}",
        Vec::from_iter(ids.map(|id| format!("({id})"))).join(",")
    ))
}

fn wait_for_builds(daemon: &Daemon, more_than: f64) -> Result<()> {
    wait_for("a build", || Ok(daemon.metric("bloom_builds")? > more_than))
        .map_err(|error| error.context(daemon.log()))
}

/// Races inserts and questions while `fault` runs, and until the filter serves again. Then no row
/// may be called absent.
fn race(world: &mut World, fault: impl FnOnce(&mut World) -> Result<()>) -> Result<Probed> {
    let (stop, url, root) = (AtomicBool::new(false), world.redis.url(), world.mysql.root_options());
    let first = RACED.max(world.sql.value("SELECT COALESCE(MAX(id), 0) + 1 FROM t")?);
    let (asker, racing_asker) = (Asker::new(&url, "f")?, Asker::new(&url, "f")?);
    let probed = std::thread::scope(|scope| {
        let prober = scope.spawn(|| probe(|| Sql::connect(root.clone()), "c.t", &racing_asker, first, &stop));
        let has_begun = wait_for("the race to begin", || {
            Ok(world.sql.value::<u64>("SELECT COALESCE(MAX(id), 0) FROM t")? > first)
        });
        let result = has_begun
            .and_then(|()| fault(world))
            .and_then(|()| wait_for("the filter to serve", || Ok(asker.is_serving())));
        stop.store(true, Ordering::Relaxed);
        result.map(|()| prober.join().unwrap())
    })?;
    assert_eq!(probed.false_absents, 0, "{probed:?}");
    assert_eq!(asker.absent(world.sql.rows::<u64>("SELECT id FROM t")?), 0);
    Ok(probed)
}

fn wait_until_unserved(world: &World) -> Result<()> {
    let asker = Asker::new(&world.redis.url(), "f")?;
    wait_for("the filter to stop serving", || Ok(asker.absent(-100..0) == 0))
}

fn shards(world: &mut World) -> Result<Vec<String>> {
    Ok(world.cache.keys("unstale:bloom:*")?)
}

#[test]
fn no_lie_while_the_daemon_is_frozen_killed_or_behind() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(FILTER)?;
    race(&mut world, |world| {
        daemon.process().signal(Signal::STOP)?;
        wait_until_unserved(world)?;
        insert(world, 0..200_000)?;
        let asker = Asker::new(&world.redis.url(), "f")?;
        daemon.process().signal(Signal::CONT)?;
        assert_eq!(asker.absent(199_000..200_000), 0);
        Ok(())
    })?;
    race(&mut world, |world| {
        daemon.kill();
        wait_until_unserved(world)?;
        daemon.start()
    })?;
    Ok(())
}

#[test]
fn no_lie_and_no_gap_during_a_fill_and_a_swap() -> Result<()> {
    let mut world = World::new()?;
    insert(&mut world, 0..100_000)?;
    let mut daemon = world.daemon(FILTER)?;
    race(&mut world, |_| daemon.start())?;
    let probed = race(&mut world, |_| (0..3).try_for_each(|_| daemon.run("bloom rebuild f").map(drop)))?;
    assert!(probed.served > 0 && probed.unserved == 0, "{probed:?}");

    let (items, bytes) = (
        world.sql.value::<f64>("SELECT COUNT(*) FROM t")?,
        shards(&mut world)?.iter().map(|key| world.cache.strlen(key)).sum::<Result<usize, _>>()?,
    );
    assert!(8.0 * bytes as f64 <= 1.5 * 9.585 * items, "{bytes} bytes");
    let absent = Asker::new(&world.redis.url(), "f")?.absent(-20_000..0);
    assert!(absent >= 20_000 - 240, "only {absent} were called absent");
    Ok(())
}

#[test]
fn no_lie_after_any_key_is_evicted() -> Result<()> {
    let mut world = World::new()?;
    insert(&mut world, 0..100_000)?;
    let daemon = world.running(&format!("{FILTER}false_positive_rate = 0.0001\n"))?;
    assert_eq!(shards(&mut world)?.len(), 2);
    for index in 0..2 {
        let builds = daemon.metric("bloom_builds")?;
        race(&mut world, |world| {
            let mut keys = shards(world)?;
            keys.sort();
            world.cache.del(&keys[index])?;
            wait_for_builds(&daemon, builds)
        })?;
    }
    race(&mut world, |world| world.tell("DEL unstale:mark")).map(drop)
}

#[test]
fn no_lie_after_redis_is_flushed_full_or_rolled_back() -> Result<()> {
    let mut world = World::new()?;
    insert(&mut world, 0..5000)?;
    let mut daemon = world.running(FILTER)?;
    race(&mut world, |world| world.tell("FLUSHALL"))?;
    race(&mut world, |world| {
        world.tell("CONFIG SET maxmemory 1")?;
        daemon.wait_for_readyz(503, "filters: `f` can't be built")?;
        world.tell("CONFIG SET maxmemory 0")
    })?;
    race(&mut world, |world| {
        world.tell("SAVE")?;
        insert(world, 5000..5500)?;
        daemon.run("sync")?;
        world.restart_redis()
    })?;
    // A snapshot from the middle of a build has shards that nobody will finish.
    world.put(&["unstale:bloom:f:{00000000000000ab.0}"])?;
    world.tell("SAVE")?;
    world.restart_redis()?;
    world.wait_until_gone("unstale:bloom:f:{00000000000000ab.0}")
}

#[test]
fn it_grows_shrinks_and_outlives_a_restart() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(FILTER)?;
    let asker = Asker::new(&world.redis.url(), "f")?;
    insert(&mut world, 0..30_000)?;
    wait_for("the filter to grow", || {
        Ok(daemon.metric("bloom_items")? > 29_000.0 && daemon.metric("bloom_false_positive_rate")? < 0.01)
    })?;
    world.sql.run("DELETE FROM t WHERE id >= 10000")?;
    wait_for("the filter to forget", || Ok(asker.absent(10_000..11_000) > 950))?;

    daemon.stop()?;
    insert(&mut world, 50_000..50_010)?;
    daemon.start()?;
    assert!(asker.is_serving() && asker.absent((0..10_000).chain(50_000..50_010)) == 0);
    assert_eq!(daemon.metric("bloom_builds")?, 0.0);

    daemon.stop()?;
    daemon.write_config(RULE)?;
    daemon.start()?;
    wait_for("the shards to be removed", || Ok(shards(&mut world)?.is_empty()))
}

#[test]
fn changes_that_the_log_does_not_spell_out_cause_no_lie() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE p (v INT PRIMARY KEY); INSERT INTO p VALUES (0), (1); INSERT INTO t VALUES (1, 1)",
    )?;
    let _daemon = world.running(&FILTER.replace("{id}", "{id}:{v}"))?;
    let asker = Asker::new(&world.redis.url(), "f")?;
    for (change, item) in [
        ("SET binlog_format = STATEMENT; INSERT INTO t VALUES (2, 0)", "2:0"),
        ("SET binlog_row_image = MINIMAL; INSERT INTO t (id) VALUES (3)", "3:0"),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET id = 4 WHERE id = 3", "4:0"),
        ("XA START 'x'; INSERT INTO t VALUES (5, 0); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'", "5:0"),
        (
            "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p (v) ON UPDATE CASCADE; UPDATE p SET v = 7 WHERE v = 1",
            "1:7",
        ),
        ("CREATE TABLE n LIKE t; INSERT INTO n VALUES (6, 0); RENAME TABLE t TO old, n TO t", "6:0"),
    ] {
        world.mysql.root()?.run(&format!("USE c; {change}"))?;
        assert_eq!(asker.absent([item]), 0, "{change}");
        wait_for("the filter to serve", || Ok(asker.is_serving()))?;
        assert_eq!(asker.absent([item]), 0, "{change}");
    }
    Ok(())
}

fn fills_from_any_kind_of_key(flavor: Flavor) -> Result<()> {
    let mut world = World::on(flavor, &[])?;
    insert(&mut world, 0..45_000)?;
    let tables = [
        "(a INT, b VARCHAR(40) CHARSET latin1, PRIMARY KEY (a, b))",
        "(a INT, b VARCHAR(40) CHARSET utf8mb4, PRIMARY KEY (b, a))",
        "(a DECIMAL(30,0), b VARBINARY(40), at DATETIME(3) DEFAULT '2030-01-01', PRIMARY KEY (at, a, b))",
        "(a INT, b TEXT CHARSET utf16)",
    ];
    for (index, definition) in tables.iter().enumerate() {
        let text = format!("CONCAT(ELT(1 + id % 4, 'É''', 'e', 'Z\\\\', '€'), id, '-{index}')");
        world.sql.run(&format!(
            "CREATE TABLE s{index} {definition}; INSERT INTO s{index} (a, b) SELECT id % 3, {text} FROM t"
        ))?;
    }
    let config = "[[bloom]]\nname = \"f\"\ntable = \"c.s*\"\nitem = \"{a}/{b}\"\n";
    let (code, text) = outcome(&world.daemon(config)?, "run")?;
    assert!(
        code == 78 && text.contains("config.toml:4:1: the collation of `b`") && text.contains("match = "),
        "{text}"
    );

    let daemon = world.running(&format!("{config}match = \"lower\"\n"))?;
    world.sql.run("CREATE TABLE s9 LIKE s0; INSERT INTO s9 VALUES (9, 'Late ')")?;
    let asker = Asker::new(&world.redis.url(), "f")?;
    for (index, definition) in tables.iter().enumerate() {
        assert_eq!(
            asker.absent(world.sql.rows::<String>(&format!("SELECT CONCAT(a, '/', b) FROM s{index}"))?),
            0,
            "{definition}"
        );
    }
    assert!(asker.is_serving() && asker.absent(["9/lATE"]) == 0);
    assert!(daemon.run("bloom rebuild f")?.contains("from 180001 rows"));
    Ok(())
}

#[test]
fn fills_from_any_kind_of_key_on_mysql() -> Result<()> {
    fills_from_any_kind_of_key(Flavor::mysql())
}

#[test]
fn fills_from_any_kind_of_key_on_mariadb() -> Result<()> {
    fills_from_any_kind_of_key(Flavor::Mariadb)
}

#[test]
fn bloom_test_answers_each_line_in_order() -> Result<()> {
    let mut world = World::new()?;
    insert(&mut world, 1..3)?;
    let mut daemon = world.running(FILTER)?;
    let ask = |daemon: &Daemon| {
        let mut child = daemon
            .command("bloom test f")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        child.stdin.take().unwrap().write_all(b"\xEF\xBB\xBF1\r\n7\n\n\xFF\n2")?;
        anyhow::Ok(String::from_utf8(child.wait_with_output()?.stdout)?)
    };
    assert_eq!(ask(&daemon)?, "maybe\nabsent\nabsent\nabsent\nmaybe\n");
    let (code, text) = outcome(&daemon, "bloom test g")?;
    assert!(code == 1 && text.contains("did you mean `f`?"), "{text}");

    daemon.stop()?;
    assert_eq!(ask(&daemon)?, "maybe\n".repeat(5));
    assert_eq!(outcome(&daemon, "bloom rebuild f")?.0, 1);
    world.redis.kill();
    assert_eq!(ask(&daemon)?, "maybe\n".repeat(5));
    Ok(())
}

#[test]
fn a_fill_waits_for_a_commit_that_is_held_back_on_mysql_with_no_instruments() -> Result<()> {
    let mut world =
        World::on(Flavor::mysql(), &["--performance-schema=OFF", "--plugin-load=semisync_source.so"])?;
    let daemon = world.running(FILTER)?;
    let commit = world.hold_insert(7, 2000)?;
    daemon.run("sync")?;
    daemon.run("bloom rebuild f").and(commit.join().unwrap())?;
    assert_eq!(Asker::new(&world.redis.url(), "f")?.absent([7, 8]), 1);
    Ok(())
}

#[test]
fn a_wildcard_is_refused_where_a_database_is_revoked_on_mysql() -> Result<()> {
    let mut world = World::on(Flavor::mysql(), &["--partial-revokes=ON"])?;
    let daemon = world.daemon(&FILTER.replace("c.t", "*.t"))?;
    world.sql.run("REVOKE SELECT ON mysql.* FROM unstale")?;
    daemon.run("check")?;
    world.sql.run("REVOKE SELECT ON c_2.* FROM unstale")?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("can't see"), "{text}");
    world.daemon(&FILTER.replace("c.t", "c.t*"))?.run("check").map(drop)
}

#[test]
fn a_wildcard_is_refused_where_tables_may_be_hidden() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("REVOKE SELECT ON *.* FROM unstale; GRANT SELECT ON c.* TO unstale")?;
    assert_eq!(outcome(&world.daemon(&FILTER.replace("c.t", "c.t*"))?, "check")?.0, 0);
    let (code, text) = outcome(&world.daemon(&FILTER.replace("c.t", "c*.t"))?, "check")?;
    assert!(code == 78 && text.contains("can't see"), "{text}");
    Ok(())
}

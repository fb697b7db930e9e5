//! Schema changes and locks: what they sweep, and what they leave alone.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use redis::TypedCommands;

use crate::support::*;

const LOCKED_RULES: &str = r#"
[[rule]]
table = "c.b"
keys = ["b:{id}", { key = "card:{id}", value = "SELECT p FROM c.b WHERE id = :id" }]
[[rule]]
table = "c.o"
lookup = "SELECT id AS found FROM c.b WHERE p = :id"
keys = ["found:{found}"]
"#;
const CREATE_B: &str =
    "CREATE TABLE b (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)";

fn connect(world: &World, sql: &str) -> Result<Sql> {
    let mut session = world.mysql.root()?;
    session.run(&format!("USE c; {sql}")).map(|()| session)
}

/// A change to `t` deletes its key and no other, and `sync` says so.
fn expect_service(world: &mut World, daemon: &Daemon) -> Result<()> {
    world.put(&["t:1", "t:2"])?;
    world.change(1)?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:2"])?, ["t:2"], "{}", daemon.log());
    Ok(())
}

fn end_log_connections(world: &mut World) -> Result<()> {
    let sql = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    for id in world.sql.rows::<u64>(sql)? {
        // That of a daemon which has ended may be gone by now.
        let _ = world.sql.run(&format!("KILL {id}"));
    }
    Ok(())
}

fn a_locked_table_holds_up_no_other(flavor: Flavor) -> Result<()> {
    let mut world = World::on(flavor, &[])?;
    world.sql.run(&format!(
        "CREATE TABLE o (id INT); CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1); {CREATE_B}"
    ))?;
    let mut daemon = world.running(&(config("50ms") + LOCKED_RULES))?;

    // As a dump is restored.
    let restore = format!("DROP TABLE b; {CREATE_B}; LOCK TABLES b WRITE; ALTER TABLE b DISABLE KEYS");
    let mut locker = connect(&world, &restore)?;
    expect_service(&mut world, &daemon)?;
    world.settle()?;
    end_log_connections(&mut world)?;
    expect_service(&mut world, &daemon)?;
    daemon.kill();
    daemon.start()?;
    expect_service(&mut world, &daemon)?;
    assert_eq!(outcome(&daemon, "check")?.0, 0);

    world.put(&["b:1", "b:2"])?;
    locker.run("INSERT INTO b VALUES (1, 1)")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["b:1", "b:2"])?, ["b:2"]);

    // The lookup has never been described, so its keys are swept by their recorded shapes. A sweep by
    // today's shapes must wait for the lock to end, and so must the checkpoint.
    world.put(&["found:1"])?;
    world.sql.run("INSERT INTO o VALUES (1)")?;
    world.wait_until_gone("found:1")?;
    daemon.kill();
    locker.run("ALTER TABLE b ADD pad INT FIRST; INSERT INTO b VALUES (9, 3, 1)")?;
    world.put(&["b:3"])?;
    daemon.launch()?;
    world.wait_until_gone("b:3")?;
    daemon.run("sync")?;
    world.put(&["found:1"])?;
    locker.run("UNLOCK TABLES")?;
    world.wait_until_gone("found:1")?;
    daemon.wait_for_readyz(200, "")?;
    world.settle()?;

    // An ALTER that waits for a long transaction blocks every query behind it.
    locker.run("BEGIN; SELECT * FROM b")?;
    let mut migration = connect(&world, "DO 0")?;
    let migration = thread::spawn(move || migration.run("ALTER TABLE b ADD late INT"));
    let waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'";
    wait_for("the ALTER to wait", || Ok(world.sql.value::<u32>(waiting)? > 0))?;
    daemon.kill();
    daemon.start()?;
    expect_service(&mut world, &daemon)?;
    locker.run("COMMIT")?;
    migration.join().unwrap()?;

    world.put(&["b:1"])?;
    world.sql.run("DELETE FROM p")?;
    world.wait_until_gone("b:1")
}

#[test]
fn a_locked_table_holds_up_no_other_on_mysql() -> Result<()> {
    a_locked_table_holds_up_no_other(Flavor::mysql())
}

#[test]
fn a_locked_table_holds_up_no_other_on_mariadb() -> Result<()> {
    a_locked_table_holds_up_no_other(Flavor::Mariadb)
}

/// Semi-sync with no replica keeps an ALTER, and its exclusive lock, from ending.
#[test]
fn changes_to_a_table_that_is_held_exclusively_at_the_start_are_swept_later_on_mariadb() -> Result<()> {
    let mut world = World::on(Flavor::Mariadb, &[])?;
    world.sql.run("CREATE TABLE b (id INT)")?;
    let mut daemon =
        world.daemon(&format!("{}[[rule]]\ntable = \"c.b\"\nkeys = [\"b:{{id}}\"]", config("50ms")))?;
    daemon.run("adopt")?;
    // As in a mark of the first release, so that no shape of the table's keys is known.
    world.cache.hdel(MARK, "rules")?;
    world.put(&["b:1", "t:1"])?;
    world.sql.run(
        "INSERT INTO b VALUES (1); INSERT INTO t (id) VALUES (1); SET GLOBAL rpl_semi_sync_master_timeout = 600000, \
         GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_enabled = 1",
    )?;
    let mut migration = connect(&world, "DO 0")?;
    let migration = thread::spawn(move || migration.run("ALTER TABLE b ADD v INT"));
    let waiting = "SHOW STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'";
    wait_for("the ALTER to be held", || Ok(world.sql.value::<(String, u8)>(waiting)?.1 == 1))?;

    daemon.launch()?;
    world.wait_until_gone("t:1")?;
    daemon.wait_for_readyz(503, "`c.b` -> \"b:{id}\" is not applied")?;
    world.sql.run("SET GLOBAL rpl_semi_sync_master_enabled = 0")?;
    migration.join().unwrap()?;
    world.wait_until_gone("b:1")?;
    daemon.wait_for_readyz(200, "")
}

const FAULTY_RULES: &str = r#"
[[rule]]
table = "c.s_*"
keys = ["s:{id}"]
[[rule]]
table = "c.t"
keys = [{ key = "card:{id}", value = "SELECT v FROM c.cards WHERE id = :id" }]
[[rule]]
table = "c.t"
lookup = "SELECT member FROM c.m WHERE id = :id"
keys = ["member:{member}"]
"#;

fn faults_name_their_rules_and_clear(flavor: Flavor) -> Result<()> {
    let mut world = World::on(flavor, &[])?;
    let cards = "CREATE VIEW cards AS SELECT * FROM t";
    world.sql.run(&format!(
        "CREATE TABLE s_1 (id INT) ENGINE = MyISAM; CREATE TABLE s_2 (id INT); CREATE TABLE m (id INT, member INT); {cards}"
    ))?;
    let mut daemon = world.running(&(config("50ms") + FAULTY_RULES))?;
    for (breaking, texts, mending, key) in [
        (
            "RENAME TABLE s_2 TO kept; CREATE VIEW s_2 AS SELECT * FROM kept",
            &["`c.s_*` -> \"s:{id}\"", "`c.s_2` is a view"][..],
            "DROP VIEW s_2; CREATE TABLE s_2 (id INT)",
            "s:1",
        ),
        (
            "RENAME TABLE t TO real_t; CREATE VIEW t AS SELECT * FROM real_t",
            &["\"t:{id}\"", "\"card:{id}\"", "`c.t` is a view"],
            "DROP VIEW t; RENAME TABLE real_t TO t",
            "t:1",
        ),
        (
            "CREATE TABLE merged (id INT) ENGINE = MERGE UNION = (s_1)",
            &["\"s:{id}\"", "`c.merged` is a MERGE table"],
            "DROP TABLE merged",
            "s:1",
        ),
        ("DROP VIEW cards", &["\"card:{id}\"", "the `value` fails"], cards, "card:1"),
        (
            "ALTER TABLE m RENAME COLUMN member TO x; ALTER TABLE s_2 RENAME COLUMN id TO x",
            &["\"member:{member}\"", "the lookup fails", "\"s:{id}\"", "has no column `id`"],
            "ALTER TABLE m RENAME COLUMN x TO member; ALTER TABLE s_2 RENAME COLUMN x TO id",
            "member:1",
        ),
    ] {
        world.put(&[key])?;
        world.sql.run(breaking)?;
        texts.iter().try_for_each(|text| daemon.wait_for_readyz(503, text))?;
        world.wait_until_gone(key)?;
        world.settle()?;
        // A rule that does not fit is swept on each change, but a view's changes are never seen.
        let is_unseen = texts.iter().any(|text| text.contains("is a view") || text.contains("MERGE"));
        let (code, text) = outcome(&daemon, if is_unseen { "sync --timeout 1s" } else { "sync" })?;
        assert_eq!(code, i32::from(is_unseen), "{breaking}: {text}");
        end_log_connections(&mut world)?;
        world.sql.run("FLUSH BINARY LOGS")?;
        world.settle()?;
        texts.iter().try_for_each(|text| daemon.wait_for_readyz(503, text))?;
        // What was cached meanwhile may have missed changes.
        world.put(&[key])?;
        world.sql.run(mending)?;
        daemon.wait_for_readyz(200, "")?;
        world.wait_until_gone(key)?;
        world.settle()?;
    }

    // A fault also clears when the log does not show its end.
    world.sql.run("DROP TABLE m")?;
    daemon.wait_for_readyz(503, "the lookup fails")?;
    connect(&world, "SET sql_log_bin = 0; CREATE TABLE m (id INT, member INT)")?;
    daemon.wait_for_readyz(200, "")?;

    // With SHOW VIEW, a view that no query reads sweeps nothing.
    world.sql.run("GRANT SHOW VIEW ON *.* TO unstale; CREATE VIEW inside AS SELECT * FROM t")?;
    world.sql.run("CREATE OR REPLACE VIEW cards AS SELECT * FROM inside")?;
    world.settle()?;
    daemon.kill();
    daemon.start()?;
    world.put(&["card:1"])?;
    world.sql.run("CREATE VIEW unread AS SELECT 1")?;
    world.settle()?;
    assert_eq!(world.cached(&["card:1"])?, ["card:1"]);
    world.sql.run("ALTER VIEW inside AS SELECT id, v + 1 AS v FROM t")?;
    world.wait_until_gone("card:1")?;

    world.sql.run("CREATE TABLE s_all (id INT) ENGINE = MERGE")?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("`c.s_all` is a MERGE table"), "{text}");
    Ok(())
}

#[test]
fn faults_name_their_rules_and_clear_on_mysql() -> Result<()> {
    faults_name_their_rules_and_clear(Flavor::mysql())
}

#[test]
fn faults_name_their_rules_and_clear_on_mariadb() -> Result<()> {
    faults_name_their_rules_and_clear(Flavor::Mariadb)
}

/// A relay to MySQL that, while it is shut, passes the log on only up to a word.
struct Gate {
    port: u16,
    is_shut: Arc<AtomicBool>,
}

impl Gate {
    const WORD: &str = "withheld";

    fn start(target: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let gate = Self { port: listener.local_addr()?.port(), is_shut: Arc::default() };
        let is_shut = gate.is_shut.clone();
        thread::spawn(move || -> Result<()> {
            for client in listener.incoming() {
                let (client, server) = (client?, TcpStream::connect(("127.0.0.1", target))?);
                let ends = [(client.try_clone()?, server.try_clone()?), (server, client)];
                for (from, to) in ends {
                    let is_shut = is_shut.clone();
                    thread::spawn(move || {
                        let _ = Self::pass(&from, &to, &is_shut);
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
            Ok(())
        });
        Ok(gate)
    }

    /// A connection that has been held ends when the gate opens.
    fn pass(mut from: &TcpStream, mut to: &TcpStream, is_shut: &AtomicBool) -> Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer)? {
            let word =
                buffer[..length].windows(Self::WORD.len()).position(|bytes| bytes == Self::WORD.as_bytes());
            let held = word.filter(|_| is_shut.load(Ordering::SeqCst));
            to.write_all(&buffer[..held.unwrap_or(length)])?;
            if held.is_some() {
                return wait_for("the gate to open", || Ok(!is_shut.load(Ordering::SeqCst)));
            }
        }
        Ok(())
    }
}

#[test]
fn a_misread_row_is_swept_though_the_reader_ends_before_the_alter() -> Result<()> {
    let mut world = World::new()?;
    let gate = Gate::start(world.mysql.port)?;
    for crashes in [true, false] {
        world.sql.run("DROP TABLE t; CREATE TABLE t (id INT, v INT)")?;
        world.tell("FLUSHALL")?;
        let mut daemon = world.daemon(&config("50ms"))?;
        let url = world.mysql.url().replace(&world.mysql.port.to_string(), &gate.port.to_string());
        daemon.environment.push(("UNSTALE_MYSQL__URL", url));
        daemon.run("adopt")?;
        world.put(&["t:1"])?;
        world.sql.run(&format!(
            "INSERT INTO t VALUES (1, 7); ALTER TABLE t /* {} */ ADD pad INT FIRST",
            Gate::WORD
        ))?;

        gate.is_shut.store(true, Ordering::SeqCst);
        let mut watch = Watch::start(&world.redis)?;
        daemon.launch()?;
        // Today's definition takes the 7 for the id. After both deletes, no work holds the checkpoint.
        watch.next_delete("t:7")?;
        watch.next_delete("t:7")?;
        for _ in 0..3 {
            let mut mark = || anyhow::Ok(BTreeMap::from_iter(world.cache.hgetall(MARK)?));
            let before = mark()?;
            wait_for("the mark to be written", || Ok(mark()? != before))?;
        }
        assert_eq!(world.cached(&["t:1"])?, ["t:1"]);
        if crashes {
            daemon.kill();
        }
        gate.is_shut.store(false, Ordering::SeqCst);
        if crashes {
            daemon.launch()?;
        }
        daemon.run("sync")?;
        assert!(world.cached(&["t:1"])?.is_empty(), "crashes: {crashes}");
        world.settle()?;
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn dropped_shards_are_forgotten_on_mariadb() -> Result<()> {
    let mut world = World::on(Flavor::Mariadb, &[])?;
    let columns = String::from_iter((0..400).map(|column| format!(", column_{column} TINYINT")));
    world.sql.run(&format!("CREATE TABLE s_model (id INT{columns}) ENGINE = MyISAM"))?;
    let mut daemon =
        world.running("delete.delay = \"50ms\"\n[[rule]]\ntable = \"c.s_*\"\nkeys = [\"s:{id}\"]")?;
    let mut sizes = Vec::new();
    for round in 0..12 {
        let names = Vec::from_iter((0..20).map(|shard| format!("s_{round}_{shard}")));
        names.iter().try_for_each(|name| world.sql.run(&format!("CREATE TABLE {name} LIKE s_model")))?;
        daemon.run("sync")?;
        world.sql.run(&format!("DROP TABLE {}", names.join(", ")))?;
        daemon.run("sync")?;
        sizes.push(daemon.resident_mebibytes()?);
    }
    // The definitions of these shards would take over 8 MiB.
    assert!(sizes[11] - sizes[2] < 4.0, "{sizes:?}");
    Ok(())
}

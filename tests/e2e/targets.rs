//! Hashes, sets, tags, streams, channels and lookups, with known values and in sweeps.

use std::collections::BTreeSet;

use redis::TypedCommands;
use xtask::PATIENCE;

use crate::support::*;

fn rule(keys: &str, delay: &str) -> String {
    format!("[[rule]]\ntable = \"c.t\"\nkeys = [{keys}]\ndelay = \"{delay}\"\n")
}

fn fields(world: &mut World, hash: &str) -> Result<String> {
    Ok(Vec::from_iter(BTreeSet::from_iter(world.cache.hkeys(hash)?)).join(" "))
}

#[test]
fn hash_fields_go_and_their_neighbours_stay() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&rule(
        r#"{ hash = "prices", field = "{id}" }, { hash = "by:{v}", field = "n{id}" }"#,
        "1s",
    ))?;
    world.tell("HSET prices 1 x 2 x total x")?;
    world.tell("HSET by:0 n1 x n2 x 2 x")?;
    world.change(1)?;
    daemon.run("sync")?;
    assert_eq!([fields(&mut world, "prices")?, fields(&mut world, "by:0")?], ["2 total", "2 n2"]);
    world.tell("HSET prices 1 slow")?;
    world.settle()?;
    assert_eq!(fields(&mut world, "prices")?, "2 total");

    world.put(&["by:7"])?;
    world.sql.run("TRUNCATE t")?;
    daemon.run("sync")?;
    assert_eq!([fields(&mut world, "prices")?, fields(&mut world, "by:0")?], ["total", "2"]);

    // A key of the wrong type is parked, and holds up no other.
    world.tell("HSET prices 3 x")?;
    world.sql.run("INSERT INTO t VALUES (3, 7)")?;
    daemon.wait_for_readyz(503, "\"by:7\": ")?;
    wait_for("the other field to go", || Ok(fields(&mut world, "prices")? == "total"))?;
    world.tell("DEL by:7")?;
    daemon.wait_for_readyz(200, "leader")
}

#[test]
fn members_go_and_their_neighbours_stay() -> Result<()> {
    let mut world = World::new()?;
    let daemon = world
        .running(&rule(r#"{ set = "s:{v}", member = "{id}" }, { zset = "z", member = "n{id}" }"#, "1h"))?;
    world.tell("SADD s:0 1 2 total")?;
    world.tell("ZADD z 0 n1 0 n2 0 2")?;
    let forecast = daemon.run("sweep --dry-run")?;
    assert!(
        forecast.contains("2  set s:* member *") && forecast.contains("2  zset z member n*"),
        "{forecast}"
    );
    assert!(daemon.run("explain c.t id=1 v=0")?.contains("cached     zset z member n1"));
    for (change, left) in
        [("INSERT INTO t VALUES (1, 0)", ["2 total", "2 n2"]), ("TRUNCATE t", ["total", "2"])]
    {
        world.sql.run(change)?;
        daemon.run("sync")?;
        let members =
            |command| anyhow::Ok(Vec::from_iter(world.redis.ask::<BTreeSet<String>>(command)?).join(" "));
        assert_eq!([members("SMEMBERS s:0")?, members("ZRANGE z 0 -1")?], left);
    }
    Ok(())
}

fn a_channel_is_told_twice(extra_config: &str) -> Result<()> {
    let mut world = World::new()?;
    let keys = r#"{ publish = "a", message = "t/{id}" }, { publish = "b", message = "{id}", sweep_message = "all" }"#;
    let _daemon = world.running(&(rule(keys, "300ms") + "encoding = \"java\"\n" + extra_config))?;
    let mut subscriber = world.cache.as_pubsub();
    subscriber.subscribe(&["a", "b"])?;
    subscriber.set_read_timeout(Some(PATIENCE))?;
    for (change, [a, b]) in
        [("INSERT INTO t VALUES (7, 0)", ["a t/7", "b 7"]), ("TRUNCATE t", ["a t/*", "b all"])]
    {
        world.sql.run(change)?;
        let mut heard = Vec::new();
        for _ in 0..4 {
            let message = subscriber.get_message()?;
            heard.push(format!("{} {}", message.get_channel_name(), message.get_payload::<String>()?));
        }
        heard.sort();
        assert_eq!(heard, [a, a, b, b]);
    }
    Ok(())
}

#[test]
fn a_channel_is_told_twice_embedded() -> Result<()> {
    a_channel_is_told_twice("")
}

/// A slow reader may have put a stale value into its local cache, where no search can find it.
#[test]
fn a_sweep_announces_last_and_repeats_the_keys_that_it_has_deleted() -> Result<()> {
    let mut world = World::new()?;
    let keys =
        r#"{ publish = "app", message = "t/{id}" }, { jetcache = "t:{id}", name = "t:", channel = "app" }"#;
    let _daemon = world.running(&rule(keys, "300ms"))?;
    world.put(&["t:123456"])?;
    let mut subscriber = world.cache.as_pubsub();
    subscriber.subscribe("app")?;
    subscriber.set_read_timeout(Some(PATIENCE))?;
    world.sql.run("TRUNCATE t")?;
    let mut heard = Vec::new();
    while heard.len() < 4 {
        let message = subscriber.get_message()?.get_payload_bytes().escape_ascii().to_string();
        heard.extend(["123456", "t/*"].into_iter().filter(|text| message.contains(text)));
    }
    assert_eq!(heard[..2], ["123456", "t/*"]);
    assert!(heard[2..].contains(&"123456"), "{heard:?}");
    Ok(())
}

#[test]
fn options_are_part_of_the_rules_and_check_knows_what_targets_need() -> Result<()> {
    let mut world = World::new()?;
    let rules = |channel| {
        let jetcache = format!(r#"{{ jetcache = "t:{{id}}", name = "t:", channel = "{channel}" }}"#);
        rule(&(jetcache + r#", { redisson_map = "t:map", field = "{id}" }"#), "100ms")
    };
    let mut daemon = world.running(&rules("old"))?;
    for (channel, left) in [("old", 1), ("new", 0)] {
        world.put(&["t:1"])?;
        daemon.stop()?;
        daemon.write_config(&rules(channel))?;
        daemon.start()?;
        daemon.run("sync")?;
        assert_eq!(world.cached(&["t:1"])?.len(), left, "{}", daemon.log());
    }

    daemon.environment.push(("UNSTALE_REDIS__URL", world.add_documented_user("~t:*")?));
    let (code, report) = outcome(&daemon, "check")?;
    assert_eq!(code, 78, "{report}");
    for right in ["allow &new with", "~redisson__idle__set:{t:map}", "&{t:map}:topic"] {
        assert!(report.contains(right), "{report}");
    }
    world.tell("ACL SETUSER unstale &new &*:topic ~redisson__*")?;
    daemon.run("check").map(drop)
}

#[test]
fn faulty_targets_are_refused_with_a_fix() -> Result<()> {
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_unstale"));
    for (target, fix) in [
        (r#"{ publish = "t:{id}", message = "x" }"#, "put the columns in `message`"),
        (r#"{ set = "s", field = "{id}" }"#, "a `set` has no `field`"),
        (r#"{ jetcache = "t:{id}", name = "t:" }"#, "`broadcastChannel`"),
        (r#"{ jetcache = "{id}", name = "t:", channel = "c" }"#, "write the whole key"),
        (r#"{ redisson_bloom = "f", item = "{id}" }"#, "`type` is missing"),
        (r#"{ redisson_bloom = "f", item = "t{id}", type = "long" }"#, "write type = \"string\""),
        (r#"{ redisson_map = "m", field = "{id}", codec = "kyro" }"#, "did you mean `kryo`"),
    ] {
        let daemon = Daemon::new(binary, &rule(target, "1s"), String::new(), String::new())?;
        let (code, report) = outcome(&daemon, "check --offline")?;
        assert!(code == 78 && report.contains(fix), "{target}: {report}");
    }
    Ok(())
}

#[test]
fn a_tag_outlives_the_first_delete() -> Result<()> {
    let mut world = World::new()?;
    let daemon = world.running(&rule(r#"{ tag = "tag:{id}" }"#, "2s"))?;
    let members = Vec::from_iter((0..1500).map(|page| format!("page:{page}")));
    world.cache.sadd("tag:1", &members)?;
    world.tell("SADD tag:2 other")?;
    world.put(&members)?;
    world.put(&["other", "tag:3"])?;

    world.change(1)?;
    daemon.run("sync")?;
    assert!(world.cached(&members)?.is_empty());
    world.put(&members[..3])?;
    world.settle()?;
    assert_eq!(world.cached(&["page:0", "page:2", "tag:1", "tag:2", "other"])?, ["tag:2", "other"]);

    world.sql.run("TRUNCATE t")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["tag:2", "other", "tag:3"])?, ["tag:2", "tag:3"]);
    world.settle()?;
    assert_eq!(world.cached(&["tag:2", "tag:3"])?, ["tag:3"]);
    Ok(())
}

fn a_stream_is_told_twice(extra_config: &str) -> Result<()> {
    let mut world = World::new()?;
    let _daemon =
        world.running(&(rule(r#"{ stream = "changed", item = "{@table}/{id}" }"#, "1s") + extra_config))?;
    for (change, length) in [("INSERT INTO t VALUES (7, 0)", 2), ("TRUNCATE t", 4)] {
        world.sql.run(change)?;
        wait_for("the entries", || {
            Ok(redis::cmd("XLEN").arg("changed").query::<usize>(&mut world.cache)? >= length)
        })?;
    }
    let entries: Vec<(String, Vec<String>)> =
        redis::cmd("XRANGE").arg(&["changed", "-", "+"]).query(&mut world.cache)?;
    assert_eq!(
        Vec::from_iter(entries.iter().map(|(_, fields)| fields.join("="))),
        ["item=t/7", "item=t/7", "all=1", "all=1"]
    );
    Ok(())
}

#[test]
fn a_stream_is_told_twice_embedded() -> Result<()> {
    a_stream_is_told_twice("")
}

#[test]
fn a_stream_and_a_channel_are_told_twice_on_kafka() -> Result<()> {
    let kafka = Kafka::start()?;
    let config = format!("[kafka]\nbrokers = \"{}\"\n", kafka.brokers());
    a_stream_is_told_twice(&config)?;
    a_channel_is_told_twice(&config)
}

#[test]
fn lookups_are_batched_hold_up_no_other_rule_and_sweep_when_they_fail() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE m (role INT, member INT, KEY (role))")?;
    world.sql.run(&format!(
        "INSERT INTO m VALUES {}",
        Vec::from_iter((0..1000).map(|role| format!("({role}, {role})"))).join(",")
    ))?;
    let lookup = "[[rule]]\ntable = \"c.t\"\nlookup = \"SELECT member FROM c.m WHERE role = :id\"\nkeys = [\"perms:{member}\"]\n";
    let daemon = world.running(&format!("{lookup}{}", config("50ms")))?;
    let selects = |world: &mut World| {
        anyhow::Ok(world.sql.value::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Com_select'")?.1)
    };

    let (keys, before) = (["perms:0", "perms:999", "perms:1000"], selects(&mut world)?);
    world.put(&keys)?;
    world.sql.run("INSERT INTO t (id) SELECT role FROM m")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&keys)?, ["perms:1000"]);
    assert!(selects(&mut world)? - before < 100);
    world.settle()?;

    let mut locker = world.mysql.root()?;
    locker.run("LOCK TABLES c.m WRITE")?;
    world.put(&["perms:5", "t:5"])?;
    world.change(5)?;
    world.wait_until_gone("t:5")?;
    assert_eq!(world.cached(&["perms:5"])?, ["perms:5"]);
    // The lock outlasts the lookup's time limit.
    world.wait_until_gone("perms:1000")?;
    assert!(daemon.log().contains("a lookup failed"));
    drop(locker);
    world.settle()?;

    world.put(&["perms:5000"])?;
    world.sql.run("INSERT INTO m SELECT 1, a.role FROM m a, m b WHERE b.role <= 100")?;
    world.change(1)?;
    world.wait_until_gone("perms:5000")
}

#[test]
fn a_lookup_for_many_rows_finds_what_it_does_for_each() -> Result<()> {
    const QUERIES: [&str; 10] = [
        "SELECT member x FROM c.m WHERE role = :id",
        "SELECT DISTINCT member % 3 x FROM c.m WHERE role = :id AND member > 3",
        "SELECT COUNT(*) x FROM c.m WHERE role = :id",
        "SELECT IFNULL(b.member, 'none') x FROM c.m a LEFT JOIN c.m b ON b.role = :v AND b.member = a.member \
         WHERE a.role = :id",
        "SELECT SUM(member) x FROM c.m WHERE role = :v GROUP BY member % 2 ORDER BY 1",
        "SELECT label x FROM c.m WHERE label = :id",
        "SELECT MAX(1 = :id) x FROM c.m",
        "SELECT member x FROM c.m WHERE year = :id",
        "SELECT member x FROM c.m WHERE day = :id + 20300101",
        "SELECT n x FROM c.totals WHERE role = :id",
    ];
    let mut world = World::new()?;
    let rows = |row: fn(i32) -> String, count| Vec::from_iter((0..count).map(row)).join(",");
    world.sql.run(&format!(
        "CREATE TABLE m (role INT, member INT, label VARCHAR(9), year YEAR, day DATETIME, \
         KEY (role), KEY (year), KEY (day)); INSERT INTO m VALUES {}; \
         CREATE VIEW totals AS SELECT role, COUNT(*) n FROM m GROUP BY role",
        rows(
            |n| format!("({}, {}, '{n:03}', {}, {})", n % 23 - 3, n * n % 31, 2000 + n, 20300101 + n % 30),
            90
        )
    ))?;
    let rule = |(number, query)| {
        format!("[[rule]]\ntable = \"c.t\"\nlookup = \"{query}\"\nkeys = [\"k{number}:{{id}}:{{x}}\"]\n")
    };
    let rules = String::from_iter(QUERIES.iter().enumerate().map(rule));
    let daemon = world.running(&format!("delete.delay = \"1h\"\n{rules}"))?;
    let mut keys = Vec::new();
    for (number, query) in QUERIES.iter().enumerate() {
        for id in 0..30 {
            let sql = query.replace(":id", &id.to_string()).replace(":v", &(id % 7 - 3).to_string());
            keys.extend(world.sql.rows::<String>(&sql)?.iter().map(|x| format!("k{number}:{id}:{x}")));
        }
    }
    world.put(&keys)?;
    world
        .sql
        .run(&format!("INSERT INTO t (id, v) VALUES {}", rows(|id| format!("({id}, {})", id % 7 - 3), 30)))?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&keys)?, [""; 0]);
    assert_eq!(daemon.metric("sweeps_total")?, 0.0, "{}", daemon.log());
    // Only the first four can be joined.
    let joins = "SELECT DIGEST_TEXT FROM performance_schema.events_statements_summary_by_digest \
                 WHERE DIGEST_TEXT LIKE 'SELECT%LATERAL%' AND SUM_ERRORS = 0";
    let joins = world.sql.rows::<String>(joins)?;
    assert!(world.mysql.flavor == Flavor::Mariadb || joins.len() == 4, "{joins:#?}");
    Ok(())
}

#[test]
fn a_lookup_that_cannot_work_is_refused() -> Result<()> {
    let world = World::new()?;
    for (query, expected) in [
        ("SELECT a FROM c.nowhere", "the lookup fails"),
        ("SELECT 1 a FROM c.t WHERE id = :di", "did you mean `id`?"),
        ("SELECT 1 b", "no column `a`"),
    ] {
        let (code, text) = outcome(
            &world
                .daemon(&format!("[[rule]]\ntable = \"c.t\"\nlookup = \"{query}\"\nkeys = [\"k:{{a}}\"]"))?,
            "run",
        )?;
        assert!(code == 78 && text.contains(expected), "{text}");
    }
    Ok(())
}

#[test]
fn routine_cascades_leave_the_cache_warm() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE k (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)",
    )?;
    let rows = |row: fn(u32) -> String, count| Vec::from_iter((0..count).map(row)).join(",");
    world.sql.run(&format!(
        "INSERT INTO t (id) VALUES {}; INSERT INTO k VALUES {}",
        rows(|id| format!("({id})"), 2000),
        rows(|id| format!("({id}, {})", id / 2), 4000)
    ))?;
    let daemon = world.running(
        "delete.delay = \"50ms\"\n[[rule]]\ntable = \"c.k\"\nkeys = [\"k:{id}\", \"k:{t}:{id}\"]\n",
    )?;
    let keys = Vec::from_iter((0..4000).flat_map(|id| [format!("k:{id}"), format!("k:{}:{id}", id / 2)]));
    world.put(&keys)?;
    // One parent at a time, and then more than can each have a pattern.
    for deleted in [1, 2, 3, 1500] {
        world.sql.run(&format!("DELETE FROM t WHERE id < {deleted}"))?;
        daemon.run("sync")?;
        assert_eq!(world.cached(&keys)?, keys[4 * deleted..]);
    }
    Ok(())
}

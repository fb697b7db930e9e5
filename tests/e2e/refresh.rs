//! Keys with a `value` query, and `warm` and `audit`.

use redis::TypedCommands;
use serde_json::{Value, json};

use crate::support::*;

const PRODUCTS: &str = r#"
[[rule]]
table = "c.p"
keys = [
  { key = "card:{id}", ttl = "30m", value = "SELECT JSON_OBJECT('n', name) FROM c.p WHERE id = :id" },
  { key = "name:{name|md5}", value = "SELECT CONCAT(id, ' ', name) FROM c.p WHERE id = :id -- by name" },
  { key = "count:{kind}", value = "SELECT COUNT(*) FROM c.p WHERE kind = :kind" },
]
"#;

fn products(world: &mut World, rows: u32) -> Result<()> {
    world.sql.run(&format!(
        "CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(40), kind VARCHAR(20), KEY (kind)); \
         INSERT INTO p WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows}) \
         SELECT n, CONCAT('p', n), IF(n % 2, 'odd', 'even') FROM s"
    ))
}

fn name_key(world: &mut World, name: &str) -> Result<String> {
    world.sql.value(&format!("SELECT CONCAT('name:', MD5('{name}'))"))
}

fn wait_for_value(world: &mut World, key: &str, value: &str) -> Result<()> {
    wait_for(&format!("{key} to be {value}"), || Ok(world.cache.get(key)?.as_deref() == Some(value)))
}

fn replaces_values(flavor: Flavor) -> Result<()> {
    let mut world = World::on(flavor, &[])?;
    products(&mut world, 900)?;
    let more = r#"
        [[rule]]
        table = "c.p"
        when = { kind = "solo" }
        keys = [{ key = "solo:{id}", value = "SELECT name FROM c.p WHERE id = :id" }]
        [[rule]]
        table = "c.p"
        keys = [{ key = "names:{kind}", value = "SELECT GROUP_CONCAT(name) FROM c.p WHERE kind = :kind" }]"#;
    let daemon = world.running(&format!("delete.delay = \"300ms\"\n{PRODUCTS}{more}"))?;
    let [old_name, new_name] = ["p1", "é\\'; --"].map(|name| name_key(&mut world, name).unwrap());
    world.put(&["card:1", "card:2", &old_name])?;
    world
        .sql
        .run("UPDATE p SET name = 'é\\'; --', kind = '\\' OR 1' WHERE id = 1; DELETE FROM p WHERE id = 2")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["card:2", &old_name])?, [""; 0]);
    for (key, value) in [
        ("card:1", r#"{"n": "é'; --"}"#),
        (&new_name, "1 é'; --"),
        ("count:odd", "449"),
        ("count:' OR 1", "1"),
    ] {
        wait_for_value(&mut world, key, value)?;
    }
    assert!(
        (1400..=1800).contains(&world.cache.ttl("card:1")?.raw())
            && world.cache.ttl("count:odd")?.raw() == -1
    );

    world.sql.run("UPDATE p SET name = CONCAT('q', id) WHERE id > 750")?;
    wait_for_value(&mut world, "card:900", r#"{"n": "q900"}"#)
        .map_err(|error| error.context(daemon.log()))?;
    world.sql.run("UPDATE p SET name = 'last' WHERE id = 900")?;
    daemon.run("sync")?;
    world.settle()?;
    assert_eq!(world.cache.get("card:900")?.unwrap(), r#"{"n": "last"}"#);
    assert!(daemon.metric("values_total{result=\"stored\"}")? > 150.0);

    // Nothing is left in a spelling, or for a row, that no later change would reach.
    world.sql.run("UPDATE p SET name = 'Z', kind = 'Solo' WHERE id = 900")?;
    wait_for_value(&mut world, "solo:900", "Z")?;
    world.sql.run("UPDATE p SET kind = 'SOLO' WHERE id = 900")?;
    world.settle()?;
    assert_eq!(world.cached(&["count:Solo", "count:SOLO"])?, ["count:SOLO"]);
    world.sql.run("UPDATE p SET kind = 'even' WHERE id = 900")?;
    world.settle()?;
    assert!(!world.cache.exists("solo:900")?);
    assert!(world.cache.strlen("names:even")? > 2000);

    world.sql.run("TRUNCATE p")?;
    world.settle()?;
    assert_eq!(world.cache.keys("*")?, [MARK]);
    Ok(())
}

#[test]
fn a_value_is_replaced_on_change() -> Result<()> {
    replaces_values(Flavor::available())
}

#[test]
fn a_value_is_replaced_on_mariadb() -> Result<()> {
    replaces_values(Flavor::Mariadb)
}

#[test]
fn a_load_that_is_overtaken_never_lands_and_one_that_is_slow_or_fails_deletes() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE gate (id INT); INSERT INTO gate VALUES (1)")?;
    let query = "SELECT CONCAT(v, GET_LOCK(CONCAT('v', v), 9), RELEASE_LOCK(CONCAT('v', v))) FROM c.t, c.gate WHERE t.id = :id";
    let rule = format!(
        "[[rule]]\ntable = \"c.t\"\nkeys = [{{ key = \"t:{{id}}\", value = \"{query}\" }}, \"read:{{id}}\"]\n"
    );
    let daemon = world.running(&format!("delete.delay = \"1h\"\n{rule}"))?;
    let mut monitor = world.redis.connect()?;
    redis::cmd("MONITOR").exec(&mut monitor)?;

    // The load of v = 0 stalls until the daemon has read the change to v = 1.
    world.sql.run("DO GET_LOCK('v0', 0)")?;
    world.change(1)?;
    let stalled = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'User lock'";
    wait_for("the load to stall", || Ok(world.sql.value::<u32>(stalled)? > 0))?;
    world.put(&["read:1"])?;
    world.change(1)?;
    world.wait_until_gone("read:1")?;
    world.sql.run("DO RELEASE_LOCK('v0')")?;
    daemon.run("sync")?;
    world.change(1)?;
    wait_for_value(&mut world, "t:1", "211")?;
    loop {
        let line: String = redis::from_redis_value(monitor.recv_response()?)?;
        assert!(!line.contains("\"011\""), "{line}");
        if line.contains("\"211\"") {
            break;
        }
    }

    for trouble in ["DO GET_LOCK('v3', 0)", "INSERT INTO gate VALUES (2)", "DROP TABLE gate"] {
        world.sql.run(trouble)?;
        world.put(&["t:1"])?;
        world.change(1)?;
        daemon.run("sync")?;
        assert!(!world.cache.exists("t:1")?, "after {trouble}");
    }
    assert!(daemon.metric("values_total{result=\"given_up\"}")? >= 3.0);
    assert!(daemon.log().contains("deleted instead"));
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("config.toml:4:9: the `value` fails"), "{text}");
    Ok(())
}

/// A delete could overtake one of them between the two tries.
#[test]
fn values_that_redis_refused_together_are_deleted_and_not_sent_again() -> Result<()> {
    let mut world = World::new()?;
    world.tell("ACL SETUSER few on >secret +@all ~unstale:* ~t:1 &*")?;
    let target = r#"{ key = "t:{id}", value = "SELECT v FROM c.t WHERE id = :id" }"#;
    let mut daemon =
        world.daemon(&format!("delete.delay = \"1h\"\n[[rule]]\ntable = \"c.t\"\nkeys = [{target}]"))?;
    daemon.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("//", "//few:secret@")));
    daemon.run("adopt")?;
    daemon.start()?;
    world.put(&["t:1"])?;
    world.sql.run("INSERT INTO t VALUES (1, 7), (2, 7)")?;
    daemon.wait_for_readyz(503, "t:2")?;
    assert_eq!(world.cache.get("t:1")?, None);
    Ok(())
}

#[test]
fn warm_loads_and_audit_finds_and_repairs() -> Result<()> {
    let mut world = World::new()?;
    products(&mut world, 500)?;
    let by_lookup = r#"
        [[rule]]
        table = "c.t"
        lookup = "SELECT name FROM c.p WHERE id = :v"
        keys = [{ key = "kind:{name}", value = "SELECT kind FROM c.p WHERE name = :name" }]"#;
    world.sql.run("INSERT INTO t VALUES (1, 7)")?;
    let mut daemon = world.daemon(&format!("audit.keys_per_second = 2000\n{PRODUCTS}{by_lookup}"))?;
    let report = |daemon: &Daemon, args: &str| {
        let (code, text) = outcome(daemon, &format!("{args} --json"))?;
        anyhow::Ok((code, serde_json::from_str::<Value>(&text).map_err(|_| anyhow::anyhow!(text))?))
    };
    daemon.run("adopt")?;
    assert_eq!(report(&daemon, "warm")?.0, 0);
    assert_eq!((world.cache.keys("*")?.len(), world.cache.get("kind:p7")?), (1004, Some("odd".into())));
    let ttls = std::collections::BTreeSet::from_iter(
        (1..100).map(|id| world.cache.ttl(format!("card:{id}")).unwrap().raw()),
    );
    assert!(ttls.len() > 40);
    assert_eq!(
        report(&daemon, "audit")?,
        (0, json!({ "checked": 1003, "stale": 0, "repaired": 0, "keys": [] }))
    );
    assert_eq!(report(&daemon, "audit c.p --sample 10")?.1["checked"], 10);
    assert_eq!(report(&daemon, "audit p --sample 10")?.1["checked"], 10);

    // Changes in flight, all the while, are not counted.
    daemon.start()?;
    world.sql.run("SET sql_log_bin = 0; UPDATE p SET name = 'unseen' WHERE id = 400; DELETE FROM p WHERE id = 402; SET sql_log_bin = 1")?;
    world.cache.set("card:3", r#"{"n":"p3"}"#)?;
    let mut audit = daemon.command("audit --json").stdout(std::process::Stdio::piped()).spawn()?;
    wait_for("the audit", || {
        world.sql.run("UPDATE p SET name = LEFT(MD5(CONCAT(RAND())), 9) WHERE id BETWEEN 10 AND 40")?;
        Ok(audit.try_wait()?.is_some())
    })?;
    let audit = audit.wait_with_output()?;
    let found: Value = serde_json::from_slice(&audit.stdout)?;
    // Two cards and two names. A count may have been replaced since.
    let keys = found["keys"].as_array().unwrap().iter().filter(|key| *key != "count:even");
    assert_eq!((audit.status.code(), keys.count()), (Some(1), 4), "{found}");
    wait_for("the daemon's own audit", || Ok(daemon.metric("audit_stale_ratio")? > 0.0))?;
    assert!(daemon.log().contains("the audit found a stale entry"));

    // The query finds a row for this key, but no change would ever reach it.
    world.put(&["card:002"])?;
    let (code, repaired) = report(&daemon, "audit --repair")?;
    assert!(code == 0 && repaired["repaired"] == 5 && !world.cache.exists("card:002")?, "{repaired}");
    assert_eq!(
        (world.cache.get("card:400")?, world.cache.get("card:402")?),
        (Some(r#"{"n": "unseen"}"#.into()), None)
    );
    assert_eq!(report(&daemon, "audit")?.0, 0);

    daemon.stop()?;
    world.sql.run("CREATE TABLE z (id INT(3) ZEROFILL PRIMARY KEY); INSERT INTO z VALUES (4)")?;
    let padded = r#"{ key = "z:{id}", value = "SELECT id FROM c.z WHERE id = :id" }"#;
    daemon.write_config(&format!("[[rule]]\ntable = \"c.z\"\nkeys = [{padded}]"))?;
    world.put(&["z:4", "z:004"])?;
    daemon.run("audit --repair")?;
    assert_eq!(world.cache.mget(&["z:4", "z:004"])?, [None, Some("004".into())]);

    // One key that fails stops no other, and another target's keys are left alone.
    world.sql.run("UPDATE p SET name = 'p7' WHERE id = 8; INSERT INTO t VALUES (2, 9)")?;
    daemon
        .write_config(&format!("{by_lookup}\n[[rule]]\ntable = \"c.p\"\nkeys = [\"kind:{{name}}:html\"]"))?;
    world.put(&["kind:p9:html"])?;
    let (code, text) = outcome(&daemon, "warm")?;
    assert!(
        code == 1 && text.contains("stored 1 keys") && text.contains("kind:p7: it returns more than one row"),
        "{text}"
    );
    let (code, text) = outcome(&daemon, "audit --repair")?;
    assert!(code == 1 && text.contains("0 of 1 entries") && world.cache.exists("kind:p9:html")?, "{text}");
    Ok(())
}

#[test]
fn only_committed_rows_are_loaded() -> Result<()> {
    let mut world = World::on(Flavor::available(), &["--transaction-isolation=READ-UNCOMMITTED"])?;
    products(&mut world, 1)?;
    let mut daemon = world.daemon(PRODUCTS)?;
    daemon.run("adopt")?;
    world.sql.run("UPDATE p SET name = 'kept'; BEGIN; UPDATE p SET name = 'to be rolled back'")?;
    daemon.start()?;
    wait_for("the value", || Ok(world.cache.exists("card:1")?))?;
    assert_eq!(world.cache.get("card:1")?.as_deref(), Some(r#"{"n": "kept"}"#));
    Ok(())
}

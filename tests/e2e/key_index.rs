//! Patterns and other spellings are found without scans, and nothing is missed while the index is away.

use redis::TypedCommands;
use xtask::cache::Cache;
use xtask::servers::{Deployment, Topology};

use crate::support::*;

/// With a long delay, no second delete hides a key that the first has missed.
const RULES: &str = r#"
delete.delay = "1h"
[[rule]]
table = "c.t"
keys = [{ pattern = "page:{id}:*" }, "user:{name}"]
"#;

fn world() -> Result<World> {
    let mut world = World::new()?;
    world.sql.run("ALTER TABLE t ADD name VARCHAR(30) AS (CONCAT('row', id)) STORED")?;
    Ok(world)
}

fn keys_of(id: u32) -> [String; 3] {
    [format!("page:{id}:1"), format!("user:Row{id}"), format!("user:ROW{id}")]
}

fn wait_for_metric(daemon: &Daemon, name: &str, value: f64) -> Result<()> {
    wait_for(&format!("{name} to be {value}"), || Ok(daemon.metric(name)? == value))
}

fn calls_of(redis: &Redis, command: &str) -> Result<Option<String>> {
    let stats: String = redis.ask("INFO commandstats")?;
    Ok(stats.lines().find(|line| line.starts_with(&format!("cmdstat_{command}:"))).map(str::to_owned))
}

/// Caches the row's keys, changes it, and expects them to be gone once `sync` returns.
fn expect_cleared(world: &mut World, cache: &Cache, daemon: &Daemon, id: u32) -> Result<()> {
    cache.put(&keys_of(id))?;
    world.change(id)?;
    daemon.run("sync")?;
    assert_eq!(cache.cached(&keys_of(id))?, [""; 0], "{}", daemon.log());
    Ok(())
}

#[test]
fn keys_go_without_a_scan_however_many_rows_change() -> Result<()> {
    let mut world = world()?;
    let cache = Cache::new(&world.redis.url())?;
    let all_keys = |ids: std::ops::Range<u32>| Vec::from_iter(ids.flat_map(keys_of));
    world.sql.run(&format!(
        "INSERT INTO t (id) VALUES {}",
        Vec::from_iter((0..3000).map(|id| format!("({id})"))).join(",")
    ))?;
    cache.put(&all_keys(0..1500))?;
    let daemon = world.running(RULES)?;
    wait_for_metric(&daemon, "index_ready", 1.0)?;
    let scans = calls_of(&world.redis, "scan")?;

    cache.put(&all_keys(1500..3000))?;
    world.sql.run("UPDATE t SET v = 1 WHERE id BETWEEN 500 AND 2499")?;
    daemon.run("sync")?;
    assert_eq!(cache.cached(&all_keys(0..3000))?, [all_keys(0..500), all_keys(2500..3000)].concat());
    assert_eq!((calls_of(&world.redis, "scan")?, daemon.metric("sweeps_total")?), (scans, 0.0));

    // The upper case takes no entry. Entries go with their keys, however those go.
    wait_for_metric(&daemon, "index_keys", 2000.0)?;
    wait_for("the mark to tell", || Ok(daemon.run("status")?.contains("ready, with 2,000 keys")))?;
    cache.all::<()>(all_keys(0..500).iter().map(|key| redis::Cmd::pexpire(key, 1)))?;
    wait_for_metric(&daemon, "index_keys", 1000.0)?;
    world.tell("FLUSHDB")?;
    wait_for_metric(&daemon, "index_bytes", 0.0)
}

#[test]
fn without_the_index_patterns_scan_and_spellings_are_caught_up() -> Result<()> {
    let mut world = world()?;
    let cache = Cache::new(&world.redis.url())?;
    world.tell("ACL SETUSER least on >pw ~* &* +@all -client|tracking")?;
    let mut daemon = world.daemon(&format!("index.memory = \"20 KiB\"\n{RULES}"))?;
    daemon.environment.push(("UNSTALE_REDIS__URL", format!("redis://least:pw@{}", world.redis.address())));
    daemon.run("adopt")?;
    daemon.start()?;
    wait_for("the mark to tell", || Ok(daemon.run("status")?.contains("not available")))?;
    for command in ["check", "status"] {
        let text = daemon.run(command)?;
        assert!(text.contains("`user:Bob`") && text.contains("+client|tracking"), "{command}: {text}");
    }
    assert!(daemon.run("check")?.contains("makes changes scan all"));
    cache.put(&keys_of(1))?;
    world.change(1)?;
    daemon.run("sync")?;
    assert_eq!(cache.cached(&keys_of(1))?, ["user:Row1"]);
    world.tell("ACL SETUSER least +client|tracking")?;
    world.wait_until_gone("user:Row1")?;

    // A lost connection.
    for id in 2..5 {
        world.redis.kill_tracking_clients()?;
        expect_cleared(&mut world, &cache, &daemon, id)?;
    }

    assert_eq!(daemon.log().matches("the key index is being built again").count(), 3);

    // An overflow takes the pattern out of the index, and leaves the spellings in it.
    let pages = Vec::from_iter((0..1000).map(|page| format!("page:99:{page}")));
    cache.put(&pages)?;
    wait_for("the mark to tell", || Ok(daemon.run("check")?.contains("raise `memory` under [index]")))?;
    expect_cleared(&mut world, &cache, &daemon, 5)?;
    assert_eq!(cache.cached(&pages)?.len(), 1000);
    world.change(99)?;
    wait_for_metric(&daemon, "index_ready", 1.0)?;

    // What the spellings miss in an overflow is made up for after a reload with more memory.
    cache.put(&Vec::from_iter((1000..2000).map(|id| format!("user:Row{id}"))))?;
    wait_for_metric(&daemon, "index_unavailable", 1.0)?;
    world.change(1000)?;
    daemon.run("sync")?;
    daemon.reload(&RULES.replace("1h", "2h"), "\"reloaded\"")?;
    world.wait_until_gone("user:Row1000")
}

#[test]
fn another_spelling_spares_a_queue_but_not_a_type_that_rows_have() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run("CREATE TABLE u (name VARCHAR(20) PRIMARY KEY); INSERT INTO u VALUES ('ann')")?;
    let daemon = world.running("[[rule]]\ntable = \"c.u\"\nkeys = [\"user:{name}\", \"fans:{name}\"]")?;
    for command in ["RPUSH user:jobs 1", "XADD user:Events * a 1", "SADD fans:ann 1", "SADD fans:Bob 1"] {
        world.tell(command)?;
    }
    world.sql.run("INSERT INTO u VALUES ('Jobs'), ('events'), ('bob')")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&["user:jobs", "user:Events", "fans:Bob"])?, ["user:jobs", "user:Events"]);
    Ok(())
}

#[test]
fn a_config_that_needs_no_index_tracks_nothing() -> Result<()> {
    let mut world = world()?;
    let daemon = world
        .running(&(config("50ms") + "[[rule]]\ntable = \"c.t\"\nmatch = \"exact\"\nkeys = [\"u:{name}\"]"))?;
    world.change(1)?;
    world.settle()?;
    assert_eq!(calls_of(&world.redis, "client|tracking")?, None);
    assert!(!daemon.run("status")?.contains("index"));
    Ok(())
}

fn the_index_follows_the_primaries(topology: Topology) -> Result<()> {
    let (mut world, mut redis) = (world()?, Deployment::start(topology)?);
    let (mut daemon, cache) = (world.daemon(RULES)?, Cache::new(&redis.urls())?);
    daemon.environment.push(("UNSTALE_REDIS__URL", redis.urls()));
    daemon.run("adopt")?;
    daemon.start()?;
    let bystanders = Vec::from_iter((100..130).flat_map(keys_of));
    cache.put(&bystanders)?;
    (0..10).try_for_each(|id| expect_cleared(&mut world, &cache, &daemon, id))?;
    if let [a, b, _] = redis.primaries()[..] {
        std::thread::scope(|scope| {
            let mover = scope.spawn(|| redis.move_slots(a, b, 200));
            (10..20).try_for_each(|id| expect_cleared(&mut world, &cache, &daemon, id))?;
            mover.join().unwrap()
        })?;
    }

    if topology == Topology::Cluster {
        a_node_that_takes_its_first_slot_is_tracked(&mut world, &redis, &daemon)?;
    }

    // The new primary has keys that the index saw deleted.
    let undone = Vec::from_iter((20..30).flat_map(keys_of));
    cache.put(&undone)?;
    redis.fail_over_to_lagging_replica(redis.primaries()[0], || {
        (20..30).try_for_each(|id| world.change(id))?;
        daemon.run("sync").map(drop)
    })?;
    wait_for("the deletes to be redone", || Ok(cache.cached(&undone).is_ok_and(|keys| keys.is_empty())))?;
    (30..40).try_for_each(|id| expect_cleared(&mut world, &cache, &daemon, id))?;
    assert_eq!(cache.cached(&bystanders)?, bystanders);
    Ok(())
}

fn a_node_that_takes_its_first_slot_is_tracked(
    world: &mut World,
    redis: &Deployment,
    daemon: &Daemon,
) -> Result<()> {
    let (key, new) = ("page:50:1", Redis::start(&["--cluster-enabled", "yes"])?);
    let owns_key = |&node: &usize| redis.nodes[node].ask::<bool>(&format!("EXISTS {key}")).is_ok();
    let old = &redis.nodes[redis.primaries().into_iter().find(owns_key).expect("one has the slot")];
    let (slot, old_id, new_id): (u16, String, String) =
        (old.ask(&format!("CLUSTER KEYSLOT {key}"))?, old.ask("CLUSTER MYID")?, new.ask("CLUSTER MYID")?);
    new.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", old.port))?;
    wait_for("the new node to know the slots", || {
        Ok(new.ask::<String>("CLUSTER INFO")?.contains("cluster_state:ok"))
    })?;
    wait_for("the nodes to meet", || {
        Ok(new.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {old_id}")).is_ok()
            && old.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {new_id}")).is_ok())
    })?;
    let mut write = redis::pipe();
    write.cmd("ASKING").set(key, "cached");
    wait_for("the new node to take the key", || Ok(write.exec(&mut new.connect()?).is_ok()))?;
    world.change(50)?;
    daemon.run("sync")?;
    wait_for("the key to go", || Ok(new.ask::<u64>("DBSIZE")? == 0))?;
    old.ask(&format!("CLUSTER SETSLOT {slot} STABLE"))
}

#[test]
fn the_index_follows_the_primary_under_sentinel() -> Result<()> {
    the_index_follows_the_primaries(Topology::Sentinel)
}

#[test]
fn the_index_follows_the_primaries_of_a_cluster() -> Result<()> {
    the_index_follows_the_primaries(Topology::Cluster)
}

#[test]
fn lookups_that_race_take_holes_and_others_stay_exact() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE kinds (id INT PRIMARY KEY, word VARCHAR(9)); CREATE TABLE links (item INT, kind INT);
         INSERT INTO kinds VALUES (1, 'red'), (2, 'blue'); INSERT INTO links VALUES (7, 1), (7, 2), (8, 1), (9, 2)",
    )?;
    let rule = |table, lookup| {
        format!("[[rule]]\ntable = \"c.{table}\"\nlookup = \"{lookup}\"\nkeys = [\"l:{{word}}:{{item}}\"]\n")
    };
    let daemon = world.running(
        &(rule("links", "SELECT word FROM c.kinds WHERE id = :kind")
            + &rule("kinds", "SELECT item FROM c.links WHERE kind = :id")),
    )?;
    daemon.run("sync")?;
    let keys = ["l:red:7", "l:red:8", "l:blue:7", "l:blue:9"];
    world.put(&keys)?;
    world.cache.rpush("l:queue:8", "job")?;
    for change in ["INSERT INTO kinds VALUES (3, 'grey')", "DELETE FROM links WHERE item = 7 AND kind = 1"] {
        world.sql.run(change)?;
        daemon.run("sync")?;
    }
    assert_eq!(world.cached(&keys)?, keys[1..]);

    // Neither lookup comes back empty, and neither finds the old key.
    world.sql.run("BEGIN; UPDATE kinds SET word = 'pink' WHERE id = 1; UPDATE links SET kind = 2 WHERE item = 8; COMMIT")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&keys)?, keys[2..]);
    assert!(world.cache.exists("l:queue:8")?);
    assert_eq!(daemon.metric("sweeps_total")?, 0.0);
    Ok(())
}

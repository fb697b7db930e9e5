//! Several sources and caches in one process.

use std::path::Path;
use std::time::Duration;

use redis::TypedCommands;
use serde_json::Value;
use unstale_client::barrier::wait_for_deletes;
use xtask::bloom::Asker;
use xtask::cache::Cache;
use xtask::daemon::server_lists;
use xtask::process::Signal;

use crate::support::*;

const RULES: &str = r#"
[delete]
delay = "50ms"

[[rule]]
table = "c.t"
keys = ["t:{id}", { key = "v:{id}", value = "SELECT v FROM c.t WHERE id = :id" }]

[[rule]]
table = "c.users"
keys = ["user:{name}"]

[[rule]]
query = "SELECT 1 FROM c.posts WHERE author = :name"
keys = ["user:{name}:posts"]

[[rule]]
table = "c.t"
keys = ["near:{id}"]
sources = ["s1"]
caches = ["c1"]
"#;
const FILTER: &str = "[[bloom]]\nname = \"ids\"\ntable = \"c.t\"\nitem = \"{id}\"\n";

/// Both sources have `c.t`. Only the first has `c.users`, and only the second `c.posts`.
fn two_of_each(rules: &str) -> Result<(World, World, Daemon)> {
    let (mut a, mut b) = (World::new()?, World::new()?);
    a.sql.run("CREATE TABLE users (name VARBINARY(40) PRIMARY KEY); INSERT INTO users VALUES ('bob')")?;
    b.sql.run("CREATE TABLE posts (author VARBINARY(40) PRIMARY KEY); INSERT INTO posts VALUES ('bob')")?;
    let config = lists(&a, &b) + rules;
    Ok((a, b, Daemon::with_own_servers(Path::new(env!("CARGO_BIN_EXE_unstale")), &config)?))
}

fn lists(a: &World, b: &World) -> String {
    server_lists(&[a.mysql.url(), b.mysql.url()], &[a.redis.url(), b.redis.url()])
}

#[test]
fn sources_share_caches_and_an_outage_holds_up_only_its_own_pairs() -> Result<()> {
    let (mut a, mut b, mut daemon) = two_of_each(&format!("{RULES}{FILTER}"))?;
    // The first source's `user:{name}` fits the second one's key, which is a copy all the same.
    a.put(&["user:bob", "user:bob:posts"])?;
    daemon.run("check --strict")?;
    daemon.run("adopt")?;
    daemon.start()?;
    // The next renewal settles a list that is old enough.
    a.tell("HSET unstale:source-list unsettled 0")?;

    let keys = ["t:1", "t:2", "near:1", "near:2"];
    a.put(&keys)?;
    b.put(&keys)?;
    a.change(1)?;
    b.change(2)?;
    let Cache { redis, runtime } = Cache::new(&a.redis.url())?;
    let wait_at_most = |limit| {
        runtime.block_on(async { tokio::time::timeout(limit, wait_for_deletes(&redis, "unstale")).await })
    };
    wait_at_most(xtask::PATIENCE)??;
    assert_eq!(a.cached(&keys)?, ["near:1", "near:2"]);
    let synced: Value = serde_json::from_str(&daemon.run("sync --json")?)?;
    assert!(synced["synced"] == true && synced["pairs"][3]["source"] == "s1", "{synced}");
    assert_eq!(b.cached(&keys)?, ["near:1"]);
    let (_, metrics) = daemon.get("/metrics")?;
    assert!(metrics.contains("unstale_leader{source=\"s1\",cache=\"c0\"} 1\n"), "{metrics}");
    assert_eq!(metrics.matches("# TYPE unstale_leader ").count(), 1);
    assert!(daemon.get("/page.json?source=s1&cache=c0")?.1.contains(&b.mysql.port.to_string()));
    assert!(daemon.run("explain users name=bob")?.contains("s0 -> c0:   cached     user:bob"));

    // An audit tells another shard's value from that of a row which no shard has.
    a.cache.set("v:3", "orphan")?;
    let (code, text) = outcome(&daemon, "audit --source s0 --cache c0")?;
    assert!(code == 1 && text.contains("stale  v:3") && text.contains("1 of 2 entries"), "{text}");

    // A released reader looks for the layout in this mark.
    assert!(!a.cache.exists(MARK)?);
    let asker = Asker::new(&a.redis.url(), "ids")?;
    // A list that has been lost may be made again by an instance that lacks a source.
    let list = "unstale:source-list:ids";
    a.cache.del(list)?;
    wait_for("the list and the parts", || Ok(a.cache.exists(list)? && daemon.metric("bloom_ready")? == 4.0))?;
    assert_eq!(asker.absent(-100..0), 0);
    a.cache.hdel(list, "unsettled")?;
    wait_for("the filter", || Ok(asker.is_serving()))?;
    a.sql.run("INSERT INTO t (id) VALUES (-10)")?;
    b.sql.run("INSERT INTO t (id) VALUES (-11)")?;
    assert_eq!(asker.absent([1, 2, -10, -11]), 0);

    // An instance that still has a single source does not speak for both, even to a reader with few rights.
    let mut single = a.running(FILTER)?;
    wait_for("the whole filter", || Ok(single.metric("bloom_ready")? == 1.0))?;
    a.tell("ACL SETUSER reader on >pw ~unstale:* &unstale:* +hmget +bitfield_ro +publish")?;
    let reader = Asker::new(&format!("redis://reader:pw@{}", a.redis.address()), "ids")?;
    assert_eq!(reader.absent([2, -11]), 0);
    wait_for("the parts", || Ok(reader.is_serving()))?;

    b.mysql.process().signal(Signal::STOP)?;
    b.redis.process().signal(Signal::STOP)?;
    assert!(wait_at_most(Duration::from_millis(500)).is_err());
    single.kill();
    a.put(&["t:1"])?;
    a.change(1)?;
    a.wait_until_gone("t:1")?;
    daemon.run("sync --source s0 --cache c0")?;
    assert_eq!(asker.absent([-1]), 0, "the silent source may have the row");
    daemon.wait_for_readyz(503, "s0 -> c1: redis: ")?;
    assert_eq!(daemon.get("/readyz?source=s0&cache=c0")?.0, 200);
    assert!(daemon.get("/readyz?cache=typo")?.1.contains("no pair has"));
    b.mysql.process().signal(Signal::CONT)?;
    b.redis.process().signal(Signal::CONT)?;
    daemon.run("sync")?;
    assert_eq!(b.cache.get("v:1")?.as_deref(), Some("1"));
    assert_eq!(daemon.metric("sweeps_total")?, 0.0, "{}", daemon.log());

    // A rule begins to apply to a source when that gets its table.
    b.sql.run("CREATE TABLE users (name VARBINARY(40) PRIMARY KEY)")?;
    daemon.run("sync")?;
    b.put(&["user:eve"])?;
    b.sql.run("INSERT INTO users VALUES ('eve')")?;
    b.wait_until_gone("user:eve")
}

#[test]
fn a_config_is_taken_or_refused_by_all_pairs() -> Result<()> {
    let misspelt = RULE.replace("c.t", "c.tt");
    let (mut a, mut b, mut daemon) = two_of_each(&misspelt)?;
    for command in ["check", "run"] {
        let (code, text) = outcome(&daemon, command)?;
        assert!(code == 78 && text.contains("no source has a table `c.tt`"), "{text}");
    }
    let (lists, both) = (lists(&a, &b), config("50ms"));
    for (rules, exit_code, why) in [
        (format!("{RULE}sources = [\"s2\"]"), 78, "no [[mysql]] is named \"s2\""),
        (
            server_lists(&[a.mysql.url()], &[]).replace("s0", "copy") + RULE,
            0,
            "has this address and user too",
        ),
        ("[readers]\ndatabases = [\"c\"]".to_owned(), 78, "tracked reads work with a single [mysql]"),
    ] {
        daemon.write_config(&format!("{lists}{rules}"))?;
        let (code, text) = outcome(&daemon, "check --offline")?;
        assert!(code == exit_code && text.contains(why), "{text}");
    }

    // The second source is added to a running daemon, and its first sweep spares the other's mark.
    let everything = "[[rule]]\ntable = \"c.t\"\nkeys = [{ pattern = \"unstale:*:mark\" }]\n";
    let urls = [a.redis.url(), b.redis.url()];
    daemon.write_config(&(server_lists(&[a.mysql.url()], &urls) + &both))?;
    daemon.start()?;
    daemon.reload(&format!("{lists}{everything}{both}"), "\"reloaded\"")?;
    daemon.wait_for_readyz(200, "4 of 4")?;
    a.put(&["t:2"])?;
    b.change(2)?;
    a.wait_until_gone("t:2")?;

    b.sql.run("ALTER TABLE t ADD extra INT")?;
    daemon.reload(&format!("{lists}{}", RULE.replace("{id}", "{extra}")), "s0 -> c")?;
    assert_eq!(daemon.metric("reload_failed")?, 4.0);
    assert!(!daemon.log().contains("evicted"), "{}", daemon.log());

    // A source that was away takes the last config that the others took, whatever was refused since.
    b.mysql.kill();
    let taken = format!("{lists}{both}{}", RULE.replace("t:{id}", "late:{id}"));
    daemon.reload(&taken, "\"reloaded\"")?;
    daemon.reload(&taken.replace("late:{id}", "late:{idd}"), "did you mean `id`?")?;
    b.restart_mysql()?;
    daemon.write_config(&taken)?;
    daemon.run("sync")?;
    assert_eq!(daemon.metric("reload_failed")?, 4.0);

    // A wrong password for one source stops no other, once there are marks.
    assert!(daemon.stop()?.success());
    daemon.write_config(&format!("{lists}{both}"))?;
    daemon.environment.push(("UNSTALE_MYSQL__S1__PASSWORD", "wrong".into()));
    daemon.launch()?;
    daemon.wait_for_readyz(503, "s1 -> c0: mysql: ")?;
    b.put(&["t:1"])?;
    a.change(1)?;
    b.wait_until_gone("t:1")?;

    // A deploy waits for that source while another instance serves it, and not while it is down.
    let mut other =
        Daemon::with_own_servers(Path::new(env!("CARGO_BIN_EXE_unstale")), &format!("{lists}{both}"))?;
    other.start()?;
    let startup_answers = |code| wait_for("/startupz", || Ok(daemon.get("/startupz")?.0 == code));
    startup_answers(503)?;
    b.mysql.kill();
    startup_answers(200)?;

    let mut connection = a.redis.connect()?;
    let mut hand_overs = connection.as_pubsub();
    hand_overs.subscribe("unstale:source:s0:hand-over")?;
    hand_overs.set_read_timeout(Some(xtask::PATIENCE))?;
    assert!(daemon.stop()?.success());
    hand_overs.get_message()?;
    other.wait_for_readyz(503, "s0 -> c0: ready: leader")
}

const CARDS: &str = r#"
[delete]
delay = "50ms"

[[rule]]
table = "c.t"
keys = [{ key = "card:{id}", value = "SELECT v FROM c.t WHERE id = :id" }]
sources = ["s0"]

[[rule]]
table = "c.t"
keys = [{ key = "card:{v}", value = "SELECT MAX(id) FROM c.t WHERE v = :v" }]
sources = ["s1"]
"#;
const OF_ONE_SOURCE_EACH: &str = r#"
[[rule]]
table = "c.posts"
keys = ["posts:{author}"]

[[rule]]
query = "SELECT t.v FROM c.pages p JOIN c.t t ON t.id = p.id WHERE p.id = :id"
keys = ["page:{id}"]
"#;

#[test]
fn a_rule_is_idle_only_where_its_table_is_surely_missing() -> Result<()> {
    let (mut a, mut b, mut daemon) = two_of_each("")?;
    a.sql.run("CREATE TABLE pages (id INT PRIMARY KEY)")?;
    let lists = server_lists(&[a.mysql.url(), b.mysql.add_account("narrow", "c.t")?], &[a.redis.url()]);
    daemon.write_config(&format!("{lists}{CARDS}"))?;
    daemon.run("adopt")?;

    // The other source's template has another text, and gives this key too.
    a.put(&["card:5"])?;
    daemon.run("audit --repair --source s0")?;
    assert!(a.cache.exists("card:5")?);

    daemon.write_config(&format!("{lists}{CARDS}{OF_ONE_SOURCE_EACH}"))?;
    let fixes =
        "GRANT SELECT ON `c`.* TO the account, or list the sources that have the table in `sources = [...]`";
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.matches(fixes).count() == 2, "{text}");
    a.put(&["posts:bob"])?;
    daemon.launch()?;
    daemon.wait_for_readyz(503, fixes)?;
    b.sql.run("GRANT SELECT ON *.* TO narrow")?;
    a.wait_until_gone("posts:bob")?;
    daemon.wait_for_readyz(200, "2 of 2")?;

    // The idle query reads this table too.
    daemon.run("sync")?;
    let sweeps = daemon.metric("sweeps_total")?;
    b.change(1)?;
    daemon.run("sync")?;
    assert_eq!(daemon.metric("sweeps_total")?, sweeps);
    Ok(())
}

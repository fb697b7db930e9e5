//! Keys that fit a template by their names, and are not its copies.

use redis::TypedCommands;
use serde_json::Value;

use crate::support::*;

const USERS: &str = "CREATE TABLE u (name VARCHAR(16) PRIMARY KEY) CHARSET utf8mb4";
const LONG_SESSION: &str = "user:session:0123456789abcdef0123456789abcdef";
const SPRING_NULL: &[u8] =
    b"\xAC\xED\0\x05sr\0+org.springframework.cache.support.NullValue\0\0\0\0\0\0\0\x01\x02\0\0xp";

/// `top` goes above the one rule, which is for `c.u`.
fn users_config(top: &str, keys: &str) -> String {
    format!("{top}\n[[rule]]\ntable = \"c.u\"\nkeys = [{keys}]\n[delete]\ndelay = \"50ms\"\n")
}

fn tell_all(world: &mut World, commands: &[&str]) -> Result<()> {
    commands.iter().try_for_each(|command| world.tell(command))
}

/// All keys but the daemon's, in order.
fn keys(world: &mut World) -> Result<Vec<String>> {
    let keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query(&mut world.cache)?;
    let mut keys = Vec::from_iter(keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()));
    keys.retain(|key| key != MARK);
    keys.sort();
    Ok(keys)
}

fn json(daemon: &Daemon, args: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&daemon.command(&format!("{args} --json")).output()?.stdout)?)
}

#[test]
fn a_sweep_spares_what_cannot_be_a_copy_with_or_without_the_right_to_ask_for_types() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(USERS)?;
    world.tell(
        "ACL SETUSER least on >pw resetchannels ~unstale:* ~user:* &unstale:* +unlink +scan +select +eval \
         +time +hgetall +hmget +hset +hdel +info +ping +subscribe +publish",
    )?;
    for login in ["", "least:pw@"] {
        world.tell("FLUSHALL")?;
        world.sql.run("INSERT INTO u VALUES ('bob'), ('ann')")?;
        let mut daemon = world.daemon(&users_config("", "\"user:{name}\""))?;
        daemon.environment.push(("UNSTALE_REDIS__URL", format!("redis://{login}{}", world.redis.address())));
        daemon.start()?;
        world.settle()?;

        world.put(&Vec::from_iter((0..2000).map(|id| format!("user:{id}"))))?;
        world.put(&[
            "user:bob",
            &format!("user:{}", "é".repeat(16)),
            "user:0123456789abcdef  ",
            LONG_SESSION,
        ])?;
        let others =
            ["RPUSH user:jobs 1", "ZADD user:later 1 a", "SADD user:online 1", "XADD user:log * a 1"];
        tell_all(&mut world, &others)?;
        world.tell("HSET user:ann name ann")?;
        assert_eq!(json(&daemon, "sweep --dry-run")?["matched"], 2004, "as {login}");

        // The second time, the cache is cold and the table is empty.
        for _ in 0..2 {
            world.sql.run("TRUNCATE u")?;
            world.settle()?;
            assert_eq!(
                keys(&mut world)?,
                ["user:jobs", "user:later", "user:log", "user:online", LONG_SESSION]
            );
        }
        assert!(daemon.log().contains("sweeps spare the list `user:jobs`"), "{}", daemon.log());
    }
    Ok(())
}

#[test]
fn copies_of_any_type_go() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&format!("{USERS}; INSERT INTO u VALUES ('bob'); ALTER TABLE u ADD id INT"))?;
    let templates = r#""fans:{name}", "feed:{name}", "rank:{name|lower}", "many:{name}", "n:{id}",
        { pattern = "p:{name}:*" }"#;
    let mut daemon = world.daemon(&users_config("", templates))?;

    // A row gives one set, which speaks for the other.
    tell_all(&mut world, &["SADD fans:bob 1", "SADD fans:gone 1", "XADD n:1 * a 1", "RPUSH p:x:y 1"])?;
    assert_eq!(json(&daemon, "sweep --dry-run")?["matched"], 4);
    assert_eq!(json(&daemon, "sweep")?["deleted"], 4);

    // The rows are gone: one was there at the start, one came later, and of the rest there are many.
    daemon.start()?;
    world.sql.run("INSERT INTO u (name) VALUES ('Ann')")?;
    world.settle()?;
    tell_all(&mut world, &["RPUSH feed:bob 1", "ZADD rank:ann 1 a"])?;
    tell_all(&mut world, &["SADD many:a 1", "SADD many:b 1", "SADD many:c 1"])?;
    world.sql.run("TRUNCATE u")?;
    world.settle()?;
    assert_eq!(keys(&mut world)?, [""; 0]);

    // A column that is cut short leaves keys that are too long for it.
    world.sql.run("INSERT INTO u (name) VALUES ('bartholomew')")?;
    world.settle()?;
    world.put(&["fans:bartholomew"])?;
    world.sql.run("SET sql_mode = ''; ALTER TABLE u MODIFY name VARCHAR(4)")?;
    world.wait_until_gone("fans:bartholomew")?;

    // And one that is widened lets longer keys in.
    world.sql.run("ALTER TABLE u MODIFY name VARCHAR(40)")?;
    world.settle()?;
    world.put(&["fans:bartholomew-the-younger"])?;
    world.sql.run("TRUNCATE u")?;
    world.wait_until_gone("fans:bartholomew-the-younger")
}

#[test]
fn nothing_but_a_rows_own_key_reaches_what_except_names() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&format!("{USERS}; INSERT INTO u VALUES ('bob')"))?;
    let templates = r#"{ key = "user:{name}", value = "SELECT name FROM c.u WHERE name = :name" },
        { pattern = "page:{name}:*" }, { tag = "tag:{name}" }"#;
    let top = r#"except = ["user:s:*", "page:*:lock", "j:s?"]"#;
    let java_rule = "[[rule]]\ntable = \"c.u\"\nkeys = [\"j:{name}\"]\nencoding = \"java\"\n";
    let daemon = world.running(&(users_config(top, templates) + java_rule))?;
    let java = |text: &str| [b"\xAC\xED\x00\x05\x74\x00", &[text.len() as u8][..], text.as_bytes()].concat();
    let spared = [b"user:s:1".to_vec(), b"page:bob:lock".to_vec(), java("j:s1")];
    let copies = [b"user:bob".to_vec(), b"page:bob:1".to_vec(), java("j:bob"), b"listed".to_vec()];
    let fill = |world: &mut World| {
        world.put(&[&spared[..], &copies].concat())?;
        world.tell("SADD tag:bob listed user:s:1")
    };

    fill(&mut world)?;
    assert_eq!(json(&daemon, "sweep --dry-run")?["matched"], 4);
    assert_eq!(json(&daemon, "audit")?["checked"], 1);
    for args in ["check", "sweep --dry-run", "explain u name=bob"] {
        let (code, text) = outcome(&daemon, args)?;
        assert!(code == 0 && !text.contains("user:s:1") && !text.contains(":lock"), "{args}: {text}");
    }
    for change in ["DELETE FROM u", "TRUNCATE u"] {
        fill(&mut world)?;
        world.sql.run(change)?;
        world.settle()?;
        assert_eq!((world.cached(&spared)?.len(), world.cached(&copies)?), (3, vec![]), "{change}");
    }
    world.sql.run("INSERT INTO u VALUES ('s:1'); DELETE FROM u")?;
    world.wait_until_gone("user:s:1")
}

#[test]
fn keys_of_another_shape_are_refused_until_except_names_them() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&format!("{USERS}; INSERT INTO u VALUES ('bob'), ('ann')"))?;
    let templates = r#""user:{name}", "user:{name}:posts", { tag = "tag:{name}" }"#;
    let mut daemon = world.daemon(&users_config("except = [\"old:*\"]", templates))?;
    let expect_no_refusal = |daemon: &Daemon| {
        let (code, text) = outcome(daemon, "check")?;
        assert_eq!(code, 0, "{text}");
        anyhow::Ok(())
    };

    // A deleted row, a not-found, and another template's key.
    world.put(&["user:bob", "user:gone", "user:bob:posts"])?;
    world.cache.set("user:no:body", "null")?;
    world.cache.set("user:http://x", SPRING_NULL)?;
    expect_no_refusal(&daemon)?;

    let others = ["tag:online:now", "user:bob:lock", "user:session:ab12", "user:settings"];
    world.put(&others[1..3])?;
    tell_all(&mut world, &["SADD tag:online:now 7", "HSET user:settings theme dark"])?;
    let line = r#"except = ["old:*", "tag:online:*", "user:*:lock", "user:session:*", "user:settings"]"#;
    for args in ["check", "adopt", "sweep", "run"] {
        let (code, text) = outcome(&daemon, args)?;
        assert!(code == 78 && text.contains(line), "{args}: {text}");
    }
    daemon.write_config(&users_config(line, templates))?;
    expect_no_refusal(&daemon)?;
    daemon.start()?;
    world.settle()?;
    assert_eq!(keys(&mut world)?, others);

    // With a mark, the daemon starts whatever has appeared since.
    daemon.stop()?;
    world.put(&["user:cart:1", "user:cart:2", "user:cart:3"])?;
    daemon.start()?;

    // Values that have the separator, of which some are deleted, hide no other family.
    world.sql.run("INSERT INTO u VALUES ('org:1')")?;
    world.settle()?;
    world.put(&["user:org:1", "user:org:2", "user:org:3", "user:org:4", "user:team:1"])?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains(r#""user:settings", "user:cart:*"]"#), "{text}");
    world.tell("DEL user:cart:1 user:cart:2 user:cart:3")?;
    expect_no_refusal(&daemon)?;
    daemon.stop()?;

    many_rows_with_the_separator_hide_no_other_family(&mut world)?;
    holes_that_a_lookup_fills_are_checked(&mut world)?;
    hashes_that_would_lose_fields_are_checked(&mut world)
}

/// Runs `check` on a cache of these keys, and on whatever `world` has besides. `expected` has the globs
/// that it must offer, and is empty if it must pass.
fn expect_offer(world: &mut World, rule: &str, keys: &[&str], expected: &str) -> Result<()> {
    world.put(keys)?;
    let (code, text) = outcome(&world.daemon(&format!("[[rule]]\n{rule}\n"))?, "check")?;
    if expected.is_empty() {
        assert_eq!(code, 0, "{rule}: {text}");
    } else {
        assert!(code == 78 && text.contains(&format!("except = [{expected}]")), "{rule}: {text}");
    }
    Ok(())
}

fn many_rows_with_the_separator_hide_no_other_family(world: &mut World) -> Result<()> {
    world.tell("FLUSHALL")?;
    // The names with separators come first in the index, and fill any search for them. The rare ones come last.
    let common = (0..1100).flat_map(|n| [format!("a:{n}"), format!("b_{n}")]);
    let plain = (0..3000).map(|n| format!("n{n}"));
    let rare = ["z%!:1", "zz_1", "zé:1", "ZY:1", "z1:root", "session"].map(String::from);
    let rows = Vec::from_iter(common.chain(plain).chain(rare).map(|name| format!("('{name}')")));
    world.sql.run(&format!(
        "CREATE TABLE big (name VARCHAR(16) PRIMARY KEY) CHARSET utf8mb4 COLLATE utf8mb4_bin; \
         INSERT INTO big VALUES {}",
        rows.join(",")
    ))?;
    let prefixes =
        ["user:a:", "user:z%!:", "user:zé:", "user:session:", "u_b_", "u_zz_", "u_job_", "low:zy:"];
    for (number, prefix) in prefixes.iter().enumerate() {
        world.put(&["x", "y", "z"].map(|end| format!("{prefix}{end}{number}")))?;
    }
    let rule = r#"table = "c.big"
        keys = ["user:{name}", "u_{name}", "low:{name|lower}"]"#;
    // Nor does a user who is called `session` hide the sessions.
    let copies = ["user:p:root", "user:q:root", "user:r:root", "user:session"];
    expect_offer(world, rule, &copies, r#""u_job_*", "user:session:*""#)?;

    // Where most rows have the separator, any family may be of deleted rows.
    world.sql.run("DELETE FROM big WHERE name LIKE 'n%' OR name LIKE 'b%'")?;
    expect_offer(world, rule, &[], r#""u_b_*", "u_job_*""#)
}

fn holes_that_a_lookup_fills_are_checked(world: &mut World) -> Result<()> {
    world.tell("FLUSHALL")?;
    world.sql.run("CREATE TABLE org (id INT PRIMARY KEY)")?;
    world.put(&["m:1:bob", "m:1:org:1", "m:1:session:a", "m:1:session:b", "m:2:session:c"])?;
    let rule = |select: &str| {
        format!(
            "table = 'c.org'\nlookup = 'SELECT {select} FROM c.u x WHERE :id > 0'\nkeys = ['m:{{id}}:{{login}}']"
        )
    };
    // A row of `u` has `org:1`, which only a column of the result can show.
    world.put(&["m:1:org:2", "m:1:org:3"])?;
    expect_offer(world, &rule("DISTINCT x.name AS login"), &[], r#""m:*:session:*""#)?;
    expect_offer(world, &rule("LOWER(name) AS login"), &[], r#""m:*:org:*", "m:*:session:*""#)?;

    world.tell("FLUSHALL")?;
    let two_rules = "table = 'c.org'\nlookup = 'SELECT LOWER(name) name FROM c.u WHERE :id > 0'\n\
        keys = ['user:{name}']\n[[rule]]\ntable = 'c.u'\nkeys = ['user:{name}']";
    expect_offer(world, two_rules, &["user:org:1", "user:org:2", "user:org:3"], "")
}

fn hashes_that_would_lose_fields_are_checked(world: &mut World) -> Result<()> {
    world.tell("FLUSHALL")?;
    world.sql.run(
        "CREATE TABLE score (name VARCHAR(16), id INT PRIMARY KEY); INSERT INTO score VALUES ('bob', 1)",
    )?;
    let rule = "table = 'c.score'\nkeys = [{ hash = 'user:{name}', field = '{id}' }]";
    // A sweep leaves strings alone, and fields that are not numbers.
    tell_all(world, &["HSET user:bob 1 a", "HSET user:session:ab12 token a"])?;
    expect_offer(world, rule, &["user:lock:1"], "")?;
    world.tell("HSET user:cart:cd34 7 a")?;
    expect_offer(world, rule, &[], r#""user:cart:*""#)
}

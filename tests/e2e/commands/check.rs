use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use redis::TypedCommands;

use super::*;

const RULES: &str = r#"
[[rule]]
table = "c.t"
keys = ["t:{id}", { pattern = "list:{v}:*" }, { tag = "tag:{v}" }, { stream = "news", item = "{id}" }]
[[rule]]
table = "c.child"
keys = ["children:{name}"]
[[bloom]]
name = "f"
table = "c.t"
item = "{id}"
"#;

fn expect(report: &Value, level: &str, parts: &[&str]) {
    let text = report[level].to_string();
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "{part} is not among the {level} of {report:#}"));
}

#[test]
fn check_weighs_the_servers_and_the_cache_and_changes_neither() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE child (id INT PRIMARY KEY, name VARCHAR(9), t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         SET GLOBAL binlog_expire_logs_seconds = 600",
    )?;
    world.put(&["t:1", "child:x", "list:0:a"])?;
    world.cache.set_ex("t:2", "x".repeat(200_000), 600)?;
    world.tell("CONFIG SET maxmemory 1gb")?;
    world.tell("CONFIG SET maxmemory-policy volatile-lru")?;
    world.tell("ACL SETUSER few on >secret +@all -config ~* &*")?;
    let mut daemon = world.daemon(RULES)?;
    daemon.environment.push(("UNSTALE_REDIS__URL", world.redis.url().replace("//", "//few:secret@")));
    let writes = || {
        let info: String = world.redis.ask("INFO persistence")?;
        anyhow::Ok(info.lines().find(|line| line.starts_with("rdb_changes")).map(str::to_owned))
    };
    let before = writes()?;

    let found = report(&daemon, "check")?;
    let idle = "none of the 4 keys in Redis matches `children:*`, though `child:x` is there";
    expect(&found, "warnings", &["kept for 10m", idle, "sweeps all of `children:*`"]);
    expect(&found, "advice", &["volatile-lru", "would sweep about 3 keys", "up to `t:2`", "no TTL: 1 of 2"]);
    assert!(before.is_some() && writes()? == before);
    daemon.run("adopt")?;
    assert!(!daemon.run("check")?.contains("would sweep"));

    world.sql.run("FLUSH BINARY LOGS")?;
    let newest: mysql_async::Row = world.sql.value("SHOW BINARY LOGS")?;
    let purge = format!("PURGE BINARY LOGS TO '{}'", newest.get::<String, _>(0).unwrap_or_default());
    wait_for("the mark's file to be purged", || {
        world.sql.run(&purge)?;
        Ok(daemon.run("check")?.contains("which the log no longer has"))
    })?;

    world.tell("ACL SETUSER few -hset -srem -xadd -bitop -info -subscribe resetkeys ~unstale:* ~t:*")?;
    let (code, text) = outcome(&daemon, "check --json")?;
    let found = serde_json::from_str(&text)?;
    expect(
        &found,
        "problems",
        &["allow +hset ", "allow +srem ", "allow +xadd ", "allow +bitop ", "allow ~list:*:* "],
    );
    expect(&found, "warnings", &["allow +info ", "allow +subscribe "]);
    assert!(code == 78 && !text.contains("~t:"), "{text}");
    Ok(())
}

#[test]
fn check_names_the_topics_that_are_missing_on_kafka() -> Result<()> {
    let (kafka, nobody) = (Kafka::start()?, format!("127.0.0.1:{}", xtask::process::free_port()?));
    let config = format!("{RULE}[kafka]\nbrokers = \"{}\"\n", kafka.brokers());
    let binary = env!("CARGO_BIN_EXE_unstale").as_ref();
    let daemon = Daemon::new(binary, &config, format!("mysql://{nobody}"), format!("redis://{nobody}"))?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(
        code == 1 && text.contains("ok: Kafka") && text.contains("creates `unstale.delay.2000ms`"),
        "{text}"
    );
    assert!(outcome(&daemon, "check")?.1.contains("has no topic yet"), "the trial created it");

    // Kafka takes no two names that differ only in `.` and `_`.
    let admin: AdminClient<_> = kafka_client(&kafka).create()?;
    let rival = NewTopic::new("unstale_delay_2000ms", 1, TopicReplication::Fixed(1));
    tokio::runtime::Runtime::new()?.block_on(admin.create_topics([&rival], &AdminOptions::new()))?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("unstale.delay.2000ms can't be created"), "{text}");
    Ok(())
}

#[test]
fn errors_in_the_file_hide_none_that_the_servers_show() -> Result<()> {
    let world = World::new()?;
    let config = r#"
[[rule]]
table = "nowhere"
keys = ["n:{id}"]
[[rule]]
table = "c.t"
keys = ["t:{id|lowr}", "t:{di}"]
dealy = "1s"
examples = [{ row = { id = 7 }, keys = ["t:7"] }]
[[rule]]
table = "c.t"
lookup = "DELETE FROM c.t"
keys = ["joined:{other}"]
[[rule]]
table = "c.tt"
keys = ["u:{id"]
[[rule]]
table = "c.t"
keys = ["v:{v}"]
examples = [{ row = { v = 1 }, keys = ["v:2"] }]
[[rule]]
table = "c.t"
lokup = "SELECT id other FROM c.t WHERE id = :id"
keys = ["joined:{other}"]
"#;
    let lines_with_errors = |daemon: &Daemon| {
        let (code, text) = outcome(daemon, "check")?;
        assert_eq!(code, 78, "{text}");
        let place = |line: &str| Some(line.split_once("config.toml:")?.1.split_once(": ")?.0.to_owned());
        anyhow::Ok(Vec::from_iter(text.lines().map(|line| place(line).unwrap_or(line.into()))).join(" "))
    };
    let daemon = world.daemon(config)?;
    assert_eq!(lines_with_errors(&daemon)?, "3:1 8:1 7:9 12:1 16:9 23:1 20:13 15:1 7:24");

    for slip in ["[mysql]\nca_fil", "[mysq]\nca_file", "ca_file"] {
        daemon.write_config(&format!("{config}{slip} = \"ca.pem\""))?;
        assert!(!lines_with_errors(&daemon)?.contains("15:1"), "MySQL was asked without TLS after {slip}");
    }
    Ok(())
}

#[test]
fn examples_are_verified_with_no_server() -> Result<()> {
    let config = r#"
[mysql]
password_file = "/nowhere"
[[rule]]
table = "shop.products_*"
keys = ["p:{sku|lower}", "brand:{brand}", { hash = "{@table}", field = "{id}" }, { pattern = "list:{id}:*.json" }]
when = { live = true }
[[rule.examples]]
table = "shop.products_3"
row = { id = 7, sku = "AB", live = 1 }
null = ["brand"]
keys = ["p:ab", { hash = "products_3", field = "7" }, { pattern = "list:7:*.json" }]
[[rule.examples]]
row = { id = 7, sku = "AB", live = 0, brand = "x" }
keys = []
"#;
    let daemon = Daemon::new(env!("CARGO_BIN_EXE_unstale").as_ref(), config, String::new(), String::new())?;
    assert!(daemon.run("check --offline")?.contains("with 2 examples"));
    for (good, bad, expected) in [
        ("\"p:ab\"", "\"p:AB\"", "for this row the rule gives \"p:ab\", and does not give \"p:AB\""),
        ("null = [\"brand\"]", "", "the example has no `brand`"),
        ("live = 0", "live = 1", "the rule gives"),
        ("null =", "nul =", "did you mean `null`?"),
    ] {
        daemon.write_config(&config.replace(good, bad))?;
        let (code, text) = outcome(&daemon, "check --offline")?;
        assert!(code == 78 && text.contains("config.toml:") && text.contains(expected), "{text}");
    }
    assert!(daemon.run("completions bash")?.contains("--offline"));
    Ok(())
}

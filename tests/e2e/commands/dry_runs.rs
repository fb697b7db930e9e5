mod attribution;

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::mpsc;

use anyhow::Context;
use redis::TypedCommands;

use super::*;

const RULES: &str = r#"
[[rule]]
table = "c.items"
keys = [
  "item:{id}", "name:{name|lower}", "note:{note}", { pattern = "list:{id}:*" },
  { hash = "prices", field = "{id}" }, { tag = "tag:{id}" }, { stream = "news", item = "{id}" },
]
[[rule]]
table = "c.items"
lookup = "SELECT id AS other FROM c.t WHERE v = :id"
keys = ["t:{other}"]
[[rule]]
table = "c.items"
when = { name = "never" }
keys = ["never:{id}"]
[[bloom]]
name = "items"
table = "c.items"
item = "{id}"
"#;

/// Ends its `unstale tail` when dropped.
struct Tail(Child);

impl Drop for Tail {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Tail {
    /// Returns once it follows the log.
    fn start(daemon: &Daemon, args: &str) -> Result<(Self, Lines<BufReader<ChildStdout>>)> {
        let mut tail = Self(daemon.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let mut greeting = String::new();
        BufReader::new(tail.0.stderr.as_mut().context("piped")?).read_line(&mut greeting)?;
        assert!(greeting.starts_with("tailing"), "{greeting}");
        let lines = BufReader::new(tail.0.stdout.take().context("piped")?).lines();
        Ok((tail, lines))
    }
}

/// Gives each line, or fails rather than hang.
fn patiently(lines: Lines<BufReader<ChildStdout>>) -> impl Fn() -> Result<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    move || Ok(receiver.recv_timeout(xtask::PATIENCE)?)
}

#[test]
fn explain_tail_and_a_dry_sweep_show_every_kind_of_key_and_delete_none() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20), note TEXT);
         INSERT INTO items VALUES (1, CONCAT('A', CHAR(27), '[2J'), NULL); INSERT INTO t VALUES (8, 1), (9, 1)",
    )?;
    let keys = ["item:1", "name:a\x1b[2j", "list:1:a", "list:1:b", "list:2:a", "t:8"];
    world.put(&keys)?;
    world.cache.hset_multiple("prices", &[("1", "x"), ("other", "x")])?;
    world.cache.sadd("tag:1", "page")?;
    let mut daemon = world.daemon(RULES)?;

    let text = daemon.run("explain items id=1")?;
    for line in [
        "cached     item:1",
        "cached     name:a\\u{1b}[2j",
        "no key     note:{note}: `note` is NULL",
        "2 keys     list:1:*",
        "cached     hash prices field 1",
        "1 key      tag tag:1",
        "announces  stream news item 1",
        "cached     t:8\n  absent     t:9",
        "`when` is false",
        "filter items\n  maybe      1",
    ] {
        assert!(text.contains(line), "{line} is not in:\n{text}");
    }
    let unstored = report(&daemon, "explain c.items ID=5 note=n")?;
    assert_eq!((&unstored["stored"], &unstored["keys"][1]["why"]), (&json!(false), &json!("add name=VALUE")));
    assert_eq!(
        (&unstored["keys"][2]["key"], &unstored["keys"][2]["cached"]),
        (&json!("note:n"), &json!(false))
    );
    for (args, hint) in
        [("c.item id=1", "`c.items`?"), ("items di=1", "`id`?"), ("items id=x", "can never be")]
    {
        let (code, text) = outcome(&daemon, &format!("explain {args}"))?;
        assert!(code == 1 && text.contains(hint), "{text}");
    }

    let dry = report(&daemon, "sweep --dry-run")?;
    let by_rule = [0, 1, 2].map(|rule| dry["rules"][rule]["matched"].as_u64());
    assert_eq!((&dry["matched"], by_rule), (&json!(8), [7, 1, 0].map(Some)));
    assert!(daemon.run("sweep --dry-run")?.contains("1  name:*  such as name:a\\u{1b}[2j"));

    let (_changes, changes) = Tail::start(&daemon, "tail")?;
    let (_rates, rates) = Tail::start(&daemon, "tail --stats --every 100ms --json")?;
    let (mut unread, _) = Tail::start(&daemon, "tail --json")?;
    let (change, rate) = (patiently(changes), patiently(rates));
    world.sql.run("UPDATE items SET name = 'B'; TRUNCATE items; INSERT INTO items (id) VALUES (3)")?;
    let update = "update c.items  hash prices field 1, item:1, name:a\\u{1b}[2j, name:b, stream news item 1, \
                  tag tag:1, t:8, t:9; sweep (pattern) list:1:*";
    for expected in [update, "sweep (schema_change) hash prices field *, item:*", "insert c.items"] {
        let line = change()?;
        assert!(line.contains(expected), "{expected} is not in {line}");
    }
    let mut lookups = 0;
    wait_for("the rates of both rows", || {
        let line: Value = serde_json::from_str(&rate()?)?;
        lookups += line["rules"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|rule| rule["lookups"].as_u64())
            .sum::<u64>();
        Ok(lookups == 2)
    })?;
    wait_for("the tail that nobody reads to end", || Ok(unread.0.try_wait()?.is_some()))?;
    let mut complaints = String::new();
    unread.0.stderr.take().context("piped")?.read_to_string(&mut complaints)?;
    assert!(unread.0.wait()?.success() && complaints.is_empty(), "{complaints}");
    assert_eq!(world.cache.keys("*")?.len(), keys.len() + 2);

    // Beside a daemon, and through a restart of MySQL.
    daemon.start()?;
    world.restart_mysql()?;
    world.sql.run("DELETE FROM items")?;
    assert!(change()?.contains("delete c.items  hash prices field 3, item:3"));
    Ok(())
}

//! Wildcards' text, lists of tables, `not` and `tz`, where it takes a server to show that they work.

use redis::TypedCommands;

use crate::support::*;

const SITES: &str = r#"
delete.delay = "50ms"
[[rule]]
table = "c.wp_*_meta"
lookup = "SELECT slug FROM {@db}.wp_{@1}_posts WHERE id = :post AND site = {@1}"
keys = ["{@1}:slug:{slug}"]
[[rule]]
table = "c.wp_*_posts"
keys = [{ key = "{@1}:posts:{id}", value = "SELECT CONCAT('{@1}/', slug) FROM c.{@table} WHERE id = :id" }]
[[bloom]]
name = "posts"
table = "c.wp_*_posts"
item = "{@1}:{id}"
"#;

/// The table of posts comes last, as in WordPress, so that the lookup can't work at first.
fn create_site(site: &str) -> String {
    let (name, text) = (site.replace('`', "``"), site.replace('\'', "''"));
    format!(
        "CREATE TABLE `wp_{name}_meta` (post INT);
         CREATE TABLE `wp_{name}_posts` (id INT PRIMARY KEY, slug VARCHAR(20), site VARCHAR(9));
         INSERT INTO `wp_{name}_posts` VALUES (1, 'of-{text}', '{text}');"
    )
}

#[test]
fn each_site_has_its_own_keys_and_queries() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&(create_site("2") + &create_site("3")))?;
    let daemon = world.running(SITES)?;
    assert!(daemon.run("explain c.wp_3_meta post=1")?.contains("3:slug:of-3"));
    assert!(daemon.run("explain c.wp_3_posts id=1")?.contains("3:1"));

    world.sql.run(&create_site("a`'b"))?;
    world.settle()?;
    let keys = ["2:slug:of-2", "a`'b:slug:of-a`'b", "2:slug:of-3", "3:slug:of-3", "a`'b:slug:x"];
    world.put(&keys)?;
    world.sql.run("INSERT INTO wp_2_meta VALUES (1); INSERT INTO `wp_a``'b_meta` VALUES (1)")?;
    world.settle()?;
    assert_eq!(world.cached(&keys)?, keys[2..]);

    world.put(&["2:posts:1", "3:posts:1", "a`'b:posts:1"])?;
    world.sql.run(
        "BEGIN; UPDATE wp_2_posts SET slug = 'x'; UPDATE wp_3_posts SET slug = 'y';
         UPDATE `wp_a``'b_posts` SET slug = 'z'; COMMIT",
    )?;
    world.settle()?;
    for (site, slug) in [("2", "x"), ("3", "y"), ("a`'b", "z")] {
        assert_eq!(world.cache.get(format!("{site}:posts:1"))?, Some(format!("{site}/{slug}")));
    }
    daemon.run("audit")?;

    // One site's lookup now fails, until that site is gone.
    world.sql.run("ALTER TABLE wp_3_posts DROP site")?;
    let (code, text) = outcome(&daemon, "check")?;
    assert!(code == 78 && text.contains("the lookup fails"), "{text}");
    world.sql.run("DROP TABLE wp_3_meta")?;
    daemon.run("check")?;
    daemon.run("sync").map(drop)
}

/// The server says which rows `<>` or NULL lets through, and none of those may keep its key.
fn not_never_spares_a_row_that_mysql_lets_through(flavor: Flavor, collations: &[&str]) -> Result<()> {
    let texts =
        "('chat'), ('CHAT'), ('cHat'), ('chát'), ('çhat'), ('chat '), (' chat'), ('cha'), (''), (NULL)";
    let text_columns = collations.iter().map(|name| (format!("VARCHAR(9) COLLATE {name}"), "'chat'", texts));
    let other_columns = [
        ("DECIMAL(30,1)", "'10000000000000000000'", "(10000000000000000000), (10000000000000000001), (NULL)"),
        ("FLOAT", "0.1", "(0.1), (0)"),
        ("BIT(1)", "true", "(1), (0)"),
        ("INT(3) ZEROFILL", "7", "(7), (70)"),
        ("ENUM('draft', 'live')", "'DRAFT'", "('draft'), ('live')"),
    ];
    let columns =
        Vec::from_iter(text_columns.chain(other_columns.map(|(kind, not, rows)| (kind.into(), not, rows))));
    let (mut world, mut config, mut keys) = (World::on(flavor, &[])?, String::new(), Vec::new());
    for (number, (kind, not, _)) in columns.iter().enumerate() {
        world.sql.run(&format!("CREATE TABLE t{number} (id SERIAL, s {kind})"))?;
        config += &format!(
            "[[rule]]\ntable = 'c.t{number}'\nkeys = ['t{number}:{{id}}']\nwhen = {{ s = {{ not = {not} }} }}\n"
        );
        keys.extend((1..=10).map(|id| format!("t{number}:{id}")));
    }
    let daemon = world.running(&config)?;
    world.put(&keys)?;
    for (number, (_, _, rows)) in columns.iter().enumerate() {
        world.sql.run(&format!("INSERT INTO t{number} (s) VALUES {rows}"))?;
    }
    daemon.run("sync")?;
    let cached = world.cached(&keys)?;
    for (number, (kind, not, _)) in columns.iter().enumerate() {
        let not = if kind.starts_with("DECIMAL") { not.trim_matches('\'') } else { not };
        let ids: String =
            world.sql.value(&format!("SELECT GROUP_CONCAT(id) FROM t{number} WHERE NOT s <=> {not}"))?;
        let is_cached = |id: &str| cached.contains(&format!("t{number}:{id}"));
        assert!(!ids.split(',').any(is_cached), "{kind} lets {ids} through, and these stayed: {cached:?}");
        assert!(is_cached("1") || kind == "FLOAT", "{kind} did not spare the very value");
        assert!(number > 0 || is_cached("2") && is_cached("4"), "{kind} ignores case and accents");
    }
    Ok(())
}

#[test]
fn not_errs_towards_deleting_on_mysql() -> Result<()> {
    let collations = [
        "utf8mb4_0900_ai_ci",
        "utf8mb4_0900_as_cs",
        "utf8mb4_0900_bin",
        "utf8mb4_cs_0900_ai_ci",
        "utf8mb4_czech_ci",
        "utf8mb4_general_ci",
        "latin1_swedish_ci",
    ];
    not_never_spares_a_row_that_mysql_lets_through(Flavor::mysql(), &collations)
}

#[test]
fn not_errs_towards_deleting_on_mariadb() -> Result<()> {
    let collations = ["utf8mb4_unicode_ci", "utf8mb4_general_nopad_ci", "utf8mb4_czech_ci", "utf8mb4_bin"];
    not_never_spares_a_row_that_mysql_lets_through(Flavor::Mariadb, &collations)
}

#[test]
fn check_holds_fields_against_the_live_hash_and_warns_of_literal_stars() -> Result<()> {
    let mut world = World::new()?;
    let daemon = world.daemon(
        r#"
        [[rule]]
        table = "c.t"
        keys = [
          { hash = "prices", field = "price:{id}" }, { hash = "stock", field = "{id}" },
          { hash = "u:{id}", field = "card" }, { hash = "u:{id}", field = "bio" }, { hash = "text", field = "{id}" },
          "a:{id}:*", { hash = "b:*", field = "{id}:*" }, { tag = "c:{id}*" }, { stream = "s", item = "*" },
        ]"#,
    )?;
    for (hash, field) in [("prices", "price-7"), ("stock", "7"), ("stock", "total"), ("u:1", "card")] {
        world.cache.hset(hash, field, 1)?;
    }
    world.put(&["text"])?;
    let text = daemon.run("check")?;
    let says =
        |level: &str, part: &str| text.lines().any(|line| line.starts_with(level) && line.contains(part));
    assert!(says("warning", "fields of `prices` matches `price:*`, though `price-7` is there"), "{text}");
    assert!(says("warning", "`text` are of another Redis type"), "{text}");
    assert!(says("note", "fields of `u:*` matches `bio`"), "{text}");
    assert!(!says("", "of `stock`") && !says("", "matches `card`"), "{text}");
    for text in [text.clone(), daemon.run("check --offline")?] {
        assert_eq!(text.matches("literal star").count(), 4, "{text}");
    }
    Ok(())
}

#[test]
fn examples_cover_the_settings_and_slips_are_placed() -> Result<()> {
    let config = r#"[[rule]]
table = ["a.t_*", "b_*.t"]
when = { state = { not = ["draft", "bin"] } }
keys = ["k:{@1}:{live|map:1=true,0=false}:{at|tz:Asia/Tokyo|replace: =T}"]
lookup = "SELECT 1 FROM a.u_{@1}"
[[rule.examples]]
table = "b_eu.t"
row = { live = true, at = "2026-03-09 20:00:00" }
null = ["state"]
keys = ["k:eu:true:2026-03-10T05:00:00"]
[[rule.examples]]
row = { live = 1, at = "2026-03-09 20:00:00", state = "Draft" }
keys = []
"#;
    let daemon = Daemon::new(env!("CARGO_BIN_EXE_unstale").as_ref(), config, String::new(), String::new())?;
    assert!(daemon.run("check --offline")?.contains("with 2 examples"));
    for (good, bad, place, fix) in [
        (r#"["a.t_*", "b_*.t"]"#, "[]", "2:1", "needs from 1 to 1000 names"),
        ("b_*.t", "b", "2:19", "write it like"),
        (r#"["draft", "bin"]"#, "[]", "3:20", "list at least one"),
        (r#"state = { not = ["draft", "bin"] }"#, "not = { state = 1 }", "3:10", "a `not` after the column"),
        ("k:{@1}", "k:{@1}{id", "4:9", "never closed"),
        ("k:{@1}", "k:{@2}", "4:9", "`a.t_*`, which has only one; write `{@1}`"),
        ("Tokyo", "Tokio", "4:9", "did you mean `Asia/Tokyo`?"),
        ("u_{@1}", "u_{@2}", "5:1", "`b_*.t`, which has only one"),
        ("u_{@1}", "u_{@1|lower}", "5:1", "with no filter"),
    ] {
        daemon.write_config(&config.replace(good, bad))?;
        let (code, text) = outcome(&daemon, "check --offline")?;
        let lines =
            text.lines().filter(|line| line.contains(&format!("toml:{place}:")) && line.contains(fix));
        assert!(code == 78 && lines.count() == 1, "{text}");
    }
    Ok(())
}

//! `unstale tail` names the rule behind each key, although the daemon batches these rules' keys together.

use super::*;

const RULES: &str = r#"
[[rule]]
table = "c.parents"
keys = ["name:{name}"]
[[rule]]
table = "c.parents"
keys = ["parent:{id}"]
[[rule]]
table = "c.children"
keys = ["children:{parent_id}"]
[[rule]]
table = "c.children"
keys = ["count:{parent_id}"]
"#;

#[test]
fn tail_tells_rules_apart_also_through_a_cascade() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(
        "CREATE TABLE parents (id INT PRIMARY KEY, name VARCHAR(20));
         CREATE TABLE children (
             id INT PRIMARY KEY, parent_id INT, FOREIGN KEY (parent_id) REFERENCES parents (id) ON DELETE CASCADE
         );
         INSERT INTO parents VALUES (7, 'ann')",
    )?;
    let daemon = world.daemon(RULES)?;
    let (_tail, lines) = Tail::start(&daemon, "tail --json")?;
    world.sql.run("DELETE FROM parents")?;

    let change: Value = serde_json::from_str(&patiently(lines)()?)?;
    let keys = change["keys"].as_array().context("a list of keys")?;
    let by_rule = Value::from_iter(keys.iter().map(|key| json!([key["rule"], key["key"]])));
    let expected = json!([
        ["config.toml:3:1", "name:ann"],
        ["config.toml:6:1", "parent:7"],
        ["config.toml:9:1", "children:7"],
        ["config.toml:12:1", "count:7"],
    ]);
    assert_eq!(by_rule, expected);
    Ok(())
}

use std::time::Duration;

use crate::support::*;

#[test]
fn sighup_swaps_rules_and_filters_and_loses_no_delete() -> Result<()> {
    let mut world = World::new()?;
    let rule = |prefix: &str| RULE.replace("t:{id}", &format!("{prefix}:{{id}}"));
    let old = format!("{}{}", rule("old"), config("2s"));
    let filter = "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\n";
    let new = format!("{}{filter}{}", rule("new"), config("2s"));
    let (mut daemon, mut standby) = (world.running(&old)?, world.daemon(&old)?);
    standby.start()?;

    for (bad, why) in
        [("[[rule]\n", "config.toml:1:"), (&new.replace("new:{id}", "new:{idd}"), "did you mean `id`?")]
    {
        daemon.reload(bad, why)?;
        assert_eq!((daemon.get("/readyz")?.0, daemon.metric("reload_failed")?), (200, 1.0));
    }

    // Both the rule that stays and the one that goes get their second deletes.
    let (mut watches, began) = ([Watch::start(&world.redis)?, Watch::start(&world.redis)?], now());
    world.change(1)?;
    daemon.reload(&new, "\"reloaded\"")?;
    for (watch, key) in watches.iter_mut().zip(["old:1", "t:1"]) {
        while watch.next_delete(key)? < began + Duration::from_secs(2) {}
    }

    daemon.wait_for_readyz(200, "leader")?;
    wait_for("the new filter", || Ok(daemon.metric("bloom_ready")? == 1.0))?;
    let keys = ["old:2", "new:2", "t:2"];
    world.put(&keys)?;
    world.change(2)?;
    daemon.run("sync")?;
    assert_eq!((world.cached(&keys)?, daemon.metric("reload_failed")?), (vec!["old:2".into()], 0.0));
    assert_eq!(daemon.metric("sweeps_total")?, 1.0, "only the new template is swept");

    standby.reload(&format!("{}{}", rule("newer"), config("2s")), "\"reloaded\"")?;
    assert!(!standby.log().contains("tailing") && daemon.stop()?.success());
    standby.wait_for_readyz(200, "leader")?;
    world.put(&["newer:3"])?;
    world.change(3)?;
    world.wait_until_gone("newer:3")?;

    // What a query that is gone has stored is swept.
    let value =
        |text| RULE.replace("\"t:{id}\"", &format!("{{ key = \"v:{{id}}\", value = \"SELECT '{text}'\" }}"));
    standby.reload(&value("old"), "\"reloaded\"")?;
    world.put(&["v:9"])?;
    standby.reload(&value("new"), "\"reloaded\"")?;
    world.wait_until_gone("v:9")?;

    // A rule that arrives before its table is taken once that is there.
    let early = RULE.replace("c.t", "c.later");
    standby.reload(&early, "there is no table `c.later`")?;
    world.sql.run("CREATE TABLE later (id INT PRIMARY KEY)")?;
    wait_for("another try", || Ok(standby.metric("reload_failed")? == 0.0))?;
    standby.run("sync")?;

    // The same rules are not refused for a table that has gone since.
    world.sql.run("DROP TABLE later")?;
    standby.reload(&early, "\"reloaded\"")?;
    standby.wait_for_readyz(503, "there is no table `c.later`")
}

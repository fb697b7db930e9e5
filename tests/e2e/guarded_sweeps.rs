//! A running daemon's sweeps take copies and nothing else, also after its rules or its tables have changed.

use redis::TypedCommands;

use crate::support::*;

fn rule(table: &str, key: &str) -> String {
    format!("[[rule]]\ntable = \"c.{table}\"\nkeys = [\"{key}\"]\n")
}

fn users(table: &str) -> String {
    format!("CREATE TABLE {table} (name VARCHAR(32) PRIMARY KEY); INSERT INTO {table} VALUES ('bob')")
}

#[test]
fn a_template_that_was_never_checked_is_not_swept_over_other_keys() -> Result<()> {
    let mut world = World::new()?;
    let mut daemon = world.running(&config("50ms"))?;
    let keys = ["user:session:ab12", "user:bob"];
    let with_users = config("50ms") + &rule("u", "user:{name}");

    // Its table is missing at the start, so it is checked only when that appears.
    daemon.stop()?;
    world.put(&keys)?;
    daemon.write_config(&with_users)?;
    daemon.launch()?;
    daemon.wait_for_readyz(503, "`c.u`")?;
    world.sql.run(&users("u"))?;
    daemon.wait_for_readyz(503, "a sweep is held back")?;

    // A restart neither forgets that, nor refuses the other rules.
    daemon.kill();
    daemon.launch()?;
    daemon.wait_for_readyz(503, "user:session:*")?;
    world.change(1)?;
    world.wait_until_gone("t:1")?;
    assert!(world.cache.exists(keys[0])?);

    world.put(&keys)?;
    daemon.reload(&format!("except = [\"user:session:*\"]\n{with_users}"), "\"reloaded\"")?;
    daemon.run("sync")?;
    assert_eq!(world.cached(&keys)?, keys[..1]);

    // A mark of the earlier release vouches for no template.
    daemon.stop()?;
    world.cache.hdel(MARK, "rules")?;
    daemon.write_config(&with_users)?;
    daemon.start()?;
    world.sql.run("TRUNCATE u")?;
    daemon.wait_for_readyz(503, "a sweep is held back")?;
    assert!(world.cache.exists(keys[0])?);
    Ok(())
}

#[test]
fn a_restart_during_a_first_sweep_still_spares_other_keys() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&users("u"))?;
    let mut daemon = world.daemon(&config("1h"))?;
    daemon.start()?;
    daemon.stop()?;
    world.put(&["user:session:ab12"])?;
    daemon.write_config(&(config("1h") + &rule("u", "user:{name}")))?;
    for _ in 0..2 {
        daemon.launch()?;
        daemon.wait_for_readyz(503, "a sweep is held back")?;
        daemon.kill();
    }
    assert!(world.cache.exists("user:session:ab12")?);
    Ok(())
}

#[test]
fn keys_that_except_no_longer_names_are_swept() -> Result<()> {
    let mut world = World::new()?;
    let with_except = |globs: &str| format!("except = [{globs}]\n{}", config("50ms"));
    let mut daemon = world.running(&with_except(r#""t:9?", "other:*""#))?;
    world.put(&["t:91"])?;
    for (globs, is_kept) in [(r#""t:9?""#, true), (r#""t:9*""#, true), ("", false)] {
        daemon.reload(&with_except(globs), "\"reloaded\"")?;
        daemon.run("sync")?;
        assert_eq!((world.cache.exists("t:91")?, daemon.metric("sweeps_total")? == 0.0), (is_kept, is_kept));
    }
    Ok(())
}

#[test]
fn one_table_can_be_swept_while_another_rule_is_broken() -> Result<()> {
    let mut world = World::new()?;
    let daemon = world.daemon(&(config("50ms") + &rule("missing", "m:{id}")))?;
    world.put(&["t:1"])?;
    assert_eq!((outcome(&daemon, "sweep")?.0, outcome(&daemon, "sweep c.missing")?.0), (78, 78));
    daemon.run("sweep c.t")?;
    assert!(!world.cache.exists("t:1")?);
    Ok(())
}

#[test]
fn sets_go_with_their_rows_and_queues_among_strings_stay() -> Result<()> {
    let mut world = World::new()?;
    world.sql.run(&users("u"))?;
    let _daemon =
        world.running(&(config("50ms") + &rule("u", "user:{name}") + &rule("u", "roles:{name}")))?;
    let (queues, copies) = (["user:jobs", "user:mail", "user:retry"], ["roles:a", "roles:b", "roles:c"]);
    queues.iter().try_for_each(|queue| world.tell(&format!("RPUSH {queue} 1")))?;
    copies.iter().try_for_each(|copy| world.tell(&format!("SADD {copy} admin")))?;
    world.put(&["user:bob"])?;

    world.sql.run(&format!("{}; RENAME TABLE u TO old, new TO u", users("new")))?;
    world.settle()?;
    assert_eq!(world.cached(&copies)?, [""; 0]);
    world.sql.run("TRUNCATE u")?;
    world.settle()?;
    assert_eq!(world.cached(&queues)?, queues);
    Ok(())
}

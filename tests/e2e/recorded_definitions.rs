//! The mark records the tables' definitions at its checkpoint, so that a replay judges an ALTER as the
//! running daemon did.

use redis::TypedCommands;

use crate::support::*;

const WIDEN: &str = "ALTER TABLE t MODIFY v BIGINT NOT NULL DEFAULT 0";

/// Whether a key whose row never changes has outlasted all of the log so far.
fn is_warm(world: &mut World, daemon: &Daemon) -> Result<bool> {
    daemon.run("sync")?;
    Ok(world.cache.exists("t:9")?)
}

fn start_over(world: &mut World, config: &str) -> Result<Daemon> {
    world.tell("FLUSHALL")?;
    world.sql.run("DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0)")?;
    world.put(&["t:9"])?;
    world.running(config)
}

#[test]
fn a_replay_within_the_delay_judges_each_alter_as_before() -> Result<()> {
    let mut world = World::new()?;
    let config = config("1h");
    let mut daemon = start_over(&mut world, &config)?;
    // Its second delete holds the checkpoint before all that follows.
    world.change(1)?;
    world.sql.run(WIDEN)?;
    assert!(is_warm(&mut world, &daemon)?);
    daemon.reload(&config, "\"reloaded\"")?;
    assert!(is_warm(&mut world, &daemon)?, "after a reload");
    daemon.kill();
    daemon.start()?;
    assert!(is_warm(&mut world, &daemon)?, "after a crash");
    let mut successor = world.daemon(&config)?;
    successor.start()?;
    daemon.stop()?;
    successor.wait_for_readyz(200, "leader")?;
    assert!(is_warm(&mut world, &successor)?, "after a takeover");

    // Against the definition that it left behind, this ALTER would look harmless.
    successor.stop()?;
    let mut daemon = start_over(&mut world, &config)?;
    world.sql.run("ALTER TABLE t MODIFY v TINYINT NOT NULL DEFAULT 0")?;
    assert!(!is_warm(&mut world, &daemon)?);
    daemon.stop()?;
    world.put(&["t:9"])?;
    daemon.start()?;
    assert!(!is_warm(&mut world, &daemon)?, "the sweep had yet to end");
    Ok(())
}

#[test]
fn definitions_hold_only_for_their_position_and_their_rules() -> Result<()> {
    let mut world = World::new()?;
    let old = config("50ms");
    let new = old.replace("\"t:{id}\"", "\"t:{id}\", \"new:{id}\"");

    // An adoption moves the checkpoint back, to before an ALTER that the mark's definitions reflect.
    for (alter, stays_warm) in [(WIDEN, true), ("ALTER TABLE t MODIFY v TINYINT NOT NULL", false)] {
        let mut daemon = start_over(&mut world, &old)?;
        daemon.write_config(&new)?;
        daemon.run("adopt")?;
        world.sql.run(alter)?;
        world.settle()?;
        world.put(&["t:9"])?;
        daemon.reload(&new, "\"reloaded\"")?;
        assert_eq!(is_warm(&mut world, &daemon)?, stays_warm, "{alter}");
        daemon.stop()?;
    }

    // The definitions come back with a mark that was evicted.
    let mut daemon = start_over(&mut world, &old)?;
    world.cache.del(MARK)?;
    wait_for("the definitions", || Ok(world.cache.hexists(MARK, "definitions")?))?;
    daemon.stop()?;
    world.sql.run(WIDEN)?;
    daemon.start()?;
    assert!(is_warm(&mut world, &daemon)?);
    daemon.stop()?;

    // They lack `s_1` because no rule mapped it, and not because it was absent.
    world.sql.run("CREATE TABLE s_1 (id INT); CREATE TABLE s_2 (id INT)")?;
    let mut daemon = start_over(&mut world, &old)?;
    daemon.stop()?;
    daemon.write_config(&format!("{old}[[rule]]\ntable = \"c.s_*\"\nkeys = [\"s:{{id}}\"]"))?;
    daemon.run("adopt")?;
    world.put(&["s:1"])?;
    world.sql.run("DROP TABLE IF EXISTS s_1")?;
    daemon.start()?;
    assert!(is_warm(&mut world, &daemon)? && !world.cache.exists("s:1")?);
    Ok(())
}

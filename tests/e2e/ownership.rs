//! A daemon takes over the mark of its own MySQL server or of that server's predecessor, and no other.

use xtask::servers::Proxy;

use crate::support::*;

const REFUSAL: &str = "a `name` of its own";

/// Both servers have the `server_id` 1.
fn a_stranger_never_takes_the_mark(flavor: Flavor) -> Result<()> {
    let (mut world, mut other) =
        (World::on(flavor, &["--server-id=1"])?, World::on(flavor, &["--server-id=1"])?);
    let mut owner = world.running(&config("50ms"))?;
    let mut stranger = other.daemon(&config("50ms"))?;
    stranger.environment.push(("UNSTALE_REDIS__URL", world.redis.url()));
    world.put(&["t:1", "t:2"])?;
    let expect_refusals = |stranger: &mut Daemon| {
        for (command, code) in [("check", 78), ("adopt", 78)] {
            let (exit, text) = outcome(stranger, command)?;
            assert!(exit == code && text.contains(REFUSAL), "{command} gave {exit}: {text}");
        }
        stranger.launch()?;
        stranger.wait_for_readyz(503, REFUSAL)
    };
    expect_refusals(&mut stranger)?;
    let (code, text) = outcome(&stranger, "sync --timeout 2s")?;
    assert!(code == 1 && text.contains(REFUSAL), "{text}");

    // The mark is free: to one that has stood by, and to one that starts now.
    owner.stop()?;
    assert_eq!(outcome(&stranger, "sync --timeout 1s")?.0, 1);
    stranger.kill();
    expect_refusals(&mut stranger)?;
    owner.start()?;
    world.change(1)?;
    owner.run("sync")?;
    assert_eq!(world.cached(&["t:1", "t:2"])?, ["t:2"]);
    assert!(!stranger.log().contains("tailing"), "{}", stranger.log());

    // The user says that the other server has replaced this one.
    assert_eq!(outcome(&stranger, "adopt --replace")?.0, 78);
    owner.stop()?;
    stranger.run("adopt --replace")?;
    stranger.wait_for_readyz(200, "leader")?;
    other.change(2)?;
    world.wait_until_gone("t:2")?;

    // No word is needed once the marked server is gone. Its daemon's rules are not inherited.
    stranger.stop()?;
    stranger
        .write_config(&config("50ms").replace("\"t:{id}\"", r#"{ key = "v:{id}", value = "SELECT 1" }"#))?;
    stranger.start()?;
    stranger.run("sync")?;
    stranger.stop()?;
    other.mysql.kill();
    world.put(&["t:3", "v:3"])?;
    owner.start()?;
    owner.run("sync")?;
    world.settle()?;
    assert_eq!(world.cached(&["t:3", "v:3"])?, ["v:3"]);

    // When that daemon returns, it is told both ways out.
    other.restart_mysql()?;
    stranger.launch()?;
    stranger.wait_for_readyz(503, REFUSAL)?;
    stranger.wait_for_readyz(503, "`unstale adopt --replace`")
}

#[test]
fn a_stranger_never_takes_the_mark_on_mysql() -> Result<()> {
    a_stranger_never_takes_the_mark(Flavor::mysql())
}

#[test]
fn a_stranger_never_takes_the_mark_on_mariadb() -> Result<()> {
    a_stranger_never_takes_the_mark(Flavor::Mariadb)
}

fn a_promoted_replica_at_another_address_is_a_successor(flavor: Flavor, is_left_behind: bool) -> Result<()> {
    let (mut world, replica) =
        World::with_replica(flavor, if flavor == Flavor::Mariadb { &[] } else { Mysql::GTIDS })?;
    let mut old = world.running(&config("50ms"))?;
    world.change(1)?;
    world.settle()?;
    replica.catch_up_with(&world.mysql)?;
    let mut new = world.daemon(&config("50ms"))?;
    new.environment.push(("UNSTALE_MYSQL__URL", replica.url()));
    new.start()?;

    replica.promote()?;
    if is_left_behind {
        // While the old primary is in service with newer writes, the detached replica is only a clone.
        world.change(5)?;
        world.settle()?;
        old.stop()?;
        new.wait_for_readyz(503, REFUSAL)?;
        new.kill();
        assert_eq!(outcome(&new, "check")?.0, 78);
        new.launch()?;
        new.wait_for_readyz(503, REFUSAL)?;
        assert!(!new.log().contains("tailing"), "{}", new.log());
        world.mysql.kill();
        new.kill();
        new.start()?;
    } else {
        old.stop()?;
    }
    world.put(&["t:2"])?;
    replica.root()?.run("INSERT INTO c.t (id) VALUES (2)")?;
    new.run("sync")?;
    assert!(world.cached(&["t:2"])?.is_empty());
    Ok(())
}

#[test]
fn a_promoted_replica_at_another_address_is_a_successor_on_mysql() -> Result<()> {
    a_promoted_replica_at_another_address_is_a_successor(Flavor::mysql(), false)
}

#[test]
fn a_detached_replica_is_a_stranger_while_its_primary_is_ahead_on_mysql() -> Result<()> {
    a_promoted_replica_at_another_address_is_a_successor(Flavor::mysql(), true)
}

#[test]
fn a_promoted_replica_at_another_address_is_a_successor_on_mariadb() -> Result<()> {
    a_promoted_replica_at_another_address_is_a_successor(Flavor::Mariadb, false)
}

#[test]
fn an_address_that_leads_to_another_server_with_the_same_id_sweeps_on_mariadb() -> Result<()> {
    let start = || World::on(Flavor::Mariadb, &["--server-id=1"]);
    let (mut world, mut other) = (start()?, start()?);
    let address = Proxy::start(world.mysql.port)?;
    let _daemon = world.running_at(address.port, &config("50ms"))?;
    world.put(&["t:1", "t:2"])?;
    address.lead_new_connections_to(other.mysql.port);
    other.change(1)?;
    world.wait_until_gone("t:1")?;
    world.wait_until_gone("t:2")
}

//! Passwords that change while the daemon runs.

use std::path::Path;

use crate::support::*;

/// A key that is written back after its first delete must go again.
fn expect_both_deletes(world: &mut World, daemon: &Daemon, id: u32) -> Result<()> {
    // New connections are the ones that need a password.
    world.tell("CLIENT KILL USER cache")?;
    let sessions = "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'rotated'";
    for session in world.sql.rows::<u64>(sessions)? {
        // It may have ended by itself.
        let _ = world.sql.run(&format!("KILL {session}"));
    }
    let key = format!("t:{id}");
    world.put(&[&key])?;
    world.change(id)?;
    world.wait_until_gone(&key)?;
    world.put(&[&key])?;
    world.wait_until_gone(&key)?;
    wait_for("the daemon to be ready", || Ok(daemon.get("/readyz")?.0 == 200))?;
    wait_for("a subscription", || {
        Ok(world.redis.ask::<String>("CLIENT LIST TYPE pubsub")?.contains("user=cache"))
    })
}

fn set_password(server: &Mysql, password: &str) -> Result<()> {
    server.root()?.run(&format!("SET sql_log_bin = 0; ALTER USER rotated IDENTIFIED BY '{password}'"))
}

fn set_redis_password(world: &mut World, password: &str) -> Result<()> {
    world.tell(&format!("ACL SETUSER cache on resetpass >{password} ~* &* +@all"))
}

fn rotating_config(file: &Path, replica: &Mysql) -> String {
    format!(
        "{}[mysql]\npassword_file = {file:?}\nreplicas = [\"mysql://127.0.0.1:{}\"]\n\
         [redis]\npassword_file = {file:?}\n",
        config("2s"),
        replica.port
    )
}

#[test]
fn second_deletes_go_on_through_a_rotation_of_the_password_file() -> Result<()> {
    let (mut world, replica) = (World::new()?, Mysql::start(Flavor::available(), &[])?);
    replica.follow(&world.mysql)?;
    world.sql.run(
        "CREATE USER rotated IDENTIFIED BY 'first'; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO rotated",
    )?;
    replica.catch_up_with(&world.mysql)?;
    set_redis_password(&mut world, "first")?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("password");
    std::fs::write(&file, "first\n")?;
    let mut daemon = world.daemon(&rotating_config(&file, &replica))?;
    daemon.environment.extend([
        ("UNSTALE_MYSQL__URL", format!("mysql://rotated@127.0.0.1:{}", world.mysql.port)),
        ("UNSTALE_REDIS__URL", format!("redis://cache@{}", world.redis.address())),
    ]);
    daemon.run("adopt")?;
    daemon.start()?;

    // The file goes first: it is missing, half-written, and then ahead of the replica.
    std::fs::remove_file(&file)?;
    expect_both_deletes(&mut world, &daemon, 1)?;
    std::fs::write(&file, "sec")?;
    expect_both_deletes(&mut world, &daemon, 2)?;
    std::fs::write(&file, "second\n")?;
    set_password(&world.mysql, "second")?;
    set_redis_password(&mut world, "second")?;
    expect_both_deletes(&mut world, &daemon, 3)?;

    // The servers go first.
    set_password(&world.mysql, "third")?;
    set_password(&replica, "third")?;
    set_redis_password(&mut world, "third")?;
    daemon.wait_for_readyz(503, "Access denied")?;
    std::fs::write(&file, "third")?;
    expect_both_deletes(&mut world, &daemon, 4)?;
    assert_eq!(daemon.metric("sweeps_total")?, 0.0);
    Ok(())
}

//! Events that are slow to arrive, or too large to hold twice.

use xtask::servers::Proxy;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Besides `t`, it has `other`, which no rule maps. Both have a column `photo`.
fn world_with_photos(flavor: Flavor, options: &[&str]) -> Result<World> {
    let mut world = World::on(flavor, &[options, &["--max-allowed-packet=1G"]].concat())?;
    world.sql.run("ALTER TABLE t ADD photo LONGBLOB; CREATE TABLE other LIKE t")?;
    Ok(world)
}

/// A daemon that reaches MySQL through the proxy. It has adopted the cache, and has not been started.
fn daemon_behind(proxy: &Proxy, world: &World) -> Result<Daemon> {
    let mut daemon = world.daemon(&config("50ms"))?;
    daemon.environment.push(("UNSTALE_MYSQL__URL", Mysql::url_at(proxy.port)));
    daemon.run("adopt")?;
    Ok(daemon)
}

/// Runs statements that change the row with this id, and waits until its key is gone and no other.
fn expect_exact_delete(world: &mut World, id: u32, sql: &str) -> Result<()> {
    let key = format!("t:{id}");
    world.put(&[&key, "t:0"])?;
    world.sql.run(sql)?;
    world.wait_until_gone(&key)?;
    world.settle()?;
    assert_eq!(world.cached(&["t:0"])?, ["t:0"], "there was a sweep");
    Ok(())
}

fn connections(daemon: &Daemon) -> usize {
    daemon.log().matches("\"tailing\"").count()
}

/// MySQL's SQL for this many bytes that don't compress, if `block_encryption_mode` is a chained one.
fn noise(bytes: usize) -> String {
    format!("AES_ENCRYPT(REPEAT('x', {bytes}), 'key', RANDOM_BYTES(16))")
}

#[test]
fn an_event_may_take_longer_to_arrive_than_a_silence_may_last() -> Result<()> {
    let mut world = world_with_photos(Flavor::available(), &[])?;
    let proxy = Proxy::start(world.mysql.port)?;
    let mut daemon = daemon_behind(&proxy, &world)?;
    daemon.start()?;
    proxy.limit_speed(MIB);
    let slow = format!("INSERT INTO other VALUES (1, 0, REPEAT('x', {}))", 12 * MIB);
    expect_exact_delete(&mut world, 1, &format!("{slow}; INSERT INTO t (id) VALUES (1)"))?;
    assert_eq!(connections(&daemon), 1, "{}", daemon.log());
    Ok(())
}

#[test]
fn silence_within_an_event_ends_the_connection_and_loses_nothing() -> Result<()> {
    let mut world = world_with_photos(Flavor::available(), &[])?;
    let proxy = Proxy::start(world.mysql.port)?;
    let mut daemon = daemon_behind(&proxy, &world)?;
    daemon.start()?;
    proxy.fall_silent_once_after(MIB);
    expect_exact_delete(&mut world, 1, &format!("INSERT INTO t VALUES (1, 0, REPEAT('x', {}))", 2 * MIB))?;
    assert_eq!(connections(&daemon), 2, "{}", daemon.log());
    Ok(())
}

fn the_dump_connection_is_recognisable_and_outlasts_a_pause(flavor: Flavor) -> Result<()> {
    use xtask::process::Signal;
    let mut world = world_with_photos(flavor, &["--net-write-timeout=1"])?;
    let mut daemon = world.running(&config("50ms"))?;
    let dumps = "SELECT DISTINCT DB FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    assert_eq!(world.sql.rows::<Option<String>>(dumps)?, [Some("information_schema".into())]);

    daemon.process().signal(Signal::STOP)?;
    // More than the sockets hold, so that the server waits to write for longer than its default allows.
    world.sql.run(&format!("INSERT INTO other VALUES (1, 0, REPEAT('x', {})); DO SLEEP(4)", 40 * MIB))?;
    daemon.process().signal(Signal::CONT)?;
    expect_exact_delete(&mut world, 1, "INSERT INTO t (id) VALUES (1)")?;
    assert_eq!(connections(&daemon), 1, "{}", daemon.log());
    Ok(())
}

#[test]
fn the_dump_connection_is_recognisable_and_outlasts_a_pause_on_mysql() -> Result<()> {
    the_dump_connection_is_recognisable_and_outlasts_a_pause(Flavor::mysql())
}

#[test]
fn the_dump_connection_is_recognisable_and_outlasts_a_pause_on_mariadb() -> Result<()> {
    the_dump_connection_is_recognisable_and_outlasts_a_pause(Flavor::Mariadb)
}

/// `compression` is the statement that turns it on.
#[cfg(target_os = "linux")]
fn a_large_row_is_held_once_at_most(flavor: Flavor, compression: &str) -> Result<()> {
    const ROW_MIB: usize = 40;
    const SPARE_MIB: f64 = 16.0;
    let mut world = world_with_photos(flavor, &[])?;
    // It repeats only beyond the reach of MariaDB's compression.
    let mut block = vec![0; MIB / 16];
    fastrand::Rng::with_seed(1).fill(&mut block);
    world.sql.run(&format!("SET @photo = REPEAT(x'{}', {})", hex::encode(block), ROW_MIB * 16))?;
    for (id, setting) in [(1, "DO 0"), (2, compression)] {
        let mut daemon = world.daemon(&config("50ms"))?;
        if id == 1 {
            daemon.run("adopt")?;
        }
        daemon.start()?;
        let before = daemon.resident_mebibytes()?;
        world.sql.run(setting)?;

        let unmapped =
            format!("INSERT INTO other VALUES ({id}, 0, @photo); INSERT INTO t (id) VALUES (1{id})");
        expect_exact_delete(&mut world, 10 + id, &unmapped)?;
        let grown = daemon.peak_mebibytes()? - before;
        assert!(grown < SPARE_MIB, "after {setting}, an unmapped row took {grown} MiB");

        expect_exact_delete(&mut world, id, &format!("INSERT INTO t VALUES ({id}, 0, @photo)"))?;
        let grown = daemon.peak_mebibytes()? - before;
        assert!(grown < ROW_MIB as f64 + SPARE_MIB, "after {setting}, a mapped row took {grown} MiB");
        daemon.stop()?;
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_row_is_held_once_at_most_on_mysql() -> Result<()> {
    a_large_row_is_held_once_at_most(Flavor::mysql(), "SET binlog_transaction_compression = ON")
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_row_is_held_once_at_most_on_mariadb() -> Result<()> {
    a_large_row_is_held_once_at_most(Flavor::Mariadb, "SET GLOBAL log_bin_compress = ON")
}

#[test]
#[cfg(target_os = "linux")]
fn a_compressed_transaction_is_read_as_a_stream_on_mysql() -> Result<()> {
    let mut world = world_with_photos(Flavor::mysql(), &["--binlog-transaction-compression=ON"])?;
    let mut daemon = world.running(&config("50ms"))?;
    let before = daemon.resident_mebibytes()?;
    // It has 120 MiB of rows, which compress to half of that.
    let photo = format!("CONCAT({}, REPEAT('x', {}))", noise(MIB / 20), MIB / 20);
    let insert = format!(
        "SET block_encryption_mode = 'aes-128-cbc', cte_max_recursion_depth = 1200; INSERT INTO t \
         WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1200) \
         SELECT id, 0, {photo} FROM ids"
    );
    let keys = Vec::from_iter((1..=1200).map(|id| format!("t:{id}")));
    world.put(&keys)?;
    expect_exact_delete(&mut world, 1200, &insert)?;
    assert!(world.cached(&keys)?.is_empty());
    let grown = daemon.peak_mebibytes()? - before;
    assert!(grown < 16.0, "it grew by {grown} MiB");
    Ok(())
}

#[test]
fn a_damaged_compressed_transaction_sweeps_on_mysql() -> Result<()> {
    const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
    let mut world = world_with_photos(Flavor::mysql(), &["--binlog-transaction-compression=ON"])?;
    let mut daemon = world.daemon(&config("50ms"))?;
    daemon.run("adopt")?;
    // With the first, the rows decompress and the commit is read before the checksum shows the damage.
    for (id, checksum, distance_from_magic) in [(1, "CRC32", 2000), (2, "NONE", 0)] {
        world.sql.run(&format!("SET GLOBAL binlog_checksum = {checksum}; FLUSH BINARY LOGS"))?;
        let name: String = world.sql.value::<mysql_async::Row>("SHOW BINARY LOGS")?.get(0).expect("a name");
        let file = world.sql.value::<String>("SELECT @@datadir")? + &name;
        world.put(&["t:0"])?;
        world.sql.run(&format!(
            "SET block_encryption_mode = 'aes-128-cbc'; \
             INSERT INTO t VALUES ({id}, 0, CONCAT({}, REPEAT('x', 4000))); FLUSH BINARY LOGS",
            noise(4000)
        ))?;
        let mut log = std::fs::read(&file)?;
        let magic = log.windows(4).position(|bytes| bytes == ZSTD_MAGIC).expect("it is compressed");
        log[magic + distance_from_magic] ^= 1;
        std::fs::write(&file, log)?;
        daemon.launch()?;
        world.wait_until_gone("t:0")?;
        world.settle()?;
        expect_exact_delete(&mut world, 10 + id, &format!("INSERT INTO t (id) VALUES (1{id})"))?;
        daemon.stop()?;
    }
    Ok(())
}

#[test]
fn a_damaged_event_that_is_slow_to_arrive_sweeps() -> Result<()> {
    let mut world = world_with_photos(Flavor::available(), &[])?;
    let proxy = Proxy::start(world.mysql.port)?;
    let mut daemon = daemon_behind(&proxy, &world)?;
    world.put(&["t:0"])?;
    world.sql.run(&format!("INSERT INTO t VALUES (1, 0, REPEAT('x', {})); FLUSH BINARY LOGS", 3 * MIB))?;
    let file = world.sql.value::<String>("SELECT CONCAT(@@log_bin_basename, '.000001')")?;
    let mut log = std::fs::read(&file)?;
    log[MIB] ^= 1;
    std::fs::write(&file, log)?;
    proxy.limit_speed(MIB);
    daemon.launch()?;
    world.wait_until_gone("t:0")
}

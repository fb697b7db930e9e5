//! What an earlier release stored opens in today's binary, with no sweep and no rebuild.
//! `tests/released/README.md` says how the fixtures were recorded.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord};
use redis::TypedCommands;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use xtask::bloom::Asker;

use crate::support::*;

const CONFIG: &str = include_str!("../released/config.toml");
const TOPIC: &str = "unstale.delay.3000ms";
const ROWS: &str = "INSERT INTO t (id) \
    WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 100) SELECT n FROM s";
/// The released daemon died after their first deletes, and before their second.
const CHANGES: &str = "UPDATE t SET v = 1 WHERE id = 2; INSERT INTO t (id) VALUES (101)";

/// What the released daemon and client left in Redis and Kafka.
#[derive(Deserialize)]
struct Fixture {
    mark: BTreeMap<String, String>,
    /// The filter's shards and the reader's entries, in hex.
    strings: BTreeMap<String, String>,
    records: Vec<String>,
}

#[test]
fn its_data_opens_on_mysql() -> Result<()> {
    let world = World::on(Flavor::mysql(), Mysql::GTIDS)?;
    upgrade(world, include_str!("../released/mysql.json"), None)
}

#[test]
fn its_data_opens_on_mariadb() -> Result<()> {
    let world = World::on(Flavor::Mariadb, &["--server-id=7"])?;
    upgrade(world, include_str!("../released/mariadb.json"), None)
}

#[test]
fn its_records_open_on_mysql_and_on_kafka() -> Result<()> {
    let (kafka, world) = (Kafka::start()?, World::on(Flavor::mysql(), &[])?);
    upgrade(world, include_str!("../released/kafka.json"), Some(&kafka))
}

fn config_for(kafka: Option<&Kafka>) -> String {
    let section = kafka.map(|kafka| format!("[kafka]\nbrokers = \"{}\"\n", kafka.brokers()));
    format!("{CONFIG}{}", section.unwrap_or_default())
}

fn upgrade(mut world: World, fixture: &str, kafka: Option<&Kafka>) -> Result<()> {
    let fixture: Fixture = serde_json::from_str(fixture)?;
    restore_redis(&mut world, &fixture)?;
    if let Some(kafka) = kafka {
        restore_kafka(kafka, &fixture)?;
    }
    let mut daemon = world.daemon(&config_for(kafka))?;
    status_reads_the_summary(&mut world, &daemon, &fixture)?;

    // Slow readers have written old values back, and one more row is added while no daemon runs.
    for id in [2, 3, 101, 102] {
        world.put(&[format!("t:{id}"), format!("tagged:{id}")])?;
        world.cache.hset("prices", id, "cached")?;
        world.cache.sadd(format!("tag:{id}"), format!("tagged:{id}"))?;
    }
    world.change(102)?;
    let mut watch = Watch::start(&world.redis)?;
    daemon.start()?;
    // A replay of the log repeats the first delete. Kafka has only the second.
    for _ in 0..if kafka.is_some() { 1 } else { 2 } {
        watch.next_delete("t:2")?;
    }
    world.settle()?;
    wait_for("the records to be done", || Ok(world.checkpoint()?["lanes"] == json!([])))?;

    let keys = ["t:2", "t:3", "t:101", "t:102", "tagged:2", "tagged:3", "tagged:101", "tagged:102"];
    assert_eq!(world.cached(&keys)?, ["t:3", "tagged:3"], "{}", daemon.log());
    assert_eq!(world.cache.hkeys("prices")?, ["3"]);
    let stream: Vec<(String, (String, String))> = world.redis.ask("XRANGE changed - +")?;
    let mut items = Vec::from_iter(stream.iter().map(|(_, (field, item))| format!("{field} {item}")));
    items.sort();
    items.dedup();
    assert_eq!(items, ["item 101", "item 102", "item 2"]);

    let asker = Asker::new(&world.redis.url(), "ids")?;
    wait_for("the filter to answer", || Ok(asker.is_serving()))?;
    assert_eq!(asker.absent(1..=102), 0);
    assert_eq!(world.cache.hget(MARK, "bloom:ids")?.as_ref(), fixture.mark.get("bloom:ids"));
    for metric in ["sweeps_total", "bloom_builds", "bloom_building"] {
        assert_eq!(daemon.metric(metric)?, 0.0, "{metric}\n{}", daemon.log());
    }
    the_client_reads_the_entries(&world)
}

/// The last log file, and its length.
fn log_end(sql: &mut Sql) -> Result<(String, u64)> {
    let end: mysql_async::Row = sql.value("SHOW BINARY LOGS")?;
    end.get(0).zip(end.get(1)).context("the log has no end")
}

/// The time of a log file's first event, which follows its four magic bytes.
fn birth_time(sql: &mut Sql, file: &str) -> Result<u32> {
    let mut start = [0; 8];
    std::fs::File::open(Path::new(&sql.value::<String>("SELECT @@datadir")?).join(file))?
        .read_exact(&mut start)?;
    Ok(u32::from_le_bytes(start[4..].try_into()?))
}

/// Repeats the recorded statements, and stores the fixture with their place in this server's log.
fn restore_redis(world: &mut World, fixture: &Fixture) -> Result<()> {
    world.sql.run(ROWS)?;
    let (file, before) = log_end(&mut world.sql)?;
    world.sql.run(CHANGES)?;
    let mut checkpoint = fixture.mark["checkpoint"]
        .replace("$FILE", &file)
        .replace("$BORN", &birth_time(&mut world.sql, &file)?.to_string())
        .replace("$BEFORE", &before.to_string())
        .replace("$AFTER", &log_end(&mut world.sql)?.1.to_string());
    if world.mysql.flavor != Flavor::Mariadb {
        checkpoint = checkpoint.replace("$UUID", &world.sql.value::<String>("SELECT @@server_uuid")?);
    }
    world.cache.hset_multiple(MARK, &Vec::from_iter(&fixture.mark))?;
    world.cache.hset(MARK, "checkpoint", checkpoint)?;
    for (key, value) in &fixture.strings {
        world.cache.set(key, hex::decode(value)?)?;
    }
    Ok(())
}

fn restore_kafka(kafka: &Kafka, fixture: &Fixture) -> Result<()> {
    let admin: AdminClient<DefaultClientContext> = kafka_client(kafka).create()?;
    let producer: FutureProducer = kafka_client(kafka).create()?;
    Runtime::new()?.block_on(async {
        let topic = NewTopic::new(TOPIC, 1, TopicReplication::Fixed(1));
        assert!(admin.create_topics([&topic], &AdminOptions::new()).await?[0].is_ok());
        for record in &fixture.records {
            let value = hex::decode(record)?;
            let sent = producer.send(FutureRecord::<(), _>::to(TOPIC).payload(&value), xtask::PATIENCE).await;
            sent.map_err(|(error, _)| error)?;
        }
        Ok(())
    })
}

/// As during a rolling deploy, while the released daemon still leads. `status` shows only a summary that was
/// written just now, so the mark's time is set for this step, and then put back.
fn status_reads_the_summary(world: &mut World, daemon: &Daemon, fixture: &Fixture) -> Result<()> {
    let mut status = Value::Null;
    wait_for("`status` to see the released leader", || {
        world.cache.hset(MARK, "written_ms", world.redis.ask::<(u64, u64)>("TIME")?.0 * 1000)?;
        status = serde_json::from_str(&daemon.run("status --json")?)?;
        Ok(status["running"] == true)
    })?;
    world.cache.hset(MARK, "written_ms", &fixture.mark["written_ms"])?;

    let summary: Value = serde_json::from_str(&fixture.mark["summary"])?;
    assert_eq!(summary["version"], 1);
    for field in ["/release", "/totals/first_deletes", "/queue/kafka_records", "/filters/0/items"] {
        assert_eq!(
            status.pointer(field),
            Some(summary.pointer(field).context(field)?),
            "{field} in {status}"
        );
    }
    assert_eq!(status["resumes_from"]["offset"], world.checkpoint()?["position"]["offset"]);
    Ok(())
}

fn the_client_reads_the_entries(world: &World) -> Result<()> {
    let redis = xtask::cache::deployment(&world.redis.url())?;
    let options = unstale_client::cache::Options { redis_timeout: xtask::PATIENCE, ..Default::default() };
    Runtime::new()?.block_on(async {
        let cache = unstale_client::Cache::with_options(&redis, options);
        for (key, expected) in [("t:50", Some("Kettle")), ("t:51", Some("Mug")), ("t:999", None)] {
            let found =
                cache.get(key, || async { Ok::<_, std::convert::Infallible>(Some("loaded")) }).await?;
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{key}");
        }
        Ok(())
    })
}

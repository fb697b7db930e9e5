//! The delay queue on a real broker.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use xtask::consistency::{self, Servers, Victim};
use xtask::process::Signal;

use crate::support::*;

fn kafka_config(kafka: &Kafka, delay: &str) -> String {
    format!("{}[kafka]\nbrokers = \"{}\"\n", config(delay), kafka.brokers())
}

/// Waits until only Kafka knows of the second deletes.
fn wait_until_stored(world: &mut World) -> Result<()> {
    world.settle()?;
    assert_ne!(world.checkpoint()?["lanes"], serde_json::json!([]), "the delay was over first");
    Ok(())
}

#[test]
fn a_stop_is_clean_while_the_clients_are_busy() -> Result<()> {
    let (world, away) = (World::new()?, xtask::process::free_port()?);
    let rules = String::from_iter((1..5).map(|seconds| format!("{RULE}delay = \"{seconds}s\"\n")));
    let mut daemon = world.daemon(&format!("{rules}[kafka]\nbrokers = \"127.0.0.1:{away}\""))?;
    for _ in 0..10 {
        daemon.launch()?;
        daemon.wait_for_readyz(503, "kafka")?;
        assert!(daemon.stop()?.success());
    }
    Ok(())
}

#[test]
fn second_deletes_come_on_time_and_survive_kill_9() -> Result<()> {
    let (kafka, mut world, delay) = (Kafka::start()?, World::new()?, Duration::from_secs(8));
    let quick = "[[rule]]\ntable = \"c.t\"\nkeys = [\"quick:{id}\"]\ndelay = \"1s\"\n";
    let mut daemon = world.running(&format!("{quick}{}", kafka_config(&kafka, "8s")))?;
    let mut watch = Watch::start(&world.redis)?;
    watch.expect_both_deletes("quick:1", Duration::from_secs(1), || world.change(1))?;

    let before = now();
    world.change(2)?;
    let after = now();
    watch.next_delete("t:2")?;
    wait_until_stored(&mut world)?;
    daemon.kill();
    daemon.start()?;
    watch.expect_second_delete("t:2", before + delay, after + delay)?;
    assert_eq!(daemon.metric("sweeps_total")?, 0.0);

    let consumer: BaseConsumer = kafka_client(&kafka).create()?;
    let mut lane = rdkafka::TopicPartitionList::new();
    lane.add_partition("unstale.delay.8000ms", 0);
    wait_for("the group's offset", || {
        let committed =
            consumer.committed_offsets(lane.clone(), xtask::PATIENCE)?.elements()[0].offset().to_raw();
        Ok(committed == Some(consumer.fetch_watermarks("unstale.delay.8000ms", 0, xtask::PATIENCE)?.1))
    })
}

#[test]
fn while_the_broker_is_down_second_deletes_stay_embedded() -> Result<()> {
    let (mut kafka, mut world, delay) = (Kafka::prepare()?, World::new()?, Duration::from_secs(2));
    let mut daemon = world.daemon(&kafka_config(&kafka, "2s"))?;
    daemon.run("adopt")?;
    daemon.launch()?;
    daemon.wait_for_readyz(503, "kafka: ")?;
    let mut watch = Watch::start(&world.redis)?;
    watch.expect_both_deletes("t:1", delay, || world.change(1))?;

    kafka.restart()?;
    daemon.wait_for_readyz(200, "leader")?;
    world.change(2)?;
    wait_until_stored(&mut world)?;
    kafka.kill();
    watch.expect_both_deletes("t:3", delay, || world.change(3))?;
    assert!(daemon.stop()?.success());
    Ok(())
}

#[test]
fn records_that_are_lost_cause_a_sweep() -> Result<()> {
    let (kafka, mut world) = (Kafka::start()?, World::new()?);
    let mut daemon = world.running(&kafka_config(&kafka, "1h"))?;
    world.change(1)?;
    wait_until_stored(&mut world)?;
    daemon.stop()?;
    let mark: Vec<u8> = redis::cmd("DUMP").arg(MARK).query(&mut world.cache)?;

    let admin: AdminClient<DefaultClientContext> = kafka_client(&kafka).create()?;
    let deleted = tokio::runtime::Runtime::new()?
        .block_on(admin.delete_topics(&["unstale.delay.3600000ms"], &AdminOptions::new()))?;
    assert!(deleted[0].is_ok());
    // With the topic gone, and then with no Kafka in the config.
    for config in [kafka_config(&kafka, "1h"), config("1h")] {
        redis::cmd("RESTORE").arg(MARK).arg(0).arg(&mark).arg("REPLACE").exec(&mut world.cache)?;
        world.put(&["t:1"])?;
        daemon.write_config(&config)?;
        daemon.start()?;
        world.wait_until_gone("t:1")?;
        assert_eq!(daemon.metric("sweeps_total{cause=\"lost_records\"}")?, 1.0);
        daemon.kill();
    }
    Ok(())
}

#[test]
fn a_copy_that_stood_by_while_the_topic_was_made_anew_reads_it() -> Result<()> {
    let (mut kafka, mut world) = (Kafka::start()?, World::new()?);
    let config = kafka_config(&kafka, "1s");
    let (mut first, mut second) = (world.running(&config)?, world.daemon(&config)?);
    let mut go_through_kafka = |leader: &mut Daemon| {
        leader.wait_for_readyz(200, "leader")?;
        wait_for("a record in Kafka", || {
            world.change(1)?;
            world.settle()?;
            Ok(world.checkpoint()?["lanes"] != serde_json::json!([]))
        })?;
        wait_for("its delete", || Ok(world.checkpoint()?["lanes"] == serde_json::json!([])))
    };
    go_through_kafka(&mut first)?;
    first.process().signal(Signal::STOP)?;
    second.launch()?;
    go_through_kafka(&mut second)?;
    first.process().signal(Signal::CONT)?;
    first.wait_for_readyz(200, "standby")?;

    kafka.restart()?;
    go_through_kafka(&mut second)?;
    let admin: AdminClient<DefaultClientContext> = kafka_client(&kafka).create()?;
    tokio::runtime::Runtime::new()?
        .block_on(admin.delete_topics(&["unstale.delay.1000ms"], &AdminOptions::new()))?;
    go_through_kafka(&mut second)?;
    kafka.wipe()?;
    go_through_kafka(&mut second)?;
    second.stop()?;
    go_through_kafka(&mut first)
}

/// The workload of `docker compose run test`, without Docker.
#[test]
fn the_consistency_test_passes() -> Result<()> {
    let (mut kafka, mut world) = (Kafka::start()?, World::new()?);
    world.sql.run(include_str!("../../migrations/002_demo_schema.sql"))?;
    world.sql.run(include_str!("../../migrations/003_consistency_test.sql"))?;
    let mut daemon = world.daemon(include_str!("../../compose/config.toml"))?;
    daemon.environment.push(("UNSTALE_KAFKA__BROKERS", kafka.brokers()));
    daemon.start()?;
    let servers = Servers { mysql: world.mysql.root_options(), redis_urls: world.redis.url() };
    consistency::run(&servers, |victim| match victim {
        Victim::Daemon => {
            daemon.kill();
            daemon.start()?;
            world.tell("SAVE")
        }
        Victim::Redis => world.restart_redis(),
        Victim::Kafka => kafka.restart(),
    })
}

#[test]
fn records_get_their_delete_when_the_broker_returns_unless_they_have_expired() -> Result<()> {
    let (mut kafka, mut world) = (Kafka::start()?, World::new()?);
    let mut daemon = world.running(&kafka_config(&kafka, "4s"))?;
    for (id, expired) in [(1, false), (2, true)] {
        world.change(id)?;
        wait_until_stored(&mut world)?;
        daemon.stop()?;
        world.put(&[format!("t:{id}"), "t:9".into()])?;
        if expired {
            let admin: AdminClient<DefaultClientContext> = kafka_client(&kafka).create()?;
            let mut all = rdkafka::TopicPartitionList::new();
            all.add_partition_offset("unstale.delay.4000ms", 0, rdkafka::Offset::End)?;
            tokio::runtime::Runtime::new()?.block_on(admin.delete_records(&all, &AdminOptions::new()))?;
            daemon.launch()?;
        } else {
            kafka.kill();
            daemon.launch()?;
            daemon.wait_for_readyz(503, "kafka: ")?;
            kafka.restart()?;
        }
        world.wait_until_gone(&format!("t:{id}"))?;
        daemon.wait_for_readyz(200, "leader")?;
        assert_eq!(world.cached(&["t:9"])?.is_empty(), expired);
    }
    Ok(())
}

#[test]
fn records_are_read_however_the_broker_compresses_them_and_one_that_is_damaged_sweeps() -> Result<()> {
    let (kafka, mut world) = (Kafka::start()?, World::new()?);
    // Each delay has a topic of its own.
    let codecs = [("zstd", 4000), ("gzip", 4001), ("snappy", 4002), ("lz4", 4003)];
    let topics = codecs.map(|(codec, delay)| (codec, format!("unstale.delay.{delay}ms")));
    let new_topics = topics.each_ref().map(|(codec, name)| {
        NewTopic::new(name, 1, TopicReplication::Fixed(1)).set("compression.type", codec)
    });
    let admin: AdminClient<DefaultClientContext> = kafka_client(&kafka).create()?;
    let created =
        tokio::runtime::Runtime::new()?.block_on(admin.create_topics(&new_topics, &AdminOptions::new()))?;
    assert!(created.iter().all(|topic| topic.is_ok()), "{created:?}");
    let rule = |(codec, delay)| {
        format!("[[rule]]\ntable = \"c.t\"\nkeys = [\"{codec}:{{id}}\"]\ndelay = \"{delay}ms\"\n")
    };
    let mut daemon =
        world.running(&format!("{}[kafka]\nbrokers = \"{}\"", codecs.map(rule).concat(), kafka.brokers()))?;

    // The broker sends a record whose end is damaged, and fails on one whose header is damaged too.
    for (id, damaged_bytes) in [(1, 0), (2, 24), (3, u64::MAX)] {
        let segment = std::fs::File::options().write(true).open(kafka.first_segment(&topics[1].1));
        let start = segment.as_ref().map_or(Ok(0), |file| file.metadata().map(|about| about.len()))?;
        world.change(id)?;
        wait_until_stored(&mut world)?;
        daemon.stop()?;
        let is_damaged = damaged_bytes > 0;
        if is_damaged {
            let segment = segment?;
            let end = segment.metadata()?.len();
            let length = damaged_bytes.min(end - start);
            segment.write_all_at(&vec![0xFF; length as usize], end - length)?;
        }
        let keys = codecs.map(|(codec, _)| format!("{codec}:{id}"));
        world.put(&keys)?;
        daemon.start()?;
        keys.iter().try_for_each(|key| world.wait_until_gone(key))?;
        assert_eq!(daemon.metric("sweeps_total")? > 0.0, is_damaged, "{}", daemon.log());
        wait_for("the lanes to drain", || Ok(world.checkpoint()?["lanes"] == serde_json::json!([])))?;
    }
    Ok(())
}

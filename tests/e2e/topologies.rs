//! Sentinel and Cluster, and other builds of Redis.

use std::ops::Range;

use xtask::bloom::Asker;
use xtask::cache::Cache;
use xtask::mark::all_are_done;
use xtask::process::Signal;
use xtask::servers::{Deployment, Topology};

use crate::support::*;

const FILTER: &str =
    "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\nfalse_positive_rate = 0.000001\n";

fn keys(ids: Range<u32>) -> Vec<String> {
    ids.map(|id| format!("t:{id}")).collect()
}

struct Scene {
    daemon: Daemon,
    cache: Cache,
    asker: Asker,
    redis: Deployment,
    world: World,
}

impl Scene {
    /// The keys of the ids up to 400 are cached.
    fn new(topology: Topology) -> Result<Self> {
        let (world, redis) = (World::new()?, Deployment::start(topology)?);
        let mut daemon = world.daemon(&(config("200ms") + FILTER))?;
        daemon.environment.push(("UNSTALE_REDIS__URL", redis.urls()));
        daemon.run("adopt")?;
        daemon.start()?;
        let (cache, asker) = (Cache::new(&redis.urls())?, Asker::new(&redis.urls(), "f")?);
        cache.put(&keys(0..400))?;
        Ok(Self { daemon, cache, asker, redis, world })
    }

    /// The rows up to `changed` must have lost their keys and be in the filter, and no other key be gone.
    fn expect(&mut self, changed: u32) -> Result<()> {
        self.daemon.run("sync")?;
        wait_for("all deletes", || Ok(all_are_done(&self.cache, &mut self.world.sql).unwrap_or(false)))?;
        assert_eq!(self.cache.cached(&keys(0..400))?, keys(changed..400), "{}", self.daemon.log());
        wait_for("the filter to serve", || Ok(self.asker.is_serving()))?;
        assert_eq!(self.asker.absent(0..changed), 0);
        Ok(())
    }
}

fn insert(world: &mut World, ids: Range<u32>) -> Result<()> {
    world.sql.run(&format!(
        "INSERT INTO t (id) VALUES {}",
        Vec::from_iter(ids.map(|id| format!("({id})"))).join(",")
    ))
}

fn a_lagging_replica_takes_over(topology: Topology) -> Result<()> {
    let mut scene = Scene::new(topology)?;
    let Scene { redis, world, cache, .. } = &mut scene;
    redis.fail_over_to_lagging_replica(redis.primaries()[0], || {
        insert(world, 0..100)?;
        wait_for("all deletes", || all_are_done(cache, &mut world.sql))
    })?;
    insert(world, 100..200)?;
    assert_eq!(scene.asker.absent(0..200), 0);
    scene.expect(200)
}

#[test]
fn a_lagging_replica_takes_over_under_sentinel() -> Result<()> {
    a_lagging_replica_takes_over(Topology::Sentinel)
}

#[test]
fn a_lagging_replica_takes_over_in_a_cluster() -> Result<()> {
    a_lagging_replica_takes_over(Topology::Cluster)
}

#[test]
fn a_primary_that_sentinel_replaced_is_left_though_it_still_answers() -> Result<()> {
    let mut scene = Scene::new(Topology::Sentinel)?;
    scene.redis.sentinel.as_ref().unwrap().ask::<()>("SENTINEL FAILOVER cache")?;
    wait_for("the new primary", || {
        Ok(scene.cache.marks().is_ok()
            && scene.cache.runtime.block_on(scene.cache.redis.map())?.nodes[0].address.port
                == scene.redis.nodes[1].port)
    })?;
    insert(&mut scene.world, 0..100)?;
    scene.expect(100)
}

#[test]
fn a_reader_leaves_a_primary_that_hangs() -> Result<()> {
    let scene = Scene::new(Topology::Sentinel)?;
    assert!(scene.asker.is_serving());
    scene.redis.signal(0, Signal::STOP)?;
    wait_for("the filter to serve", || Ok(scene.asker.is_serving()))
}

#[test]
fn slots_move_under_deletes_and_sweeps() -> Result<()> {
    let mut scene = Scene::new(Topology::Cluster)?;
    let [a, b, _] = scene.redis.primaries()[..] else { panic!("there are three primaries") };
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| scene.redis.move_slots(a, b, 1500));
        for id in 0..100 {
            scene.world.change(id)?;
            scene.daemon.run("sync")?;
        }
        mover.join().unwrap()
    })?;
    scene.expect(100)?;
    assert!(
        !scene.daemon.log().contains("\"fault\"") && !scene.daemon.log().contains("starting over"),
        "{}",
        scene.daemon.log()
    );

    // Half a move: the slot's keys have gone over, and the map does not say so.
    let (source, target) = (&scene.redis.nodes[b], &scene.redis.nodes[a]);
    let moved: Vec<String> = source.ask("KEYS t:*")?;
    for key in &moved[..2] {
        let slot: u16 = source.ask(&format!("CLUSTER KEYSLOT {key}"))?;
        target.ask::<()>(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            source.ask::<String>("CLUSTER MYID")?
        ))?;
        source.ask::<()>(&format!(
            "CLUSTER SETSLOT {slot} MIGRATING {}",
            target.ask::<String>("CLUSTER MYID")?
        ))?;
        source.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port))?;
    }
    scene.world.change(moved[0][2..].parse()?)?;
    scene.daemon.run("sync")?;
    assert_eq!(scene.cache.cached(&moved[..2])?, moved[1..2]);
    scene.world.sql.run("TRUNCATE t")?;
    scene.daemon.run("sync")?;
    assert!(scene.cache.cached(&keys(0..400))?.is_empty());
    Ok(())
}

#[test]
fn a_shard_that_is_down_holds_up_no_other() -> Result<()> {
    let mut scene = Scene::new(Topology::Cluster)?;
    let primary = scene.redis.primaries()[0];
    let (replica, its_keys) =
        (scene.redis.replica_of(primary)?, scene.redis.nodes[primary].ask::<Vec<String>>("KEYS t:*")?);
    let others = |ids| Vec::from_iter(keys(ids).into_iter().filter(|key| !its_keys.contains(key)));
    scene.redis.nodes[replica].kill();
    scene.redis.signal(primary, Signal::STOP)?;

    // Also for a daemon that starts meanwhile.
    for ids in [0..100, 100..200] {
        insert(&mut scene.world, ids.clone())?;
        wait_for("the other shards' keys to go", || {
            Ok(scene.cache.cached(&others(ids.clone())).is_ok_and(|cached| cached.is_empty()))
        })?;
        scene.daemon.wait_for_readyz(503, "redis: the node")?;
        scene.daemon.kill();
        scene.daemon.launch()?;
    }
    assert_eq!(outcome(&scene.daemon, "sync --timeout 1s")?.0, 1);
    scene.redis.signal(primary, Signal::CONT)?;
    scene.expect(200)
}

#[test]
fn tags_and_hashes_span_a_cluster() -> Result<()> {
    let (mut world, redis) = (World::new()?, Deployment::start(Topology::Cluster)?);
    let mut daemon = world.daemon("delete.delay = \"50ms\"\n[[rule]]\ntable = \"c.t\"\nkeys = [{ tag = \"tag:{id}\" }, { hash = \"h:{v}\", field = \"{id}\" }]")?;
    daemon.environment.push(("UNSTALE_REDIS__URL", redis.nodes[5].url()));
    daemon.start()?;
    let cache = Cache::new(&redis.urls())?;
    wait_for("the first sweep", || all_are_done(&cache, &mut world.sql))?;
    cache.put(&keys(0..50))?;
    cache.all::<()>([redis::Cmd::sadd("tag:1", keys(0..40)), redis::Cmd::hset("h:0", 1, "x")])?;
    world.change(1)?;
    wait_for("all deletes", || all_are_done(&cache, &mut world.sql))?;
    assert_eq!(cache.cached(&[keys(0..50), vec!["tag:1".into(), "h:0".into()]].concat())?, keys(40..50));
    Ok(())
}

#[test]
fn with_redis_6_2_and_with_valkey() -> Result<()> {
    for package in ["redis-server=6.2", "valkey-server"] {
        let mut world = World::new()?;
        world.redis = Redis::of_package(package)?;
        world.restart_redis()?;
        world.put(&["t:1", "t:2"])?;
        let mut daemon = world.running(&(config("100ms") + FILTER))?;
        let asker = Asker::new(&world.redis.url(), "f")?;
        world.tell("CONFIG SET maxmemory 1")?;
        world.change(1)?;
        world.settle()?;
        assert_eq!(
            (world.cached(&["t:1", "t:2"])?, asker.absent([1])),
            (vec!["t:2".to_owned()], 0),
            "{package}"
        );
        world.tell("CONFIG SET maxmemory 0")?;
        daemon.wait_for_readyz(200, "leader")?;
        wait_for("the filter to answer", || Ok(asker.is_serving()))?;
        assert_eq!(asker.absent([1, 2]), 1, "{package}");
    }
    Ok(())
}

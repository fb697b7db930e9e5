use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use redis::TypedCommands;
use xtask::process::Signal;
use xtask::servers::{Deployment, Topology};

use super::*;

fn evals(redis: &Redis) -> Result<u64> {
    let stats: String = redis.ask("INFO commandstats")?;
    Ok(stats
        .split("cmdstat_eval:calls=")
        .nth(1)
        .and_then(|rest| rest.split(',').next()?.parse().ok())
        .unwrap_or(0))
}

#[test]
fn a_crowd_over_several_processes_causes_one_load() -> Result<()> {
    let redis = Redis::start(&[])?;
    let processes = [(); 4].map(|()| Process::new(&redis.url(), patient()).unwrap());
    let first = processes[0].stall("hot")?;
    let get = |process: &Process| {
        let cache = process.cache.clone();
        process
            .runtime
            .spawn(async move { cache.get("hot", || async { Ok::<_, ()>(Some("second load")) }).await })
    };
    let crowd = Vec::from_iter(processes.iter().cycle().take(1000).map(get));
    wait_for("the crowd to have asked", || {
        Ok(redis
            .ask::<String>("INFO stats")?
            .split("keyspace_hits:")
            .nth(1)
            .and_then(|rest| rest.lines().next()?.parse().ok())
            >= Some(1000))
    })?;
    processes[0].finish(first, Ok(Some("v")))??;
    for task in crowd {
        assert_eq!(text(processes[0].runtime.block_on(task)?.unwrap()), "v");
    }
    assert_eq!(processes.iter().map(|process| process.cache.stats().loads).sum::<u64>(), 1);

    let before = evals(&redis)?;
    assert_eq!(
        (processes[1].get("hot", "unused"), evals(&redis)?),
        ("v".into(), before),
        "a hit is a bare GET"
    );
    Ok(())
}

#[test]
fn a_delete_ends_a_lease_and_nobody_joins_its_load() -> Result<()> {
    let redis = Redis::start(&[])?;
    let process = Process::new(&redis.url(), patient())?;
    let slow = process.stall("k")?;
    redis.ask::<()>("UNLINK k")?;
    assert_eq!(process.get("k", "new"), "new");
    assert_eq!(text(process.finish(slow, Ok(Some("old")))??), "old");
    assert_eq!((process.get("k", "unused"), process.cache.stats().refused_fills), ("new".into(), 1));
    Ok(())
}

#[test]
fn a_loader_that_fails_panics_or_is_cancelled_frees_its_lease() -> Result<()> {
    let redis = Redis::start(&[])?;
    let (process, mut cache) = (Process::new(&redis.url(), patient())?, redis.connect()?);
    let [failing, panicking, cancelled] = ["a", "b", "c"].map(|key| process.stall(key).unwrap());
    assert_eq!(cache.keys("*")?.len(), 3);
    assert_eq!(process.finish(failing, Err("down"))?, Err(Error::Load("down")));
    drop(panicking.result);
    cancelled.task.abort();
    wait_for("the leases to be freed", || Ok(cache.keys("*")?.is_empty()))?;

    // A crowd does not fail one at a time.
    let (running, most) = (&AtomicU32::new(0), &AtomicU32::new(0));
    let fail = || async {
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(50)).await;
        running.fetch_sub(1, SeqCst);
        Err::<Option<&str>, _>("down")
    };
    let crowd = futures_util::future::join_all((0..40).map(|_| process.cache.get("e", fail)));
    assert!(process.runtime.block_on(crowd).iter().all(|answer| *answer == Err(Error::Load("down"))));
    assert!(most.load(SeqCst) > 4);

    // One that hangs loses it in time.
    let hasty = Process::new(&redis.url(), Options { lease: Duration::from_millis(100), ..patient() })?;
    let hung = hasty.stall("d")?;
    assert_eq!(process.get("d", "new"), "new");
    hasty.finish(hung, Ok(Some("old")))??;
    assert_eq!(process.get("d", "unused"), "new");
    Ok(())
}

#[test]
fn an_entry_that_is_due_is_served_during_its_refresh_unless_it_is_deleted() -> Result<()> {
    let redis = Redis::start(&[])?;
    let (process, mut cache) = (Process::new(&redis.url(), patient())?, redis.connect()?);
    let age = || redis.ask::<()>("SETRANGE k 18 0000000000001");
    process.get("k", "first");
    age()?;
    let refresh = process.stall("k")?;
    assert_eq!(process.get("k", "unused"), "first");
    assert_eq!(text(process.finish(refresh, Err("down"))??), "first");
    wait_for("the next refresh", || Ok(process.get("k", "second") == "second"))?;
    assert!(cache.ttl("k")?.raw() > 400);

    age()?;
    let refresh = process.stall("k")?;
    cache.unlink("k")?;
    assert_eq!(process.get("k", "fourth"), "fourth");
    process.finish(refresh, Ok(Some("third")))??;
    assert_eq!(process.get("k", "unused"), "fourth");
    Ok(())
}

#[test]
fn a_batch_loads_only_what_is_missing_and_spreads_its_expiry() -> Result<()> {
    let redis = Deployment::start(Topology::Cluster)?;
    let process = Process::new(&redis.urls(), patient())?;
    let raw = xtask::cache::Cache::new(&redis.urls())?;
    raw.put(&["t:1".into()])?;
    raw.one::<()>(redis::Cmd::sadd("t:2", "another type"))?;
    let (ids, mut asked) = (Vec::from_iter((0..300).chain([7])), Vec::new());
    for _ in 0..2 {
        let load = |ids: Vec<u32>| {
            asked.push(ids.len());
            async move {
                Ok::<_, ()>(HashMap::<_, _>::from_iter(
                    ids.into_iter().filter(|id| *id != 3).map(|id| (id, id.to_string())),
                ))
            }
        };
        let found =
            process.runtime.block_on(process.cache.get_many(&ids, |id| format!("t:{id}"), load)).unwrap();
        let found = Vec::from_iter(found.into_iter().map(text));
        assert_eq!([&found[..5], &found[299..]].concat(), ["0", "cached", "2", "none", "4", "299", "7"]);
    }
    assert_eq!(asked, [298, 1, 1]);
    let ttls = BTreeSet::from_iter(raw.all::<u64>((4..300).map(|id| redis::Cmd::ttl(format!("t:{id}"))))?);
    assert!(ttls.len() > 50 && ttls.iter().all(|ttl| (420..=600).contains(ttl)), "{ttls:?}");

    process.heat("t:9", "9")?;
    raw.one::<()>(redis::Cmd::unlink("t:9"))?;
    wait_for("the copy to be dropped", || Ok(process.get("t:9", "new") == "new"))
}

#[test]
fn a_hot_key_is_served_locally_until_redis_takes_it_back_or_is_lost() -> Result<()> {
    let redis = Redis::start(&[])?;
    let process = Process::new(&redis.url(), patient())?;
    // Copies last a second. Most of these tries would take about that long if nothing dropped them.
    for command in ["UNLINK k", "FLUSHALL", "CLIENT KILL TYPE normal"] {
        let mut quickest = Duration::MAX;
        for (old, new) in [("a", "b"), ("b", "a")] {
            redis.ask::<()>(&format!("SET k {old}"))?;
            wait_for("the value to show", || Ok(process.get("k", old) == old))?;
            process.heat("k", old)?;
            let started = Instant::now();
            redis.ask::<()>(command)?;
            redis.ask::<()>(&format!("SET k {new}"))?;
            wait_for("the copy to be dropped", || Ok(process.get("k", new) == new))?;
            quickest = quickest.min(started.elapsed());
        }
        assert!(quickest < Duration::from_millis(500), "{command}: {quickest:?}");
    }
    Ok(())
}

#[test]
fn reads_go_on_under_the_caps_while_redis_hangs() -> Result<()> {
    let redis = Redis::start(&[])?;
    let caps = Options {
        redis_timeout: Duration::from_millis(300),
        fallback_per_second: 200.try_into()?,
        fallback_concurrency: 3.try_into()?,
        ..patient()
    };
    let process = Process::new(&format!("{}/2", redis.url()), caps.clone())?;
    process.get("k", "cached");
    redis.process().signal(Signal::STOP)?;
    let (running, most, started) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)), Instant::now());
    let get = |process: &Process, key: String| {
        let (cache, running, most) = (process.cache.clone(), running.clone(), most.clone());
        let load = move || async move {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(2)).await;
            running.fetch_sub(1, SeqCst);
            Ok::<_, ()>(Some("direct"))
        };
        process.runtime.spawn(async move { cache.get(key, load).await })
    };
    let keys = (0..200).map(|id| format!("t:{id}")).chain(std::iter::repeat_n("hot".into(), 2000));
    for task in Vec::from_iter(keys.map(|key| get(&process, key))) {
        assert_eq!(text(process.runtime.block_on(task)?.unwrap()), "direct");
    }
    let (stats, allowed) = (process.cache.stats(), started.elapsed().as_secs_f64() * 200.0);
    assert!(
        most.load(SeqCst) <= 3 && stats.fallbacks < 400 && stats.fallbacks as f64 <= allowed,
        "{stats:?}"
    );

    let strict =
        Options { fallback_per_second: 1.try_into()?, fallback_wait: Duration::from_millis(100), ..caps };
    let strict = Process::new(&redis.url(), strict)?;
    let answers =
        ["a", "b"].map(|key| get(&strict, key.into())).map(|task| strict.runtime.block_on(task).unwrap());
    assert_eq!(answers.iter().filter(|answer| **answer == Err(Error::Overloaded)).count(), 1);

    redis.process().signal(Signal::CONT)?;
    wait_for("Redis to be used again", || Ok(process.get("k", "direct") == "cached"))
}

#[test]
fn a_reader_follows_the_sentinels_away_from_a_primary_that_still_answers() -> Result<()> {
    let redis = Deployment::start(Topology::Sentinel)?;
    let process = Process::new(&redis.urls(), patient())?;
    process.heat("k", "old")?;
    redis.nodes[0].ask::<u64>("WAIT 1 5000")?;
    wait_for("a failover", || {
        Ok(redis.sentinel.as_ref().unwrap().ask::<()>("SENTINEL FAILOVER cache").is_ok())
    })?;
    wait_for("the new primary to take a delete", || Ok(redis.nodes[1].ask::<()>("UNLINK k").is_ok()))?;
    wait_for("the reader to follow", || Ok(process.get("k", "new") == "new"))
}

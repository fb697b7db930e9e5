use redis::TypedCommands;
use unstale_client::bloom::Filter;

use super::*;

#[test]
fn an_insert_clears_not_found_a_filter_stops_strangers_and_a_writer_reads_its_write() -> Result<()> {
    let mut world = World::new()?;
    let filter = "[[bloom]]\nname = \"f\"\ntable = \"c.t\"\nitem = \"{id}\"\n";
    let _daemon = world.running(&format!("{filter}{}", config("1h")))?;
    let process = Process::new(&world.redis.url(), patient())?;
    let filter = process
        .runtime
        .block_on(async { Filter::with_patience(&process.redis, "unstale", "f", seconds(60)) });
    let guarded = || Key::new("t:2").guarded(&filter, "2");
    assert_eq!([process.get("t:1", "none"), process.get("t:1", "unused")], ["none", "none"]);
    assert_eq!((process.get(guarded(), "unused"), world.cache.exists("t:2")?), ("none".into(), false));
    world.change(1)?;
    world.change(2)?;
    assert_eq!(process.get(guarded().ttl(seconds(50)), "two"), "two");
    world.wait_until_gone("t:1")?;

    let read_own = |loaded: &'static str| {
        let load = move || async move { Ok::<_, Infallible>(Some(loaded)) };
        process.runtime.block_on(async {
            anyhow::Ok(text(process.cache.sync(seconds(60)).await?.get("t:1", load).await?))
        })
    };
    process.heat("t:1", "one")?;
    for value in ["a", "b", "c"] {
        world.change(1)?;
        assert_eq!(read_own(value)?, value);
    }
    // As a reader does who loads between the first delete and the moment when the commit shows.
    world.cache.unlink("t:1")?;
    wait_for("the old row to be cached", || Ok(process.get("t:1", "old") == "old"))?;
    assert_eq!(read_own("new")?, "new");
    world.tell("SETRANGE t:1 5 0000000000001")?;
    assert_eq!(read_own("unused")?, "new", "an old entry that no delete took is good");
    Ok(())
}

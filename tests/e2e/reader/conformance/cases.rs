//! What every reader must do. `other` is a second process, in Rust.

use redis::Cmd;

use super::Driver;
use crate::support::*;
use crate::tracked::Stage;

const BY_ID: &str = "select | SELECT v FROM t WHERE id = ?";

pub(super) fn entries(stage: &mut Stage, reader: &mut Driver, other: &mut Driver) -> Result<()> {
    stage.redis.all::<()>((1..=6).map(|id| Cmd::unlink(format!("t:{id}"))))?;
    reader.converse(
        "get | t:1 -> loading
         return | thé -> thé
         get | t:2 -> loading
         return | none -> none
         get | t:2 -> none",
    );
    other.converse("get | t:1 -> thé \n get | t:2 -> none");

    // A plain value is served, and an entry of another version is neither served nor replaced.
    let later_version = &b"\xFFus2v and so on"[..];
    stage.redis.all::<()>([Cmd::set("t:3", "plain"), Cmd::set("t:6", later_version)])?;
    reader.converse("get | t:3 -> plain \n get | t:6 -> loading \n return | loaded -> loaded");
    assert_eq!(stage.redis.one::<Vec<u8>>(Cmd::get("t:6"))?, later_version);

    // A failed load frees the lease, and a caller waits for another's load.
    reader.converse("get | t:4 -> loading \n return | fail -> failed");
    other.converse("get | t:4 -> loading");
    reader.tell("get | t:4")?;
    other.converse("return | first -> first");
    reader.expect("first", "waiting");

    // During an early reload, and after one that failed, the old value is served.
    stage.redis.one::<()>(Cmd::setrange("t:4", 18, "0000000000001"))?;
    reader.converse("get | t:4 -> loading");
    other.converse("get | t:4 -> first");
    reader.converse("return | second -> second");
    stage.redis.one::<()>(Cmd::setrange("t:4", 18, "0000000000001"))?;
    reader.converse("get | t:4 -> loading \n return | fail -> second");

    // A slow load is not stored.
    reader.converse("get | t:5 -> loading");
    stage.change(5)?;
    stage.daemon.run("sync")?;
    reader.converse("return | old -> old \n get | t:5 -> loading \n return | new -> new");
    Ok(())
}

pub(super) fn tracked_reads(stage: &mut Stage, reader: &mut Driver, other: &mut Driver) -> Result<()> {
    let keys = ["one", "two", "outer", "hidden", "od{}d"];
    stage.redis.all::<()>(keys.map(Cmd::unlink))?;
    stage.sql.run("DELETE FROM t")?;
    stage.register("SELECT v FROM t WHERE id = ?", &[1.into()])?;
    let load = |key: &str, id: u32, value: &str| {
        format!("tracked | {key} -> loading \n {BY_ID} | {id} -> ok \n return | {value} -> {value}")
    };
    reader.converse(&format!("sync -> ok \n {}", load("one", 1, "thé")));
    assert_eq!(stage.redis.one::<String>(Cmd::get("one"))?, "thé", "the key has just the value");
    other.converse("tracked | one -> thé");
    reader.converse(&format!("{} \n tracked | od{{}}d -> odd", load("od{}d", 9, "odd")));

    // A writer reads its write, and other rows' entries stay.
    stage.change(2)?;
    reader.converse("sync -> ok \n tracked | one -> thé");
    stage.change(1)?;
    reader.converse(&format!("sync -> ok \n {}", load("one", 1, "new")));

    // What a program without the library has written is not served.
    stage.redis.one::<()>(Cmd::set("one", "foreign"))?;
    reader.converse(&load("one", 1, "own"));

    // A slow load is not stored, a failed one frees the lease, and a caller waits for another's load.
    reader.converse(&format!("tracked | two -> loading \n {BY_ID} | 2 -> ok"));
    stage.change(2)?;
    other.converse("sync -> ok \n tracked | one -> own");
    reader.converse("return | old -> old \n tracked | two -> loading \n return | fail -> failed");
    assert!(!stage.redis.one::<bool>(Cmd::exists("two"))?);
    other.converse(&format!("tracked | two -> loading \n {BY_ID} | 2 -> ok"));
    reader.tell("tracked | two")?;
    other.converse("return | other's -> other's");
    reader.expect("other's", "waiting");

    // An outer entry depends on the rows of an inner hit, and of an inner load. "Not found" is cached.
    stage.change(2)?;
    let outer = |inner: &str| {
        format!(
            "sync -> ok \n tracked | outer -> loading \n {inner} \n return | both -> both \n tracked | outer -> both"
        )
    };
    reader.converse(&outer(&format!("tracked | one -> own \n {}", load("two", 2, "none"))));
    stage.change(1)?;
    reader.converse(&outer(&format!("{} \n tracked | two -> none", load("one", 1, "newer"))));
    stage.change(1)?;
    reader.converse(&outer(&load("one", 1, "newest")));

    // A refused query keeps its result out of the cache, and that of the call around it.
    let hidden = "tracked | hidden -> loading \n select | SELECT 1 FROM mysql.user -> ok \n return | x -> x";
    stage.redis.one::<()>(Cmd::unlink("outer"))?;
    reader.converse(&format!("tracked | outer -> loading \n {hidden} \n return | y -> y"));
    assert_eq!(stage.redis.cached(&["hidden".into(), "outer".into()])?, [""; 0]);

    // During an early reload, and after one that failed, the old value is served.
    let age = |stage: &Stage| {
        stage.redis.all::<()>(stage.keys("unstale:*~*")?.iter().map(|key| Cmd::expire(key, 100)))
    };
    age(stage)?;
    reader.converse(&format!("tracked | one -> loading \n {BY_ID} | 1 -> ok"));
    other.converse("tracked | one -> newest");
    reader.converse("return | later -> later");
    // A reader may remember a hit of its own, and would then not notice that its expiry was moved.
    other.converse("tracked | one -> later");
    age(stage)?;
    reader.converse("tracked | one -> loading \n return | fail -> later");
    Ok(())
}

pub(super) fn without_a_daemon<'a>(
    stage: &mut Stage,
    readers: impl Iterator<Item = &'a mut Driver>,
) -> Result<()> {
    stage.fill("last", "SELECT v FROM t WHERE id = ?", &[1.into()])?;
    stage.daemon.kill();
    stage.wait_until_distrusted()?;
    let load = format!("tracked | last -> loading \n {BY_ID} | 1 -> ok \n return | direct -> direct");
    readers.for_each(|reader| reader.converse(&load));
    assert_ne!(stage.redis.one::<String>(Cmd::get("last"))?, "direct");
    Ok(())
}

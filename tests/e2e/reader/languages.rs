use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use redis::TypedCommands;
use xtask::process::output;
use xtask::{install, project_root};

use super::*;

/// One of `tests/readers`. It ends with its input.
struct Peer(Child, BufReader<ChildStdout>);

impl Peer {
    fn start(command: &mut Command, world: &World) -> Result<Self> {
        command.arg(world.redis.url()).arg(project_root().join("client/lua")).env("LC_ALL", "C.UTF-8");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().unwrap());
        Ok(Self(child, answers))
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.0.stdin.as_ref().unwrap(), "{line}")?)
    }

    fn hear(&mut self) -> Result<String> {
        Ok((&mut self.1).lines().next().transpose()?.unwrap_or_default())
    }

    fn ask(&mut self, line: &str) -> Result<String> {
        self.tell(line).and_then(|()| self.hear())
    }
}

#[test]
fn the_examples_share_keys_with_rust_with_jedis_and_redis_py() -> Result<()> {
    let (mut world, jedis, classes, root) =
        (World::new()?, install::jedis()?, tempfile::tempdir()?, project_root());
    let sources =
        ["examples/java/UnstaleCache.java", "tests/readers/Reader.java"].map(|path| root.join(path));
    output(jedis.javac().args(["-Xlint:all,-classfile", "-Werror", "-d"]).arg(classes.path()).args(sources))?;
    let mut python = install::redis_py()?.command("python");
    python
        .arg("-B")
        .arg(root.join("tests/readers/reader.py"))
        .env("PYTHONPATH", root.join("examples/python"));
    let peers = [
        Peer::start(jedis.java_with(classes.path()).arg("Reader"), &world)?,
        Peer::start(&mut python, &world)?,
    ];
    let (daemon, rust) = (world.running(&config("1h"))?, Process::new(&world.redis.url(), patient())?);

    for mut peer in peers {
        world.tell("UNLINK t:1 t:2 t:3 t:4 t:5")?;
        assert_eq!(
            [peer.ask("t:1")?, peer.ask("thé")?, rust.get("t:1", "unused")],
            ["loading", "thé", "thé"]
        );
        assert_eq!(
            [peer.ask("t:2")?, peer.ask("none")?, rust.get("t:2", "unused")],
            ["loading", "none", "none"]
        );
        assert_eq!([peer.ask("t:3")?, peer.ask("fail")?], ["loading", "failed"]);
        assert!(!world.cache.exists("t:3")?);
        world.put(&["t:3"])?;
        assert_eq!([peer.ask("t:2")?, peer.ask("t:3")?], ["none", "cached"]);

        let loading = rust.stall("t:4")?;
        peer.tell("t:4")?;
        rust.finish(loading, Ok(Some("rust's")))??;
        assert_eq!(peer.hear()?, "rust's");
        world.tell("SETRANGE t:4 18 0000000000001")?;
        assert_eq!(
            [peer.ask("t:4")?, rust.get("t:4", "unused"), peer.ask("later")?],
            ["loading", "rust's", "later"]
        );

        assert_eq!(peer.ask("t:5")?, "loading");
        world.change(5)?;
        daemon.run("sync")?;
        assert_eq!([peer.ask("old")?, rust.get("t:5", "new"), peer.ask("t:5")?], ["old", "new", "new"]);
        assert!(peer.0.wait()?.success());
    }
    Ok(())
}

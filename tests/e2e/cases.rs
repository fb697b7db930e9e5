//! Runs `tests/cases.toml`. Set `CASE` to a part of a name, or to several with commas between, to run
//! only those.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;
use serde::Deserialize;
use xtask::process::Signal;

use crate::support::*;

/// A case mostly waits for the next checkpoint, so this many run at once, each on servers of its own.
const WORLDS: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    only: Option<String>,
    #[serde(default)]
    globals: BTreeMap<String, toml::Value>,
    setup: String,
    table: Option<String>,
    keys: Option<toml::Value>,
    rules: Option<String>,
    before: Option<String>,
    #[serde(default)]
    stopped: bool,
    #[serde(default)]
    paused: bool,
    change: String,
    select: Option<String>,
    gone: Vec<String>,
    #[serde(default)]
    kept: Vec<String>,
}

impl Case {
    fn config(&self) -> String {
        let rule = || {
            let keys = self.keys.as_ref().map_or("[\"t:{id}\"]".into(), ToString::to_string);
            format!("[[rule]]\ntable = \"{}\"\nkeys = {keys}\n", self.table.as_deref().unwrap_or("c.t"))
        };
        format!("delete.delay = \"50ms\"\n{}", self.rules.clone().unwrap_or_else(rule))
    }

    fn run(&self, world: &mut World) -> Result<()> {
        let mut restore = Vec::new();
        for (name, value) in &self.globals {
            let before: String = world.sql.value(&format!("SELECT @@GLOBAL.{name}"))?;
            let quote = if before.parse::<u64>().is_ok() { "" } else { "'" };
            restore.push(format!("SET GLOBAL {name} = {quote}{before}{quote}"));
            world.sql.run(&format!("SET GLOBAL {name} = {value}"))?;
        }
        world.tell("FLUSHALL")?;
        world.sql.run("DROP DATABASE IF EXISTS c; CREATE DATABASE c")?;
        session(world, &self.setup)?;
        let mut daemon = world.running(&self.config())?;
        let result = self.check(world, &mut daemon).map_err(|error| error.context(daemon.log()));
        restore.iter().try_for_each(|sql| world.sql.run(sql))?;
        result
    }

    fn check(&self, world: &mut World, daemon: &mut Daemon) -> Result<()> {
        if let Some(before) = &self.before {
            session(world, before)?;
            // A prepared transaction holds the mark back.
            if before.contains("XA PREPARE") { daemon.run("sync").map(drop) } else { world.settle() }?;
        }
        let kept = [&self.kept[..], &["session:1".into()]].concat();
        world.put(&self.gone)?;
        world.put(&kept)?;
        if self.stopped {
            daemon.kill();
        }
        if self.paused {
            daemon.process().signal(Signal::STOP)?;
        }
        session(world, &self.change)?;
        if self.paused {
            daemon.process().signal(Signal::CONT)?;
        }
        if let Some(select) = &self.select {
            let row: mysql_async::Row = world.mysql.root()?.value(&format!("USE c; {select}"))?;
            let spelled: Vec<String> = row.unwrap().into_iter().map(mysql_async::from_value).collect();
            ensure!(spelled == self.gone, "SELECT gives {spelled:?}");
        }
        if self.stopped {
            daemon.launch()?;
        }
        daemon.run("sync")?;
        ensure!(world.cached(&self.gone)?.is_empty(), "still cached: {:?}", world.cached(&self.gone)?);
        world.settle()?;
        ensure!(world.cached(&kept)? == kept, "of {kept:?}, only {:?} stayed", world.cached(&kept)?);
        ensure!(daemon.stop()?.success(), "the daemon did not stop cleanly");
        Ok(())
    }
}

/// On a connection of its own, so that its settings end with it.
fn session(world: &World, sql: &str) -> Result<()> {
    world.mysql.root()?.run(&format!("USE c; {sql}"))
}

fn run_all(flavor: Flavor, options: &[&str]) -> Result<()> {
    let file: BTreeMap<String, Vec<Case>> = toml::from_str(include_str!("../cases.toml"))?;
    let (kind, chosen) = (flavor.to_string().to_lowercase(), std::env::var("CASE").unwrap_or_default());
    for part in chosen.split(',') {
        ensure!(file["case"].iter().any(|case| case.name.contains(part)), "no case has {part:?} in its name");
    }

    let applies = |case: &&Case| {
        let needs_tags = case.before.as_ref().is_some_and(|sql| sql.contains("gtid_next"));
        let has_tags = options.contains(&Mysql::GTIDS[0]) && flavor != Flavor::Mysql("8.0");
        chosen.split(',').any(|part| case.name.contains(part))
            && case.only.as_ref().is_none_or(|only| kind.starts_with(only))
            && (has_tags || !needs_tags)
    };
    let cases = Vec::from_iter(file["case"].iter().filter(applies));
    let next = AtomicUsize::new(0);
    let run_some = || {
        let mut world = World::on(flavor, options)?;
        let cases = std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::Relaxed)));
        let failures =
            cases.filter_map(|case| Some(format!("{}: {:#}", case.name, case.run(&mut world).err()?)));
        anyhow::Ok(Vec::from_iter(failures))
    };
    let failures = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..WORLDS.min(cases.len())).map(|_| scope.spawn(run_some)));
        threads.into_iter().map(|thread| thread.join().expect("no case panics")).collect::<Result<Vec<_>>>()
    })?
    .concat();
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n\n"));
    Ok(())
}

#[test]
fn on_mysql_with_its_defaults() -> Result<()> {
    run_all(Flavor::mysql(), &[])
}

#[test]
fn on_mysql_with_gtids_and_full_metadata() -> Result<()> {
    run_all(Flavor::mysql(), &[Mysql::GTIDS, &["--binlog-row-metadata=FULL"]].concat())
}

#[test]
fn on_mariadb() -> Result<()> {
    run_all(Flavor::Mariadb, &[])
}

#[test]
fn on_mariadb_with_full_metadata() -> Result<()> {
    run_all(Flavor::Mariadb, &["--binlog-row-metadata=FULL"])
}

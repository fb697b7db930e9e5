//! Real frameworks write the entries, and the rules of `docs/recipes.md` must clear them. `init` must
//! recognise the rows in the objects that they serialize.

use std::process::Command;

use redis::TypedCommands;
use tempfile::TempDir;
use xtask::install::Jars;
use xtask::process::output;
use xtask::{install, project_root};

use crate::support::*;

/// The first TOML block under the heading.
pub fn recipe(heading: &str) -> &'static str {
    let (_, section) = include_str!("../../docs/recipes.md").split_once(&format!("## {heading}")).unwrap();
    section.split_once("```toml").unwrap().1.split_once("```").unwrap().0
}

/// The classes of a program in `tests/frameworks`.
pub fn compile(jars: &Jars, class: &str) -> Result<TempDir> {
    let (source, classes) =
        (project_root().join(format!("tests/frameworks/{class}.java")), tempfile::tempdir()?);
    output(
        jars.javac()
            .args(["-Xlint:all,-classfile,-path", "-proc:none", "-Werror", "-d"])
            .arg(classes.path())
            .arg(source),
    )?;
    Ok(classes)
}

/// `writer` caches three products. Changing one must leave the others' entries, and no more.
fn clears_what_it_wrote(
    world: &mut World,
    rules: &str,
    mut writer: Command,
    entries_each: usize,
    drafted: &str,
) -> Result<()> {
    world.sql.run(
        "CREATE DATABASE shop; CREATE TABLE shop.products (id BIGINT PRIMARY KEY, name VARCHAR(40), v INT)",
    )?;
    world.sql.run(
        "INSERT INTO shop.products VALUES (1, 'Kettle', 0), (22, 'Théière 茶 🫖', 0), (333, 'Mug', 0)",
    )?;
    let daemon = world.running(&format!("delete.delay = \"1h\"\n{rules}"))?;
    output(writer.args(["1", "Kettle", "22", "Théière 茶 🫖", "333", "Mug"]).env("LC_ALL", "C.UTF-8"))?;

    let draft = world.daemon("")?.run("init")?;
    assert!(draft.contains(&format!("\n  \"{drafted}\",\n")), "{draft}");

    for (change, products_left) in
        [("DO 0", 3), ("UPDATE shop.products SET v = 1 WHERE id = 22", 2), ("TRUNCATE shop.products", 0)]
    {
        world.sql.run(change)?;
        daemon.run("sync")?;
        let keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query(&mut world.cache)?;
        let entries =
            keys.iter().filter(|key| *key != MARK.as_bytes()).map(|key| world.cache.hlen(key).unwrap_or(1));
        assert_eq!(
            entries.sum::<usize>(),
            products_left * entries_each,
            "after {change}: {:?}",
            Vec::from_iter(keys.iter().map(|key| key.escape_ascii().to_string()))
        );
    }
    Ok(())
}

#[test]
fn with_spring() -> Result<()> {
    let (mut world, spring) = (World::new()?, install::spring()?);
    let classes = compile(&spring, "SpringCaches")?;
    let mut java = spring.java_with(classes.path());
    java.args(["SpringCaches", &world.redis.port.to_string()]);
    clears_what_it_wrote(&mut world, recipe("Spring"), java, 6, "products::{id}")
}

#[test]
fn with_django() -> Result<()> {
    let (mut world, mut python) = (World::new()?, install::django()?.command("python"));
    python.arg(project_root().join("tests/frameworks/django_cache.py")).arg(world.redis.url());
    clears_what_it_wrote(&mut world, recipe("Django"), python, 2, ":1:product:{id}")
}

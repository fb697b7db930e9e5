//! The usual linters, for each Go, Java, Lua, PHP and Python file.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::process::output;
use xtask::{install, project_root, spring};

use crate::bench::peers::consumers::{self, JAVA_PEERS, built, sources};

const CHECKSTYLE_VERSION: &str = "12.3.1";
const MYPY: &str = "mypy==2.4.1";

pub fn run() -> Result<()> {
    lua()?;
    go()?;
    java()?;
    php()?;
    python()
}

fn go() -> Result<()> {
    let go = consumers::go()?;
    let gofmt = Path::new(output(Command::new(&go).args(["env", "GOROOT"]))?.trim()).join("bin/gofmt");
    let files = files_named("*.go")?;
    let changes = check(Command::new(gofmt).arg("-d").args(&files))?;
    ensure!(changes.is_empty(), "gofmt would change:\n{changes}");
    for folder in folders(&files) {
        check(Command::new(&go).arg("-C").arg(folder).arg("vet"))?;
    }
    Ok(())
}

fn java() -> Result<()> {
    let (files, artifact) =
        (files_named("*.java")?, format!("com.puppycrawl.tools:checkstyle:{CHECKSTYLE_VERSION}"));
    let checkstyle = install::jars(&format!("checkstyle-{CHECKSTYLE_VERSION}"), &[&artifact])?;
    let mut command = checkstyle.java();
    check(
        command
            .args(["com.puppycrawl.tools.checkstyle.Main", "-c"])
            .arg(sources("java/checkstyle.xml"))
            .args(&files)
            .args(["spring/src", "spring/sample/src", "spring/bench/src", "tests/spring/src"]),
    )?;
    output(spring::maven(&project_root().join("spring"))?.args(["--activate-profiles=lint", "compile"]))?;

    // One class path serves all, since nothing is run.
    let libraries = [install::jedis(), install::spring(), install::redisson_and_jetcache()]
        .into_iter()
        .chain(JAVA_PEERS.iter().map(|peer| peer.jars()));
    let path =
        std::env::join_paths(libraries.map(|jars| Ok(jars?.folder.join("*"))).collect::<Result<Vec<_>>>()?)?;
    for folder in folders(&files) {
        let mut javac = Command::new(checkstyle.javac().get_program());
        // The two that are off find fault with the libraries' jars.
        javac.args(["-Xlint:all,-classfile,-path", "-Werror", "-proc:none", "-cp"]).arg(&path);
        javac.args(["-sourcepath", "examples/java", "-d"]).arg(built("linted"));
        check(javac.args(files.iter().filter(|file| Path::new(file).parent() == Some(folder))))?;
    }
    Ok(())
}

fn lua() -> Result<()> {
    let prefix = install::luacheck()?;
    let mut lua = prefix.command("lua5.1");
    lua.env("LUA_PATH", format!("{0}/?.lua;{0}/?/init.lua", prefix.path.join("share/lua/5.1").display()));
    lua.env("LUA_CPATH", prefix.library_folder().join("lua/5.1/?.so"));
    // In a folder, it checks each *.lua file.
    lua.arg(prefix.path.join("bin/luacheck")).args(["--quiet", "--no-color", "."]);
    check(&mut lua).map(drop)
}

fn php() -> Result<()> {
    let (files, php) = (files_named("*.php")?, install::php_codesniffer()?);
    for file in &files {
        check(php.command().arg("-l").arg(file))?;
    }
    let mut phpcs = php.script("phpcs", &["ctype", "tokenizer", "simplexml", "xmlwriter"]);
    // WordPress is configured by scripts that define constants and then run, which this one rule forbids.
    check(phpcs.args(["--standard=PSR12", "--exclude=PSR1.Files.SideEffects"]).args(&files)).map(drop)
}

fn python() -> Result<()> {
    let (files, linters, python) = (files_named("*.py")?, install::linters()?, consumers::python(&[MYPY])?);
    check(linters.command("ruff").args(["check", "--no-cache"]).args(&files))?;
    check(linters.command("ruff").args(["format", "--no-cache", "--diff"]).args(&files))?;
    // One at a time, since scripts in different folders may share a name.
    for file in files.iter().filter(|file| !file.starts_with("tests/")) {
        check(
            Command::new(&python)
                .args(["-m", "mypy", "--strict", "--cache-dir"])
                .arg(built("mypy"))
                .arg(file),
        )?;
    }
    Ok(())
}

fn check(command: &mut Command) -> Result<String> {
    output(command.current_dir(project_root()))
}

fn files_named(pattern: &str) -> Result<Vec<String>> {
    let files =
        check(Command::new("find").args(["examples", "peers", "tests", "-name", pattern, "-print0"]))?;
    // Maven compiles that project.
    Ok(files
        .split_terminator('\0')
        .filter(|file| !file.starts_with("tests/spring/"))
        .map(Into::into)
        .collect())
}

fn folders(files: &[String]) -> BTreeSet<&Path> {
    files.iter().filter_map(|file| Path::new(file).parent()).collect()
}

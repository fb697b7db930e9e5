//! Installs each peer from its registry, and builds its consumer from `peers/`.
//!
//! A consumer takes MySQL's port, Redis's port, the file and the offset where the log ends, and what to
//! tune for: `throughput` or `latency`. It logs in as `peer`, and deletes `product:{id}` for each change to
//! `bench.t`, and `sbtest:{id}` for each to `bench.sbtest1`. Like the daemon, it keeps up to 16 batches in
//! flight, in commands of 64 keys. They go over one connection, so keys are deleted in the log's order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::install::{self, Jars, Unavailable, cached, conda};
use xtask::process::output;
use xtask::project_root;

const JEDIS: &str = "redis.clients:jedis:8.0.2";

pub struct Consumer {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// It is slow until its hot code has been compiled.
    pub has_jit: bool,
}

pub struct JavaPeer {
    name: &'static str,
    version: &'static str,
    artifacts: &'static [&'static str],
    libraries: &'static [&'static str],
}

pub const JAVA_PEERS: [JavaPeer; 3] = [
    JavaPeer {
        name: "Debezium",
        version: "3.8.0.Final",
        artifacts: &["io.debezium:debezium-embedded", "io.debezium:debezium-connector-mysql"],
        libraries: &[JEDIS, "org.slf4j:slf4j-simple:1.7.36"],
    },
    JavaPeer {
        name: "Canal",
        version: "1.1.7",
        artifacts: &["com.alibaba.otter:canal.server"],
        libraries: &[JEDIS],
    },
    JavaPeer { name: "Maxwell", version: "1.22.6", artifacts: &["com.zendesk:maxwell"], libraries: &[JEDIS] },
];

impl JavaPeer {
    pub fn jars(&self) -> Result<Jars> {
        let artifacts = Vec::from_iter(self.artifacts.iter().map(|name| format!("{name}:{}", self.version)));
        let all = Vec::from_iter(artifacts.iter().map(String::as_str).chain(self.libraries.iter().copied()));
        install::jars(&format!("{}-{}", self.name.to_lowercase(), self.version), &all)
    }

    fn build(&self) -> Result<Consumer> {
        let (jars, class, classes) = (self.jars()?, format!("{}Consumer", self.name), built(self.name));
        let mut javac = jars.javac();
        javac.current_dir(sources("java")).args(["-proc:none", "-sourcepath", ".", "-d"]).arg(&classes);
        output(javac.arg(format!("{class}.java")))?;
        let path = format!("{}/*:{}", jars.folder.display(), classes.display());
        // The collector that is meant for throughput, room to spare, and both tiers of the JIT.
        let args = [
            "-XX:+UseParallelGC",
            "-Xms1g",
            "-Xmx4g",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            &path,
            &class,
        ];
        Ok(Consumer {
            program: jars.java().get_program().into(),
            args: args.map(Into::into).into(),
            has_jit: true,
        })
    }
}

/// Each peer's name and version, with its consumer.
pub fn install() -> Vec<(String, Result<Consumer>)> {
    let pinned = |file: &str, package: &str| {
        let pins = std::fs::read_to_string(sources(file)).unwrap_or_default();
        pins.lines().find_map(|line| line.trim().strip_prefix(package)).unwrap_or_default().to_owned()
    };
    let go_mysql = pinned("go/go.mod", "github.com/go-mysql-org/go-mysql v");
    let replication = pinned("python/requirements.txt", "mysql-replication==");
    let mut peers = vec![(format!("go-mysql {go_mysql}"), build_go())];
    for peer in JAVA_PEERS {
        peers.push((format!("{} {}", peer.name, peer.version.trim_end_matches(".Final")), peer.build()));
    }
    let script = sources("python/consumer.py");
    let consumer =
        |python: PathBuf| Consumer { program: python.into(), args: vec![script.into()], has_jit: false };
    peers.push((format!("python-mysql-replication {replication}"), python(&[]).map(consumer)));
    peers
}

fn build_go() -> Result<Consumer> {
    let program = built("go-mysql");
    output(Command::new(go()?).current_dir(sources("go")).args(["build", "-o"]).arg(&program))?;
    Ok(Consumer { program: program.into(), args: Vec::new(), has_jit: false })
}

/// The system's, if it has one.
pub fn go() -> Result<PathBuf> {
    which::which("go").or_else(|_| {
        let prefix = conda::install("go-1.26", &["go-nocgo=1.26".into()])?;
        Ok(prefix.ok_or(Unavailable("go must be on the PATH, or a conda client"))?.path.join("bin/go"))
    })
}

/// The interpreter of an environment that has the consumer's requirements, and these packages too.
pub fn python(packages: &[&str]) -> Result<PathBuf> {
    let make = |folder: &Path| output(Command::new("python3").args(["-m", "venv"]).arg(folder)).map(drop);
    let python = cached("python-peers", make)?.join("bin/python");
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--disable-pip-version-check", "--requirement"]);
    output(pip.arg(sources("python/requirements.txt")).args(packages))?;
    Ok(python)
}

pub fn sources(path: &str) -> PathBuf {
    project_root().join("peers").join(path)
}

pub fn built(name: &str) -> PathBuf {
    project_root().join("target/peers").join(name)
}

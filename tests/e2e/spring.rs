//! The Spring Boot starter. Each test starts the servers, and runs the JUnit tests of `tests/spring` on them.

use std::path::Path;

use xtask::process::output;
use xtask::servers::{Deployment, Topology};
use xtask::spring::{self, Application};

use crate::support::*;

const CONFIG: &str = r#"
readers.databases = ["shop"]

[[bloom]]
name = "products"
table = "shop.product"
item = "{id}"
"#;

/// `versions` replaces text in the `pom.xml`, and `tests` is a pattern for the JUnit classes.
fn passes(topology: Topology, versions: &[(&str, &str)], tests: &str) -> Result<()> {
    let application = Application::copy_of("tests/spring")?;
    let pom = application.folder().join("pom.xml");
    for (old, new) in versions {
        let text = std::fs::read_to_string(&pom)?;
        assert!(text.contains(old), "the pom.xml has no {old}");
        std::fs::write(&pom, text.replace(old, new))?;
    }

    let (mysql, stranger) = (Mysql::start(Flavor::mysql(), &[])?, Mysql::start(Flavor::mysql(), &[])?);
    mysql.root()?.run(include_str!("../spring/schema.sql"))?;
    let redis = Deployment::start(topology)?;
    let mut daemon =
        Daemon::new(Path::new(env!("CARGO_BIN_EXE_unstale")), CONFIG, mysql.url(), redis.urls())?;
    daemon.start()?;

    let sync = daemon.command("sync");
    let redis_pids = Vec::from_iter(redis.nodes.iter().map(|node| node.process().id().to_string()));
    let mut maven = application.maven()?;
    maven.args(["test", &format!("-Dtest={tests}")]).envs(spring::redis_variables(&redis));
    maven.env("MYSQL_URL", spring::admit(&mysql)?).env("STRANGER_URL", spring::admit(&stranger)?);
    maven.env("DAEMON_BINARY", sync.get_program()).env("DAEMON_FOLDER", sync.get_current_dir().unwrap());
    maven.env("DAEMON_PID", daemon.process().id().to_string()).env("REDIS_PIDS", redis_pids.join(" "));
    output(maven.envs(daemon.environment.iter().cloned())).map(drop)
}

#[test]
fn with_spring_boot_3_on_mysql_and_a_single_server() -> Result<()> {
    passes(Topology::Single, &[], "*Test")
}

#[test]
fn with_spring_boot_3_on_mysql_and_sentinel() -> Result<()> {
    passes(Topology::Sentinel, &[], "RemediesTest,SentinelFailover")
}

#[test]
fn with_spring_boot_4_on_mysql_and_a_cluster() -> Result<()> {
    passes(Topology::Cluster, &[(">3.5.16<", ">4.0.11<"), (">3.0.5<", ">4.0.1<")], "*Test")
}

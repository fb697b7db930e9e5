//! Java programs from Maven Central.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Prefix, Unavailable, cached, conda};
use crate::process::output;

const KAFKA_VERSION: &str = "4.2.0";

/// A folder of downloaded jars, with the Java that runs them.
pub struct Jars {
    java: Prefix,
    pub folder: PathBuf,
}

impl Jars {
    /// `java`, with the jars on its class path.
    pub fn java(&self) -> Command {
        self.java_with(&self.folder)
    }

    /// `java`, with the jars and this folder of classes on its class path.
    pub fn java_with(&self, classes: &Path) -> Command {
        let mut java = self.java.command("java");
        java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m", "-cp"]);
        java.arg(format!("{}/*:{}", self.folder.display(), classes.display()));
        java
    }

    pub fn javac(&self) -> Command {
        let mut javac = self.java.command("javac");
        javac.arg("-cp").arg(self.folder.join("*"));
        javac
    }
}

pub fn spring() -> Result<Jars> {
    jars(
        "spring-data-redis-3.5",
        &["org.springframework.data:spring-data-redis:3.5.6", "io.lettuce:lettuce-core:6.6.0.RELEASE"],
    )
}

/// Redisson, and JetCache with its Lettuce and Redisson clients.
pub fn redisson_and_jetcache() -> Result<Jars> {
    let artifacts = [
        "org.redisson:redisson:3.52.0",
        "com.alicp.jetcache:jetcache-redis-lettuce:2.7.7",
        "com.alicp.jetcache:jetcache-redisson:2.7.7",
    ];
    jars("redisson-3.52-jetcache-2.7", &artifacts)
}

pub fn jedis() -> Result<Jars> {
    jars("jedis-7.5", &["redis.clients:jedis:7.5.3"])
}

pub fn kafka() -> Result<Jars> {
    let broker = format!("org.apache.kafka:kafka_2.13:{KAFKA_VERSION}");
    jars(&format!("kafka-{KAFKA_VERSION}"), &[&broker, "org.slf4j:slf4j-simple:1.7.36"])
}

/// The artifacts, each as `group:name:version`, with their dependencies.
pub fn jars(name: &str, artifacts: &[&str]) -> Result<Jars> {
    let (java, _) = tools()?;
    let folder = cached(name, |folder| {
        let dependency = |artifact: &&str| {
            let fields = ["groupId", "artifactId", "version"].into_iter().zip(artifact.split(':'));
            format!(
                "<dependency>{}</dependency>",
                fields.map(|(tag, text)| format!("<{tag}>{text}</{tag}>")).collect::<String>()
            )
        };
        let work = tempfile::tempdir()?;
        let project = "<modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>jars</artifactId><version>1</version>";
        let dependencies: String = artifacts.iter().map(dependency).collect();
        std::fs::write(
            work.path().join("pom.xml"),
            format!("<project>{project}<dependencies>{dependencies}</dependencies></project>"),
        )?;
        let mut maven = maven()?;
        maven.current_dir(&work).arg("dependency:copy-dependencies");
        output(maven.arg(format!("-DoutputDirectory={}", folder.display()))).map(drop)
    })?;
    Ok(Jars { java, folder })
}

pub fn java() -> Result<Command> {
    Ok(tools()?.0.command("java"))
}

/// `mvn`, which prints only what goes wrong.
pub fn maven() -> Result<Command> {
    let (java, maven) = tools()?;
    let mut maven = maven.command("mvn");
    if java.path.join("lib/jvm/bin/java").exists() {
        maven.env("JAVA_HOME", java.path.join("lib/jvm"));
    }
    maven.args(["--batch-mode", "--quiet"]);
    Ok(maven)
}

/// Java and Maven: the system's, if they are recent enough.
fn tools() -> Result<(Prefix, Prefix)> {
    let major = |java: &Prefix| {
        output(java.command("java").arg("--version")).ok()?.split([' ', '.']).nth(1)?.parse::<u32>().ok()
    };
    if let Some(tools) =
        Prefix::of_system("java").filter(|java| major(java) >= Some(17)).zip(Prefix::of_system("mvn"))
    {
        return Ok(tools);
    }
    let prefix = conda::install("java-17", &["openjdk=17".into(), "maven".into()])?;
    Ok(prefix
        .map(|prefix| (prefix.clone(), prefix))
        .ok_or(Unavailable("Kafka and Spring need Java 17 and Maven, or a conda client"))?)
}

//! The Spring Boot starter beside stock `RedisCacheManager`. The program in `spring/bench` measures, and asks
//! for what it needs of the daemon in lines that start with `@`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use xtask::spring::{self, Application};

use crate::bench::Bench;

const CONFIG: &str = "readers.databases = [\"bench\"]\n";
const TABLES: &str = "
    CREATE TABLE brand (id BIGINT PRIMARY KEY, name VARCHAR(40)) SELECT id, CONCAT('Brand ', id) name FROM t WHERE id < 100;
    CREATE TABLE product (id BIGINT PRIMARY KEY, category_id BIGINT, brand_id BIGINT, name VARCHAR(40), version BIGINT,
                          KEY (category_id), KEY (brand_id))
        SELECT id, id DIV 10 category_id, id % 100 brand_id, CONCAT('Product ', id) name, 0 version FROM t";

pub(in crate::bench) fn run(bench: &Bench) -> Result<()> {
    let application = Application::copy_of("spring/bench")?;
    application.package()?;
    bench.fresh_table(10_000, &[])?.run(TABLES)?;
    let mut daemon = bench.daemon(CONFIG)?;
    daemon.start()?;

    let mut java = application.java(&["-XX:+UseSerialGC", "-Xms1g"])?;
    java.envs(spring::server_variables(bench.redis.port)).env("SPRING_DATASOURCE_USERNAME", "root");
    java.env("SPRING_DATASOURCE_URL", format!("{}/bench", spring::admit(&bench.mysql)?));
    let mut java = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut replies, lines) = java.stdin.take().zip(java.stdout.take()).context("java has no pipes")?;
    for line in BufReader::new(lines).lines() {
        let line = line?;
        match line.strip_prefix('@') {
            None => {
                println!("{line}");
                continue;
            }
            Some("kill") => daemon.kill(),
            Some("start") => daemon.start()?,
            Some("sync") => drop(daemon.run("sync")?),
            Some("reset") => {
                daemon.stop()?;
                bench.redis.ask::<()>("FLUSHALL")?;
                daemon.start()?;
                daemon.run("sync")?;
            }
            Some(other) => bail!("the benchmark asks for {other}"),
        }
        writeln!(replies)?;
    }
    ensure!(java.wait()?.success(), "the benchmark failed");
    Ok(())
}

//! The sample application of the Spring Boot starter, first without the starter's help and then with it.

use anyhow::{Result, ensure};
use xtask::daemon::{self, Daemon};
use xtask::process::{Process, free_port};
use xtask::servers::{Flavor, Mysql, Redis, Sql};
use xtask::spring::{self, Application};
use xtask::{http, wait_for};

/// The running sample, and another program's connection to its database.
struct Shop {
    _process: Process,
    port: u16,
    sql: Sql,
}

impl Shop {
    fn start(sample: &Application, mysql: &Mysql, redis: &Redis, has_starter: bool) -> Result<Self> {
        let port = free_port()?;
        let mut java = sample.java(&spring::LIGHT_JVM)?;
        java.envs(spring::server_variables(redis.port)).args([
            format!("--spring.datasource.url={}/shop", spring::admit(mysql)?),
            format!("--unstale.enabled={has_starter}"),
            format!("--server.port={port}"),
            "--server.address=127.0.0.1".into(),
        ]);
        let mut process = Process::spawn(&mut java, &sample.folder().join("log"))?;
        process.wait_until("the sample answers", || http::get(port, "/actuator/health").is_ok())?;
        Ok(Self { _process: process, port, sql: mysql.root()? })
    }

    fn write(&mut self, change: &str) -> Result<()> {
        println!("   another program runs {change}");
        self.sql.run(&format!("USE shop; {change}"))
    }

    /// Makes a request, and says whether the product's brand and price are as MySQL has them.
    fn request(&mut self, method: &str, path: &str, expect_fresh: bool) -> Result<()> {
        let (_, body) = http::request(self.port, method, path)?;
        let (brand, price): (String, f64) = self.sql.value(
            "SELECT b.name, price FROM shop.product p JOIN shop.brand b ON b.id = brand_id WHERE p.id = 1",
        )?;
        let product: serde_json::Value = serde_json::from_str(&body)?;
        let is_fresh = product["brand"] == brand && product["price"] == price;
        println!("   {method} {path} gives {body}: {}", if is_fresh { "fresh" } else { "STALE" });
        ensure!(is_fresh == expect_fresh, "the demo did not go as it should");
        Ok(())
    }

    fn hits(&self) -> Result<f64> {
        let (code, body) = http::get(self.port, "/actuator/metrics/unstale.cache.events?tag=event:hit")?;
        ensure!(code == 200, "the sample has no metric of hits");
        let metric: serde_json::Value = serde_json::from_str(&body)?;
        Ok(metric["measurements"][0]["value"].as_f64().unwrap_or_default())
    }

    fn read_until_cached(&self) -> Result<()> {
        let before = self.hits()?;
        wait_for("a hit", || Ok(http::get(self.port, "/products/1")?.0 == 200 && self.hits()? > before))?;
        println!("   further reads come from Redis");
        Ok(())
    }
}

pub fn run() -> Result<()> {
    let binary = daemon::build(false)?;
    println!("Installing the starter, and building spring/sample.");
    let sample = Application::copy_of("spring/sample")?;
    sample.package()?;
    let (mysql, redis) = (Mysql::start(Flavor::mysql(), &[])?, Redis::start(&[])?);
    mysql.root()?.run("CREATE DATABASE shop")?;
    println!("The sample caches products with @Cacheable for an hour, and never evicts.");

    println!("\n1. With unstale.enabled=false");
    let mut shop = Shop::start(&sample, &mysql, &redis, false)?;
    shop.request("GET", "/products/1", true)?;
    shop.write("UPDATE product SET price = 19 WHERE id = 1")?;
    shop.request("GET", "/products/1", false)?;
    shop.request("PUT", "/products/1/price/18", false)?;
    drop(shop);

    println!("\n2. With the starter, and a daemon that has [readers] and no rule");
    let config = include_str!("../../../spring/sample/config.toml");
    let mut daemon = Daemon::new(&binary, config, mysql.url(), redis.url())?;
    daemon.start()?;
    let mut shop = Shop::start(&sample, &mysql, &redis, true)?;
    shop.request("GET", "/products/1", true)?;
    for change in ["UPDATE product SET price = 17 WHERE id = 1", "UPDATE brand SET name = 'Zenith'"] {
        shop.read_until_cached()?;
        shop.write(change)?;
        daemon.run("sync")?;
        shop.request("GET", "/products/1", true)?;
    }
    shop.read_until_cached()?;
    shop.request("PUT", "/products/1/price/16", true)?;

    println!("\n3. The daemon is killed");
    shop.read_until_cached()?;
    daemon.kill();
    shop.write("UPDATE product SET price = 15 WHERE id = 1")?;
    wait_for("the sample to notice", || Ok(http::get(shop.port, "/actuator/health")?.1.contains("lagging")))?;
    println!("   within unstale.max-lag, the starter stops trusting the cache");
    shop.request("GET", "/products/1", true)?;

    println!("\nDone. The servers are stopped and their data removed.");
    Ok(())
}

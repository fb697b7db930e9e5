pub mod spring;

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::{Connection, TypedCommands};
use xtask::daemon::{self, Daemon};
use xtask::servers::{Flavor, Mysql, Redis, Sql};
use xtask::{project_root, wait_for};

const KEY: &str = "product:1";

/// An application that reads through its cache, and never deletes from it.
struct Shop {
    sql: Sql,
    cache: Connection,
}

impl Shop {
    fn load_price(&mut self) -> Result<String> {
        self.sql.value("SELECT price FROM shop.products WHERE id = 1")
    }

    fn set_price(&mut self, price: &str) -> Result<()> {
        println!("   a writer sets the price to {price}");
        self.sql.run(&format!("UPDATE shop.products SET price = {price} WHERE id = 1"))
    }

    /// Reads as an application would, and says whether the answer is right.
    fn read(&mut self, expect_fresh: bool) -> Result<()> {
        let (price, source) = match self.cache.get(KEY)? {
            Some(price) => (price, "Redis"),
            None => (self.load_price()?, "MySQL"),
        };
        self.cache.set(KEY, &price)?;
        let truth = self.load_price()?;
        let verdict = if price == truth { "fresh".to_owned() } else { format!("STALE, MySQL has {truth}") };
        println!("   a reader gets {price} from {source}: {verdict}");
        ensure!((price == truth) == expect_fresh, "the demo did not go as it should");
        Ok(())
    }

    fn wait_for_delete(&mut self, which: &str, since: Instant) -> Result<()> {
        wait_for("the delete", || Ok(!self.cache.exists(KEY)?))?;
        println!("   unstale's {which} removes {KEY}, {:.0?} after the commit", since.elapsed());
        Ok(())
    }
}

pub fn run() -> Result<()> {
    let binary = daemon::build(false)?;
    let flavor = Flavor::available();
    if flavor != Flavor::mysql() {
        println!("MySQL is left out, since it needs micromamba, mamba or conda: {flavor} stands in.");
    }
    let (mysql, redis) = (Mysql::start(flavor, &[])?, Redis::start(&[])?);
    let mut shop = Shop { sql: mysql.root()?, cache: redis.connect()? };
    shop.sql.run(include_str!("../../../migrations/002_demo_schema.sql"))?;
    println!("{flavor} and Redis are running. The shop caches a product's price as {KEY}.");

    println!("\n1. Without unstale");
    shop.read(true)?;
    shop.set_price("19.00")?;
    shop.read(false)?;

    println!("\n2. With unstale, on config.toml and the embedded queue");
    let config = std::fs::read_to_string(project_root().join("config.toml"))?;
    let mut daemon = Daemon::new(&binary, &config, mysql.url(), redis.url())?;
    daemon.start()?;
    daemon.run("sync")?;
    println!("   on its first start it trusts nothing, and sweeps the rules' keys");
    shop.read(true)?;
    wait_for("the sweep's second pass", || Ok(!shop.cache.exists(KEY)?))?;
    shop.read(true)?;
    shop.set_price("17.50")?;
    shop.wait_for_delete("delete", Instant::now())?;
    shop.read(true)?;
    wait_for("the second delete", || Ok(!shop.cache.exists(KEY)?))?;

    println!("\n3. A slow reader races a writer");
    let old = shop.load_price()?;
    println!("   a slow reader misses, loads {old} from MySQL, and stalls");
    shop.set_price("15.00")?;
    let committed = Instant::now();
    daemon.run("sync")?;
    println!("   unstale's first delete finds nothing to remove");
    shop.cache.set(KEY, &old)?;
    println!("   the slow reader wakes, and caches {old}");
    shop.read(false)?;
    shop.wait_for_delete("second delete", committed)?;
    shop.read(true)?;

    ensure!(daemon.stop()?.success(), "the daemon did not stop cleanly:\n{}", daemon.log());
    println!("\nDone. The servers are stopped and their data removed.");
    Ok(())
}

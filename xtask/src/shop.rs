//! A small cached application for `unstale learn` to watch. Its clients share a pool of MySQL connections that
//! lends another for each query, and one connection to each Redis server, which is the hardest case to untangle.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Mutex;

use anyhow::{Context, Result};
use redis::{Cmd, FromRedisValue, cmd};

use crate::daemon::Daemon;
use crate::process::{Process, Signal};
use crate::servers::{Mysql, Sql};

pub const CLIENTS: u64 = 16;
const BRANDS: u64 = 20;
const CATEGORIES: u64 = 10;

/// The application's connections.
pub struct Shop {
    /// The first is lent next.
    pool: Mutex<VecDeque<Sql>>,
    redis: Vec<(u16, Mutex<redis::Connection>)>,
    products: u64,
}

impl Shop {
    /// Creates the database `shop`, and turns the general log on once the pool is open.
    pub fn open(mysql: &Mysql, redis_ports: &[u16], products: u64) -> Result<Self> {
        let mut root = mysql.root()?;
        root.run(include_str!("shop.sql"))?;
        let rows = |count, row: &dyn Fn(u64) -> String| Vec::from_iter((1..=count).map(row)).join(", ");
        let brands = rows(BRANDS, &|id| format!("({id}, 'Brand {id} Limited')"));
        root.run(&format!("INSERT INTO brands VALUES {brands}"))?;
        let product = |id| {
            format!("({id}, 'Kettle number {id}', {}, {}, 'live', 50)", id * 7 % BRANDS + 1, id % CATEGORIES)
        };
        root.run(&format!("INSERT INTO products VALUES {}", rows(products, &product)))?;
        let users =
            rows(products, &|id| format!("(UNHEX('{id:032x}'), 'Person {id} Smith', 'p{id}@example.org')"));
        root.run(&format!("INSERT INTO users VALUES {users}"))?;
        for shard in 0..2 {
            let orders = rows(products / 2, &|n| format!("({}, 'Shipped by courier')", 2 * n - shard));
            root.run(&format!("INSERT INTO orders_{shard} VALUES {orders}"))?;
        }
        let connect = |_| {
            let mut sql = mysql.root()?;
            // The general log's table has each time in the zone of its session.
            sql.run("USE shop; SET time_zone = '+05:45'").map(|()| sql)
        };
        let pool = Mutex::new((0..CLIENTS).map(connect).collect::<Result<_>>()?);
        let connect =
            |&port: &u16| Ok((port, redis::Client::open(("127.0.0.1", port))?.get_connection()?.into()));
        root.run("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")?;
        Ok(Self { pool, redis: redis_ports.iter().map(connect).collect::<Result<_>>()?, products })
    }

    /// Has each of the clients make this many requests.
    pub fn run(&self, clients: u64, requests: u64) -> Result<()> {
        std::thread::scope(|scope| {
            let client = |seed| {
                let mut rng = fastrand::Rng::with_seed(seed);
                scope.spawn(move || (0..requests).try_for_each(|_| self.request(&mut rng)))
            };
            Vec::from_iter((0..clients).map(client))
                .into_iter()
                .try_for_each(|client| client.join().expect("no client panics"))
        })
    }

    fn request(&self, rng: &mut fastrand::Rng) -> Result<()> {
        let id = rng.u64(1..=self.products);
        match rng.u8(..9) {
            0 | 1 => self.product(id).map(drop),
            2 => self.cards(&[id, rng.u64(1..=self.products), rng.u64(1..=self.products)]),
            3 => self.category_page(id % CATEGORIES, rng.u64(..3)),
            4 => self
                .cached(format!("order:{id}"), || {
                    self.select(&format!("SELECT state FROM orders_{} WHERE id = {id}", id % 2))
                })
                .map(drop),
            5 => self.user(id),
            6 => self.log_in(id, rng.u128(..)),
            7 => self.buy(id),
            _ => self.select(&format!("SELECT COUNT(*) FROM visits WHERE product_id = {id}")).map(drop),
        }
    }

    /// The brand comes from a key of its own, whose id is only in the product's row.
    pub fn product(&self, id: u64) -> Result<String> {
        self.cached(format!("product:{id}"), || {
            let row = self.select(&format!("SELECT name, brand_id FROM products WHERE id = {id}"))?;
            let brand = row.rsplit(';').next().unwrap_or_default();
            let name = self.cached(format!("brand:{brand}"), || {
                self.select(&format!("SELECT name FROM brands WHERE id = {brand}"))
            })?;
            Ok(format!("{row};{name}"))
        })
    }

    /// Fields of one hash, loaded with one query.
    fn cards(&self, ids: &[u64]) -> Result<()> {
        let found: Vec<Option<String>> = self.ask(cmd("HMGET").arg("cards").arg(ids))?;
        let missing = Vec::from_iter(
            ids.iter().zip(found).filter(|(_, card)| card.is_none()).map(|(id, _)| id.to_string()),
        );
        if !missing.is_empty() {
            let cards =
                self.select(&format!("SELECT id, name FROM products WHERE id IN ({})", missing.join(",")))?;
            let pairs = Vec::from_iter(cards.lines().filter_map(|line| line.split_once(';')));
            self.ask::<()>(cmd("HSET").arg("cards").arg(pairs))?;
        }
        Ok(())
    }

    fn category_page(&self, category: u64, page: u64) -> Result<()> {
        let sql = format!(
            "SELECT name FROM products WHERE category_id = {category} AND status = 'live' ORDER BY id LIMIT 4 OFFSET {}",
            page * 4
        );
        self.cached(format!("category:{category}:page:{}", page + 1), || self.select(&sql)).map(drop)
    }

    /// The key has the id's bytes. The key for the address is written with no miss.
    fn user(&self, id: u64) -> Result<()> {
        let load = || {
            let row = self.select(&format!("SELECT name, email FROM users WHERE id = x'{id:032x}'"))?;
            self.ask::<()>(cmd("SET").arg(format!("user-by-email:p{id}@example.org")).arg(&row)).map(|()| row)
        };
        self.cached([&b"user:"[..], &u128::from(id).to_be_bytes()].concat(), load).map(drop)
    }

    fn log_in(&self, id: u64, token: u128) -> Result<()> {
        let row = self.select(&format!("SELECT name FROM users WHERE email = 'p{id}@example.org'"))?;
        self.ask::<()>(cmd("SET").arg(format!("s:{token:032x}")).arg(row))?;
        // It looks like a fill, but the value is not the row's.
        self.cached(format!("invite:{id}"), || {
            self.select(&format!("SELECT name FROM products WHERE id = {id}"))
                .map(|_| format!("{:032x}", token >> 1))
        })
        .map(drop)
    }

    fn buy(&self, id: u64) -> Result<()> {
        self.cached(format!("stock:{id}"), || {
            self.select(&format!("SELECT stock FROM products WHERE id = {id}"))
        })?;
        self.ask::<()>(cmd("DECR").arg(format!("stock:{id}")))?;
        self.ask::<()>(cmd("RPUSH").arg("shipments").arg(id))?;
        self.select(&format!("INSERT INTO visits (product_id) VALUES ({id})")).map(drop)
    }

    fn cached(&self, key: impl Into<Vec<u8>>, load: impl FnOnce() -> Result<String>) -> Result<String> {
        let key = key.into();
        if let Some(value) = self.ask(cmd("GET").arg(&key))? {
            return Ok(value);
        }
        let value = load()?;
        self.ask::<()>(cmd("SET").arg(&key).arg(&value).arg("NX")).map(|()| value)
    }

    /// Runs a statement, and returns a line for each row.
    pub fn select(&self, statement: &str) -> Result<String> {
        let mut sql = self.pool.lock().expect("no client panics").pop_front().context("the pool is empty")?;
        let rows = sql.rows::<mysql_async::Row>(statement);
        self.pool.lock().expect("no client panics").push_back(sql);
        let line = |row: mysql_async::Row| {
            Vec::from_iter((0..row.len()).filter_map(|index| row.get::<String, _>(index))).join(";")
        };
        Ok(Vec::from_iter(rows?.into_iter().map(line)).join("\n"))
    }

    /// Runs a command on the server that has its key.
    pub fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let send = |(_, connection): &(u16, Mutex<redis::Connection>)| {
            command.query(&mut *connection.lock().expect("no client panics"))
        };
        let reply = send(&self.redis[0]);
        let moved_to =
            reply.as_ref().err().and_then(|error| error.redirect_node()).and_then(|(address, _)| {
                self.redis.iter().find(|(port, _)| address.ends_with(&format!(":{port}")))
            });
        Ok(moved_to.map_or(reply, send)?)
    }
}

/// `unstale learn`, while it listens.
pub struct Learning {
    pub process: Process,
    folder: PathBuf,
}

impl Learning {
    pub fn start(daemon: &Daemon, options: &str) -> Result<Self> {
        let mut command = daemon.command(&format!("learn {options}"));
        let folder = command.get_current_dir().context("the command has no folder")?.to_owned();
        let log = folder.join("learn.log");
        let _ = std::fs::remove_file(&log);
        let mut process = Process::spawn(&mut command, &log)?;
        process.wait_until("it listens", || {
            std::fs::read_to_string(&log).is_ok_and(|log| log.contains("listening"))
        })?;
        Ok(Self { process, folder })
    }

    /// Presses Ctrl-C, and returns how it exited and all that it printed.
    pub fn finish(&mut self) -> Result<(ExitStatus, String)> {
        self.process.signal(Signal::INT)?;
        Ok((self.process.wait_for_exit()?, self.file("learn.log")?))
    }

    /// A file in the folder of the config.
    pub fn file(&self, name: &str) -> Result<String> {
        std::fs::read_to_string(self.folder.join(name)).with_context(|| format!("there is no {name}"))
    }
}

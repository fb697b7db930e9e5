//! The site of `tests/applications/wordpress`, on PHP's own web server.

use std::collections::BTreeMap;
use std::io::{Write, read_to_string};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Context, ensure};
use tempfile::TempDir;
use xtask::process::{Process, free_port, output};
use xtask::{PATIENCE, install, project_root};

use crate::support::*;

/// The most clients that the site serves at once.
pub const CLIENTS: usize = 16;

/// The cache that a request uses.
#[derive(Clone, Copy)]
pub enum Cache {
    Redis,
    /// One of its own, which leaves Redis alone.
    Empty,
}

/// A WordPress site with some content, and a web server for each of its clients.
pub struct Site {
    /// PHP could fork workers itself, but those would outlive a server that is killed.
    servers: Vec<Server>,
    _folder: TempDir,
}

impl Site {
    /// Installs it into the database `wordpress`, which the world's connection then uses.
    pub fn start(world: &mut World) -> Result<Self> {
        world.sql.run(
            "CREATE DATABASE wordpress; CREATE USER wordpress; GRANT ALL ON wordpress.* TO wordpress; USE wordpress",
        )?;
        let (installed, folder) = (install::wordpress()?, tempfile::tempdir()?);
        let php = || {
            let mut php = installed.command();
            php.current_dir(project_root().join("tests/applications/wordpress"))
                .args(["-c", "php.ini"])
                // WordPress is compiled once for all the processes.
                .arg(format!("-dopcache.file_cache={}", folder.path().display()))
                .env("WORDPRESS_ROOT", installed.share("wordpress"))
                .env("MYSQL_PORT", world.mysql.port.to_string())
                .env("REDIS_PORT", world.redis.port.to_string());
            php
        };
        output(php().arg("seed.php"))?;

        let servers =
            (0..CLIENTS).map(|number| Server::start(php(), folder.path().join(format!("{number}.log"))));
        Ok(Self { servers: servers.collect::<Result<_>>()?, _folder: folder })
    }

    /// Makes the requests of a list in `requests.php`, shared among concurrent clients.
    pub fn request_all(&self, list: &str, clients: usize) -> Result<()> {
        let paths = self.servers[0].get(&format!("/requests/{list}"), Cache::Empty)?;
        let client = |number: usize| {
            let mut share = paths.lines().skip(number).step_by(clients);
            share.try_for_each(|path| self.servers[number].get(path, Cache::Redis).map(drop))
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..clients).map(|number| scope.spawn(move || client(number))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }

    /// The answers that the oracle compares, by name.
    ///
    /// The requests go one at a time. Concurrent ones overwrite each other's keys, and leave the cache partly cold.
    pub fn answers(&self, cache: Cache) -> Result<BTreeMap<String, String>> {
        // Each cache has a server to itself, so that both can be asked at once.
        let server = &self.servers[cache as usize];
        let mut answers = BTreeMap::new();
        for path in server.get("/requests/answers", Cache::Empty)?.lines() {
            answers.insert(path.to_owned(), server.get(path, cache)?);
        }
        for line in answers.remove("/reads").context("the reads are not listed")?.lines() {
            let (name, answer) = line.split_once('\t').with_context(|| format!("not an answer: {line}"))?;
            answers.insert(name.to_owned(), answer.to_owned());
        }
        Ok(answers)
    }
}

/// A PHP process that serves one request at a time. It is killed when it is dropped.
struct Server {
    _process: Process,
    port: u16,
    log: PathBuf,
}

impl Server {
    fn start(mut php: Command, log: PathBuf) -> Result<Self> {
        let port = free_port()?;
        let mut process = Process::spawn(php.args(["-S", &format!("127.0.0.1:{port}"), "router.php"]), &log)?;
        process.wait_until("PHP answers", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { _process: process, port, log })
    }

    fn get(&self, path: &str, cache: Cache) -> Result<String> {
        let header = match cache {
            Cache::Redis => "",
            Cache::Empty => "X-Cache: empty\r\n",
        };
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes())?;
        let response = read_to_string(stream)?;
        let (head, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
        let log = || std::fs::read_to_string(&self.log).unwrap_or_default();
        ensure!(head.split(' ').nth(1) == Some("200"), "{path} gave {response}\n{}", log());
        Ok(body.to_owned())
    }
}

//! Installs servers into a cache folder, once. Nothing else on the machine is changed.

pub mod conda;
pub mod debian;
mod maven;
mod php;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::maven::{Jars, jars, java, jedis, kafka, maven, redisson_and_jetcache, spring};
pub use self::php::{Php, php_codesniffer, wordpress};

/// The error that a program can't be installed on this machine, with what is missing.
#[derive(Debug)]
pub struct Unavailable(pub &'static str);

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Unavailable {}

/// Where a program is installed: a folder with `bin`, `lib` and the like.
#[derive(Clone, Debug)]
pub struct Prefix {
    pub path: PathBuf,
    /// Where its programs find libraries that the system lacks.
    libraries: Vec<PathBuf>,
}

impl Prefix {
    fn new(path: PathBuf) -> Self {
        Self { path, libraries: Vec::new() }
    }

    /// The prefix of a program that the system has.
    fn of_system(program: &str) -> Option<Self> {
        let path =
            which::which(program).or_else(|_| which::which_in(program, Some("/usr/sbin"), "/")).ok()?;
        Some(Self::new(path.parent()?.canonicalize().ok()?.parent()?.to_owned()))
    }

    pub fn command(&self, program: &str) -> Command {
        let sbin = self.path.join("sbin").join(program);
        let mut command =
            Command::new(if sbin.exists() { sbin } else { self.path.join("bin").join(program) });
        command.envs(self.library_path());
        command
    }

    /// The `LD_LIBRARY_PATH` that its programs need, if they need one.
    pub fn library_path(&self) -> Option<(&'static str, std::ffi::OsString)> {
        std::env::join_paths(&self.libraries)
            .ok()
            .filter(|path| !path.is_empty())
            .map(|path| ("LD_LIBRARY_PATH", path))
    }

    pub fn library_folder(&self) -> PathBuf {
        self.libraries.first().cloned().unwrap_or_else(|| self.path.join("lib"))
    }
}

pub fn mysql(version: &str) -> Result<Prefix> {
    let packages = [format!("mysql-server={version}"), format!("mysql-client={version}")];
    conda::install(&format!("mysql-{version}"), &packages)?
        .ok_or(Unavailable("MySQL needs micromamba, mamba or conda").into())
}

pub fn mariadb() -> Result<Prefix> {
    match Prefix::of_system("mariadbd").filter(|_| Prefix::of_system("mariadb-install-db").is_some()) {
        Some(prefix) => Ok(prefix),
        None => {
            debian::unpack("mariadb", &["mariadb-server-core"], &["mariadb-server", "mariadb-client-core"])?
                .ok_or(Unavailable("MariaDB needs apt-get, or mariadbd on the PATH").into())
        }
    }
}

/// The library that makes MariaDB a Galera node.
pub fn galera() -> Result<PathBuf> {
    let prefix = debian::unpack("galera", &["galera-4"], &[])?.ok_or(Unavailable("Galera needs apt-get"))?;
    Ok(prefix.path.join("lib/libgalera_smm.so"))
}

pub fn redis() -> Result<Prefix> {
    match conda::install("redis-8", &["redis-server=8".into()])?.or_else(|| Prefix::of_system("redis-server"))
    {
        Some(prefix) => Ok(prefix),
        None => debian::unpack("redis", &["redis-server", "redis-tools"], &[])?
            .ok_or(Unavailable("Redis needs conda, apt-get, or redis-server on the PATH").into()),
    }
}

/// Another build of Redis, by its conda package.
pub fn redis_package(package: &str) -> Result<Prefix> {
    conda::install(&package.replace('=', "-"), &[package.into()])?
        .ok_or(Unavailable("other builds of Redis need micromamba, mamba or conda").into())
}

pub fn twemproxy() -> Result<Prefix> {
    debian::unpack("twemproxy", &["nutcracker"], &[])?.ok_or(Unavailable("Twemproxy needs apt-get").into())
}

/// Helm, and `yq` to read what it renders.
pub fn helm() -> Result<Prefix> {
    conda::install("helm-4", &["kubernetes-helm=4".into(), "go-yq=4".into()])?
        .ok_or(Unavailable("Helm needs micromamba, mamba or conda").into())
}

/// The Docker engine, and the tool that makes base images for it.
pub fn docker() -> Result<Prefix> {
    let packages = ["docker.io", "containerd", "runc", "tini", "iptables", "iproute2", "mmdebstrap"];
    debian::unpack("docker", &packages, &[])?.ok_or(Unavailable("the engine needs apt-get").into())
}

pub fn compose() -> Result<Prefix> {
    conda::install("compose-2", &["docker-compose=2".into()])?
        .ok_or(Unavailable("Compose needs micromamba, mamba or conda").into())
}

pub fn redis_py() -> Result<Prefix> {
    conda::install("redis-py", &["python=3.12".into(), "redis-py".into()])?
        .ok_or(Unavailable("redis-py needs micromamba, mamba or conda").into())
}

pub fn django() -> Result<Prefix> {
    conda::install("django-5", &["django=5.2".into(), "redis-py".into()])?
        .ok_or(Unavailable("Django needs micromamba, mamba or conda").into())
}

pub fn linters() -> Result<Prefix> {
    conda::install("linters", &["ruff".into(), "shellcheck".into()])?
        .ok_or(Unavailable("the linters need micromamba, mamba or conda").into())
}

/// Lua 5.1, which is what Redis runs, with the modules of Luacheck.
pub fn luacheck() -> Result<Prefix> {
    debian::unpack("luacheck", &["lua-check", "lua5.1", "lua-argparse", "lua-filesystem"], &[])?
        .ok_or(Unavailable("Luacheck needs apt-get").into())
}

/// Biome, and TypeScript with the Node.js that runs it.
pub fn web_linters() -> Result<Prefix> {
    conda::install("web-linters", &["biome=2.4".into(), "typescript=5.9".into()])?
        .ok_or(Unavailable("the linters need micromamba, mamba or conda").into())
}

/// The server and `promtool`.
pub fn prometheus() -> Result<Prefix> {
    debian::unpack("prometheus", &["prometheus"], &[])?.ok_or(Unavailable("Prometheus needs apt-get").into())
}

/// The browser and `chromedriver`.
pub fn chromium() -> Result<Prefix> {
    let mut prefix =
        debian::unpack("chromium-driver", &["chromium", "chromium-common", "chromium-driver"], &[])?
            .ok_or(Unavailable("Chromium needs apt-get"))?;
    // One of its libraries looks for another by an absolute path.
    prefix.libraries.push(prefix.library_folder().join("pulseaudio"));
    Ok(prefix)
}

/// The system's own, since a unit is checked against the system's other units.
pub fn systemd() -> Result<Prefix> {
    Prefix::of_system("systemd-analyze").ok_or(Unavailable("systemd-analyze is not on the PATH").into())
}

/// The folder of that name in the cache. `fill` creates it, unless an earlier call has done so completely.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache.context("set HOME or XDG_CACHE_HOME")?.join("unstale");
    std::fs::create_dir_all(&cache)?;
    let (folder, done) = (cache.join(name), cache.join(format!("{name}.done")));
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !(done.exists() && folder.exists()) {
        eprintln!("installing {name} into {}", cache.display());
        let _ = std::fs::remove_file(&done);
        let _ = std::fs::remove_dir_all(&folder);
        fill(&folder).with_context(|| format!("{name} can't be installed"))?;
        File::create(done)?;
    }
    Ok(folder)
}

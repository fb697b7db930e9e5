use anyhow::{Result, ensure};
use xtask::install::{self, Unavailable};
use xtask::servers::{Flavor, Redis};

#[derive(clap::Args)]
pub struct Options {
    /// Only the tests whose names contain this
    filter: Option<String>,
    /// Then run them on MySQL 8.0 with Redis 6.2, and on MySQL 9.6 with Valkey
    #[arg(long)]
    wide: bool,
}

pub fn run(options: Options) -> Result<()> {
    install::redis()?;
    Flavor::available().install()?;
    // A test that needs one kind of server has that in its name.
    let servers = [
        ("on_mysql", Flavor::mysql().install().map(drop)),
        ("on_mariadb", Flavor::Mariadb.install().map(drop)),
        ("with_galera", install::galera().map(drop)),
        ("with_redis_6_2", install::redis_package("redis-server=6.2").map(drop)),
        ("with_spring", install::spring().map(drop)),
        ("with_redisson_and_jetcache", install::redisson_and_jetcache().map(drop)),
        ("with_jedis_and_redis_py", install::jedis().and(install::redis_py()).map(drop)),
        ("with_django", install::django().map(drop)),
        ("with_wordpress", install::wordpress().map(drop)),
        ("with_prometheus", install::prometheus().map(drop)),
        ("with_chromium", install::chromium().map(drop)),
        ("with_twemproxy", install::twemproxy().map(drop)),
        ("with_helm", install::helm().map(drop)),
        ("with_systemd", install::systemd().map(drop)),
        ("on_kafka", install::kafka().map(drop)),
    ];
    let mut left_out = Vec::new();
    for (name, installed) in servers {
        match installed {
            Err(error) if error.is::<Unavailable>() && std::env::var_os("CI").is_none() => {
                left_out.push((name, error))
            }
            other => other?,
        }
    }

    let mut failed = Vec::new();
    let runs = [("8.4", None), ("8.0", Some("redis-server=6.2")), ("9.6", Some("valkey-server"))];
    for (version, redis) in runs.into_iter().take(if options.wide { 3 } else { 1 }) {
        let mut cargo = xtask::cargo();
        cargo.args(["test", "--locked", "--workspace", "--no-fail-fast", "--"]).args(&options.filter);
        cargo
            .env(Flavor::VERSION_VARIABLE, version)
            .args(left_out.iter().flat_map(|(name, _)| ["--skip", name]));
        if let Some(package) = redis {
            cargo.args(["--skip", "on_mariadb"]).env(Redis::PACKAGE_VARIABLE, package);
        }
        failed.extend((!cargo.status()?.success()).then_some(version));
    }
    for (name, why) in left_out {
        println!("LEFT OUT: the tests named *{name}*, because {why}");
    }
    ensure!(failed.is_empty(), "tests failed in the run for MySQL {}", failed.join(", "));
    Ok(())
}

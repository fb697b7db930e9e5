//! Real servers and a real daemon on loopback, for the demo, the tests and the benchmarks.

pub mod bloom;
pub mod cache;
pub mod consistency;
pub mod daemon;
pub mod http;
pub mod install;
pub mod mark;
pub mod process;
pub mod servers;
pub mod shop;
pub mod spring;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long any wait may take before it fails. It is far more than even a busy machine should need.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the project")
}

/// `cargo`, in the project's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(project_root());
    // `cargo run` sets these variables for xtask. Build scripts would see them as a change, and run again.
    let is_about_xtask =
        |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(is_about_xtask) {
        cargo.env_remove(name);
    }
    cargo
}

/// Polls until the condition holds. An error ends the wait at once.
pub fn wait_for(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        if started.elapsed() > PATIENCE {
            bail!("gave up waiting for {what}");
        }
        std::thread::sleep(
            (started.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(20)),
        );
    }
    Ok(())
}

//! The archive for a machine that has no checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::process::output;
use xtask::{daemon, project_root};

/// They keep their paths, so that the links between the pages hold.
const FILES: [&str; 11] = [
    "README.md",
    "CHANGELOG.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "config.toml",
    "deploy/alerts.yml",
    "deploy/dashboard.json",
    "deploy/helm",
    "deploy/unstale.service",
    "docs",
    "migrations",
];
/// Each shell, and the name under which it looks for them.
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "unstale.bash"), ("zsh", "_unstale"), ("fish", "unstale.fish")];

#[derive(clap::Args)]
pub struct Options {
    /// Pack this binary instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(|| daemon::build(true), Ok)?;
    let name =
        format!("unstale-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let stage = tempfile::tempdir()?;
    let root = stage.path().join(&name);
    copy(&binary, &root.join("unstale"))?;
    FILES.iter().try_for_each(|file| copy(&project_root().join(file), &root.join(file)))?;
    fs::create_dir(root.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        // From the copy, outside the checkout, which also shows that it runs there.
        let script =
            output(Command::new(root.join("unstale")).current_dir(&root).args(["completions", shell]))?;
        fs::write(root.join("completions").join(file), script)?;
    }

    let folder = project_root().join("target/package");
    fs::create_dir_all(&folder)?;
    let archive = folder.join(format!("{name}.tar.gz"));
    let options = ["--owner=0", "--group=0", "--numeric-owner", "-czf"];
    output(Command::new("tar").current_dir(&stage).args(options).arg(&archive).arg(&name))?;
    println!("{}", archive.display());
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("{} can't be packed", from.display()))
}

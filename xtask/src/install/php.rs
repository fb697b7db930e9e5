//! PHP, with programs that are written in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Prefix, Unavailable, debian};

/// An unpacked PHP. It loads only the extensions that its caller names.
pub struct Php {
    prefix: Prefix,
    /// The program's name, which has its version.
    program: String,
    extensions: PathBuf,
}

impl Php {
    fn unpack(name: &str, packages: &[&str], extras: &[&str]) -> Result<Self> {
        let prefix = debian::unpack(name, packages, extras)?.ok_or(Unavailable("PHP needs apt-get"))?;
        let program = numbered(&prefix.path.join("bin"), "php")?;
        let libraries = prefix.path.join("lib/php");
        // The extensions' folder is named for a date, and stands beside one that is named for a version.
        let extensions = libraries.join(numbered(&libraries, "20")?);
        Ok(Self { prefix, program, extensions })
    }

    pub fn command(&self) -> Command {
        let mut php = self.prefix.command(&self.program);
        php.env("PHP_INI_SCAN_DIR", "").arg("-d").arg(format!("extension_dir={}", self.extensions.display()));
        php
    }

    /// A folder in `/usr/share`, where packages put their PHP code.
    pub fn share(&self, folder: &str) -> PathBuf {
        self.prefix.path.join("share").join(folder)
    }

    /// Runs one of the packages' PHP programs with these extensions.
    pub fn script(&self, name: &str, extensions: &[&str]) -> Command {
        let mut php = self.command();
        php.args(extensions.iter().map(|extension| format!("-dextension={extension}")));
        php.arg(format!("-dinclude_path={}", self.share("php").display()));
        php.arg(self.prefix.path.join("bin").join(name));
        php
    }
}

/// The name in the folder that has this start, and then a digit.
fn numbered(folder: &Path, start: &str) -> Result<String> {
    let mut names = std::fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names
        .find(|name| name.strip_prefix(start).is_some_and(|rest| rest.starts_with(char::is_numeric)))
        .with_context(|| format!("{} has no {start}*", folder.display()))
}

/// WordPress without the web server that it depends on, and PHP with its clients for MySQL and Redis.
pub fn wordpress() -> Result<Php> {
    Php::unpack("wordpress", &["php-cli", "php-mysql", "php-redis"], &["wordpress"])
}

pub fn php_codesniffer() -> Result<Php> {
    Php::unpack("php-codesniffer", &["php-cli", "php-xml", "php-codesniffer"], &[])
}

//! A private authority, and a certificate from it for 127.0.0.1.

use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::output;

/// TLS files for test servers, in a temporary folder: a private authority and a certificate from it.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Result<Self> {
        Self::for_name("IP:127.0.0.1")
    }

    /// With another subject alternative name, such as `DNS:localhost`.
    pub fn for_name(name: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let openssl = |args: &str| {
            output(
                Command::new("openssl")
                    .current_dir(&folder)
                    .args("req -x509 -days 2 -nodes -newkey rsa:2048".split(' '))
                    .args(args.split(' ')),
            )
        };
        openssl("-subj /CN=authority -keyout ca.key -out ca.pem")?;
        let extensions = format!("-addext subjectAltName={name} -addext basicConstraints=CA:FALSE");
        openssl(&format!(
            "-subj /CN=127.0.0.1 -CA ca.pem -CAkey ca.key {extensions} -keyout key.pem -out cert.pem"
        ))?;
        let both =
            [std::fs::read(folder.path().join("key.pem"))?, std::fs::read(folder.path().join("cert.pem"))?];
        std::fs::write(folder.path().join("both.pem"), both.concat())?;
        Ok(Self(folder))
    }

    /// The options that make MySQL offer TLS.
    pub fn mysql_options(&self) -> [String; 2] {
        ["cert", "key"].map(|name| format!("--ssl-{name}={}", self.file(name)))
    }

    /// The options that make Redis serve TLS, and ask its clients for a certificate from the same authority.
    pub fn redis_options(&self, tls_port: &str) -> Vec<String> {
        let files = [("cert", "cert"), ("key", "key"), ("ca-cert", "ca")];
        let files = files.map(|(option, name)| [format!("--tls-{option}-file"), self.file(name)]);
        [["--tls-port".into(), tls_port.into()]].into_iter().chain(files).flatten().collect()
    }

    /// The path of a PEM file: `ca`, `cert`, `key`, or `both` for the key with the certificate.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }
}

//! The TLS settings of `[mysql]`, for both the client library and the binlog's own connection.

use std::path::Path;

use mysql_async::{ClientIdentity, SslOpts};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;
use url::Url;

use super::Problems;
use super::document::Section;
use super::servers::TlsFiles;

/// Under `verify_identity=false`, mysql_async 0.37 forgives an error whose text has this word. rustls no longer
/// prints the word, but it does print the name that it expected, and only once the chain has been verified.
const UNCHECKED_NAME: &str = "NotValidForName.invalid";

/// The files that the source and its replicas share.
pub(super) struct MysqlTls(TlsFiles);

impl MysqlTls {
    pub fn read(section: Section, folder: &Path, problems: &mut Problems) -> Self {
        let files = TlsFiles::read(section, folder, problems);
        if let Some((chain, key)) = &files.client
            && let Err(why) = check_client_certificate(chain, key)
        {
            let fix = "give an X.509 version 3 certificate and its key, with no passphrase";
            problems.add(section.place, format!("`cert_file` and `key_file` can't be used: {why}; {fix}"));
        }
        Self(files)
    }

    /// The settings for the server at this URL, of which the client library has made `parsed`.
    pub fn options(&self, url: &Url, parsed: Option<&SslOpts>) -> Result<Option<SslOpts>, String> {
        let TlsFiles { authority, client } = &self.0;
        if parsed.is_none() && authority.is_none() && client.is_none() {
            return Ok(None);
        }
        let identity = client.clone().map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()));
        let mut options = parsed.cloned().unwrap_or_default().with_client_identity(identity);
        if let Some(authority) = authority {
            options =
                options.with_root_certs(vec![authority.clone().into()]).with_disable_built_in_roots(true);
        }
        // The client library reads this parameter only beside `require_ssl`.
        let takes_any_name =
            url.query_pairs().any(|(name, value)| name == "verify_identity" && value == "false");
        if !takes_any_name || options.accept_invalid_certs() {
            return Ok(Some(options));
        }
        if authority.is_none() {
            return Err("with verify_identity=false, anyone's public certificate would pass; \
                        give the server's own authority as `ca_file`"
                .into());
        }
        Ok(Some(
            options
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some(UNCHECKED_NAME)),
        ))
    }
}

/// Reads a certificate chain and its key from PEM.
pub fn parse_client_certificate(
    chain: &[u8],
    key: &[u8],
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), pem::Error> {
    Ok((
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?,
        PrivateKeyDer::from_pem_slice(key)?,
    ))
}

fn check_client_certificate(chain: &[u8], key: &[u8]) -> Result<(), String> {
    // The parser's own errors can quote a line of the key.
    let (chain, key) =
        parse_client_certificate(chain, key).map_err(|_| "their PEM has no readable key or chain")?;
    #[allow(deprecated, reason = "it is the provider that the client library uses")]
    let provider = ring::default_provider();
    CertifiedKey::from_der(chain, key, &provider).map(drop).map_err(|error| error.to_string())
}

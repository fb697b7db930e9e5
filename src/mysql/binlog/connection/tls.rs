//! TLS that trusts and presents what the client library does under the same options.

use std::sync::Arc;

use mysql_async::SslOpts;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::io_error;
use super::socket::Socket;
use crate::config::parse_client_certificate;
use crate::mysql::Error;

pub async fn encrypt(
    socket: Box<dyn Socket>,
    host: &str,
    options: &SslOpts,
) -> Result<Box<dyn Socket>, Error> {
    #[allow(deprecated, reason = "it picks the provider that the client library uses")]
    let builder = ClientConfig::builder();
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let authorities = authorities(options).await?;
    let builder = if options.accept_invalid_certs() || options.skip_domain_validation() {
        let authorities = (!options.accept_invalid_certs()).then_some(authorities);
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { authorities, algorithms }))
    } else {
        builder.with_root_certificates(authorities)
    };
    let config = match options.client_identity() {
        Some(identity) => {
            let (chain, key) = (identity.cert_chain(), identity.priv_key());
            let (chain, key) = (chain.read().await.map_err(failure)?, key.read().await.map_err(failure)?);
            let (chain, key) = parse_client_certificate(&chain, &key).map_err(failure)?;
            builder.with_client_auth_cert(chain, key).map_err(failure)?
        }
        None => builder.with_no_client_auth(),
    };
    let connector = TlsConnector::from(Arc::new(config));
    let name = ServerName::try_from(host.to_owned()).map_err(failure)?;
    Ok(Box::new(connector.connect(name, socket).await.map_err(io_error)?))
}

pub async fn authorities(options: &SslOpts) -> Result<RootCertStore, Error> {
    let mut authorities = RootCertStore::empty();
    if !options.disable_built_in_roots() {
        authorities.roots.extend_from_slice(webpki_roots::TLS_SERVER_ROOTS);
    }
    for file in options.root_certs() {
        for certificate in CertificateDer::pem_slice_iter(&file.read().await.map_err(failure)?) {
            authorities.add(certificate.map_err(failure)?).map_err(failure)?;
        }
    }
    Ok(authorities)
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("TLS can't be set up: {cause}"))
}

/// Takes a certificate whatever names it has. The server must still prove that it has the certificate's key.
#[derive(Debug)]
struct AnyName {
    /// One of them must have signed it. `None` for `verify_ca=false`.
    authorities: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(authorities) = &self.authorities {
            let (certificate, algorithms) = (certificate.try_into()?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                authorities,
                intermediates,
                now,
                algorithms,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! TLS that trusts what the client library trusts under the same options.

use std::sync::Arc;

use mysql_async::SslOpts;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::io_error;
use super::socket::Socket;
use crate::mysql::Error;

pub async fn encrypt(
    socket: Box<dyn Socket>,
    host: &str,
    options: &SslOpts,
) -> Result<Box<dyn Socket>, Error> {
    #[allow(deprecated, reason = "it picks the provider that the client library uses")]
    let builder = ClientConfig::builder();
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let builder = if options.accept_invalid_certs() {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    } else {
        builder.with_root_certificates(authorities(options).await?)
    };
    let connector = TlsConnector::from(Arc::new(builder.with_no_client_auth()));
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

/// For `verify_ca=false`: the server need only prove that it has its certificate's key.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

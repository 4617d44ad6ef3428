//! TLS for the commands that take `--dsn`, by libpq's rules.

use std::sync::Arc;

use pgwire::tokio::tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use pgwire::tokio::tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use pgwire::tokio::tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Code, Error, Result};
use crate::security::crypto::crypto_provider;

/// Makes the TLS connector. The server's certificate is verified only if `PGSSLROOTCERT` names the roots, and `config`
/// is then changed to require TLS.
pub(super) fn connector(config: &mut Config) -> Result<MakeRustlsConnect> {
    let provider = crypto_provider();
    let any = AnyCertificate(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::internal)?;
    let builder = match std::env::var_os("PGSSLROOTCERT") {
        Some(path) => {
            let unusable = |error| Code::InvalidParameter.error(format!("PGSSLROOTCERT cannot be read: {error}"));
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_file_iter(path).map_err(unusable)?.flatten());
            config.ssl_mode(SslMode::Require);
            builder.with_root_certificates(roots)
        }
        None => builder.dangerous().with_custom_certificate_verifier(Arc::new(any)),
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

/// A verifier that accepts any certificate. It checks only that the server has that certificate's key.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

//! The ciphers behind all use of TLS, and the check of a peer that no authority vouches for.

use std::sync::Arc;

use pgwire::tokio::tokio_rustls::rustls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider needs more than Rust to build"
)]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// What a peer must show when there are no root certificates to go by. It must also prove that it has the private key.
#[derive(Debug)]
pub(crate) enum Trust {
    /// Any certificate of a server, as with libpq's `sslmode=require`. No client is accepted.
    AnyCertificate,
    /// Only this Ed25519 key, as a raw public key (RFC 7250), and only over TLS 1.3.
    RawKey(Vec<u8>),
}

impl Trust {
    fn check_key(&self, shown: &[u8]) -> Result<(), rustls::Error> {
        match self {
            Self::RawKey(key) if key == shown => Ok(()),
            _ => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

/// The two verifier traits have these methods in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let Self::AnyCertificate = self else { return Err(rustls::PeerIncompatible::Tls12NotOffered.into()) };
            let algorithms = &crypto_provider().signature_verification_algorithms;
            crypto::verify_tls12_signature(message, shown, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let algorithms = &crypto_provider().signature_verification_algorithms;
            match self {
                Self::AnyCertificate => crypto::verify_tls13_signature(message, shown, signature, algorithms),
                Self::RawKey(key) => {
                    crypto::verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, algorithms)
                }
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            match self {
                Self::AnyCertificate => crypto_provider().signature_verification_algorithms.supported_schemes(),
                Self::RawKey(_) => vec![SignatureScheme::ED25519],
            }
        }

        fn requires_raw_public_keys(&self) -> bool {
            matches!(self, Self::RawKey(_))
        }
    };
}

impl ServerCertVerifier for Trust {
    signature_checks!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self {
            Self::AnyCertificate => Ok(ServerCertVerified::assertion()),
            Self::RawKey(_) => self.check_key(shown).map(|()| ServerCertVerified::assertion()),
        }
    }
}

impl ClientCertVerifier for Trust {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check_key(shown).map(|()| ClientCertVerified::assertion())
    }
}

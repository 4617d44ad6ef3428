//! TLS between a server and its workers, with no certificates to hand out.
//!
//! Both ends derive one Ed25519 key from the shared secret, show it as a raw public key (RFC 7250), and accept no other.
//! So each proves that it knows the secret, and the secret itself is never sent.

use std::num::NonZeroU32;
use std::sync::Arc;

use pgwire::tokio::tokio_rustls::{TlsAcceptor, TlsConnector, rustls};
use ring::pbkdf2;
use rustls::client::{AlwaysResolvesClientRawPublicKeys, ClientConfig};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{AlwaysResolvesServerRawPublicKeys, ServerConfig};
use rustls::sign::CertifiedKey;

use crate::security::crypto::{Trust, crypto_provider};

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8, by section 7 of RFC 8410.
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// The rounds of PBKDF2. Anyone who connects sees the public key, so each guess at the secret is made expensive.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// The client and server sides of TLS, with the key that is derived from the shared secret.
#[derive(Clone)]
pub(super) struct Tls {
    pub connector: TlsConnector,
    pub acceptor: TlsAcceptor,
}

impl Tls {
    pub fn of_secret(secret: &str) -> Result<Self, rustls::Error> {
        let (provider, mut seed) = (crypto_provider(), [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, b"reprise worker", secret.as_bytes(), &mut seed);
        let private = PrivateKeyDer::Pkcs8([&KEY_PREFIX[..], &seed].concat().into());
        let key = provider.key_provider.load_private_key(private)?;
        let public = key.public_key().ok_or(rustls::Error::NoCertificatesPresented)?.to_vec();
        let own = Arc::new(CertifiedKey::new(vec![public.clone().into()], key));
        let peer = Arc::new(Trust::RawKey(public));
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(peer.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own.clone())));
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(peer)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }
}

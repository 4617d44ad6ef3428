//! The ciphers behind all use of TLS.

use std::sync::Arc;

use pgwire::tokio::tokio_rustls::rustls::{self, crypto::CryptoProvider};

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider needs more than Rust to build"
)]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

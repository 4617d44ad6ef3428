//! Where secrets come from, and which ciphers protect them on the wire.

pub(crate) mod crypto;
pub(crate) mod secret;

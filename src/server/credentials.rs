//! The server's password and certificate, and the check of a client against them.

use std::path::Path;
use std::sync::Arc;

use bytes::Buf;
use futures::{SinkExt, TryStreamExt};
use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password};
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::messages::startup::{Authentication, PasswordMessageFamily};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::ServerConfig;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::wire::{Socket, client_left};
use crate::error::{Code, Error, Result};
use crate::security::crypto::crypto_provider;

/// The server's password and certificate. It is not `Debug`, so that it cannot reach a log.
pub(crate) struct Credentials {
    /// A salt, and the password hashed with it.
    pub(super) secret: Option<(Vec<u8>, Vec<u8>)>,
    scram: ScramServerAuth,
    /// Whether a login can be tied to the certificate.
    binds_channel: bool,
    pub(super) tls: Option<TlsAcceptor>,
}

impl Credentials {
    /// `tls` has the files of a certificate and of its key.
    pub fn new(password: Option<&str>, tls: Option<(&Path, &Path)>) -> Result<Self> {
        let salt = rand::random::<[u8; 16]>();
        let secret = password.map(|password| (salt.into(), gen_salted_password(password, &salt, SCRAM_ITERATIONS)));
        let mut credentials = Self { secret, scram: ScramServerAuth::new(), binds_channel: false, tls: None };
        if let Some((certificate, key)) = tls {
            let read = |path: &Path| std::fs::read(path).map_err(|error| Error::from(error).within(path.display()));
            let certificate = read(certificate)?;
            credentials.tls = Some(acceptor(&certificate, &read(key)?)?);
            credentials.binds_channel = credentials.scram.configure_certificate(&certificate).is_ok();
        }
        Ok(credentials)
    }

    /// Authenticates a client by SCRAM-SHA-256, if the server has a password.
    pub(super) async fn check(&self, socket: &mut Socket, user: &str) -> Result<()> {
        let Some((salt, hash)) = self.secret.clone() else { return Ok(()) };
        // A client that does not speak SCRAM may have sent its password, so what it sent is never quoted.
        let refusal = || Code::WrongPassword.error(format!("password authentication failed for user \"{user}\""));
        let methods = self.binds_channel.then_some(SCRAM_SHA_256_PLUS_METHOD).into_iter().chain([SCRAM_SHA_256_METHOD]);
        let first = ask(socket, Authentication::SASL(methods.map(String::from).collect())).await?;
        let first = after_method(&first).ok_or_else(refusal)?;
        let (challenge, scram) =
            self.scram.on_client_first_message(first, Password::new(Some(salt), hash)).map_err(|_| refusal())?;
        let proof = ask(socket, Authentication::SASLContinue(challenge.into())).await?;
        let signature = scram.on_client_final_message(&proof).map_err(|_| refusal())?;
        socket.feed(Reply::Authentication(Authentication::SASLFinal(signature.into()))).await
    }
}

async fn ask(socket: &mut Socket, question: Authentication) -> Result<Vec<u8>> {
    socket.send(Reply::Authentication(question)).await?;
    match socket.try_next().await?.map(|message| message.request) {
        Some(Ok(Request::PasswordMessageFamily(PasswordMessageFamily::Raw(answer)))) => Ok(answer.into()),
        Some(_) => Err(Code::ProtocolViolation.error("the server asked for a password, and got something else")),
        // psql hangs up here, in order to ask its user for the password.
        None => Err(client_left()),
    }
}

/// A client's first answer has the name of a method, a length, and then the message.
fn after_method(answer: &[u8]) -> Option<&[u8]> {
    let mut rest = &answer[memchr::memchr(0, answer)? + 1..];
    rest.try_get_i32().ok().map(|_| rest)
}

fn acceptor(certificate: &[u8], key: &[u8]) -> Result<TlsAcceptor> {
    let unusable = |message: &str| Code::InvalidParameter.error(message);
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().ok();
    let chain =
        chain.filter(|chain| !chain.is_empty()).ok_or_else(|| unusable("--tls-cert has no certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable("--tls-key has no unencrypted key in PEM"))?;
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| unusable(&format!("--tls-cert and --tls-key cannot be used together: {error}")))?;
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(Arc::new(config).into())
}

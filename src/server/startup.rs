//! The first messages of a connection: either a client's greeting, or a request to cancel.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use pgwire::api::auth::protocol_negotiation;
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio::net::TcpStream;

use super::wire::{Socket, protocol_error};
use crate::database::{Canceller, Session};
use crate::error::Result;

/// How to cancel each connection, by the process id and secret that its client was given.
#[derive(Default)]
pub(super) struct Backends(Mutex<HashMap<(i32, i32), Canceller>>);

/// Keeps a connection in [`Backends`].
pub(super) struct Registration {
    backends: Arc<Backends>,
    key: (i32, i32),
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.backends.0.lock().remove(&self.key);
    }
}

/// Returns `None` if the client wanted no session.
pub(super) async fn greet(
    socket: TcpStream,
    backends: Arc<Backends>,
    canceller: Canceller,
) -> Result<Option<(Socket, Registration)>> {
    let Some(mut socket) = pgwire::tokio::server::negotiate_tls(socket, None).await? else { return Ok(None) };
    let startup = match socket.next().await.transpose().map_err(protocol_error)? {
        Some(Request::Startup(startup)) => startup,
        Some(Request::CancelRequest(request)) => {
            let key = request.secret_key.as_i32().map(|secret| (request.pid, secret));
            key.and_then(|key| backends.0.lock().get(&key).cloned()).iter().for_each(Canceller::cancel);
            return Ok(None);
        }
        _ => return Ok(None),
    };
    protocol_negotiation(&mut socket, &startup).await.map_err(protocol_error)?;
    socket.set_state(PgWireConnectionState::ReadyForQuery);

    let key @ (process, secret) = (rand::random_range(1..i32::MAX), rand::random());
    backends.0.lock().insert(key, canceller);
    let registration = Registration { backends, key };
    socket.feed(Reply::Authentication(Authentication::Ok)).await?;
    for (name, value) in Session::reported_settings() {
        socket.feed(Reply::ParameterStatus(ParameterStatus::new(name.into(), value.into()))).await?;
    }
    socket.feed(Reply::BackendKeyData(BackendKeyData::new(process, SecretKey::I32(secret)))).await?;
    Ok(Some((socket, registration)))
}

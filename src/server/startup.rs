//! The first messages of a connection: either a client's login, or a request to cancel.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use futures::{SinkExt, StreamExt};
use itertools::Itertools;
use pgwire::api::ClientInfo;
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::codec::Codec;
use super::shared::Shared;
use super::wire::{Socket, error_reply};
use crate::database::{Client, Session};
use crate::error::{Code, Result};

/// 3.0, as a startup message spells it.
const PROTOCOL: i32 = 3 << 16;
const NOT_A_STARTUP: &str = "the connection does not start as version 3 of PostgreSQL's protocol does";

/// What a client gets by logging in: its session, and one of the seats of `--max-connections`.
type Login = (Session, OwnedSemaphorePermit);

/// Returns `None` if the client wanted no session, or was refused one.
pub(super) async fn handshake(socket: TcpStream, server: &Shared) -> Option<(Socket, Login)> {
    let (address, deadline) = (socket.peer_addr().ok()?, Instant::now() + server.limits.login_timeout);
    let negotiation = pgwire::tokio::server::negotiate_tls::<()>(socket, server.credentials.tls.clone());
    let mut socket = timeout_at(deadline, negotiation).await.ok()?.ok()??;
    let first = timeout_at(deadline, socket.next()).await.ok()??;
    let lacks_tls = server.credentials.tls.is_some() && !socket.is_secure();
    let mut socket = socket.map_codec(|_| Codec::new(server.database.buffers.clone()));
    let admitted = match first {
        // Most clients send a request to cancel without TLS. It has a secret of its own.
        Ok(Request::CancelRequest(request)) => {
            server.database.sessions.cancel(request.pid, Some(request.secret_key.as_i32()?));
            return None;
        }
        Ok(Request::Startup(_)) if lacks_tls => Err(Code::Authorization
            .error("this server takes only connections with TLS")
            .with_hint("Connect with sslmode=require.")),
        Ok(Request::Startup(startup)) => {
            let user = startup.parameters.get("user").cloned().unwrap_or_default();
            let admitting = admit(&mut socket, &startup, Client { user, address: Some(address) }, server);
            let late = |_| Err(Code::Cancelled.error("the client has not logged in within --login-timeout"));
            timeout_at(deadline, admitting).await.unwrap_or_else(late)
        }
        _ => Err(Code::ProtocolViolation.error(NOT_A_STARTUP)),
    };
    match admitted {
        Ok(login) => Some((socket, login)),
        Err(error) if error.code() == Code::BrokenPipe => None,
        Err(error) => {
            tracing::warn!(%address, reason = error.message(), "refused a connection");
            server.counters.refused_connections.fetch_add(1, Ordering::Relaxed);
            _ = socket.send(error_reply("FATAL", &error, "")).await;
            None
        }
    }
}

async fn admit(socket: &mut Socket, startup: &Startup, client: Client, server: &Shared) -> Result<Login> {
    let extensions = startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect_vec();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        socket.feed(Reply::NegotiateProtocolVersion(NegotiateProtocolVersion::new(PROTOCOL, extensions))).await?;
    }
    server.credentials.check(socket, &client.user).await?;
    let seat = server.seats.clone().try_acquire_owned().map_err(|_| {
        let most = server.limits.max_connections;
        Code::TooManyConnections.error(format!("too many clients already: --max-connections is {most}"))
    })?;
    tracing::info!(address = ?client.address, user = client.user, "connected");
    let mut session = Session::of_client(server.database.clone(), client);
    session.start_with(settings(&startup.parameters));
    let (id, secret) = session.key();
    socket.feed(Reply::Authentication(Authentication::Ok)).await?;
    socket.feed(Reply::BackendKeyData(BackendKeyData::new(id, SecretKey::I32(secret)))).await?;
    Ok((session, seat))
}

/// Returns the settings among the startup parameters, and those in `options` as `-c name=value` or `--name=value`.
fn settings(parameters: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let options = parameters.get("options").map_or(String::new(), |options| options.replace("\\ ", "\0"));
    let in_options = options.split_whitespace().filter_map(|option| {
        let (name, value) = option.strip_prefix("-c").unwrap_or(option).trim_start_matches('-').split_once('=')?;
        Some((name.replace('-', "_"), value.replace('\0', " ")))
    });
    let is_setting = |name: &str| !matches!(name, "user" | "database" | "options") && !name.starts_with("_pq_.");
    in_options.chain(parameters.clone().into_iter().filter(|(name, _)| is_setting(name))).collect()
}

//! The PostgreSQL protocol, and the metrics that are served beside it.
//!
//! `pgwire` parses the messages. The loop over them is this module's own, since pgwire's
//! neither flushes a result that has paused nor notices a cancel while it sends one.

mod codec;
mod connection;
mod credentials;
mod http;
mod metrics;
mod serve;
mod shared;
mod startup;
mod statements;
mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::error::{Code, Error, Result};
pub(crate) use credentials::Credentials;
pub(crate) use shared::Limits;
use shared::{Counters, Shared};

/// How long connections get at a shutdown to tell their clients.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How many connections of one listener can be open without having logged in. More wait to be accepted.
const MAX_PENDING_LOGINS: usize = 1_000;
/// A client whose machine is gone gives up its connection within a few minutes, and a firewall keeps a quiet subscription open.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// The listening sockets. They are bound before the database opens, so that a port in use is reported at once.
pub(crate) struct Server {
    pub listener: TcpListener,
    pub metrics: Option<TcpListener>,
}

impl Server {
    pub async fn bind(address: &str, metrics: Option<&str>, credentials: &Credentials) -> Result<Self> {
        let on = |address: &str, error: io::Error| Error::from(error).within(format!("cannot listen on {address}"));
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(|error| on(address, error))?.collect();
        if !addresses.iter().all(|address| address.ip().is_loopback()) {
            if credentials.secret.is_none() {
                let message = format!("{address} is not a loopback address, so clients must have a password");
                return Err(Code::Authorization.error(message).with_hint("Set REPRISE_PASSWORD."));
            }
            if credentials.tls.is_none() {
                tracing::warn!("without --tls-cert and --tls-key, statements and rows cross the network in the clear");
            }
        }
        let listener = TcpListener::bind(&addresses[..]).await.map_err(|error| on(address, error))?;
        let metrics = match metrics {
            Some(address) => Some(TcpListener::bind(address).await.map_err(|error| on(address, error))?),
            None => None,
        };
        Ok(Self { listener, metrics })
    }

    /// Serves clients until `stop` completes.
    pub async fn run(self, database: Arc<Database>, credentials: Credentials, limits: Limits, stop: impl Future) {
        let (seats, shutdown) = (Arc::new(Semaphore::new(limits.max_connections)), CancellationToken::new());
        let shared = Arc::new(Shared { database, credentials, limits, seats, counters: Counters::default(), shutdown });
        if let Some(metrics) = self.metrics {
            tokio::spawn(accept(metrics, shared.clone(), http::serve));
        }
        tokio::join!(stop.map(|_| shared.shutdown.cancel()), accept(self.listener, shared.clone(), serve::serve));
    }
}

/// What serves one connection. It is to hold its permit until its client has logged in.
type Serve<F> = fn(TcpStream, Arc<Shared>, OwnedSemaphorePermit) -> F;

/// Spawns `serve` for each connection.
async fn accept<F: Future<Output = ()> + Send + 'static>(listener: TcpListener, shared: Arc<Shared>, serve: Serve<F>) {
    let (pending_logins, mut connections) = (Arc::new(Semaphore::new(MAX_PENDING_LOGINS)), JoinSet::new());
    let next = || async { (pending_logins.clone().acquire_owned().await, listener.accept().await) };
    while let Some((Ok(permit), accepted)) = shared.shutdown.run_until_cancelled(next()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) => {
                _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
                // The kernel would otherwise queue megabytes for each client that does not read.
                #[cfg(target_os = "linux")]
                let _ = SockRef::from(&socket).set_tcp_notsent_lowat(256 << 10);
                connections.spawn(serve(socket, shared.clone(), permit));
            }
            Err(error) => {
                // Most likely there are no file descriptors left, until some client leaves.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    _ = tokio::time::timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} }).await;
}

//! The PostgreSQL protocol, and the metrics that are served beside it.
//!
//! `pgwire` parses the messages. The loop over them is this module's own, since pgwire's
//! neither flushes a result that has paused nor notices a cancel while it sends one.

mod codec;
mod connection;
mod credentials;
mod extended;
mod http;
mod metrics;
mod startup;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::error::{Code, Error, Result};
pub(crate) use credentials::Credentials;
use metrics::Counters;

/// How long connections get to say goodbye at a shutdown.
const FAREWELL: Duration = Duration::from_secs(2);
/// How many connections of one listener can be waiting to say who they are. More wait to be accepted.
const MAX_STRANGERS: usize = 1_000;
/// A client whose machine is gone gives up its seat within a few minutes, and a firewall keeps a quiet subscription open.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub max_connections: usize,
    pub login_timeout: Duration,
}

pub(crate) struct Server {
    listener: TcpListener,
    metrics: Option<TcpListener>,
    credentials: Credentials,
    limits: Limits,
}

/// What all connections use.
struct Shared {
    database: Arc<Database>,
    credentials: Credentials,
    limits: Limits,
    seats: Arc<Semaphore>,
    counters: Counters,
    shutdown: CancellationToken,
}

impl Server {
    pub async fn bind(address: &str, metrics: Option<&str>, credentials: Credentials, limits: Limits) -> Result<Self> {
        let on =
            |address: &str, error: std::io::Error| Error::from(error).within(format!("cannot listen on {address}"));
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(|error| on(address, error))?.collect();
        if !addresses.iter().all(|address| address.ip().is_loopback()) {
            if !credentials.has_password() {
                let error = Code::Authorization
                    .error(format!("{address} is not a loopback address, so clients must have a password"));
                return Err(error.with_hint("Set REPRISE_PASSWORD."));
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
        Ok(Self { listener, metrics, credentials, limits })
    }

    /// That for clients, and that for metrics.
    pub fn addresses(&self) -> Result<(SocketAddr, Option<SocketAddr>)> {
        Ok((self.listener.local_addr()?, self.metrics.as_ref().map(TcpListener::local_addr).transpose()?))
    }

    /// Serves clients until `shutdown` is cancelled.
    pub async fn run(self, database: Arc<Database>, shutdown: CancellationToken) {
        let Self { listener, metrics, credentials, limits } = self;
        let seats = Arc::new(Semaphore::new(limits.max_connections));
        let shared = Arc::new(Shared { database, credentials, limits, seats, counters: Counters::default(), shutdown });
        if let Some(metrics) = metrics {
            tokio::spawn(accept(metrics, shared.clone(), http::serve));
        }
        accept(listener, shared, connection::serve).await;
    }
}

/// `serve` holds its permit for as long as its client is a stranger.
async fn accept<F>(
    listener: TcpListener,
    shared: Arc<Shared>,
    serve: fn(TcpStream, Arc<Shared>, OwnedSemaphorePermit) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let (strangers, mut connections) = (Arc::new(Semaphore::new(MAX_STRANGERS)), JoinSet::new());
    let next = || async { (strangers.clone().acquire_owned().await, listener.accept().await) };
    while let Some((Ok(permit), accepted)) = shared.shutdown.run_until_cancelled(next()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) => {
                _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
                connections.spawn(serve(socket, shared.clone(), permit));
            }
            Err(error) => {
                // Most likely there are no file descriptors left, until some client leaves.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    _ = tokio::time::timeout(FAREWELL, async { while connections.join_next().await.is_some() {} }).await;
}

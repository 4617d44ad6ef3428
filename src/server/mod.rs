//! The PostgreSQL protocol.
//!
//! `pgwire` frames and parses the messages. The loop over them is this module's own, since pgwire's
//! neither flushes a result that has paused nor notices a cancel while it sends one.

mod connection;
mod extended;
mod startup;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::database::Database;
use crate::error::{Code, Error, Result};
use startup::Backends;

/// How long connections get to say goodbye at a shutdown.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    listener: TcpListener,
}

impl Server {
    pub async fn bind(address: &str) -> Result<Self> {
        let in_address = |error: std::io::Error| Error::from(error).within(format!("cannot listen on {address}"));
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(in_address)?.collect();
        if std::env::var_os("REPRISE_PASSWORD").is_some() {
            return Err(Code::Unsupported.error("REPRISE_PASSWORD is set, but this version cannot check passwords"));
        }
        if !addresses.iter().all(|address| address.ip().is_loopback()) {
            let error = Code::Authorization
                .error(format!("{address} is not a loopback address, and clients are let in with no password"));
            return Err(error.with_hint("Listen on 127.0.0.1, and reach it through a tunnel."));
        }
        Ok(Self { listener: TcpListener::bind(&addresses[..]).await.map_err(in_address)? })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves clients until `shutdown` is cancelled.
    pub async fn run(self, database: Arc<Database>, shutdown: CancellationToken) {
        let (backends, mut connections) = (Arc::new(Backends::default()), JoinSet::new());
        while let Some(accepted) = shutdown.run_until_cancelled(self.listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((socket, _)) => {
                    _ = connections.spawn(connection::serve(
                        socket,
                        database.clone(),
                        backends.clone(),
                        shutdown.clone(),
                    ))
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
}

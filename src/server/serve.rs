//! The life of a connection: a login, and then a loop over the client's messages.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use pgwire::messages::PgWireFrontendMessage as Request;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::block_in_place;

use super::codec::{Message, QUERY, SYNC};
use super::connection::Connection;
use super::shared::Shared;
use super::startup::handshake;
use super::wire::{OnDisconnect, Wire};
use crate::database::LONG_TEXT_BYTES;
use crate::error::{Code, Result};

pub(super) async fn serve(socket: TcpStream, server: Arc<Shared>, pending_login: OwnedSemaphorePermit) {
    let Some((socket, (session, seat))) = handshake(socket, &server).await else { return };
    drop(pending_login);
    let wire = Wire::new(socket, session.canceller.clone(), server.shutdown.clone());
    let mut connection =
        Connection { server, wire, session, portals: HashMap::new(), text: "".into(), is_between_exchanges: true };
    let Err(ending) = connection.run().await;
    tracing::info!(sqlstate = ending.code().sqlstate(), "disconnected");
    drop(seat);
    _ = match ending.code() {
        Code::BrokenPipe => connection.wire.flush().await,
        _ => connection.wire.send_error(&ending, "").await,
    };
}

/// Runs work that copies or drops a large syntax tree, while another thread serves this one's other connections.
async fn off_workers<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|task| block_in_place(|| work.as_mut().poll(task))).await
}

impl Connection {
    async fn run(&mut self) -> Result<std::convert::Infallible> {
        self.send_notices().await?;
        self.send_ready().await?;
        // After an error in the extended protocol, messages are skipped up to the next `Sync`.
        let mut is_skipping = false;
        loop {
            let Message { tag, bytes, memory, request } = self.wire.receive().await?;
            let ends_exchange = tag == SYNC || tag == QUERY && !is_skipping;
            if is_skipping && !ends_exchange {
                continue;
            }
            let handling = async { self.handle(request?, bytes).await };
            let handled = if bytes > LONG_TEXT_BYTES { off_workers(handling).await } else { handling.await };
            drop(memory);
            self.session.end_statement();
            self.wire.on_disconnect =
                if self.session.has_unsettled_changes() { OnDisconnect::Finish } else { OnDisconnect::CancelIfLast };
            self.send_notices().await?;
            is_skipping = handled.is_err() && !ends_exchange;
            match handled {
                Ok(()) => {}
                Err(error) if self.wire.has_ended(&error) => return Err(error),
                Err(error) => {
                    self.server.counters.errors.fetch_add(1, Ordering::Relaxed);
                    if matches!(error.code(), Code::Internal | Code::Corrupt) {
                        // The message can quote a value, so by default only the client sees it.
                        tracing::error!(sqlstate = error.code().sqlstate(), "a statement failed");
                        tracing::debug!(error = error.message());
                    }
                    self.session.abort();
                    self.wire.send_error(&error, &self.text).await?;
                }
            }
            if ends_exchange {
                self.send_ready().await?;
            }
        }
    }

    async fn handle(&mut self, request: Request, bytes: usize) -> Result<()> {
        if std::mem::take(&mut self.is_between_exchanges) {
            self.session.canceller.reset();
        }
        match request {
            Request::Query(query) => self.simple_query(query.query).await,
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind, bytes).await,
            Request::Describe(describe) => self.describe(describe).await,
            Request::Execute(execute) => self.execute(execute).await,
            Request::Close(close) => self.close(close).await,
            Request::Sync(_) => self.session.settle().await,
            Request::Flush(_) => self.wire.flush().await,
            // The rest of a COPY that has failed.
            Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => Ok(()),
            _ => Err(Code::ProtocolViolation.error("a message of an unexpected kind")),
        }
    }
}

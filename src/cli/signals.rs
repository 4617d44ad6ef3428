//! The signals that stop a server or a worker.

use tokio::signal::unix::{SignalKind, signal};

use crate::error::Result;

/// Handles `SIGTERM` and `SIGINT` from now on. The future completes when either has arrived.
pub(super) fn stop_requested() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

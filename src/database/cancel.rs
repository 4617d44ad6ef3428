//! How a statement is stopped: by its client, or by `statement_timeout`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};

/// Cancels the statement that one session is running. Any thread can use a clone.
///
/// Whatever a statement waits for goes through [`Self::guard`]. Work on the database's threads that never awaits learns
/// through `kernels::cancellation` that it has been dropped.
#[derive(Clone, Default)]
pub(crate) struct Canceller(Arc<Mutex<Watch>>);

/// The cancel request and the deadline of one statement.
#[derive(Clone, Default)]
struct Watch {
    token: CancellationToken,
    deadline: Option<Instant>,
}

fn timed_out() -> Error {
    Code::Cancelled.error("canceling statement due to statement timeout")
}

impl Canceller {
    pub fn cancel(&self) {
        self.0.lock().token.cancel();
    }

    /// Forgets a request that came too late for its statement.
    pub fn reset(&self) {
        let token = &mut self.0.lock().token;
        if token.is_cancelled() {
            *token = CancellationToken::new();
        }
    }

    /// Sets the deadline of the current statement, counted from now.
    pub(super) fn set_timeout(&self, timeout: Option<Duration>) {
        self.0.lock().deadline = timeout.map(|timeout| Instant::now() + timeout);
    }

    /// Awaits `work`, or drops it and fails when the statement is cancelled or times out.
    pub fn guard<T, F: Future<Output = Result<T>>>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F> {
        let Watch { token, deadline } = self.0.lock().clone();
        async move {
            let work = token.run_until_cancelled(work);
            let result = match deadline {
                _ if token.is_cancelled() => None,
                // Work that is always ready would never time out.
                Some(deadline) if deadline <= Instant::now() => return Err(timed_out()),
                Some(deadline) => timeout_at(deadline, work).await.map_err(|_| timed_out())?,
                None => work.await,
            };
            result.unwrap_or_else(|| Err(Error::cancelled()))
        }
    }
}

//! How a statement is stopped: by its client, or by `statement_timeout`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};

/// Cancels the statement that one session is running. Any thread can use a clone.
///
/// Whatever a statement waits for goes through [`Self::guard`].
#[derive(Clone, Default)]
pub(crate) struct Canceller(Arc<Mutex<Watch>>);

/// The cancel request and the deadline of one statement, for code that polls them.
#[derive(Clone, Default)]
pub(super) struct Watch {
    token: CancellationToken,
    deadline: Option<Instant>,
}

impl Watch {
    pub fn check(&self) -> Result<()> {
        match self.deadline {
            _ if self.token.is_cancelled() => Err(Error::cancelled()),
            Some(deadline) if deadline <= Instant::now() => Err(timed_out()),
            _ => Ok(()),
        }
    }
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

    pub(super) fn watch(&self) -> Watch {
        self.0.lock().clone()
    }

    /// Awaits `work`, or drops it and fails when the statement is cancelled or times out.
    pub fn guard<T, F: Future<Output = Result<T>>>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F> {
        let watch = self.watch();
        async move {
            watch.check()?;
            let work = watch.token.run_until_cancelled(work);
            let result = match watch.deadline {
                Some(deadline) => timeout_at(deadline, work).await.map_err(|_| timed_out())?,
                None => work.await,
            };
            result.unwrap_or_else(|| Err(Error::cancelled()))
        }
    }
}

//! Lets code that never awaits find out that its result is no longer wanted.
//!
//! A future stops when it is dropped, but only between two polls, and one poll of a planner or of a join can take
//! minutes. Such code calls [`check`] now and then. The token is a task-local value, because most of that code is
//! called back by DataFusion, which passes nothing of ours along.

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

tokio::task_local! {
    static CURRENT: CancellationToken;
}

/// Runs `work` until it ends or `token` is cancelled. From then on, [`check`] fails inside it.
pub(crate) async fn scope<T>(token: CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = token.run_until_cancelled(CURRENT.scope(token.clone(), work)).await;
    result.unwrap_or_else(|| Err(Error::cancelled()))
}

/// Like [`scope`], for a plain function.
pub(crate) fn sync_scope<T>(token: &CancellationToken, work: impl FnOnce() -> T) -> T {
    CURRENT.sync_scope(token.clone(), work)
}

/// The token of the innermost scope. Outside any scope, it is one that nobody cancels.
pub(crate) fn current() -> CancellationToken {
    CURRENT.try_with(Clone::clone).unwrap_or_default()
}

/// Fails if the token of the innermost scope has been cancelled.
pub(crate) fn check() -> Result<()> {
    if CURRENT.try_with(CancellationToken::is_cancelled).unwrap_or(false) { Err(Error::cancelled()) } else { Ok(()) }
}

//! Helpers for work on several threads.

use crate::error::{Error, Result};

/// For `with_min_len`. Work that is not large stays on the caller's thread, where no other query can hold it up.
pub(crate) fn grain(is_large: bool) -> usize {
    if is_large { 1 } else { usize::MAX }
}

/// `waiting` gets a thread of its own, since it would keep one of the pool's idle.
pub(crate) fn alongside<A: Send, B>(waiting: impl FnOnce() -> A + Send, work: impl FnOnce() -> B) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let (waiter, done) = (std::thread::Builder::new().spawn_scoped(scope, waiting)?, work());
        Ok((waiter.join().map_err(|_| Error::internal("a thread panicked"))?, done))
    })
}

//! What stops a search that is cancelled or grows too large.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::tape::Row;
use super::value::Value;
use crate::error::{Code, Error, Result};
use crate::kernels::cancellation;
use crate::types::time::Time;

/// A request to stop, which long loops poll.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt {
    is_raised: Arc<AtomicBool>,
    /// The same request, for plans of DataFusion's. It takes a lock to read.
    token: CancellationToken,
}

impl Interrupt {
    pub fn raise(&self) {
        self.is_raised.store(true, Ordering::Relaxed);
        self.token.cancel();
    }

    /// Runs `work`, in which [`cancellation::check`] fails once this has been raised.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        cancellation::sync_scope(&self.token, work)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_raised.load(Ordering::Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }
}

/// The hard limits of a search. Running out of a budget only suspends a search, but reaching one of these fails it.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub interrupt: Interrupt,
    /// What one search may hold, in bytes.
    pub memory: usize,
    /// Present if a data error is to fail only a condition or a match, and not the search. It collects the errors of
    /// conditions, and the caller empties it after each search.
    pub condition_errors: Option<Arc<Mutex<ConditionErrors>>>,
}

impl Limits {
    #[inline]
    pub(super) fn check_memory(&self, bytes: usize) -> Result<()> {
        if bytes > self.memory { Err(Self::exceeded()) } else { Ok(()) }
    }

    pub fn exceeded() -> Error {
        Code::OutOfMemory
            .error("the search for a match needs more memory than --memory-limit allows")
            .with_hint("Bound the pattern with WITHIN INTERVAL '…', make its conditions stricter, or raise the limit.")
    }
}

/// A data error in a condition, with the row that was being tested.
#[derive(Debug)]
pub(crate) struct ConditionError {
    pub error: Error,
    pub ordinal: u64,
    pub time: Time,
    /// By column of the tape.
    pub values: Vec<Value>,
}

/// The errors of one search. A row may be tested any number of times, so only its first error is kept.
#[derive(Debug, Default)]
pub(crate) struct ConditionErrors {
    by_row: BTreeMap<Row, ConditionError>,
    bytes: usize,
}

impl ConditionErrors {
    /// Returns how much memory all the errors then take.
    pub(super) fn add(&mut self, row: Row, describe: impl FnOnce() -> ConditionError) -> usize {
        self.by_row.entry(row).or_insert_with(|| {
            let error = describe();
            // The nodes of the map are about half full, and the error has a message.
            self.bytes += 4 * size_of::<ConditionError>() + Value::bytes_of(&error.values);
            error
        });
        self.bytes
    }

    /// Removes the errors, and returns them in the order of their rows.
    pub fn take(&mut self) -> impl Iterator<Item = ConditionError> + use<> {
        std::mem::take(self).by_row.into_values()
    }
}

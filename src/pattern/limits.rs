//! What stops a search that takes too long or grows too large.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::value::Value;
use crate::error::{Code, Error, Result};
use crate::types::time::Time;

/// A request to stop, which long loops poll.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub interrupt: Interrupt,
    /// What one search may hold, in bytes.
    pub memory: usize,
    /// Present if a data error is to fail only a condition or a match, and not the search. It gets the conditions'.
    pub faults: Option<Arc<Mutex<Vec<Fault>>>>,
}

/// A data error in a condition, with the row that was being tested.
#[derive(Debug)]
pub(crate) struct Fault {
    pub error: Error,
    pub ordinal: u64,
    pub time: Time,
    /// By column of the tape.
    pub values: Vec<Value>,
}

impl Limits {
    #[inline]
    pub(super) fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.memory { Err(Self::exceeded()) } else { self.interrupt.check() }
    }

    pub fn exceeded() -> Error {
        Code::OutOfMemory
            .error("the search for a match needs more memory than --memory-limit allows")
            .with_hint("Bound the pattern with WITHIN INTERVAL '…', make its conditions stricter, or raise the limit.")
    }
}

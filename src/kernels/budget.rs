//! How much a piece of work may do before it hands control back to its driver.

use std::time::{Duration, Instant};

/// The allowance for one call of an operator or a pattern engine.
///
/// A call that runs out returns early, and the next call goes on from there. Every call makes some progress, however
/// small its budget is. Where the work is cut never changes its result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// About how much output the call may produce.
    pub bytes: usize,
    deadline: Option<Instant>,
}

impl Budget {
    pub const UNLIMITED: Self = Self { bytes: usize::MAX, deadline: None };

    pub fn new(bytes: usize, time: Duration) -> Self {
        Self { bytes, deadline: Some(Instant::now() + time) }
    }

    /// The same deadline, with another allowance for output.
    pub fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// This reads the clock, so an inner loop asks only once in some thousand steps.
    pub fn is_out_of_time(self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

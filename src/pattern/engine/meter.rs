//! Counts the work of a search, and tells the engines when to suspend it.

use std::cell::Cell;

use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::pattern::limits::{Interrupt, Limits};
use crate::pattern::output::Output;

/// A step takes some nanoseconds, so the clock is read several times in a millisecond.
pub(super) const STEPS_PER_CHECK: u64 = 8_192;

/// How a call of [`Partition::search`](crate::pattern::Partition::search) ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Searched {
    /// Everything that the rows decide has been reported.
    Done,
    /// The budget ran out, and the search must be called again.
    Suspended,
}

/// Enforces the budget of one call.
///
/// Whatever does work calls [`Self::spend`]. An engine asks whether to suspend only where it can go on later, and only
/// after it has done something, so every call makes progress. Asking is cheap, since the clock and the interrupt are
/// read only once in [`STEPS_PER_CHECK`] steps.
pub(in crate::pattern) struct Meter<'a> {
    budget: Budget,
    interrupt: &'a Interrupt,
    /// The steps since the last check, those of earlier calls included.
    pub steps: Cell<u64>,
    /// Each step counts `1 << weight` times.
    weight: u32,
    has_checked: Cell<bool>,
}

impl<'a> Meter<'a> {
    #[inline]
    pub fn new(budget: Budget, limits: &'a Limits, earlier_steps: u64, weight: u32, output: &Output) -> Self {
        // Neither earlier output nor earlier steps may stop a call that has done nothing.
        Self {
            budget: budget.with_bytes(budget.bytes.max(output.bytes() + 1)),
            interrupt: &limits.interrupt,
            steps: Cell::new(earlier_steps.min(STEPS_PER_CHECK - 1)),
            weight,
            has_checked: Cell::new(false),
        }
    }

    #[inline]
    pub fn spend(&self, steps: u64) {
        self.steps.set(self.steps.get() + (steps << self.weight));
    }

    /// How many steps a loop that cannot ask, such as machine code, may take at once.
    #[inline]
    pub(super) fn slice(&self) -> u64 {
        STEPS_PER_CHECK >> self.weight
    }

    /// Whether the next question will read the clock. Engines check their memory at the same moments.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.steps.get() >= STEPS_PER_CHECK
    }

    /// Fails if the query has been cancelled.
    #[inline]
    pub(super) fn is_out_of_time(&self) -> Result<bool> {
        if self.is_due() { self.check() } else { Ok(false) }
    }

    /// Whether the call has used up its time, or its allowance of output.
    #[inline]
    pub(super) fn is_out_of_budget(&self, output: &Output) -> Result<bool> {
        Ok(self.is_out_of_time()? || output.bytes() >= self.budget.bytes)
    }

    #[cold]
    fn check(&self) -> Result<bool> {
        self.steps.set(0);
        self.has_checked.set(true);
        self.interrupt.check()?;
        Ok(self.budget.is_out_of_time())
    }

    /// Whether the call can have done enough to make a buffer large.
    pub fn has_worked_long(&self) -> bool {
        self.has_checked.get() || self.is_due()
    }
}

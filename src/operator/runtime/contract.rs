//! The one trait that all operators implement.

use super::delta::Delta;
use super::state::{Save, Section, mismatch};
use crate::error::{Code, Error, Result};
use crate::kernels::budget::Budget;
use crate::pattern::strategy::Choice;
use crate::types::time::{END, Time};

/// A step of a query, as a synchronous state machine.
///
/// Its driver calls [`Self::push`] with a piece of one input, and then [`Self::poll`] until the output says that no more
/// is ready. Only then does it push again, or save the operator. The rows that an operator has emitted must depend
/// only on the input that it has had: not on how that was cut into pieces, and not on the budgets. That is why a
/// backtest, a live query and a replay after a crash all agree.
pub(crate) trait Operator: Send {
    /// Accepts the next piece of an input. Work that can be large belongs in [`Self::poll`].
    fn push(&mut self, input: usize, delta: Delta) -> Result<()>;

    /// Works until it has nothing left to do or the budget is spent, and returns what that produced.
    fn poll(&mut self, budget: Budget) -> Result<Delta>;

    /// Whether further rows of `input` could only be held, until another input has caught up. The driver then prefers
    /// the other inputs, and a continuous query leaves those rows in their stream.
    fn is_ahead(&self, _input: usize) -> bool {
        false
    }

    /// Adds what it holds. The driver reserves [`Stats::bytes`] against the memory limit.
    fn add_to(&self, stats: &mut Stats);

    /// The error for when that reservation is refused.
    fn out_of_memory(&self) -> Error;

    /// The version of what [`Self::save`] writes. A snapshot of another version is never read.
    fn state_version(&self) -> u32 {
        1
    }

    /// Writes all of its state, in sections of a bounded size.
    fn save(&self, _: Save<'_>) -> Result<()> {
        Ok(())
    }

    /// Takes back one section, before the first push. Those of one key come in the order in which they were saved.
    fn restore(&mut self, _: Section) -> Result<()> {
        Err(mismatch())
    }

    /// Is called after the last section. Those of different keys may have come in any order.
    fn finish_restore(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What the operators of a query hold, and what they wait for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stats {
    pub bytes: usize,
    /// What compiled patterns take. It counts towards the memory limit, but is no state.
    pub program_bytes: usize,
    pub open_attempts: usize,
    /// Rows that wait for a watermark to move past them.
    pub held_rows: usize,
    /// Rows that wait for later ones of their partition, as for `lead`.
    pub rows_awaiting_more: usize,
    pub next_deadline: Option<Time>,
    pub next_window_end: Option<Time>,
    /// The strategy of each correlation.
    pub choices: Vec<std::sync::Arc<Choice>>,
    pub probed: Vec<Probed>,
}

impl Stats {
    /// Returns the figures that `add` reports, starting from zero.
    pub(in crate::operator) fn of(add: impl FnOnce(&mut Self)) -> Self {
        let mut stats = Self::default();
        add(&mut stats);
        stats
    }

    /// Whether a later watermark alone would decide something.
    pub fn waits_on_time(&self) -> bool {
        self.held_rows > 0 || self.next_deadline.is_some() || self.next_window_end.is_some()
    }

    pub(in crate::operator) fn await_window_end(&mut self, end: Option<Time>) {
        self.next_window_end = self.next_window_end.into_iter().chain(end.filter(|&end| end != END)).min();
    }
}

/// A source whose earlier rows a correlation may ask for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probed {
    pub source: usize,
    /// It will ask for no row before this time.
    pub from: Time,
    /// Whether it wants only the source's watermark for now, and none of its new rows.
    pub is_lazy: bool,
}

/// `what` names the part of the query, and `advice` says how it could need less.
pub(in crate::operator) fn out_of_memory(what: &str, advice: &str) -> Error {
    Code::OutOfMemory
        .error(format!("{what} needs more memory than --memory-limit allows"))
        .with_hint(format!("{advice}, or raise the limit."))
}

/// Whether the same work could succeed on fewer rows at once.
pub(in crate::operator) fn too_large(error: &Error) -> bool {
    matches!(error.code(), Code::OutOfMemory | Code::LimitExceeded)
}

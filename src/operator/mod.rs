//! The stateful operators, as plain synchronous state machines over Arrow batches.
//!
//! They do no I/O and read no clock. A one-time query drives them from a DataFusion plan, and a
//! continuous query through a [`Dataflow`]. That they are the same code is why the two agree.

mod correlator;
mod dataflow;
mod expression;
mod guard;
mod keys;
mod matcher;
mod reorder;
mod snapshot;
mod stamps;
mod timestamps;

pub(crate) use correlator::{CorrelationPlan, CorrelationSpec, Correlator, Grouping};
pub(crate) use dataflow::{Dataflow, Delta, Load};
pub(crate) use expression::{Compiler, batch_of};
pub(crate) use guard::guarded;
pub(crate) use matcher::{MatchPlan, MatchSpec, Matcher, Purpose, Slot, Source};
pub(crate) use reorder::{OrderCheck, Reorder};
pub(crate) use snapshot::Save;
pub(crate) use stamps::{STAMP_NAMES, stamp_fields};
pub(crate) use timestamps::{IN_NANOSECONDS, compare_in_finest_unit, complete_timestamps};

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};

use crate::pattern::{Interrupt, Limits};

/// What the operators of one query share.
#[derive(Clone)]
pub(crate) struct Resources {
    context: std::sync::Arc<TaskContext>,
    interrupt: Interrupt,
}

impl Resources {
    pub fn new(context: std::sync::Arc<TaskContext>) -> Self {
        Self { context, interrupt: Interrupt::default() }
    }

    pub fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }

    pub fn memory_limit(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    fn limits(&self) -> Limits {
        // Each thread may be in the middle of a search, which the pool hears of only afterwards.
        Limits { interrupt: self.interrupt.clone(), memory: self.memory_limit() / rayon::current_num_threads().max(2) }
    }

    /// Stops the operators' work in progress when the guard is dropped.
    pub fn interrupt_on_drop(&self) -> InterruptGuard {
        InterruptGuard(self.interrupt.clone())
    }
}

pub(crate) struct InterruptGuard(Interrupt);

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        self.0.raise();
    }
}

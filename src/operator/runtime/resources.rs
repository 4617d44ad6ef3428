//! What the operators of one query share.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SessionState, TaskContext};
use parking_lot::Mutex;

use super::row_errors::RowErrors;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::pattern::{Interrupt, Limits};
use crate::store::{History, Key};

/// How long a query runs before it lets others have its thread, and notices a cancel.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// A slot in which a driver hands an operator something other than rows, such as the next version of a table.
pub(crate) type Handoff<T> = Arc<Mutex<Option<T>>>;

/// A stream as one step of a query sees it. An operator that needs older rows of a source reads them from this.
#[derive(Clone, Debug)]
pub(crate) struct SourceView {
    pub history: History,
    /// The last row that has been pushed, or passed over.
    pub through: Key,
}

impl SourceView {
    pub(in crate::operator) fn in_slot(slot: &Handoff<Self>) -> Result<Self> {
        slot.lock().clone().ok_or_else(|| Error::internal("a source was read outside of a step"))
    }
}

/// The memory pool, the interrupt and the policy for bad rows of one run of a query.
#[derive(Clone)]
pub(crate) struct Resources {
    pub context: Arc<TaskContext>,
    /// Stops the work that cannot be cut at a budget, such as one very slow expression.
    pub interrupt: Interrupt,
    pub errors: RowErrors,
}

impl Resources {
    pub fn new(context: Arc<TaskContext>) -> Self {
        Self { context, interrupt: Interrupt::default(), errors: RowErrors::default() }
    }

    /// Unlike `SessionState::task_ctx`, this does not copy the tables of functions, which take 35 kB for each query.
    pub fn of(state: &SessionState) -> Self {
        let (config, runtime) = (state.config().clone(), state.runtime_env().clone());
        let (scalar, higher_order, aggregate, window) = Default::default();
        let context = TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime);
        Self::new(context.into())
    }

    pub fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }

    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.context.session_config().get_extension()
    }

    pub fn memory_limit(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    /// What no query has reserved.
    pub fn free_memory(&self) -> usize {
        self.memory_limit().saturating_sub(self.context.memory_pool().reserved())
    }

    /// About how much of its input an operator may gather, to work on it at once. It can hold a few copies of that.
    pub fn round_bytes(&self) -> usize {
        (self.memory_limit() / 64).clamp(1, 48 << 20)
    }

    /// About how large a piece is that passes between operators.
    pub fn piece_bytes(&self) -> usize {
        self.round_bytes().min(8 << 20)
    }

    /// The budget for one time slice that starts now.
    pub fn budget(&self) -> Budget {
        Budget::new(self.piece_bytes(), TIME_SLICE)
    }

    pub(in crate::operator) fn limits(&self) -> Limits {
        // Each thread may be in the middle of a search, which the pool hears of only afterwards.
        let memory = self.memory_limit() / rayon::current_num_threads().max(2);
        Limits { interrupt: self.interrupt.clone(), memory, condition_errors: None }
    }

    pub fn interrupt_on_drop(&self) -> InterruptGuard {
        InterruptGuard(self.interrupt.clone())
    }
}

/// Stops the operators' work in progress when it is dropped.
pub(crate) struct InterruptGuard(Interrupt);

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        self.0.raise();
    }
}

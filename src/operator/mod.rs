//! The stateful operators, as plain synchronous state machines over Arrow batches.
//!
//! They read no clock, and no rows but those that they are pushed, or ask of a `History` that they are
//! lent. A one-time query drives them from a DataFusion plan, and a
//! continuous query through a [`Dataflow`]. That they are the same code is why the two agree.

mod aggregate;
mod correlator;
mod dataflow;
mod expression;
mod functions;
mod guard;
mod join;
mod key_table;
mod matcher;
mod ordering;
mod pool;
mod queue;
mod reorder;
mod row_errors;
mod sliding;
mod snapshot;
mod spans;
mod stage;
mod stamps;
mod steps;
mod subquery;
mod union;
mod unnest;
mod upgrade;
mod window;

pub(crate) use correlator::{
    Choice, CorrelationPlan, CorrelationSpec, Correlator, Grouping, LEFT, Obstacles, PartitionKey, PatternIdentity,
    ProbeCounts, ProbePlan, Prober, RIGHT, ResultCache, Survey,
};
pub(crate) use dataflow::{Arrival, Correlation, Dataflow, Delta, Load, Matching, PREV_AND_RETENTION, Probed, Side};
pub(crate) use expression::{Compiler, batch_of};
pub(crate) use functions::{Function, follows_row_order, refolding, register_functions};
pub(crate) use guard::guarded;
pub(crate) use join::{AsOf, JoinSpec, Lookup, Nearest, TableCell, TimedJoin};
pub(crate) use matcher::{MatchPlan, MatchSpec, Matcher, PACK_ROWS, Purpose, Slot, Source, Wanted, slices_of};
pub(crate) use ordering::{Clock, Numbering, Ordering};
pub(crate) use reorder::{OrderCheck, Reorder};
pub(crate) use row_errors::{OnError, RowError, RowErrors};
pub(crate) use sliding::{Bound, Frame, Sliding, SlidingCall, SlidingFunction, SlidingSpec};
pub(crate) use snapshot::{Pieces, Save};
pub(crate) use spans::KeySpans;
pub(crate) use stage::{Stage, known_at, with_known};
pub(crate) use stamps::{STAMP_NAMES, stamp_fields};
pub(crate) use steps::{Step, Steps};
pub(crate) use subquery::{Evaluator, EvaluatorCell, Subquery};
pub(crate) use union::Union;
pub(crate) use unnest::Unnest;
pub(crate) use upgrade::{FrozenColumn, Upgrade, recast, rows as upgraded_rows};
pub(crate) use window::{FixedWindows, Grid, GroupSpec, Groups, Sessions};

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};

use crate::error::{Code, Error};
use crate::pattern::{Interrupt, Limits};

/// What the operators of one query share.
#[derive(Clone)]
pub(crate) struct Resources {
    context: std::sync::Arc<TaskContext>,
    interrupt: Interrupt,
    pub errors: RowErrors,
}

impl Resources {
    pub fn new(context: std::sync::Arc<TaskContext>) -> Self {
        Self { context, interrupt: Interrupt::default(), errors: RowErrors::default() }
    }

    pub fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }

    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<std::sync::Arc<T>> {
        self.context.session_config().get_extension()
    }

    pub fn memory_limit(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    /// About how much of its input an operator should take at once.
    pub fn round_bytes(&self) -> usize {
        (self.memory_limit() / 8).clamp(1, 64 << 20)
    }

    fn limits(&self) -> Limits {
        // Each thread may be in the middle of a search, which the pool hears of only afterwards.
        let memory = self.memory_limit() / rayon::current_num_threads().max(2);
        Limits { interrupt: self.interrupt.clone(), memory, condition_errors: None }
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

fn out_of_memory() -> Error {
    Code::OutOfMemory
        .error("the correlation needs more memory than --memory-limit allows")
        .with_hint("Shorten the RECENCY, GROUP BY the left side, make the patterns rarer, or raise the limit.")
}

//! The rows that an operator has taken on and not yet emitted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use super::adapter::inspect;
use crate::plan::exec::Plan;

/// Reserves memory on behalf of an operator that does not. All its partitions share one.
pub(super) struct Backlog {
    /// The rows, and their bytes.
    size: Mutex<(usize, usize)>,
    memory: MemoryReservation,
}

/// A batch of ordinary size is no more counted here than between any other two operators.
const UNCOUNTED_BYTES: usize = 4 << 20;

impl Backlog {
    pub fn new(operator: &str, pool: &Arc<dyn MemoryPool>) -> Arc<Self> {
        Arc::new(Self { size: Mutex::default(), memory: MemoryConsumer::new(operator).register(pool) })
    }

    pub fn add(&self, rows: usize, bytes: usize) -> Result<()> {
        let (held_rows, held_bytes) = &mut *self.size.lock();
        (*held_rows, *held_bytes) = (*held_rows + rows, *held_bytes + bytes);
        self.memory.try_resize(held_bytes.saturating_sub(UNCOUNTED_BYTES))
    }

    /// Has each row that `node` emits free the memory of an average row.
    pub fn drained_by(self: Arc<Self>, node: Plan) -> Plan {
        inspect(node, move |batch| {
            let (rows, bytes) = &mut *self.size.lock();
            let left = rows.saturating_sub(batch.num_rows());
            (*rows, *bytes) = (left, *bytes / (*rows).max(1) * left);
            self.memory.try_resize(bytes.saturating_sub(UNCOUNTED_BYTES))
        })
    }
}

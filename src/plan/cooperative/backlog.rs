//! The rows that an operator has taken on and not yet emitted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use super::adapter::inspect;
use crate::plan::exec::Plan;

/// Reserves memory on behalf of an operator that does not. All its partitions share one.
#[derive(Debug)]
pub(super) struct Backlog {
    size: Mutex<Size>,
    memory: MemoryReservation,
}

/// A batch of ordinary size is no more counted here than between any other two operators.
const UNCOUNTED_BYTES: usize = 4 << 20;

impl Backlog {
    pub fn new(operator: &str, pool: &Arc<dyn MemoryPool>) -> Arc<Self> {
        Arc::new(Self { size: Mutex::default(), memory: MemoryConsumer::new(operator).register(pool) })
    }

    pub fn add(&self, rows: usize, bytes: usize) -> Result<()> {
        let mut size = self.size.lock();
        (size.rows, size.bytes) = (size.rows + rows, size.bytes + bytes);
        self.memory.try_resize(size.bytes.saturating_sub(UNCOUNTED_BYTES))
    }

    /// Has each row that `node` emits free the memory of an average row.
    pub fn drained_by(self: Arc<Self>, node: Plan) -> Plan {
        inspect(node, move |batch| {
            let mut size = self.size.lock();
            let left = size.rows.saturating_sub(batch.num_rows());
            *size = Size { rows: left, bytes: size.bytes / size.rows.max(1) * left };
            self.memory.try_resize(size.bytes.saturating_sub(UNCOUNTED_BYTES))
        })
    }
}

#[derive(Debug, Default)]
struct Size {
    rows: usize,
    bytes: usize,
}

//! How the store's part of `--memory-limit` is divided.

/// The most that each of the store's buffers may hold. Most limits are multiples of one unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferLimits {
    /// What is logged between automatic checkpoints. Also what all recent buffers keep of archived rows, what
    /// all live stores hold after a checkpoint, and what all uncommitted writes hold.
    pub unit: usize,
    /// For all tables together.
    pub(super) table_bytes: usize,
}

impl BufferLimits {
    pub fn within(memory_limit: usize) -> Self {
        Self { unit: (memory_limit / 16).clamp(1, 64 << 20), table_bytes: memory_limit / 4 }
    }

    /// What the buffers can hold together. Queries get the rest.
    pub fn total(self) -> usize {
        self.most_log_bytes() as usize + 3 * self.unit
    }

    /// The log's rows are also in memory, so beyond this a writer waits for a checkpoint.
    pub(super) fn most_log_bytes(self) -> u64 {
        2 * self.unit as u64
    }

    pub(super) fn block_bytes(self) -> usize {
        self.unit.div_ceil(4)
    }

    /// Files below this size are merged.
    pub(super) fn small_file_bytes(self) -> u64 {
        const FOOTER_BYTES: u64 = 8 << 10;
        self.unit as u64 / 16 + FOOTER_BYTES
    }

    /// How much of its results, and of its state, a query may keep in the manifest. Two files for each of many
    /// queries would make a checkpoint take seconds. The floor keeps a small state out of a file however many relations there are.
    pub(super) fn inline_bytes(self, relations: usize) -> usize {
        const MANY: usize = 32;
        const FLOOR: usize = 8 << 10;
        if relations < MANY { 0 } else { (self.unit / 2 / relations.max(4 * MANY)).max(FLOOR) }
    }

    /// Whether a write that holds `own` bytes goes to disk, when all writes hold `total`.
    pub(super) fn must_spill(self, own: usize, total: usize) -> bool {
        own > self.unit / 2 || total > self.unit && own > self.unit / 64
    }
}

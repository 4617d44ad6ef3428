//! Bounds the rows that have been decoded ahead of their readers, however many readers there are.
//!
//! A file is decoded a block at a time, and a block has megabytes. A cursor or a subscriber may take a few rows of it
//! and then wait for hours. So between two reads, the rest waits in a cache. If it has been evicted by the time that
//! the reader comes back, the reader decodes it again.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use datafusion::prelude::SessionConfig;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::buffer_pool::{BufferPool, Reservation};
use crate::error::{Error, Result};
use crate::operator::batch_of;
use crate::store::bytes_of;

/// A read that takes longer is waiting for a disk or a network, and must not hold up the others.
const STALLED: Duration = Duration::from_secs(1);

/// The cache that all scans and subscriptions share, and the queue in which they wait for their turn to decode.
#[derive(Debug)]
pub(crate) struct ReadAhead {
    pub pool: Arc<BufferPool>,
    cache: Mutex<Cache>,
    next_id: AtomicU64,
    decoders: Semaphore,
}

#[derive(Debug)]
struct Cache {
    entries: LruCache<u64, (Box<dyn Any + Send>, usize)>,
    bytes: usize,
    memory: Reservation,
}

impl ReadAhead {
    pub(super) fn new(pool: Arc<BufferPool>, threads: usize) -> Arc<Self> {
        let cache = Cache { entries: LruCache::unbounded(), bytes: 0, memory: pool.reservation("the scan") };
        let decoders = Semaphore::new(2 * threads.max(2));
        Arc::new(Self { pool, cache: Mutex::new(cache), next_id: AtomicU64::new(0), decoders })
    }

    pub(super) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config.get_extension().ok_or_else(|| Error::internal("a session has no read-ahead cache"))
    }

    pub fn slot<T>(self: &Arc<Self>) -> Slot<T> {
        Slot { owner: self.clone(), id: self.next_id.fetch_add(1, Relaxed), content: PhantomData }
    }

    /// Runs `read` on a thread that may block. Only a few run at once, since each takes memory before it can count it.
    pub async fn decode<T: Send + 'static>(&self, read: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (turn, mut reading) = (self.decoders.acquire().await, spawn_blocking(read));
        if let Ok(result) = timeout(STALLED, &mut reading).await {
            return result?;
        }
        drop(turn);
        reading.await?
    }

    fn remove(&self, id: u64) -> Option<Box<dyn Any + Send>> {
        let mut cache = self.cache.lock();
        let (content, bytes) = cache.entries.pop(&id)?;
        cache.bytes -= bytes;
        _ = cache.memory.resize(cache.bytes);
        Some(content)
    }
}

/// One reader's entry in the cache.
pub(crate) struct Slot<T> {
    owner: Arc<ReadAhead>,
    id: u64,
    content: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Slot<T> {
    /// Empties the slot. Returns `None` if its content has been evicted.
    pub fn take(&self) -> Option<T> {
        self.owner.remove(self.id)?.downcast().ok().map(|content| *content)
    }

    /// Fills the empty slot, and evicts the oldest entries until all fit. The newest stays, however large it is.
    pub fn put(&self, content: T, bytes: usize) {
        let (mut cache, capacity) = (self.owner.cache.lock(), self.owner.pool.soft_limit);
        cache.bytes += bytes;
        while (cache.memory.resize(cache.bytes).is_err() || cache.bytes > capacity)
            && let Some((_, (_, evicted))) = cache.entries.pop_lru()
        {
            cache.bytes -= evicted;
        }
        cache.entries.put(self.id, (Box::new(content), bytes));
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.owner.remove(self.id);
    }
}

/// How many of the rows make about `bytes`. It is at least one, if there is one.
pub(crate) fn rows_within(rows: &RecordBatch, bytes: usize) -> usize {
    (rows.num_rows() * bytes / bytes_of(rows).max(1)).max(1).min(rows.num_rows())
}

/// A copy of the first rows, of about `bytes`. A slice would keep all the others in memory.
pub(crate) fn copy_of_first(rows: &RecordBatch, bytes: usize) -> Result<RecordBatch> {
    let first = UInt32Array::from_iter_values(0..rows_within(rows, bytes) as u32);
    batch_of(rows.schema_ref(), take_arrays(rows.columns(), &first, None)?, first.len())
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};

    use super::*;

    #[test]
    fn the_reader_that_has_waited_longest_loses_its_entry() {
        let pool = BufferPool::new(&(Arc::new(GreedyMemoryPool::new(0)) as Arc<dyn MemoryPool>));
        let (half, cache) = (pool.soft_limit / 2, ReadAhead::new(pool, 1));
        let [idle, busy, new] = [(); 3].map(|()| cache.slot());
        busy.put("busy", half);
        idle.put("idle", half);
        busy.put(busy.take().unwrap(), half);
        new.put("new", half);
        assert_eq!([idle.take(), busy.take(), new.take()], [None, Some("busy"), Some("new")]);

        new.put("larger than the cache", 10 * half);
        assert_eq!(new.take(), Some("larger than the cache"));
    }
}

//! Counts the memory that is not an operator's state: messages, statements, plans, and rows on their way to a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::error::{Code, Result};

/// What the pool holds beside `--memory-limit`, so that clients are served while a sort has taken all of that.
const HEADROOM: usize = 64 << 20;
/// A reservation can always grow to this size, so that the statement which frees memory is never refused.
const ALWAYS_GRANTED: usize = 128 << 10;

/// The account of all buffers in the process. What exceeds its headroom is taken from the pool of the operators.
///
/// Whoever holds a buffer of a size that a client chooses also holds a [`Reservation`] of about that size.
#[derive(Debug)]
pub(crate) struct BufferPool {
    used: Mutex<usize>,
    overflow: MemoryReservation,
    /// How much may be spent on buffers that only make work faster.
    pub(super) soft_limit: usize,
}

impl BufferPool {
    pub(super) fn new(operators: &Arc<dyn MemoryPool>) -> Arc<Self> {
        let limit = if let MemoryLimit::Finite(bytes) = operators.memory_limit() { bytes } else { usize::MAX };
        let overflow = MemoryConsumer::new("buffers").register(operators);
        Arc::new(Self { used: Mutex::new(0), overflow, soft_limit: (limit / 8).max(HEADROOM / 2) })
    }

    /// An empty reservation. `purpose` is the subject of its error message.
    pub fn reservation(self: &Arc<Self>, purpose: &'static str) -> Reservation {
        Reservation { pool: self.clone(), purpose, bytes: AtomicUsize::new(0) }
    }

    /// Reserves memory for something that a client can have any number of. So even a small one can be refused.
    pub fn reserve(self: &Arc<Self>, purpose: &'static str, bytes: usize) -> Result<Reservation> {
        let reservation = self.reservation(purpose);
        reservation.change(|_| bytes, 0).map(|()| reservation)
    }

    /// Whether so much is in use that work should go on with small buffers, even though that is slower.
    pub fn is_under_pressure(&self) -> bool {
        *self.used.lock() > self.soft_limit + self.soft_limit / 2
    }
}

/// Bytes that count as used in a [`BufferPool`] until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    pool: Arc<BufferPool>,
    purpose: &'static str,
    /// It changes only under the pool's lock.
    bytes: AtomicUsize,
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn resize(&self, bytes: usize) -> Result<()> {
        self.change(|_| bytes, ALWAYS_GRANTED)
    }

    pub fn grow(&self, bytes: usize) -> Result<()> {
        self.change(|old| old.saturating_add(bytes), ALWAYS_GRANTED)
    }

    /// Makes it at least so large.
    pub fn grow_to(&self, bytes: usize) -> Result<()> {
        if bytes > self.size() { self.change(|old| old.max(bytes), ALWAYS_GRANTED) } else { Ok(()) }
    }

    fn change(&self, new_size: impl FnOnce(usize) -> usize, granted: usize) -> Result<()> {
        let mut used = self.pool.used.lock();
        let (old, new) = (self.size(), new_size(self.size()));
        let total = (*used - old).saturating_add(new);
        let overflow = total.saturating_sub(HEADROOM);
        if new <= old.max(granted) {
            self.pool.overflow.resize(overflow);
        } else if self.pool.overflow.try_resize(overflow).is_err() {
            let message = format!("{} needs more memory than --memory-limit allows", self.purpose);
            return Err(Code::OutOfMemory
                .error(message)
                .with_hint("Send or fetch less at once, close cursors and prepared statements, or raise the limit."));
        }
        *used = total;
        self.bytes.store(new, Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.size() > 0 {
            _ = self.resize(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    #[test]
    fn only_what_exceeds_the_headroom_is_taken_from_the_operators() {
        let operators: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1_000));
        let pool = BufferPool::new(&operators);
        let large = pool.reserve("the statement", HEADROOM + 600).unwrap();
        assert_eq!(operators.reserved(), 600);
        let refusal = pool.reserve("the cursor", 500).unwrap_err();
        assert_eq!(refusal.message(), "the cursor needs more memory than --memory-limit allows");

        let small = pool.reservation("the statement");
        small.grow(ALWAYS_GRANTED).unwrap();
        assert!(small.grow(1).is_err());
        drop(large);
        assert_eq!((operators.reserved(), *pool.used.lock()), (0, ALWAYS_GRANTED));
    }
}

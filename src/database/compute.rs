//! The threads that plans run on.

use std::num::NonZeroUsize;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::kernels::cancellation;

/// Planning recurses as deeply as a statement nests. Only the part of a stack that is used takes memory.
pub(crate) const STACK_BYTES: usize = 256 << 20;

/// Each statement waits for threads of this kind while it has one itself, so they must never run out. The number of
/// connections bounds how many there are.
const MAX_BLOCKING_THREADS: usize = 1 << 20;

/// The runtime of a database. Its workers run the partitions of plans, which take turns on them. Planning, and all
/// else that cannot take turns, gets a thread of its own through [`Self::run`].
pub(crate) struct Compute {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
}

impl Compute {
    /// Also sizes the process's pool for matching and decoding, if that has not been used yet.
    /// By default there is a thread for each core.
    pub fn start(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
        _ = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build_global();
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Shuts the runtime down. Unlike a drop, it waits for the work that is under way.
    pub(super) fn stop(mut self) {
        self.runtime = None;
    }

    pub fn threads(&self) -> usize {
        self.handle.metrics().num_workers()
    }

    /// Runs `work` on a thread where it can block without holding up anything else. Dropping the future cancels it.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (token, runtime) = (CancellationToken::new(), self.handle.clone());
        let guard = token.clone().drop_guard();
        let running = self.handle.spawn_blocking(move || runtime.block_on(cancellation::scope(token, work)));
        async move {
            // What the work has started, such as the plan of a cursor, lives on.
            running.await?.inspect(|_| _ = guard.disarm())
        }
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

//! The threads that plans run on.

use std::num::NonZeroUsize;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;

use crate::error::{Error, Result};

/// Planning recurses as deeply as a statement nests. Only the part of a stack that is used takes memory.
pub(crate) const STACK_BYTES: usize = 256 << 20;

pub(crate) struct Compute {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Compute {
    /// Also sizes the process's pool for matching and decoding, if that has not been used yet.
    /// By default there is a thread for each core.
    pub fn start(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
        _ = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build_global();
        let mut builder = Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(threads)
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Waits for the work that is under way, which a drop does not.
    pub(super) fn stop(mut self) {
        self.runtime = None;
    }

    pub fn threads(&self) -> usize {
        self.handle.metrics().num_workers()
    }

    pub(super) fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Dropping the future stops the work.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.handle);
        async move { task.join_next().await.ok_or_else(Error::cancelled)?? }
    }

    /// Keeps a few batches ahead of the reader. Dropping the stream stops the work.
    pub(super) fn stream(&self, mut batches: SendableRecordBatchStream) -> BoxStream<'static, Result<RecordBatch>> {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        let pumping = self.run(async move {
            while let Some(batch) = batches.try_next().await? {
                sender.send(batch).await.map_err(|_| Error::cancelled())?;
            }
            Ok(None)
        });
        let ending = stream::once(pumping).filter_map(|ending| async { ending.transpose() });
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(ending).boxed()
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

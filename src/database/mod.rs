//! Runs statements. A [`Database`] is shared, and each client has a [`Session`] on it.
//!
//! Plans run on the database's own threads, apart from the sockets, so that a heavy query keeps no
//! client from cancelling it.
//!
//! The files are layered. `session` has a session's state, the files above it each run one kind of statement, and
//! `dispatch`, on top, picks among those.

mod activity;
mod cancel;
mod columns;
mod committer;
mod compute;
mod copy;
mod define;
mod define_query;
mod describe;
mod destination;
mod dispatch;
mod insert;
mod kafka;
mod memory_limit;
mod options;
mod outcome;
mod pending;
mod query;
mod rows;
mod session;
mod set;
mod settings;
mod system;
mod transaction;
mod update;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::cluster::Cluster;
use crate::continuous::Supervisor;
use crate::error::{Code, Error, Result};
use crate::operator::Function;
pub(crate) use crate::plan::FileAccess;
use crate::plan::{BufferPool, Planner, Workers, base_state};
use crate::store::{BufferLimits, Change, Disk, Extent, Folder, MemoryDisk, Receipt, Store, Tiered, new_backup};
use activity::Sessions;
pub(crate) use activity::{Client, Notice};
pub(crate) use cancel::Canceller;
use committer::Committer;
pub(crate) use compute::{Compute, STACK_BYTES};
pub(crate) use copy::copy_out;
pub(crate) use kafka::AllowedBrokers;
use kafka::Readers;
pub(crate) use memory_limit::default_memory_limit;
pub(crate) use outcome::{CopyIn, Outcome};
pub(crate) use rows::Rows;
pub(crate) use session::{LONG_TEXT_BYTES, Prepared, Session, TransactionState};

/// The options of [`Database::open`]. What is `None` has its default.
#[derive(Default)]
pub(crate) struct Config {
    /// `None` keeps everything in memory.
    pub data: Option<PathBuf>,
    pub threads: Option<usize>,
    pub memory_limit: Option<usize>,
    /// The part of `memory_limit` that the result cache may use.
    pub cache_size: Option<usize>,
    pub functions: Vec<Function>,
    /// Where the data folder is to keep its archive, in object storage.
    pub archive: Option<String>,
    /// The addresses of the workers that one-time queries are spread over.
    pub workers: Vec<String>,
    pub brokers: AllowedBrokers,
}

/// An open database: the store, the continuous queries, and the threads and the memory that all sessions share.
///
/// It has no state of any one client. Statements run through a [`Session`].
pub(crate) struct Database {
    pub sessions: Arc<Sessions>,
    pub store: Arc<Store>,
    writes: Arc<Committer>,
    pub queries: Arc<Supervisor>,
    pub readers: Arc<Readers>,
    pub planner: Planner,
    pub buffers: Arc<BufferPool>,
    compute: Compute,
    /// Held from a statement's reading of a table until its change to it is committed.
    tables: Arc<tokio::sync::Mutex<()>>,
}

impl Database {
    pub fn open(config: Config, files: FileAccess) -> Result<Arc<Self>> {
        let compute = Compute::start(config.threads)?;
        let least_limit = config.cache_size.unwrap_or(0).saturating_mul(2);
        let memory_limit = config.memory_limit.unwrap_or_else(|| least_limit.max(default_memory_limit()));
        if memory_limit < least_limit {
            return Err(Code::InvalidParameter.error("--cache-size can be at most half of --memory-limit"));
        }
        let (limits, cache_size) = (BufferLimits::within(memory_limit), config.cache_size.unwrap_or(memory_limit / 16));
        let for_queries = memory_limit.saturating_sub(limits.total());
        let mut state = base_state(compute.threads(), for_queries, cache_size, &config.functions)?;
        if !config.workers.is_empty() {
            let workers: Arc<dyn Workers> = Arc::new(Cluster::new(config.workers)?);
            state.config_mut().set_extension(Arc::new(workers));
        }
        let planner = Planner::new(state, files);
        let disk: Arc<dyn Disk> = match &config.data {
            Some(path) => {
                let folder = Folder::lock(path)?;
                crate::format5::upgrade(&folder)?;
                Tiered::if_any(folder, config.archive.as_deref())?
            }
            None => Arc::new(MemoryDisk::default()),
        };
        let store = Arc::new(Store::open(disk, limits)?);
        let queries = Arc::new(Supervisor::start(store.clone(), planner.clone(), compute.handle.clone(), STACK_BYTES)?);
        compute.handle.spawn(upkeep::checkpoint_when_due(store.clone(), queries.clone()));
        compute.handle.spawn(upkeep::collect_garbage(store.clone()));
        Ok(Arc::new(Self {
            sessions: Arc::default(),
            writes: Arc::default(),
            store,
            queries,
            readers: Arc::new(Readers::new(config.brokers)),
            buffers: planner.read_ahead()?.pool.clone(),
            planner,
            compute,
            tables: Arc::default(),
        }))
    }

    /// Blocks until its threads have ended, and so the folder is free again.
    pub fn close(self) {
        let Self { store, queries, readers, compute, .. } = self;
        readers.stop().into_iter().for_each(|thread| _ = thread.join());
        drop((store, queries));
        compute.stop();
    }

    /// Runs `work` to its end. The caller may be any thread, with any size of stack.
    pub fn wait_for<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        let runtime = &self.compute.handle;
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || runtime.block_on(work))?;
            thread.join().map_err(|_| Error::internal("a statement panicked"))?
        })
    }

    /// Starts to read Kafka topics, and to move the watermarks of idle streams.
    pub fn begin_serving(&self) {
        self.readers.start(&self.store, &self.planner);
        self.compute.handle.spawn(upkeep::move_idle_watermarks(self.store.clone()));
    }

    pub async fn checkpoint(&self) -> Result<()> {
        upkeep::checkpoint(self.store.clone(), self.queries.clone(), Extent::All).await
    }

    async fn back_up(&self, folder: &str) -> Result<()> {
        let (store, queries, path) =
            (self.store.clone(), self.queries.clone(), self.planner.files.resolve_for_writing(folder)?);
        spawn_blocking(move || store.back_up(&new_backup(&path)?, &queries.snapshots()?)).await?
    }

    /// Commits a change. The commit runs to its end even if the caller stops waiting.
    async fn commit(&self, change: Change) -> Result<Receipt> {
        if change.has_only_writes() {
            return self.writes.commit(&self.store, change).await;
        }
        let (store, cache) = (self.store.clone(), self.planner.result_cache());
        let (readers, planner) = (self.readers.clone(), self.planner.clone());
        let committing = spawn_blocking(move || {
            let drops = change.parts().iter().any(|part| matches!(part, Change::Drop { .. }));
            let receipt = store.commit(change)?;
            readers.sync(&store, &planner);
            if let (true, Some(cache)) = (drops, cache) {
                let catalog = store.catalog();
                cache.retain_streams(|id| catalog.stream_by_id(id).is_some());
            }
            Ok(receipt)
        });
        committing.await?
    }
}

//! Runs statements. A [`Database`] is shared, and each client has a [`Session`] on it.
//!
//! Plans run on the database's own threads, apart from the sockets, so that a heavy query keeps no
//! client from cancelling it.

mod columns;
mod committer;
mod compute;
mod copy;
mod define;
mod describe;
mod destination;
mod insert;
mod query;
mod rows;
mod session;
mod settings;
mod system;
mod transaction;
mod update;
mod upkeep;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::continuous::Supervisor;
use crate::error::{Code, Result};
pub(crate) use crate::plan::FileAccess;
use crate::plan::{Planner, base_state};
use crate::store::{Budget, Change, Disk, Extent, Folder, MemoryDisk, Receipt, Store};
use committer::Committer;
pub(crate) use compute::{Canceller, Compute, STACK_BYTES};
pub(crate) use copy::{CopyIn, copy_out};
pub(crate) use describe::Prepared;
pub(crate) use rows::Rows;
pub(crate) use session::{Notice, Outcome, Session};
pub(crate) use transaction::TransactionState;

pub(crate) struct Config {
    /// `None` keeps everything in memory.
    pub data: Option<PathBuf>,
    pub files: FileAccess,
    pub memory_limit: usize,
    /// The result cache's part of that.
    pub cache_size: usize,
}

pub(crate) struct Database {
    store: Arc<Store>,
    writes: Arc<Committer>,
    queries: Arc<Supervisor>,
    planner: Planner,
    compute: Compute,
    /// Held from a statement's reading of a table until its change to it is committed.
    tables: Arc<tokio::sync::Mutex<()>>,
}

impl Database {
    pub fn open(config: Config, compute: Compute) -> Result<Arc<Self>> {
        let disk: Arc<dyn Disk> = match &config.data {
            Some(folder) => Arc::new(Folder::lock(folder)?),
            None => Arc::new(MemoryDisk::default()),
        };
        let budget = Budget::within(config.memory_limit);
        let store = Arc::new(Store::open(disk, budget)?);
        let for_queries = config.memory_limit.saturating_sub(budget.total());
        let planner = Planner::new(base_state(compute.threads(), for_queries, config.cache_size)?, config.files);
        let queries = Arc::new(Supervisor::start(store.clone(), planner.clone(), compute.handle()));
        compute.handle().spawn(upkeep::checkpoint_when_due(store.clone(), queries.clone()));
        Ok(Arc::new(Self {
            writes: Committer::new(store.clone()),
            store,
            queries,
            planner,
            compute,
            tables: Arc::default(),
        }))
    }

    /// From now on, time counts for `idle_timeout`.
    pub fn begin_serving(&self) {
        self.compute.handle().spawn(upkeep::move_idle_watermarks(self.store.clone()));
    }

    pub async fn checkpoint(&self) -> Result<()> {
        upkeep::checkpoint(self.store.clone(), self.queries.clone(), Extent::All).await
    }

    async fn back_up(&self, folder: &str) -> Result<()> {
        let (store, queries, path) = (self.store.clone(), self.queries.clone(), self.planner.files.resolve(folder)?);
        let copying = spawn_blocking(move || {
            if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                return Err(
                    Code::InUse.error(format!("{}: a backup needs a folder that is new or empty", path.display()))
                );
            }
            store.back_up(&Folder::lock(&path)?, &queries.snapshots()?)
        });
        copying.await?
    }

    /// For any change but writes. It runs to its end even if the caller stops waiting.
    async fn commit(&self, change: Change) -> Result<Receipt> {
        let (store, queries, cache) = (self.store.clone(), self.queries.clone(), self.planner.result_cache());
        let committing = spawn_blocking(move || {
            let drops = matches!(change, Change::Drop { .. });
            let receipt = store.commit(change)?;
            queries.sync();
            if let (true, Some(cache)) = (drops, cache) {
                let streams: HashSet<_> = store.catalog().streams().map(|(_, stream)| stream.id).collect();
                cache.retain_streams(|id| streams.contains(&id));
            }
            Ok(receipt)
        });
        committing.await?
    }
}

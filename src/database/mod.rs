//! Runs statements. A [`Database`] is shared, and each client has a [`Session`] on it.
//!
//! Plans run on the database's own threads, apart from the sockets, so that a heavy query keeps no
//! client from cancelling it.

mod columns;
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

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::continuous::Supervisor;
use crate::error::{Error, Result};
pub(crate) use crate::plan::FileAccess;
use crate::plan::{Planner, base_state};
use crate::store::{Change, Disk, Folder, MemoryDisk, Receipt, Store};
pub(crate) use compute::{Canceller, Compute, STACK_BYTES};
pub(crate) use copy::{CopyIn, copy_out};
pub(crate) use describe::Prepared;
pub(crate) use rows::Rows;
pub(crate) use session::{Notice, Outcome, Session};
pub(crate) use transaction::TransactionState;

/// How much is logged between automatic checkpoints.
const CHECKPOINT_BYTES: u64 = 64 << 20;

pub(crate) struct Config {
    /// `None` keeps everything in memory.
    pub data: Option<PathBuf>,
    pub files: FileAccess,
    pub memory_limit: usize,
}

pub(crate) struct Database {
    store: Arc<Store>,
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
        let store = Arc::new(Store::open(disk)?);
        let state = base_state(compute.threads(), config.memory_limit)?;
        let planner = Planner::new(state, config.files);
        let queries = Arc::new(Supervisor::start(store.clone(), planner.clone(), compute.handle()));
        compute.handle().spawn(checkpoint_when_due(store.clone()));
        Ok(Arc::new(Self { store, queries, planner, compute, tables: Arc::default() }))
    }

    pub async fn checkpoint(&self) -> Result<()> {
        let store = self.store.clone();
        spawn_blocking(move || store.checkpoint()).await?
    }

    /// Runs to its end even if the caller stops waiting.
    async fn commit(&self, change: Change) -> Result<Receipt> {
        let (store, queries) = (self.store.clone(), self.queries.clone());
        let committing = spawn_blocking(move || {
            let defines = !matches!(change, Change::Writes(_));
            let receipt = store.commit(change)?;
            if defines {
                queries.sync();
            }
            Ok(receipt)
        });
        committing.await?
    }
}

async fn checkpoint_when_due(store: Arc<Store>) {
    let mut catalogs = store.watch();
    while catalogs.wait_for(|catalog| catalog.log_bytes >= CHECKPOINT_BYTES).await.is_ok() {
        let store = store.clone();
        if let Err(error) = spawn_blocking(move || store.checkpoint()).await.map_err(Error::from).flatten() {
            tracing::warn!("a checkpoint failed, and will be tried again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

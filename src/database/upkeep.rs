//! What a database does in the background: checkpoints, deletions in a bucket, and the watermarks of idle streams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::continuous::Supervisor;
use crate::error::{Code, Error, Result};
use crate::store::{Catalog, Extent, IdleClock, Store};
use crate::types::time::MICROSECOND;

/// However little is written, a restart has no more than this to do again.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const GARBAGE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn checkpoint(store: Arc<Store>, queries: Arc<Supervisor>, extent: Extent) -> Result<()> {
    let saving = move || {
        let snapshots = match queries.snapshots() {
            Err(error) if error.code() == Code::DiskFull => {
                store.free_space();
                queries.snapshots()
            }
            outcome => outcome,
        };
        store.checkpoint_to(extent, &snapshots?).map(|()| queries.release_old_catalog())
    };
    spawn_blocking(saving).await?
}

pub(super) async fn checkpoint_when_due(store: Arc<Store>, queries: Arc<Supervisor>) {
    loop {
        _ = timeout(CHECKPOINT_INTERVAL, store.checkpoint_due()).await;
        if has_anything_to_save(&store.catalog())
            && let Err(error) = checkpoint(store.clone(), queries.clone(), Extent::WorthAFile).await
        {
            tracing::warn!("a checkpoint failed, and will be tried again: {error}");
            sleep(Duration::from_secs(1)).await;
        }
    }
}

pub(super) async fn collect_garbage(store: Arc<Store>) {
    loop {
        let store = store.clone();
        _ = spawn_blocking(move || store.collect_garbage()).await;
        sleep(GARBAGE_INTERVAL).await;
    }
}

fn has_anything_to_save(catalog: &Catalog) -> bool {
    let mut running = catalog.queries().filter(|(_, results)| !results.closed);
    catalog.log_bytes > 0
        || running.any(|(_, results)| results.snapshot().is_none_or(|last| last.progress != results.progress()))
}

pub(super) async fn move_idle_watermarks(store: Arc<Store>) {
    let (mut clock, started) = (IdleClock::default(), Instant::now());
    loop {
        sleep(Duration::from_millis(50)).await;
        let now = started.elapsed().as_micros() as i64 * MICROSECOND;
        for change in clock.moves(&store, now) {
            let store = store.clone();
            if let Err(error) = spawn_blocking(move || store.commit(change)).await.map_err(Error::from).flatten() {
                tracing::warn!("the watermark of an idle stream could not be moved: {error}");
            }
        }
    }
}

//! Gives each continuous query a task, for as long as it has work ahead of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::runner::Shared;
use super::status::{Report, Vitals};
use super::task::{RETRY, Site, Task};
use crate::error::Result;
use crate::plan::Planner;
use crate::store::{Catalog, Progress, Snapshots, Status, Store, Stream, Target};

pub(crate) struct Supervisor {
    site: Site,
    runtime: Handle,
    /// By the id of the query.
    tasks: Mutex<HashMap<u64, Task>>,
}

impl Supervisor {
    pub fn start(store: Arc<Store>, planner: Planner, runtime: Handle) -> Self {
        let seats = Arc::new(Semaphore::new(runtime.metrics().num_workers()));
        let site = Site { store, planner, cohorts: Arc::default(), seats };
        let supervisor = Self { site, runtime, tasks: Mutex::default() };
        supervisor.sync();
        supervisor
    }

    /// Starts and stops tasks after a change to the catalog.
    pub fn sync(&self) {
        let mut tasks = self.tasks.lock();
        let (catalog, mut old) = (self.site.store.catalog(), std::mem::take(&mut *tasks));
        for (query, results) in catalog.queries() {
            let is_current = |task: &Task| {
                task.revision == results.revision() && !(results.is_due() && task.shared.vitals.lock().has_failed)
            };
            let has_future = !results.closed && !matches!(results.status(), Status::Failed(_));
            let task = old.remove(&query.id).filter(is_current).or_else(|| {
                has_future.then(|| Task::spawn(&self.runtime, self.site.clone(), query, results.revision()))
            });
            tasks.extend(task.map(|task| (results.id, task)));
        }
    }

    fn vitals(&self, id: u64) -> Vitals {
        self.tasks.lock().get(&id).map(|task| task.shared.vitals.lock().clone()).unwrap_or_default()
    }

    /// Saves the state of each query that has moved on, for a checkpoint. This blocks.
    pub fn snapshots(&self) -> Result<Snapshots> {
        // A query that is in a long step keeps its last snapshot, rather than hold up the checkpoint.
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut snapshots = Snapshots::new();
        let mut save = |shared: &Shared| {
            let runner = shared.runner.try_lock_until(deadline).or_else(|| shared.runner.try_lock());
            let saved = runner
                .and_then(|runner| runner.as_ref().map(|runner| (runner.query.id, runner.snapshot(&self.site.store))));
            if let Some((id, unsynced)) = saved
                && let Some(sync) = unsynced?
            {
                snapshots.insert(id, sync()?);
            }
            Ok(())
        };
        let mut others: HashMap<_, _> =
            self.tasks.lock().values().map(|task| (Arc::as_ptr(&task.shared), task.shared.clone())).collect();
        self.site.cohorts.between_turns(deadline, |shared| {
            others.remove(&std::ptr::from_ref(shared));
            save(shared)
        })?;
        others.values().try_for_each(|shared| save(shared))?;
        Ok(snapshots)
    }

    pub fn reports(&self, catalog: &Catalog) -> Vec<Report> {
        catalog
            .queries()
            .map(|(query, results)| Report::new(catalog, query.name, results, self.vitals(query.id)))
            .collect()
    }

    /// Waits until every query that can run has processed all that is committed now.
    pub async fn flush(&self) -> Result<()> {
        self.wait_for(self.site.store.catalog().queries().map(|(query, _)| query).collect()).await
    }

    /// Gives a query that is about to be replaced a moment for the rows that are committed. Its successor reads the rest.
    pub async fn let_finish(&self, query: Target) {
        _ = tokio::time::timeout(Duration::from_secs(2), self.wait_for(vec![query])).await;
    }

    async fn wait_for(&self, queries: Vec<Target>) -> Result<()> {
        let mut catalogs = self.site.store.watch();
        for query in in_order_of_dependence(&self.site.store.catalog(), queries) {
            let Some((revision, goals)) = self.site.store.catalog().goals_of(&query) else { continue };
            let is_behind = |results: &Stream| {
                results.is_due() && results.revision() == revision && !Progress::all_cover(results.progress(), &goals)
            };
            while catalogs.borrow_and_update().stream(&query).is_ok_and(|results| is_behind(results)) {
                if tokio::time::timeout(2 * RETRY, catalogs.changed()).await.is_err()
                    && let Some(error) = self.vitals(query.id).obstacle
                {
                    return Err(error.within(format!("continuous query \"{}\" cannot store its results", query.name)));
                }
            }
        }
        Ok(())
    }
}

/// A query comes after those whose results it reads, since it has more above it than any of them.
fn in_order_of_dependence(catalog: &Catalog, mut queries: Vec<Target>) -> Vec<Target> {
    queries.sort_by_cached_key(|query| catalog.upstream(&query.name).len());
    queries
}

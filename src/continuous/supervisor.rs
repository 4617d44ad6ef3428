//! Gives each continuous query a task, for as long as it has work ahead of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use super::definition::revive;
use super::runner::Runner;
use super::status::{Report, Vitals};
use crate::error::{Error, Result};
use crate::plan::Planner;
use crate::store::{Catalog, Change, Status, Store, Stream, Target};

/// How long to wait before trying a failing disk again.
const RETRY: Duration = Duration::from_millis(200);

pub(crate) struct Supervisor {
    store: Arc<Store>,
    planner: Planner,
    runtime: Handle,
    /// By the id of the query.
    tasks: Mutex<HashMap<u64, Task>>,
}

struct Task {
    handle: JoinHandle<()>,
    vitals: Arc<Mutex<Vitals>>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

fn is_due(results: &Stream) -> bool {
    results.status == Status::Active && !results.closed
}

impl Supervisor {
    pub fn start(store: Arc<Store>, planner: Planner, runtime: Handle) -> Self {
        let supervisor = Self { store, planner, runtime, tasks: Mutex::default() };
        supervisor.sync();
        supervisor
    }

    /// Starts and stops tasks after a change to the catalog.
    pub fn sync(&self) {
        let mut tasks = self.tasks.lock();
        let (catalog, mut old) = (self.store.catalog(), std::mem::take(&mut *tasks));
        for (query, results) in catalog.queries() {
            let task = old.remove(&query.id).filter(|task| !(is_due(results) && task.vitals.lock().has_failed));
            tasks.extend(task.or_else(|| is_due(results).then(|| self.spawn(query))).map(|task| (results.id, task)));
        }
    }

    fn spawn(&self, query: Target) -> Task {
        let (store, planner, vitals) = (self.store.clone(), self.planner.clone(), Arc::<Mutex<Vitals>>::default());
        let shared = vitals.clone();
        let handle = self.runtime.spawn(async move {
            let running = std::panic::AssertUnwindSafe(run(&store, planner, &query, &shared)).catch_unwind();
            if let Err(error) = running.await.unwrap_or_else(|_| Err(Error::internal("a query's task panicked"))) {
                record_failure(store, query, &shared, error).await;
            }
        });
        Task { handle, vitals }
    }

    fn vitals(&self, id: u64) -> Vitals {
        self.tasks.lock().get(&id).map(|task| task.vitals.lock().clone()).unwrap_or_default()
    }

    pub fn reports(&self, catalog: &Catalog) -> Vec<Report> {
        catalog
            .queries()
            .map(|(query, results)| Report::new(catalog, query.name, results, self.vitals(query.id)))
            .collect()
    }

    /// Waits until every query that can run has processed all that is committed now.
    pub async fn flush(&self) -> Result<()> {
        let mut catalogs = self.store.watch();
        let queries = self.store.catalog().queries().map(|(query, _)| query).collect_vec();
        for query in in_order_of_dependence(&self.store.catalog(), queries) {
            let Some(goals) = self.store.catalog().goals_of(&query) else { continue };
            let is_behind = |results: &Stream| {
                is_due(results) && !results.progress.iter().zip(&goals).all(|(progress, goal)| progress.covers(*goal))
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

async fn run(store: &Arc<Store>, planner: Planner, query: &Target, vitals: &Arc<Mutex<Vitals>>) -> Result<()> {
    let mut catalogs = store.watch();
    let planner = planner.with_catalog(store.catalog());
    let results = planner.catalog.stream(query)?.clone();
    let definition = results.query.clone().ok_or_else(|| Error::internal("results without a query"))?;
    let pipeline = revive(planner, &definition, &results).await?;
    let _interrupt = pipeline.interrupt_on_drop();
    let mut runner = Runner::new(query.clone(), &results, pipeline, vitals.clone());
    // An old version of a stream keeps its rows in memory.
    drop(results);
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let results = catalog.stream(query)?;
        if results.closed {
            return Ok(());
        }
        let has_work = is_due(results) && runner.has_work(&catalog)?;
        vitals.lock().has_caught_up |= is_due(results) && !has_work;
        drop(catalog);
        if !has_work {
            catalogs.changed().await.map_err(Error::internal)?;
            continue;
        }
        let store = store.clone();
        let is_stored;
        (is_stored, runner) = spawn_blocking(move || (runner.step(&store), runner)).await?;
        if !is_stored? {
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn record_failure(store: Arc<Store>, query: Target, vitals: &Mutex<Vitals>, error: Error) {
    let message = [Some(error.message()), error.hint()].into_iter().flatten().join(". ");
    vitals.lock().has_failed = true;
    while store.catalog().stream(&query).is_ok() {
        let (store, failure) = (store.clone(), Change::SetStatus(query.clone(), Status::Failed(message.clone())));
        match spawn_blocking(move || store.commit(failure)).await.map_err(Error::from).flatten() {
            Ok(_) => return tracing::warn!("continuous query {:?} failed: {message:?}", query.name),
            Err(obstacle) => vitals.lock().obstacle = Some(obstacle),
        }
        tokio::time::sleep(RETRY).await;
    }
}

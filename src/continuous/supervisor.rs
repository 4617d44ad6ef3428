//! Gives each continuous query a task on the scheduler, and wakes the tasks that a change to the catalog concerns.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::committer::Committer;
use super::scheduler::{Job, JobHandle, Listeners, Next, Priority, Scheduler, Waker};
use super::shared_scan::SharedScans;
use super::status::{Metrics, Report};
use super::task::{Context, RETRY, Task};
use crate::error::Result;
use crate::plan::Planner;
use crate::store::{Catalog, Progress, Snapshots, Store, Stream, Target};

/// How long a checkpoint or a replacement waits for a query that is in a long step.
const PATIENCE: Duration = Duration::from_secs(2);

/// Runs all continuous queries of a database, for as long as it lasts.
pub(crate) struct Supervisor {
    /// It comes first, so that it has stopped before the tasks are dropped.
    _scheduler: Scheduler,
    _dispatcher: JobHandle,
    tasks: Arc<Tasks>,
    /// A task holds one request for a snapshot, so those who want them take turns.
    saving: Mutex<()>,
}

struct Tasks {
    context: Arc<Context>,
    /// By the id of the query.
    by_query: Mutex<HashMap<u64, (Arc<Task>, JobHandle)>>,
    /// The last catalog that has been dispatched.
    seen: Mutex<Arc<Catalog>>,
}

impl Tasks {
    /// Starts, stops and wakes tasks for what has changed. Its cost follows the changes, not the number of queries.
    fn dispatch(&self, wake: fn(&Waker)) {
        let (mut seen, Context { store, listeners, pool, .. }) = (self.seen.lock(), &*self.context);
        let older = std::mem::replace(&mut *seen, store.catalog());
        for relation in seen.changed_since(&older) {
            listeners.get(relation.id).iter().for_each(|waker| wake(waker));
            let revision =
                seen.stream(&relation).ok().filter(|it| it.query.is_some()).map(|results| results.revision());
            let mut tasks = self.by_query.lock();
            let ended = (tasks.get(&relation.id).map(|(task, _)| task.revision) != revision).then(|| match revision {
                Some(revision) => {
                    let task = Arc::new(Task::new(self.context.clone(), relation.clone(), revision));
                    tasks.insert(relation.id, (task.clone(), pool.add(task, Priority::Fair)))
                }
                None => tasks.remove(&relation.id),
            });
            tasks.get(&relation.id).inspect(|(_, job)| wake(&job.waker()));
            // Freeing a query's state can take a while.
            drop((tasks, ended));
        }
    }

    fn metrics(&self, query: u64) -> Metrics {
        self.by_query.lock().get(&query).map(|(task, _)| task.metrics.lock().clone()).unwrap_or_default()
    }
}

impl Job for Tasks {
    fn run(&self, _: &Waker) -> Next {
        self.dispatch(Waker::hand_over);
        Next::WhenWoken
    }
}

impl Supervisor {
    /// It has a thread for each of the runtime's, and one more, since one mostly waits for the disk.
    pub fn start(store: Arc<Store>, planner: Planner, runtime: Handle, stack_bytes: usize) -> Result<Self> {
        let scheduler = Scheduler::start(runtime.metrics().num_workers() + 1, stack_bytes)?;
        let (pool, listeners) = (scheduler.0.clone(), Arc::<Listeners>::default());
        let context = Arc::new(Context {
            scans: SharedScans::new(store.clone(), listeners.clone(), pool.clone()),
            committer: Committer::new(store.clone(), pool.clone()),
            store: store.clone(),
            planner,
            runtime,
            pool: pool.clone(),
            listeners,
            is_closing: false.into(),
        });
        let tasks = Arc::new(Tasks { context, by_query: Mutex::default(), seen: Mutex::default() });
        let dispatcher = pool.add(tasks.clone(), Priority::Urgent);
        let waker = dispatcher.waker();
        store.on_publish(move || waker.wake());
        tasks.dispatch(Waker::wake);
        Ok(Self { _scheduler: scheduler, _dispatcher: dispatcher, tasks, saving: Mutex::default() })
    }

    /// Moves on to the current catalog at once. The one that it has seen last keeps that one's files from being deleted.
    pub fn release_old_catalog(&self) {
        self.tasks.dispatch(Waker::wake);
    }

    /// Saves the state of each query that has moved on, for a checkpoint. This blocks.
    pub fn snapshots(&self) -> Result<Snapshots> {
        let _alone = self.saving.lock();
        let (deadline, (request, replies)) = (Instant::now() + PATIENCE, mpsc::channel());
        let tasks = Vec::from_iter(self.tasks.by_query.lock().values().map(|(task, job)| {
            *task.snapshot_request.lock() = Some(request.clone());
            job.waker().wake();
            Arc::downgrade(task)
        }));
        drop(request);
        let next_reply = || replies.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let mut saved = Vec::from_iter(std::iter::from_fn(next_reply));
        // A query that is in a long step keeps its last snapshot, rather than hold up the checkpoint.
        tasks.iter().filter_map(Weak::upgrade).for_each(|task| *task.snapshot_request.lock() = None);
        saved.extend(replies);
        saved.into_iter().map(|reply| reply.and_then(|(query, sync)| Ok((query, sync()?)))).collect()
    }

    pub fn reports(&self, catalog: &Catalog) -> Vec<Report> {
        let report = |(query, results): (Target, &Arc<Stream>)| {
            Report::new(catalog, query.name, results, self.tasks.metrics(query.id))
        };
        catalog.queries().map(report).collect()
    }

    /// Waits until every query that can run has processed all that is committed now.
    pub async fn flush(&self) -> Result<()> {
        self.wait_for(self.tasks.context.store.catalog().queries().map(|(query, _)| query).collect()).await
    }

    /// Gives a query that is about to be replaced a moment for the rows that are committed. Its successor reads the rest.
    pub async fn let_finish(&self, query: Target) {
        _ = timeout(PATIENCE, self.wait_for(vec![query])).await;
    }

    async fn wait_for(&self, mut queries: Vec<Target>) -> Result<()> {
        let Context { store, scans, .. } = &*self.tasks.context;
        let (_hurry, mut catalogs) = (scans.hurry.clone(), store.watch());
        // A query comes after those whose results it reads, since it has more above it than any of them.
        let catalog = store.catalog();
        queries.sort_by_cached_key(|query| catalog.upstream(&query.name).len());
        drop(catalog);
        for query in &queries {
            self.tasks.by_query.lock().get(&query.id).inspect(|(_, job)| job.waker().wake());
        }
        for query in queries {
            let Some((revision, goals)) = store.catalog().goals_of(&query) else { continue };
            let started = Instant::now();
            let is_behind = |results: &Arc<Stream>| {
                results.is_due() && results.revision() == revision && !Progress::all_cover(results.progress(), &goals)
            };
            while catalogs.borrow_and_update().stream(&query).is_ok_and(is_behind) {
                let Metrics { level_at, obstacle, .. } = self.tasks.metrics(query.id);
                // An input that is stalled stays behind. Its task then says so, with no change to the catalog.
                if level_at.is_some_and(|(of, seen)| of == revision && Progress::all_cover(&seen, &goals)) {
                    break;
                } else if let Some(error) = obstacle.filter(|_| started.elapsed() > 2 * RETRY) {
                    return Err(error.within(format!("continuous query \"{}\" cannot store its results", query.name)));
                }
                _ = timeout(RETRY / 10, catalogs.changed()).await;
            }
        }
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.tasks.context.is_closing.store(true, Ordering::Relaxed);
    }
}

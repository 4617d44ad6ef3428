//! Drives one query's runner whenever it has work, until it finishes, fails or is dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};

use super::cohort::{Cohorts, Parting};
use super::definition::revive;
use super::runner::{Runner, Shared};
use super::status::Vitals;
use super::upgrade::calls_for_rebuilding;
use crate::error::{Code, Error, Result};
use crate::operator::InterruptGuard;
use crate::plan::{ContinuousPlan, Planner};
use crate::store::{Catalog, Change, Failure, Progress, QueryDefinition, Store, Target};

/// How long to wait before trying a failing disk again.
pub(super) const RETRY: Duration = Duration::from_millis(200);

/// For so long a query may keep its thread and wait there for rows, which saves each step a change of threads.
const STINT: Duration = Duration::from_millis(20);

/// What all tasks work with.
#[derive(Clone)]
pub(super) struct Site {
    pub store: Arc<Store>,
    pub planner: Planner,
    pub cohorts: Arc<Cohorts>,
    /// For those that keep a thread.
    pub seats: Arc<Semaphore>,
}

pub(super) struct Task {
    handle: JoinHandle<()>,
    pub revision: u64,
    pub shared: Arc<Shared>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Task {
    pub fn spawn(runtime: &Handle, site: Site, query: Target, revision: u64) -> Self {
        let shared = Arc::<Shared>::default();
        let own = shared.clone();
        let handle = runtime.spawn(async move {
            let ending = std::panic::AssertUnwindSafe(persevere(&site, &query, revision, &own)).catch_unwind().await;
            let own_runner = own.clone();
            _ = spawn_blocking(move || own_runner.runner.lock().take()).await;
            if let Err(error) = ending.unwrap_or_else(|_| Err(Error::internal("a query's task panicked"))) {
                record_failure(site.store, query, revision, &own.vitals, error).await;
            }
        });
        Self { handle, revision, shared }
    }
}

/// Starts the query again after each error that need not be its end.
async fn persevere(site: &Site, query: &Target, revision: u64, shared: &Arc<Shared>) -> Result<()> {
    loop {
        match run(site, query, revision, shared).await {
            // All that was decided before a bad row must be stored, so a step that fails is done again in smaller ones.
            Err(error) if error.code().is_in_the_data() && shared.vitals.lock().suspect_rows.is_some() => {}
            Err(error) if error.code() == Code::OutOfMemory && others_free_memory(&site.planner, shared).await => {}
            Err(error) if error.code() == Code::Unavailable => {
                shared.vitals.lock().obstacle = Some(error);
                tokio::time::sleep(10 * RETRY).await;
                shared.vitals.lock().obstacle = None;
            }
            ending => return ending,
        }
    }
}

/// If other queries hold much of the memory, waits a while for them to let go of half of that.
async fn others_free_memory(planner: &Planner, shared: &Shared) -> bool {
    const PATIENCE: Duration = Duration::from_secs(15);
    let held = planner.share_of_memory_in_use();
    if held < 0.25 {
        return false;
    }
    shared.vitals.lock().awaits_memory = true;
    let freeing = async {
        while planner.share_of_memory_in_use() > held / 2.0 {
            tokio::time::sleep(RETRY).await;
        }
    };
    let is_freed = tokio::time::timeout(PATIENCE, freeing).await.is_ok();
    shared.vitals.lock().awaits_memory = false;
    is_freed
}

async fn run(site: &Site, query: &Target, revision: u64, shared: &Arc<Shared>) -> Result<()> {
    let Site { store, planner, cohorts, seats } = site;
    let (mut catalogs, planner) = (store.watch(), planner.with_catalog(store.catalog()));
    // A later revision has a task of its own.
    let definition =
        planner.catalog.stream(query)?.definition().cloned().filter(|definition| definition.revision == revision);
    let definition = definition.ok_or_else(Error::cancelled)?;
    let _interrupt = match start(store, &planner, query, &definition, shared, Runner::start).await {
        Err(error) if calls_for_rebuilding(&error, planner.catalog.stream(query)?) => {
            tracing::info!("continuous query {:?} rebuilds the state that an earlier release saved", query.name);
            start(store, &planner, query, &definition, shared, Runner::rebuild).await?
        }
        started => started?,
    };
    // Its catalog would keep that version of every stream in memory.
    drop(planner);
    let mut may_join = true;
    loop {
        if may_join {
            may_join = cohorts.take_part(store, shared).await? == Parting::ForNow;
        }
        let (store, own_query, own) = (store.clone(), query.clone(), shared.clone());
        let seat = seats.clone().try_acquire_owned().ok();
        let (turn, seen) = spawn_blocking(move || take_turns(&store, &own_query, &own, seat)).await??;
        match turn {
            Turn::Moved => {}
            Turn::Idle => {
                _ = catalogs.wait_for(|catalog| concerning(catalog, query) != seen).await.map_err(Error::internal)?
            }
            Turn::Paused => {
                _ = catalogs.wait_for(|catalog| concerning(catalog, query).0).await.map_err(Error::internal)?
            }
            Turn::Blocked => tokio::time::sleep(RETRY).await,
            Turn::Finished => return Ok(()),
        }
    }
}

type Starter = fn(&Store, Target, &QueryDefinition, ContinuousPlan, Arc<Mutex<Vitals>>) -> Result<Runner>;

/// Plans the query, and puts its runner in `shared`.
async fn start(
    store: &Arc<Store>,
    planner: &Planner,
    query: &Target,
    definition: &Arc<QueryDefinition>,
    shared: &Arc<Shared>,
    starter: Starter,
) -> Result<InterruptGuard> {
    let plan = revive(planner.clone(), definition).await?;
    let interrupt = plan.resources.interrupt_on_drop();
    let (store, query, definition, shared) = (store.clone(), query.clone(), definition.clone(), shared.clone());
    let starting = spawn_blocking(move || {
        starter(&store, query, &definition, plan, shared.vitals.clone())
            .map(|runner| *shared.runner.lock() = Some(runner))
    });
    starting.await?.map(|()| interrupt)
}

/// All of a catalog that can give a query work, so that other changes do not wake it.
type Concern = (bool, Option<Vec<Progress>>);

fn concerning(catalog: &Catalog, query: &Target) -> Concern {
    (catalog.stream(query).is_ok_and(|results| results.is_due()), catalog.goals_of(query).map(|(_, goals)| goals))
}

enum Turn {
    Moved,
    /// Nothing is left to do, of what there was when the turn began.
    Idle,
    Paused,
    Blocked,
    Finished,
}

/// One turn, or with a `seat` those of a stint. Returns the last, and what there was when it began.
fn take_turns(
    store: &Store,
    query: &Target,
    shared: &Shared,
    seat: Option<OwnedSemaphorePermit>,
) -> Result<(Turn, Concern)> {
    let end = Instant::now() + STINT;
    loop {
        let seen = concerning(&store.catalog(), query);
        let turn = take_turn(store, query, shared)?;
        let may_stay = seat.is_some() && Instant::now() < end;
        match turn {
            Turn::Moved if may_stay => {}
            Turn::Idle if may_stay && store.wait_for(end, |catalog| concerning(catalog, query) != seen) => {}
            turn => return Ok((turn, seen)),
        }
    }
}

fn take_turn(store: &Store, query: &Target, shared: &Shared) -> Result<Turn> {
    // It is taken out meanwhile, so that one which fails in mid-step can never be saved.
    let mut place = shared.runner.lock();
    let mut runner = place.take().ok_or_else(Error::cancelled)?;
    let catalog = store.catalog();
    let is_blocked = catalog.stream(query)?.is_due() && runner.has_work(&catalog)? && !runner.step(store)?;
    let catalog = store.catalog();
    let turn = match catalog.stream(query)? {
        results if results.closed => return Ok(Turn::Finished),
        results if !results.is_due() => Turn::Paused,
        _ if is_blocked => Turn::Blocked,
        _ if runner.is_idle(&catalog)? => Turn::Idle,
        _ => Turn::Moved,
    };
    if !matches!(turn, Turn::Moved) {
        runner.rest();
    }
    *place = Some(runner);
    MutexGuard::unlock_fair(place);
    Ok(turn)
}

async fn record_failure(store: Arc<Store>, query: Target, revision: u64, vitals: &Mutex<Vitals>, error: Error) {
    vitals.lock().has_failed = true;
    while store.catalog().stream(&query).is_ok() {
        let (store, failure) =
            (store.clone(), Change::Fail { query: query.clone(), revision, error: Failure::from(&error) });
        match spawn_blocking(move || store.commit(failure)).await.map_err(Error::from).flatten() {
            // The message can quote a row, so it is left to `reprise.queries`.
            Ok(_) => {
                return tracing::warn!(sqlstate = error.code().sqlstate(), "continuous query {:?} failed", query.name);
            }
            Err(obstacle) => vitals.lock().obstacle = Some(obstacle),
        }
        tokio::time::sleep(RETRY).await;
    }
}

//! The life of one continuous query on the scheduler: it starts, takes steps, waits, fails and starts again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::committer::{Commit, Committer};
use super::definition::revive;
use super::runner::{Runner, Unsynced};
use super::scheduler::{Job, Listeners, Next, Pool, Waker};
use super::shared_scan::{Membership, Offer, SharedScans, Supply, Waiting};
use super::status::Metrics;
use crate::error::{Code, Error, Result};
use crate::pattern::Interrupt;
use crate::plan::Planner;
use crate::store::{Catalog, Change, Failure, Registration, Status, Store, Stream, Target};

/// How long to wait before trying a failing disk again.
pub(super) const RETRY: Duration = Duration::from_millis(200);
/// How long to wait for other queries to free memory.
const MEMORY_PATIENCE: Duration = Duration::from_secs(15);

/// What all tasks work with.
pub(super) struct Context {
    pub store: Arc<Store>,
    pub planner: Planner,
    pub runtime: Handle,
    pub pool: Arc<Pool>,
    pub listeners: Arc<Listeners>,
    pub scans: SharedScans,
    pub committer: Committer,
    pub is_closing: AtomicBool,
}

/// Where a task sends its snapshot, with the id of its query.
pub(super) type SnapshotReply = Sender<Result<(u64, Unsynced)>>;

/// The job that keeps the results of one revision of a query up to date.
pub(super) struct Task {
    context: Arc<Context>,
    query: Target,
    pub revision: u64,
    pub metrics: Arc<Mutex<Metrics>>,
    /// A checkpoint leaves this here, and the task answers it between two steps.
    pub snapshot_request: Mutex<Option<SnapshotReply>>,
    /// What another thread can use while a slice overruns.
    controls: Mutex<Controls>,
    /// It is locked for the whole of a slice.
    state: Mutex<State>,
}

#[derive(Default)]
struct Controls {
    interrupt: Interrupt,
    /// Present if a shared scan can supply its rows.
    membership: Option<Arc<Membership>>,
}

#[derive(Default)]
struct State {
    runner: Option<Runner>,
    listeners: Vec<Registration<u64, Waker>>,
    /// It can outlive the runner. No other starts before it has its outcome.
    commit: Option<Commit>,
    /// Present if the last runner ended in an error that has not been dealt with.
    setback: Option<Setback>,
    has_started: bool,
    /// Nothing is tried before this.
    retry_at: Option<Instant>,
}

enum Setback {
    /// The error stops the query, unless the share of the memory that is in use falls to this, in time.
    Memory(Error, f64, Instant),
    Fatal(Error),
}

impl Task {
    pub fn new(context: Arc<Context>, query: Target, revision: u64) -> Self {
        let (metrics, snapshot_request, controls, state) = Default::default();
        Self { context, query, revision, metrics, snapshot_request, controls, state }
    }

    /// Its results, unless they have been closed, dropped or taken over by another revision.
    fn results<'a>(&self, catalog: &'a Catalog) -> Option<&'a Arc<Stream>> {
        catalog.stream(&self.query).ok().filter(|results| results.revision() == self.revision && !results.closed)
    }

    fn advance(&self, state: &mut State, waker: &Waker) -> Result<Next> {
        if let Some(outcome) = state.commit.as_ref().and_then(|commit| commit.outcome.get().cloned()) {
            state.commit = None;
            if !state.runner.as_mut().map_or(Ok(true), |runner| runner.committed(outcome))? {
                state.retry_at = Some(Instant::now() + RETRY);
            }
        }
        let catalog = self.context.store.catalog();
        let Some(results) = self.results(&catalog).filter(|it| !matches!(it.status(), Status::Failed(_))) else {
            self.stop(state);
            return Ok(Next::WhenWoken);
        };
        let delay = state.retry_at.and_then(|time| time.checked_duration_since(Instant::now()));
        let is_held = delay.is_some() || !results.is_due();
        self.answer_checkpoint(state, is_held);
        let next = match &mut state.runner {
            // A paused query shows its state too, and reserves the memory for it.
            Some(runner) if is_held && runner.is_recovering() => {
                runner.poll(&self.context.store, &catalog, runner.pipeline.resources.budget())?;
                Next::Soon
            }
            Some(runner) if is_held => {
                runner.pipeline.rest();
                self.membership().inspect(|membership| membership.step_aside());
                Next::WhenWoken
            }
            Some(_) => self.take_steps(state, &catalog, waker)?,
            None if delay.is_some() || state.commit.is_some() => Next::WhenWoken,
            None if let Some(setback) = state.setback.take() => self.recover(state, setback),
            // A paused query starts once, to show its state and to hold on to its input.
            None if is_held && state.has_started => Next::WhenWoken,
            None => self.start(state, &catalog, results, waker)?,
        };
        Ok(delay.map_or(next, Next::After))
    }

    fn start(&self, state: &mut State, catalog: &Arc<Catalog>, results: &Stream, waker: &Waker) -> Result<Next> {
        let (Context { store, planner, runtime, listeners, scans, .. }, query) = (&*self.context, &self.query);
        let definition = results.definition().ok_or_else(|| Error::internal("results without a query"))?;
        let start = |rebuilds| {
            let plan = runtime.block_on(revive(planner.with_catalog(catalog.clone()), definition))?;
            if results.is_due() {
                self.controls.lock().interrupt = plan.resources.interrupt.clone();
            }
            Runner::start(store, query.clone(), self.revision, plan, rebuilds, self.metrics.clone())
        };
        // A new runner may have to read late rows again, as in a backfill.
        (state.has_started, self.metrics.lock().has_caught_up) = (true, false);
        self.metrics.lock().obstacle = None;
        let may_be_of_snapshot = |code: Code| code == Code::Internal || code.is_in_the_data();
        let runner = match start(false) {
            Err(error) if results.snapshot().is_some() && may_be_of_snapshot(error.code()) => {
                tracing::info!("continuous query {:?} rebuilds its state, which another release saved", query.name);
                start(true)?
            }
            started => started?,
        };
        match &runner.pipeline.feeds[..] {
            [only] if let Some(demand) = only.demand().filter(|_| runner.pipeline.tables.reads.is_empty()) => {
                self.controls.lock().membership =
                    Some(Arc::new(scans.join(query.id, self.revision, demand, waker.clone())));
            }
            feeds => state.listeners = feeds.iter().map(|feed| listeners.add(feed.source.id, waker.clone())).collect(),
        }
        self.controls.lock().interrupt = runner.pipeline.resources.interrupt.clone();
        state.runner = Some(runner);
        Ok(Next::Soon)
    }

    fn stop(&self, state: &mut State) {
        (state.runner, state.listeners) = (None, Vec::new());
        let _unneeded = (std::mem::take(&mut *self.controls.lock()), self.snapshot_request.lock().take());
    }

    fn membership(&self) -> Option<Arc<Membership>> {
        self.controls.lock().membership.clone()
    }

    /// Saves the state if that is asked for and possible, or declines if it will not be soon.
    fn answer_checkpoint(&self, state: &State, is_held: bool) {
        let is_busy = state.runner.as_ref().is_some_and(Runner::is_busy);
        let request = self.snapshot_request.lock().take_if(|_| !is_busy || is_held);
        if let Some((reply, runner)) = request.zip(state.runner.as_ref())
            && let Some(saved) = runner.snapshot(&self.context.store).transpose()
        {
            _ = reply.send(saved.map(|unsynced| (self.query.id, unsynced)));
        }
    }

    /// Runs for one time slice, or until it has to wait for rows or for a commit.
    fn take_steps(&self, state: &mut State, catalog: &Catalog, waker: &Waker) -> Result<Next> {
        let (State { runner: Some(runner), commit, retry_at, .. }, context) = (state, &*self.context) else {
            return Ok(Next::WhenWoken);
        };
        let (budget, membership) = (runner.pipeline.resources.budget(), self.membership());
        let mut offer = None;
        let next = loop {
            if let (None, Some(change)) = (&commit, runner.unstored.front()) {
                *commit = Some(context.committer.submit(change.clone(), waker));
            }
            let is_awaited = self.snapshot_request.lock().is_some();
            if !runner.is_in_step() {
                let is_searching = self.metrics.lock().suspect_rows.is_some();
                // Storing many results takes as long as making them, so the next step runs meanwhile.
                let is_large = commit.as_ref().is_some_and(|commit| commit.own_job.is_some());
                let may_overlap = is_large && runner.unstored.len() == 1 && !is_searching;
                if runner.is_level(catalog)? {
                    self.metrics.lock().note_level(catalog.goals_of(&self.query).filter(|_| commit.is_none()));
                    runner.pipeline.rest();
                    break if is_awaited && commit.is_none() { Next::Soon } else { Next::WhenWoken };
                } else if commit.is_some() && (is_awaited || !may_overlap) {
                    break Next::WhenWoken;
                } else if is_awaited || budget.is_out_of_time() {
                    break Next::Soon;
                }
                offer.take_if(|offer: &mut Offer| runner.pipeline.feeds[0].progress.covers(offer.through));
                match membership.as_ref().filter(|_| offer.is_none() && !is_searching).map(|it| it.supply()) {
                    Some(Supply::Nothing) => break Next::WhenWoken,
                    Some(Supply::Offer(new)) => {
                        offer = Some(new);
                        continue;
                    }
                    Some(Supply::Alone) | None => runner.begin_step(&context.store, catalog, offer.as_ref())?,
                }
                offer.take_if(|offer| runner.pipeline.feeds[0].progress.covers(offer.through));
                if context.pool.is_crowded() {
                    // What each scan has decoded ahead is not counted, so only a few queries may keep theirs.
                    runner.pipeline.rest();
                }
            }
            if !runner.poll(&context.store, catalog, budget)? {
                *retry_at = Some(Instant::now() + RETRY);
                break Next::Soon;
            } else if runner.is_in_step() && budget.is_out_of_time() {
                break Next::Soon;
            }
        };
        membership.inspect(|membership| self.tell_scan(membership, runner));
        Ok(next)
    }

    /// Tells the shared scan how it stands at the end of a slice.
    fn tell_scan(&self, membership: &Membership, runner: &Runner) {
        let (feed, Metrics { has_caught_up, suspect_rows, .. }) = (&runner.pipeline.feeds[0], &*self.metrics.lock());
        let is_backfilling = !has_caught_up;
        if runner.is_in_step() || suspect_rows.is_some() {
            membership.step_aside();
        } else {
            let is_eager = is_backfilling
                || runner.pipeline.stats.waits_on_time()
                || self.context.listeners.contains(self.query.id);
            membership.wait(Waiting { progress: feed.progress, is_backfilling, is_eager });
        }
    }

    /// Decides what follows an error, which has ended the runner.
    fn note_error(&self, state: &mut State, error: Error) {
        self.stop(state);
        let memory_in_use = self.context.planner.share_of_memory_in_use();
        match error.code() {
            // A pause has interrupted it, or it is to go on in smaller steps.
            Code::Cancelled => {}
            code if code.is_in_the_data() && self.metrics.lock().suspect_rows.is_some() => {}
            Code::Unavailable => {
                (state.retry_at, self.metrics.lock().obstacle) = (Some(Instant::now() + 10 * RETRY), Some(error))
            }
            // If other queries hold much of the memory, it waits a while for them to let go of half of that.
            Code::OutOfMemory if memory_in_use >= 0.25 => {
                state.setback = Some(Setback::Memory(error, memory_in_use / 2.0, Instant::now() + MEMORY_PATIENCE));
            }
            _ => state.setback = Some(Setback::Fatal(error)),
        }
    }

    fn recover(&self, state: &mut State, setback: Setback) -> Next {
        state.setback = match setback {
            Setback::Memory(_, enough, _) if self.context.planner.share_of_memory_in_use() <= enough => None,
            Setback::Memory(error, _, deadline) if Instant::now() >= deadline => self.record_failure(error),
            Setback::Fatal(error) => self.record_failure(error),
            waiting => Some(waiting),
        };
        self.metrics.lock().awaits_memory = matches!(state.setback, Some(Setback::Memory(..)));
        if state.setback.is_some() { Next::After(RETRY) } else { Next::Soon }
    }

    /// Returns the setback again if the failure cannot be stored for now.
    fn record_failure(&self, error: Error) -> Option<Setback> {
        let failure = Failure { message: error.in_one_line(), code: Some(error.code()) };
        let change = Change::Fail { query: self.query.clone(), revision: self.revision, error: failure };
        if let Err(obstacle) = self.context.store.commit(change) {
            self.metrics.lock().obstacle = Some(obstacle);
            return Some(Setback::Fatal(error));
        }
        // The message can quote a row, so it is left to `reprise.queries`.
        tracing::warn!(sqlstate = error.code().sqlstate(), "continuous query {:?} failed", self.query.name);
        let mut metrics = self.metrics.lock();
        *metrics = Metrics { rows_in: metrics.rows_in, ..Metrics::default() };
        None
    }
}

impl Job for Task {
    fn run(&self, waker: &Waker) -> Next {
        let (mut state, _runtime) = (self.state.lock(), self.context.runtime.enter());
        let outcome = catch_unwind(AssertUnwindSafe(|| self.advance(&mut state, waker)));
        outcome.unwrap_or_else(|_| Err(Error::internal("a query's task panicked"))).unwrap_or_else(|error| {
            self.note_error(&mut state, error);
            Next::Soon
        })
    }

    /// Work that cannot be cut at a budget is abandoned if it is no longer wanted. The query does it again on resuming.
    fn on_overrun(&self) {
        let is_wanted = self.results(&self.context.store.catalog()).is_some_and(|results| results.is_due());
        if !is_wanted || self.context.is_closing.load(Ordering::Relaxed) {
            self.controls.lock().interrupt.raise();
        }
        self.membership().inspect(|membership| membership.step_aside());
    }
}

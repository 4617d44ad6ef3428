//! Steps together the queries that each want a few keys of one stream.
//!
//! On their own, a thousand such queries would each read every row, and each sync its results. A *cohort* reads the
//! rows once, hands each member those of its keys through an index, and commits all their results at once. It has no
//! task of its own: whichever member holds the lead drives it. A member that has any trouble parts from it, and
//! its own task deals with that.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_blocking;

use super::runner::{Runner, Shared};
use super::wave;
use crate::error::{Error, Result};
use crate::kernels::parallel::grain;
use crate::store::{Catalog, Change, Progress, Store, Target};

/// A member that holds up the others for this long goes on alone.
const SLOW_STEP: Duration = Duration::from_secs(1);
/// So many members step between two looks at how large their results are.
const MEMBERS_AT_ONCE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parting {
    ForNow,
    ForGood,
}

/// By stream and column.
#[derive(Default)]
pub(super) struct Cohorts(Mutex<HashMap<(u64, String), Weak<Cohort>>>);

struct Cohort {
    source: Target,
    column: String,
    lead: tokio::sync::Mutex<()>,
    /// Locked for the whole of a turn.
    members: Mutex<Vec<Member>>,
    newcomers: Mutex<Vec<Member>>,
    has_newcomers: Notify,
}

struct Member {
    shared: Weak<Shared>,
    parting: oneshot::Sender<Result<Parting>>,
}

/// A member, during a turn.
struct Stepping {
    runner: Runner,
    parting: Option<Result<Parting>>,
}

impl Cohorts {
    /// Has a cohort step the query, for as long as one can. An error is the end of its runner.
    pub async fn take_part(&self, store: &Arc<Store>, shared: &Arc<Shared>) -> Result<Parting> {
        let cohort = match shared.runner.try_lock().as_deref_mut().and_then(Option::as_mut) {
            Some(runner) if runner.is_due(&store.catalog()) => self.cohort_for(runner),
            _ => None,
        };
        let Some(cohort) = cohort else { return Ok(Parting::ForNow) };
        let (parting, parted) = oneshot::channel();
        cohort.newcomers.lock().push(Member { shared: Arc::downgrade(shared), parting });
        cohort.has_newcomers.notify_one();
        tokio::select! {
            biased;
            parting = parted => parting.map_err(Error::internal)?,
            Err(error) = cohort.drive(store) => Err(error),
        }
    }

    fn cohort_for(&self, runner: &mut Runner) -> Option<Arc<Cohort>> {
        let feed = runner.keyed_feed()?;
        let (source, column, mut all) = (feed.source.clone(), feed.condition.as_ref()?.column.clone(), self.0.lock());
        feed.rest();
        all.retain(|_, cohort| cohort.strong_count() > 0);
        let known = all.entry((source.id, column.clone())).or_default();
        Some(known.upgrade().unwrap_or_else(|| {
            let (lead, members, newcomers, has_newcomers) = Default::default();
            let cohort = Arc::new(Cohort { source, column, lead, members, newcomers, has_newcomers });
            *known = Arc::downgrade(&cohort);
            cohort
        }))
    }

    /// Gives `visit` the members of each cohort, between two of its turns, unless that would be after `deadline`.
    pub fn between_turns(&self, deadline: Instant, mut visit: impl FnMut(&Shared) -> Result<()>) -> Result<()> {
        let cohorts = self.0.lock().values().filter_map(Weak::upgrade).collect_vec();
        for members in cohorts.iter().filter_map(|cohort| cohort.members.try_lock_until(deadline)) {
            members.iter().filter_map(|member| member.shared.upgrade()).try_for_each(|shared| visit(&shared))?;
        }
        Ok(())
    }
}

impl Cohort {
    /// Waits for the lead, and then takes turns for ever.
    async fn drive(self: &Arc<Self>, store: &Arc<Store>) -> Result<std::convert::Infallible> {
        let (_lead, mut catalogs) = (self.lead.lock().await, store.watch());
        loop {
            let (seen, own, store) = (self.goal(&catalogs.borrow_and_update()), self.clone(), store.clone());
            if !spawn_blocking(move || own.take_turn(&store)).await? {
                tokio::select! {
                    changed = catalogs.wait_for(|catalog| self.goal(catalog) != seen) => drop(changed.map_err(Error::internal)?),
                    () = self.has_newcomers.notified() => {}
                }
            }
        }
    }

    fn goal(&self, catalog: &Catalog) -> Option<Progress> {
        catalog.stream(&self.source).ok().map(|stream| stream.released())
    }

    /// Returns whether there is more to do.
    fn take_turn(&self, store: &Store) -> bool {
        let mut members = self.members.lock();
        members.append(&mut self.newcomers.lock());
        let alive = members.drain(..).filter(|member| !member.parting.is_closed());
        let alive = alive.filter_map(|member| Some((member.shared.upgrade()?, member)));
        let (shared, present): (Vec<_>, Vec<_>) = alive.unzip();
        // As in a step alone, the runners are taken out, so that one which fails in mid-step can never be saved.
        let mut places = shared.iter().map(|shared| shared.runner.lock()).collect_vec();
        let mut steps =
            places.iter_mut().map(|place| place.take().map(|runner| Stepping { runner, parting: None })).collect_vec();
        self.step_all(store, &mut steps.iter_mut().flatten().collect_vec());

        let (catalog, mut has_work) = (store.catalog(), false);
        for ((member, mut place), step) in present.into_iter().zip(places).zip(steps) {
            let Some(Stepping { mut runner, parting }) = step else { continue };
            let is_fit = runner.is_due(&catalog) && runner.keyed_feed().is_some();
            let parting = parting.or((!is_fit).then_some(Ok(Parting::ForNow)));
            has_work |= parting.is_none() && !runner.is_idle(&catalog).unwrap_or(true);
            *place = (!matches!(parting, Some(Err(_)))).then_some(runner);
            drop(place);
            match parting {
                Some(parting) => _ = member.parting.send(parting),
                None => members.push(member),
            }
        }
        parking_lot::MutexGuard::unlock_fair(members);
        has_work
    }

    fn step_all(&self, store: &Store, steps: &mut Vec<&mut Stepping>) {
        let catalog = store.catalog();
        steps.retain(|step| step.runner.is_due(&catalog));
        let has_rows = |step: &mut Stepping| step.runner.keyed_feed().is_some_and(|feed| feed.has_offer());
        if !steps.iter_mut().any(|step| has_rows(step)) {
            let runners = steps.iter_mut().map(|step| &mut step.runner).collect();
            let offering = catalog
                .stream(&self.source)
                .and_then(|stream| wave::offer(store, &catalog, stream, &self.column, runners));
            if offering.is_err() {
                // Alone, only those that need the rows that could not be read will fail.
                return steps.iter_mut().for_each(|step| step.parting = Some(Ok(Parting::ForGood)));
            }
        }
        steps.retain_mut(|step| has_rows(step));

        let (mut prepared, mut bytes, mut parts) = (Vec::new(), 0, steps.chunks_mut(MEMBERS_AT_ONCE).peekable());
        while let Some(part) = parts.next() {
            let grain = grain(part.len() >= wave::PARALLEL_MEMBERS);
            let stepping =
                part.par_iter_mut().with_min_len(grain).filter_map(|step| Some((step.prepare(&catalog)?, step)));
            for (results, step) in stepping.collect::<Vec<_>>() {
                bytes += if let Change::Results { rows, .. } = &results { rows.bytes_in_memory() } else { 0 };
                prepared.push((results, step));
            }
            if bytes >= store.limits.unit / 4 || parts.peek().is_none() {
                let (results, steps): (Vec<_>, Vec<_>) = prepared.drain(..).unzip();
                steps
                    .into_iter()
                    .zip(store.commit_all(results))
                    .for_each(|(step, outcome)| step.conclude(outcome.err()));
                bytes = 0;
            }
        }
    }
}

impl Stepping {
    fn prepare(&mut self, catalog: &Catalog) -> Option<Change> {
        let (started, results) = (Instant::now(), catch_unwind(AssertUnwindSafe(|| self.runner.prepare(catalog))));
        self.parting = (started.elapsed() > SLOW_STEP).then_some(Ok(Parting::ForGood));
        let results = results.unwrap_or_else(|_| Err(Error::internal("a query's step panicked")));
        results.map_err(|error| self.parting = Some(Err(error))).ok()?
    }

    fn conclude(&mut self, obstacle: Option<Error>) {
        if let Err(error) = self.runner.conclude(obstacle) {
            self.parting = Some(Err(error));
        }
    }
}

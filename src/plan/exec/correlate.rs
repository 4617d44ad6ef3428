//! Runs a correlation over finite inputs, by the strategy that is chosen while it is planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::recognize::Recognize;
use super::{Batches, Driver, Inputs, OperatorExec, drive, in_rounds, read_in_order, sample};
use crate::error::{Code, Error, Place, Result};
use crate::operator::{
    Choice, CorrelationPlan, CorrelationSpec, Correlator, KeySpans, LEFT, MatchPlan, ProbeCounts, ProbePlan, Prober,
    Purpose, RIGHT, Resources, RowErrors, slices_of,
};
use crate::pattern::strategy::Strategy;
use crate::plan::sides::{self, Sides};
use crate::store::{History, bytes_of};
use crate::types::time::{END, MIN_TIME};

/// Left matches for one round of pairing. Each may have many pairs.
const ROUND_ROWS: usize = 8_192;
/// The most left matches for one round of probes. They are many, since the next round decodes some of the same blocks again.
const PROBE_ROUND_ROWS: usize = 262_144;

#[derive(Debug)]
pub(super) struct Correlate {
    spec: Arc<CorrelationSpec>,
    plan: Arc<CorrelationPlan>,
    choice: Choice,
    /// With `live_first`, if the right side reads a stream.
    probing: Option<Probing>,
    /// Present under `EXPLAIN ANALYZE`.
    counts: Option<Mutex<ProbeCounts>>,
}

#[derive(Debug)]
struct Probing {
    plan: Arc<ProbePlan>,
    history: History,
    place: Option<Place>,
}

/// In the configuration of a worker's session: which of the workers it is.
pub(in crate::plan) struct WorkerNumber(pub usize);

pub(in crate::plan) async fn choose_strategy(
    spec: &CorrelationSpec,
    inputs: [&LogicalPlan; 2],
    state: &SessionState,
) -> Result<Choice> {
    choose(spec, &Sides::new(spec, inputs, state)?, &DefaultPhysicalPlanner::default(), state).await
}

async fn choose(
    spec: &CorrelationSpec,
    sides: &Sides<'_>,
    planner: &dyn PhysicalPlanner,
    state: &SessionState,
) -> Result<Choice> {
    if let Some(choice) = spec.choice.clone().or_else(|| sides.obstacles.settle(spec.settings.strategy)) {
        return Ok(choice);
    }
    let eager = |reason: &str| Ok(Choice { strategy: Strategy::Eager, reason: reason.into() });
    match sample::survey(sides, planner, state).await {
        Ok(Some(survey)) => Ok(survey.choose(&sides.plan, &sides.obstacles)),
        Ok(None) => eager("a side's input is computed, so no sample can be taken of it"),
        Err(error) if error.code() == Code::Cancelled => Err(error),
        // If the fault is not the sample's own, the query will report it.
        Err(_) => eager("a sample could not be matched"),
    }
}

impl Correlate {
    pub async fn new(
        spec: &Arc<CorrelationSpec>,
        inputs: [&LogicalPlan; 2],
        planner: &dyn PhysicalPlanner,
        state: &SessionState,
        is_analyzed: bool,
    ) -> Result<Self> {
        let sides = Sides::new(spec, inputs, state)?;
        let choice = choose(spec, &sides, planner, state).await?;
        let probed = sides.sides[RIGHT].as_ref().filter(|_| choice.strategy == Strategy::LiveFirst);
        // If its filters need more than a batch to be evaluated, it is read through a gate instead.
        let probing = probed.and_then(|side| {
            let (recognition, history) = (side.recognition, History::whole(side.stream()?.stream));
            let pattern = MatchPlan::new(&recognition.spec, state, recognition.engine, Purpose::Stamps).ok()?;
            let plan = side.probe_plan(state, Arc::new(pattern), recognition.horizon, &RowErrors::default()).ok()?;
            Some(Probing { plan, history, place: recognition.place })
        });
        Ok(Self { spec: spec.clone(), plan: sides.plan, choice, probing, counts: is_analyzed.then(Mutex::default) })
    }

    pub fn describe(&self, inputs: &Inputs) -> String {
        let mut text = format!("strategy={}", self.choice.strategy);
        if let Some(counts) = &self.counts {
            let ProbeCounts { rows_matched, hits, misses, .. } = *counts.lock();
            let [left, right] = [LEFT, RIGHT].map(|side| rows_matched_below(&inputs[side]).unwrap_or(0));
            let right = right + rows_matched;
            text += &format!(
                ", left_rows_matched={left}, right_rows_matched={right}, cache_hits={hits}, cache_misses={misses}"
            );
        }
        format!("{text}, reason=[{}]", self.choice.reason)
    }

    pub fn run(
        self: &Arc<Self>,
        inputs: &Inputs,
        context: &Arc<TaskContext>,
        resources: &Resources,
    ) -> Result<Batches> {
        let worker = resources.extension::<WorkerNumber>().map_or(0, |number| number.0);
        let correlator = Correlator::new(self.plan.clone(), resources)?.on_worker(worker);
        if let Some(Probing { plan, .. }) = &self.probing {
            let prober = sides::prober(plan.clone(), &self.spec, resources)?;
            return Ok(self.clone().probe(read_in_order(&inputs[LEFT], context), correlator, prober));
        }
        let pairing = read_both(self.choice.strategy, inputs.to_vec(), correlator, context.clone());
        Ok(stream::once(pairing).try_flatten().boxed())
    }

    /// Fetches the precedents of many left matches at once, and then pairs those a few at a time.
    fn probe(self: Arc<Self>, left: Batches, correlator: Correlator, prober: Prober) -> Batches {
        let operators = Arc::new(Mutex::new((correlator, prober)));
        let appetite = Arc::new(AtomicUsize::new(ROUND_ROWS));
        let rounds = in_rounds(left, appetite.clone()).and_then(move |round| {
            let (own, operators, appetite) = (self.clone(), operators.clone(), appetite.clone());
            async move {
                let fetching = spawn_blocking(move || {
                    own.fetch(&round, &mut operators.lock()).map(|()| (round, operators.clone()))
                });
                let (round, operators) = fetching.await??;
                let next = operators.lock().0.next_round(round.iter().map(RecordBatch::num_rows).sum());
                appetite.store(next.unwrap_or(ROUND_ROWS).min(PROBE_ROUND_ROWS), Ordering::Relaxed);
                let round = stream::iter(Vec::from_iter(slices_of(&round, ROUND_ROWS).map(Ok))).boxed();
                Ok(drive(round, |_| ROUND_ROWS, operators, |operators, round, _| operators.lock().0.pair(&round)))
            }
        });
        rounds.try_flatten().boxed()
    }

    fn fetch(&self, left: &[RecordBatch], (correlator, prober): &mut (Correlator, Prober)) -> Result<()> {
        let Some(Probing { history, place, .. }) = &self.probing else { return Ok(()) };
        let wanted = correlator.wanted_by(LEFT, left)?;
        if !prober.has_cache() {
            correlator.forget(prober, MIN_TIME, END)?;
        } else if correlator.is_due_to_sweep(Some(prober)) {
            correlator.forget(prober, MIN_TIME, wanted.first())?;
        }
        correlator
            .probe(prober, history, &wanted, MIN_TIME)
            .map_err(|error| place.iter().copied().fold(error, Error::at))?;
        self.counts.iter().for_each(|counts| *counts.lock() = prober.counts);
        Ok(())
    }
}

/// Reads both sides from start to end. The lazy one goes second, and its matcher gets only what the first wants.
async fn read_both(
    strategy: Strategy,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    mut correlator: Correlator,
    context: Arc<TaskContext>,
) -> Result<Batches> {
    let (mut left, mut right) = (read_in_order(&inputs[LEFT], &context), read_in_order(&inputs[RIGHT], &context));
    let want = |side: usize, wanted: KeySpans| pattern_of(&inputs[side]).map(|pattern| pattern.want(wanted));
    if strategy == Strategy::LiveFirst {
        let resources = Resources::new(context.clone());
        let (mut held, memory) = (Vec::new(), resources.reserve("correlation"));
        // If the left matches turn out to be too many to hold, the right side is matched in full.
        let is_whole = loop {
            let Some(batch) = left.try_next().await? else { break true };
            let fits = memory.size() < resources.memory_limit() / 8 && memory.try_grow(bytes_of(&batch)).is_ok();
            held.push(batch);
            if !fits {
                break false;
            }
        };
        if is_whole {
            want(RIGHT, correlator.wanted_by(LEFT, &held)?);
        }
        let held = stream::iter(held).map(move |batch| {
            memory.shrink(bytes_of(&batch).min(memory.size()));
            Ok(batch)
        });
        left = if is_whole { held.boxed() } else { held.chain(left).boxed() };
    }
    while let Some(batch) = right.try_next().await? {
        correlator.push_right(&batch)?;
    }
    if strategy == Strategy::ArchiveFirst {
        match correlator.wanted_by_precedents()? {
            wanted if wanted.is_empty() => return Ok(stream::empty().boxed()),
            wanted => want(LEFT, wanted),
        };
    }
    Ok(drive(left, |_| ROUND_ROWS, correlator, |correlator, round, _| correlator.pair(&round)))
}

/// The pattern that `side` filters and projects.
fn pattern_of(side: &Arc<dyn ExecutionPlan>) -> Option<&Recognize> {
    match (side.downcast_ref::<OperatorExec>().map(|exec| &exec.driver), &side.children()[..]) {
        (Some(Driver::Match(recognize)), _) => Some(&**recognize),
        (None, [only]) => pattern_of(only),
        _ => None,
    }
}

/// How many rows the pattern below `side` was given, if it counted them.
fn rows_matched_below(side: &Arc<dyn ExecutionPlan>) -> Option<u64> {
    pattern_of(side).map_or_else(|| side.children().into_iter().rev().find_map(rows_matched_below), Recognize::rows_in)
}

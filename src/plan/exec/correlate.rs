//! Chooses the strategy of a correlation in a one-time query, and builds the operator that follows it.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use parking_lot::Mutex;

use super::batches::{read_in_order, read_up_to};
use crate::error::{Code, Result};
use crate::operator::{
    CorrelationPlan, CorrelationSpec, Correlator, Handoff, KeySpans, Matcher, Mode, OneTime, ProbedSide, Purpose,
    RIGHT, Reorder, Resources, RowErrors, SourceView, Survey, slices_of,
};
use crate::pattern::strategy::{Choice, Strategy};
use crate::plan::sides::Sides;
use crate::store::{History, Key};
use crate::types::time::MIN_TIME;

const SAMPLE_ROWS: usize = 65_536;

/// A correlation that has been planned.
pub(super) struct Correlate {
    pub choice: Choice,
    plan: Arc<CorrelationPlan>,
    /// With `live_first`, if the right side reads a stream.
    probed: Option<ProbedSide>,
}

/// In the configuration of a worker's session: which of the workers it is.
pub(in crate::plan) struct WorkerNumber(pub usize);

impl Correlate {
    pub async fn new(spec: &CorrelationSpec, inputs: [&LogicalPlan; 2], state: &SessionState) -> Result<Self> {
        let sides = Sides::new(spec, inputs, state)?;
        let choice = choose(spec, &sides, state).await?;
        let lazy = sides.sides[RIGHT].as_ref().filter(|_| choice.strategy == Strategy::LiveFirst);
        // If its filters need more than a batch to be evaluated, it is read through a gate instead.
        let probed = lazy.and_then(|side| {
            let view = SourceView { history: History::whole(side.stream()?.stream), through: Key::MAX };
            let pattern = side.pattern(Purpose::Stamps).ok()?;
            let plan = side.probe_plan(pattern, side.recognition.horizon, &RowErrors::default()).ok()?;
            Some((plan, Arc::new(Mutex::new(Some(view)))))
        });
        Ok(Self { choice, plan: sides.plan, probed })
    }

    /// `wanted` is where the matcher of each side looks for the starts that are wanted of it.
    pub fn build(&self, wanted: [Handoff<KeySpans>; 2], mode: &Mode, resources: &Resources) -> Result<OneTime> {
        let worker = resources.extension::<WorkerNumber>().map_or(0, |number| number.0);
        let correlator = Correlator::new(self.plan.clone(), self.probed.clone(), resources)?.on_worker(worker);
        Ok(OneTime::new(correlator, self.choice.strategy, wanted, mode, resources))
    }
}

/// Returns the strategy that the statement or its form settles, or else the one that a sample of each side favours.
pub(in crate::plan) async fn choose(spec: &CorrelationSpec, sides: &Sides<'_>, state: &SessionState) -> Result<Choice> {
    if let Some(choice) = spec.choice.clone().or_else(|| sides.obstacles.settle(spec.settings.strategy)) {
        return Ok(choice);
    }
    let eager = |reason: &str| Ok(Choice { strategy: Strategy::Eager, reason: reason.into() });
    match survey(sides, state).await {
        Ok(Some(survey)) => Ok(survey.choose(&sides.plan, &sides.obstacles)),
        Ok(None) => eager("a side's input is computed, so no sample can be taken of it"),
        Err(error) if error.code() == Code::Cancelled => Err(error),
        // If the fault is not the sample's own, the query will report it.
        Err(_) => eager("a sample could not be matched"),
    }
}

/// Matches the first rows of each side, to see how rare its pattern is.
///
/// Returns `None` if a side reads something that would have to be computed twice.
async fn survey(sides: &Sides<'_>, state: &SessionState) -> Result<Option<Survey>> {
    let (mut survey, resources) = (Survey::default(), Resources::of(state));
    let _interrupt = resources.interrupt_on_drop();
    for (index, side) in sides.sides.iter().enumerate() {
        let Some(side) = side else { return Ok(None) };

        let source = match side.before.source.clone() {
            LogicalPlan::TableScan(scan) => LogicalPlan::TableScan(TableScan { fetch: Some(SAMPLE_ROWS), ..scan }),
            values @ LogicalPlan::Values(_) => values,
            _ => return Ok(None),
        };
        let scan = DefaultPhysicalPlanner::default().create_physical_plan(&source, state).await?;
        let rows =
            read_up_to(&mut read_in_order(&scan, &state.task_ctx()), SAMPLE_ROWS, resources.round_bytes()).await?;
        let (pattern, plan) = (side.pattern(Purpose::Stamps)?, sides.plan.clone());
        let before = side.before.compile(state, false, &resources.errors)?;
        let after = side.after.compile(state, false, &resources.errors)?;
        let mut matcher = Matcher::new(pattern.clone(), MIN_TIME, &Mode::default(), &resources);

        let matching = tokio::task::spawn_blocking(move || -> Result<_> {
            let mut reorder = Reorder::new(&pattern.spec().input, &pattern.spec().order_by)?;
            before.apply(&rows)?.iter().try_for_each(|rows| reorder.add(pattern.conform(rows)?))?;
            let rows = Vec::from_iter(reorder.release(None, usize::MAX)?);
            survey.note_rows(index, &pattern, &rows)?;
            for slice in slices_of(&rows, SAMPLE_ROWS / 4) {
                survey.note_matches(index, &plan, &after.apply(&matcher.sample(slice)?)?)?;
            }
            Ok(survey)
        });
        survey = matching.await??;
    }
    Ok(Some(survey))
}

//! Chooses the strategy of a correlation in a one-time query, and builds the operator that follows it.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use parking_lot::Mutex;

use super::sample;
use crate::error::{Code, Place, Result};
use crate::operator::{
    CorrelationPlan, CorrelationSpec, Correlator, Handoff, KeySpans, MatchPlan, Mode, OneTime, Operator, ProbePlan,
    Purpose, RIGHT, Resources, RowErrors, SourceView,
};
use crate::pattern::strategy::{Choice, CorrelationSettings, Strategy};
use crate::plan::sides::{self, Sides};
use crate::store::{History, Key};

/// A correlation that has been planned.
pub(super) struct Correlate {
    pub choice: Choice,
    settings: CorrelationSettings,
    plan: Arc<CorrelationPlan>,
    /// With `live_first`, if the right side reads a stream.
    probing: Option<Probing>,
}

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
        spec: &CorrelationSpec,
        inputs: [&LogicalPlan; 2],
        planner: &dyn PhysicalPlanner,
        state: &SessionState,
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
        Ok(Self { choice, settings: spec.settings, plan: sides.plan, probing })
    }

    /// `wanted` is where the matcher of each side looks for the starts that are wanted of it.
    pub fn build(
        &self,
        wanted: [Handoff<KeySpans>; 2],
        mode: &Mode,
        resources: &Resources,
    ) -> Result<Box<dyn Operator>> {
        let worker = resources.extension::<WorkerNumber>().map_or(0, |number| number.0);
        let mut correlator = Correlator::new(self.plan.clone(), resources)?.on_worker(worker);
        if let Some(Probing { plan, history, .. }) = &self.probing {
            let source = Arc::new(Mutex::new(Some(SourceView { history: history.clone(), through: Key::MAX })));
            correlator = correlator.with_prober(sides::prober(plan.clone(), self.settings, resources)?, source);
        }
        let place = self.probing.as_ref().and_then(|probing| probing.place);
        Ok(Box::new(OneTime::new(correlator, self.choice.strategy, wanted, place, mode, resources)))
    }
}

//! Matches the first rows of each side of a correlation, to see how rare its pattern is.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_planner::PhysicalPlanner;
use futures::TryStreamExt;

use super::batches::read_in_order;
use crate::error::Result;
use crate::operator::{MatchPlan, Matcher, Mode, Purpose, Reorder, Resources, Steps, Survey, slices_of};
use crate::plan::sides::Sides;
use crate::plan::stateless::Stateless;
use crate::store::bytes_of;
use crate::types::time::MIN_TIME;

const SAMPLE_ROWS: usize = 65_536;

/// `None` if a side reads something that would have to be computed twice.
pub(super) async fn survey(
    sides: &Sides<'_>,
    planner: &dyn PhysicalPlanner,
    state: &SessionState,
) -> Result<Option<Survey>> {
    let (mut survey, resources) = (Survey::default(), Resources::new(state.task_ctx()));
    let _interrupt = resources.interrupt_on_drop();
    for (index, side) in sides.sides.iter().enumerate() {
        let Some(side) = side else { return Ok(None) };
        let (spec, before) = (&side.recognition.spec, Stateless::of(side.input));
        let Some(rows) = first_rows(before.source, planner, state, resources.round_bytes()).await? else {
            return Ok(None);
        };
        let pattern = Arc::new(MatchPlan::new(spec, state, side.recognition.engine, Purpose::Stamps)?);
        let steps = |steps| Steps { steps, ..Steps::default() };
        let (before, after) = (steps(before.compile(state, false)?), steps(side.after.compile(state, false)?));
        let (plan, mut matcher) =
            (sides.plan.clone(), Matcher::new(pattern.clone(), MIN_TIME, &Mode::default(), &resources));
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

async fn first_rows(
    source: &LogicalPlan,
    planner: &dyn PhysicalPlanner,
    state: &SessionState,
    most_bytes: usize,
) -> Result<Option<Vec<RecordBatch>>> {
    let source = match source {
        LogicalPlan::TableScan(scan) => LogicalPlan::TableScan(TableScan { fetch: Some(SAMPLE_ROWS), ..scan.clone() }),
        LogicalPlan::Values(_) => source.clone(),
        _ => return Ok(None),
    };
    let mut batches = read_in_order(&planner.create_physical_plan(&source, state).await?, &state.task_ctx());
    let (mut sample, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while rows < SAMPLE_ROWS && bytes < most_bytes {
        let Some(batch) = batches.try_next().await? else { break };
        (rows, bytes) = (rows + batch.num_rows(), bytes + bytes_of(&batch));
        sample.push(batch);
    }
    Ok(Some(sample))
}

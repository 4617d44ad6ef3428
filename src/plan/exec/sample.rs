//! Matches the first rows of each side of a correlation, to see how rare its pattern is.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_planner::PhysicalPlanner;

use super::batches::{read_in_order, read_up_to};
use crate::error::Result;
use crate::operator::{MatchPlan, Matcher, Mode, Purpose, Reorder, Resources, Steps, Survey, slices_of};
use crate::plan::sides::Sides;
use crate::plan::stateless::Stateless;
use crate::types::time::MIN_TIME;

const SAMPLE_ROWS: usize = 65_536;

/// Returns `None` if a side reads something that would have to be computed twice.
pub(super) async fn survey(
    sides: &Sides<'_>,
    planner: &dyn PhysicalPlanner,
    state: &SessionState,
) -> Result<Option<Survey>> {
    let (mut survey, resources) = (Survey::default(), Resources::of(state));
    let _interrupt = resources.interrupt_on_drop();
    for (index, side) in sides.sides.iter().enumerate() {
        let Some(side) = side else { return Ok(None) };
        let (spec, before) = (&side.recognition.spec, Stateless::of(side.input));
        let source = match before.source.clone() {
            LogicalPlan::TableScan(scan) => LogicalPlan::TableScan(TableScan { fetch: Some(SAMPLE_ROWS), ..scan }),
            values @ LogicalPlan::Values(_) => values,
            _ => return Ok(None),
        };
        let scan = planner.create_physical_plan(&source, state).await?;
        let rows =
            read_up_to(&mut read_in_order(&scan, &state.task_ctx()), SAMPLE_ROWS, resources.round_bytes()).await?;
        let pattern = Arc::new(MatchPlan::new(spec, state, side.recognition.engine, Purpose::Stamps)?);
        let steps = |steps| Steps { steps, ..Steps::default() };
        let (before, after) = (steps(before.compile(state, false)?), steps(side.after.compile(state, false)?));
        let mut matcher = Matcher::new(pattern.clone(), MIN_TIME, &Mode::default(), &resources);
        let plan = sides.plan.clone();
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

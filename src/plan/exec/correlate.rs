//! Runs a correlation eagerly: all of the right side's matches, and then the left side's against them.

use std::sync::Arc;

use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Driver, Inputs, PatternExec, drive, read_in_order};
use crate::error::{Error, Result};
use crate::operator::{CorrelationPlan, CorrelationSpec, Correlator, Resources};
use crate::time::END;

/// Left matches for one round. Each may have many pairs.
const ROUND_ROWS: usize = 8_192;

#[derive(Debug)]
pub(super) struct Correlate {
    plan: Arc<CorrelationPlan>,
}

impl Correlate {
    pub fn new(spec: &CorrelationSpec, state: &SessionState) -> Result<Self> {
        Ok(Self { plan: Arc::new(CorrelationPlan::new(spec, state)?) })
    }

    pub fn describe(&self, inputs: &Inputs) -> String {
        match (rows_matched(&inputs[0]), rows_matched(&inputs[1])) {
            (Some(left), Some(right)) => {
                format!("strategy=eager, left_rows_matched={left}, right_rows_matched={right}")
            }
            _ => "strategy=eager".into(),
        }
    }

    pub fn run(&self, inputs: &Inputs, context: &Arc<TaskContext>, resources: &Resources) -> Result<Batches> {
        let (left, mut right) = (read_in_order(&inputs[0], context), read_in_order(&inputs[1], context));
        let mut correlator = Correlator::new(self.plan.clone(), resources)?;
        let pairing = async move {
            while let Some(batch) = right.try_next().await? {
                correlator.push_right(&batch)?;
            }
            Ok::<_, Error>(drive(
                left,
                |_| ROUND_ROWS,
                correlator,
                |correlator, round, _| correlator.push_left(round, END),
            ))
        };
        Ok(stream::once(pairing).try_flatten().boxed())
    }
}

/// How many rows the pattern below `side` was given, if it counted them.
fn rows_matched(side: &Arc<dyn ExecutionPlan>) -> Option<u64> {
    match side.downcast_ref::<PatternExec>().map(|exec| &*exec.driver) {
        Some(Driver::Match(recognize)) => recognize.rows_in(),
        _ => side.children().into_iter().rev().find_map(rows_matched),
    }
}

//! Finds the pairs of some left matches, and turns them into output rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;

use super::plan::{CorrelationPlan, Folds, LEFT, OnPairs};
use super::precedents::Precedents;
use crate::error::Result;
use crate::operator::expression::{AggregateCall, batch_of};
use crate::operator::join::passing;
use crate::operator::runtime::{BLOCK_ROWS, RowErrors};
use crate::operator::stamps::{STAMP_NAMES, Stamps};
use crate::pattern::NO_ROW;
use crate::types::time::END;

/// Rows of the left batch, each with a row of the precedents or with [`NO_ROW`].
#[derive(Default)]
struct Pairs {
    left: Vec<u32>,
    right: Vec<u64>,
}

impl Pairs {
    fn retain(&mut self, keep: &BooleanArray) {
        (self.left, self.right) = keep.values().set_indices().map(|at| (self.left[at], self.right[at])).unzip();
    }

    /// The pairs of each left row that has any.
    fn runs(&self) -> impl Iterator<Item = (u32, Range<usize>)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, row) = (end, *self.left.get(end)?);
            end += self.left[start..].partition_point(|&left| left == row);
            Some((row, start..end))
        })
    }

    /// Adds each of `rows` that has no pair.
    fn with_unpaired(self, rows: Range<u32>) -> Self {
        let (mut all, mut runs) = (Self::default(), self.runs().peekable());
        for row in rows {
            all.right.extend_from_slice(runs.next_if(|run| run.0 == row).map_or(&[NO_ROW], |run| &self.right[run.1]));
            all.left.resize(all.right.len(), row);
        }
        all
    }
}

/// Some left matches, and what they are paired with.
pub(super) struct Pairing<'a> {
    pub plan: &'a CorrelationPlan,
    pub precedents: &'a Precedents,
    /// Stamped.
    pub left: &'a RecordBatch,
    /// The number of its first match.
    pub first_number: i64,
    pub errors: &'a RowErrors,
}

impl Pairing<'_> {
    /// The output of the first left matches, and how many those are. It takes them until they have a block of pairs.
    pub fn first_block(&self) -> Result<(RecordBatch, usize)> {
        let plan = self.plan;
        let (stamps, keys) = (Stamps::of(self.left, plan.spec.left_width), plan.keys[LEFT].of(self.left)?);
        let (mut pairs, mut row) = (Pairs::default(), 0);
        while row < self.left.num_rows() && pairs.left.len() < BLOCK_ROWS {
            let (start, end) = (stamps.start[row], stamps.end[row]);
            if let Some(key) = keys.get(row).filter(|_| end != END) {
                self.precedents.find(key, end.saturating_sub(plan.spec.recency)..start, end, &mut pairs.right);
                pairs.left.resize(pairs.right.len(), row as u32);
            }
            row += 1;
        }
        Ok((self.finish_block(pairs, 0..row as u32)?, row))
    }

    fn finish_block(&self, mut pairs: Pairs, rows: Range<u32>) -> Result<RecordBatch> {
        let (plan, errors) = (self.plan, self.errors);
        if let Some(residual) = &plan.residual {
            pairs.retain(&passing(&self.gather(&pairs, residual)?, errors, |rows| residual.what.test(rows))?);
        }
        if plan.spec.is_left_join {
            pairs = pairs.with_unpaired(rows);
        }
        if let Some(filter) = &plan.filter {
            pairs.retain(&passing(&self.gather(&pairs, filter)?, errors, |rows| filter.what.test(rows))?);
        }
        // A pair on which an operand of an aggregate fails must be left out of all of them.
        if let Some(Folds { aggregates, .. }) = plan.folds.as_ref().filter(|_| errors.is_tolerant()) {
            let operands = aggregates.what.iter().flat_map(|call| call.inputs.iter().chain(&call.filter));
            pairs.retain(&passing(&self.gather(&pairs, aggregates)?, errors, |rows| {
                operands.clone().try_for_each(|operand| operand.evaluate(rows).map(drop))?;
                Ok(vec![true; rows.num_rows()].into())
            })?);
        }
        let (mut columns, pairs) = match &plan.folds {
            Some(folds) => self.fold(&pairs, folds)?,
            None => (self.columns(&pairs, 0..plan.schema.fields().len() - STAMP_NAMES.len())?, pairs),
        };
        let rows = UInt32Array::from(pairs.left);
        for stamp in &self.left.columns()[plan.spec.left_width..][..STAMP_NAMES.len()] {
            columns.push(take(stamp, &rows, None)?);
        }
        batch_of(&plan.schema, columns, rows.len())
    }

    fn columns(&self, pairs: &Pairs, columns: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let numbers = || Int64Array::from_iter_values(pairs.left.iter().map(|&row| self.first_number + i64::from(row)));
        let column = |column: usize| match column.checked_sub(self.plan.spec.left_width) {
            None => Ok(take(self.left.column(column), &UInt32Array::from(pairs.left.clone()), None)?),
            Some(0) => Ok(Arc::new(numbers()) as ArrayRef),
            Some(past_number) => self.precedents.column(past_number - 1, &pairs.right),
        };
        columns.map(column).collect()
    }

    fn gather<T>(&self, pairs: &Pairs, need: &OnPairs<T>) -> Result<RecordBatch> {
        batch_of(&need.schema, self.columns(pairs, need.columns.iter().copied())?, pairs.left.len())
    }

    /// Returns the columns of the groups, and their left rows.
    fn fold(&self, pairs: &Pairs, folds: &Folds) -> Result<(Vec<ArrayRef>, Pairs)> {
        let (mut groups, mut group_of_pair) = (Pairs::default(), Vec::with_capacity(pairs.left.len()));
        for (row, run) in pairs.runs() {
            group_of_pair.resize(run.end, groups.left.len());
            groups.left.push(row);
        }
        let (of_groups, of_pairs) = (self.gather(&groups, &folds.keys)?, self.gather(pairs, &folds.aggregates)?);
        let keys = folds.keys.what.iter().map(|key| key.evaluate(&of_groups));
        let aggregates =
            folds.aggregates.what.iter().map(|call| aggregate(call, &of_pairs, &group_of_pair, groups.left.len()));
        Ok((keys.chain(aggregates).collect::<Result<_>>()?, groups))
    }
}

fn aggregate(call: &AggregateCall, rows: &RecordBatch, group_of_row: &[usize], groups: usize) -> Result<ArrayRef> {
    let function = call.function.clone();
    if groups == 0 {
        return Ok(arrow::array::new_empty_array(function.field().data_type()));
    }
    let mut accumulator: Box<dyn GroupsAccumulator> = match function.groups_accumulator_supported() {
        true => function.create_groups_accumulator()?,
        false => Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())),
    };
    let inputs: Vec<_> = call.inputs.iter().map(|input| input.evaluate(rows)).collect::<Result<_>>()?;
    let filter = call.filter.as_ref().map(|filter| filter.test(rows)).transpose()?;
    accumulator.update_batch(&inputs, group_of_row, filter.as_ref(), groups)?;
    Ok(accumulator.evaluate(EmitTo::All)?)
}

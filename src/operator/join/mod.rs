//! Joins that need only a part of their inputs at a time: with a table, within a time bound, and `ASOF`.

mod asof;
mod keys;
mod lookup;
mod timed;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::Expr;

use super::expression::Expression;
use super::row_errors::{RowErrors, pick};
use super::{Compiler, batch_of};
use crate::error::Result;
pub(crate) use asof::{AsOf, Nearest};
pub(super) use keys::{JoinKey, JoinKeys};
pub(crate) use lookup::{Lookup, TableCell};
pub(crate) use timed::TimedJoin;

/// Pairs are tested in blocks of about this many.
const BLOCK_PAIRS: usize = 16_384;

/// What is by side has the left one first.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JoinSpec {
    /// The two operands of each equality, which have one type.
    pub keys: Vec<[Expr; 2]>,
    /// The rest of the condition.
    pub residual: Option<Expr>,
    /// Whether a row that has no partner is kept.
    pub keeps_unpaired: [bool; 2],
}

impl JoinSpec {
    fn key(&self, side: usize, input: &Compiler<'_>) -> Result<JoinKey> {
        let parts = input.compile_all(self.keys.iter().map(|operands| &operands[side]))?;
        JoinKey::new(parts.into_iter().map(|part| input.type_of(&part).map(|of| (part, of))).collect::<Result<_>>()?)
    }
}

struct Residual {
    condition: Expression,
    /// By side: those that it reads.
    columns: [Vec<usize>; 2],
    schema: SchemaRef,
    errors: RowErrors,
}

impl Residual {
    fn new(spec: &JoinSpec, [left, right]: &[Compiler<'_>; 2], errors: RowErrors) -> Result<Option<Self>> {
        let Some(condition) = &spec.residual else { return Ok(None) };
        let (both, width) =
            (left.over(&DFSchemaRef::new(left.schema().join(right.schema())?)), left.schema().fields().len());
        let columns = both.columns_of([condition])?;
        let (narrow, (of_left, of_right)) =
            (both.narrowed(&columns)?, columns.split_at(columns.partition_point(|&at| at < width)));
        Ok(Some(Self {
            condition: narrow.compile(condition)?,
            columns: [of_left.to_vec(), of_right.iter().map(|column| column - width).collect()],
            schema: narrow.schema().inner().clone(),
            errors,
        }))
    }

    /// `gather` gives some columns of one side, for each of the `count` pairs.
    fn test(&self, count: usize, gather: impl Fn(usize, &[usize]) -> Result<Vec<ArrayRef>>) -> Result<BooleanArray> {
        let columns = [gather(0, &self.columns[0])?, gather(1, &self.columns[1])?];
        let pairs = batch_of(&self.schema, columns.concat(), count)?;
        let (mut verdicts, failures) = self.errors.split(&pairs, |pairs| self.condition.test(pairs))?;
        if let Some(all) = verdicts.pop_if(|_| failures.is_empty()) {
            return Ok(all);
        }
        // A pair whose condition has failed is none.
        let (mut verdicts, mut failed) = (verdicts.iter().flat_map(|run| run.values()), failures.iter().peekable());
        let all =
            (0..count).map(|pair| failed.next_if(|(it, _)| *it == pair).is_none() && verdicts.next() == Some(true));
        let all = BooleanArray::from(Vec::from_iter(all));
        self.errors.record(failures, |rows| pick(&pairs, rows)).map(|()| all)
    }
}

/// How many input rows are expected to make a step of a reasonable size, given the pairs that the last ones made.
fn appetite_after(appetite: usize, rows: usize, pairs: usize) -> usize {
    const STEP_PAIRS: usize = 1 << 18;
    if rows == 0 { appetite } else { (STEP_PAIRS * rows / pairs.max(rows)).clamp(1, appetite.max(4 * rows)) }
}

const FIRST_APPETITE: usize = 256;

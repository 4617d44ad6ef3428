//! The `ON` of a join: its keys, and the rest that each pair is tested on.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::Expr;

use super::keys::JoinKey;
use crate::error::Result;
use crate::operator::expression::{Compiler, Expression, batch_of};
use crate::operator::runtime::{RowErrors, pick};

/// The condition and the type of a join. Each pair of values has that of the left side first.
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
    pub(super) fn expressions(&self) -> Vec<&Expr> {
        self.keys.iter().flatten().chain(&self.residual).collect()
    }

    pub(super) fn operands(&self, side: usize) -> Vec<Expr> {
        self.keys.iter().map(|operands| operands[side].clone()).collect()
    }

    pub(super) fn key(&self, side: usize, input: &Compiler<'_>) -> Result<JoinKey> {
        let parts = input.compile_all(&self.operands(side))?;
        JoinKey::new(parts.into_iter().map(|part| input.type_of(&part).map(|of| (part, of))).collect::<Result<_>>()?)
    }
}

/// The part of the condition that is no equality of keys.
pub(super) struct Residual {
    condition: Expression,
    /// By side: those that it reads.
    columns: [Vec<usize>; 2],
    schema: SchemaRef,
    errors: RowErrors,
}

impl Residual {
    pub fn new(spec: &JoinSpec, inputs: &[Compiler<'_>], errors: RowErrors) -> Result<Option<Self>> {
        let (left, right) = (&inputs[0], &inputs[1]);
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
    pub fn test(
        &self,
        count: usize,
        gather: impl Fn(usize, &[usize]) -> Result<Vec<ArrayRef>>,
    ) -> Result<BooleanArray> {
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

//! The `ON` of a join: its keys, and the rest that each pair is tested on.

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::error::Result;
use crate::kernels::keys::{KeyCodec, Keys};
use crate::operator::expression::{Compiler, Expression, batch_of};
use crate::operator::runtime::{RowErrors, Section, pick};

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
    /// Finds the keys among `terms`, whose operands have been coerced.
    pub fn new(terms: Vec<Expr>, sides: [&DFSchema; 2], keeps_unpaired: [bool; 2]) -> Self {
        let type_on = |expr: &Expr, side: usize| {
            let columns = expr.column_refs();
            let is_there = !columns.is_empty() && columns.iter().all(|column| sides[side].has_column(column));
            expr.get_type(sides[side]).ok().filter(|_| is_there && !expr.is_volatile())
        };
        let key = |term: &Expr| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = term else { return None };
            let mut readings = [[left, right], [right, left]].into_iter();
            let operands = readings.find(|[a, b]| type_on(a, 0).is_some_and(|of| Some(of) == type_on(b, 1)))?;
            Some(operands.map(|operand| Expr::clone(operand)))
        };
        let keys = terms.iter().filter_map(key).collect();
        Self { keys, residual: conjunction(terms.into_iter().filter(|term| key(term).is_none())), keeps_unpaired }
    }

    pub(super) fn expressions(&self) -> Vec<&Expr> {
        self.keys.iter().flatten().chain(&self.residual).collect()
    }

    pub(super) fn operands(&self, side: usize) -> Vec<Expr> {
        self.keys.iter().map(|operands| operands[side].clone()).collect()
    }

    pub(in crate::operator) fn key(&self, side: usize, input: &Compiler<'_>) -> Result<JoinKey> {
        let parts = input.compile_all(&self.operands(side))?;
        JoinKey::new(parts.into_iter().map(|part| input.type_of(&part).map(|of| (part, of))).collect::<Result<_>>()?)
    }
}

/// One side's operands of the equalities of `ON`. It makes a key of each row.
#[derive(Debug)]
pub(in crate::operator) struct JoinKey {
    /// A value that its type cannot hold becomes NULL, as it equals nothing of that type.
    parts: Vec<(Expression, DataType)>,
    codec: KeyCodec,
}

/// The key of each row of a batch.
pub(in crate::operator) struct JoinKeys {
    /// Those that have a NULL differ from all that have none.
    pub with_nulls: Keys,
    nulls: Option<NullBuffer>,
}

impl JoinKey {
    pub fn new(parts: Vec<(Expression, DataType)>) -> Result<Self> {
        Ok(Self { codec: KeyCodec::new(parts.iter().map(|(_, data_type)| data_type.clone()))?, parts })
    }

    pub fn types(&self) -> impl Iterator<Item = DataType> {
        self.parts.iter().map(|(_, data_type)| data_type.clone())
    }

    fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|(part, data_type)| Ok(cast(&part.evaluate(rows)?, data_type)?)).collect()
    }

    /// A section that has these rows, with their keys.
    pub fn section(&self, name: &str, rows: RecordBatch) -> Result<Section> {
        Ok(Section::new(name).with_keys(self.columns(&rows)?, vec![0; rows.num_rows()])?.with_rows(rows))
    }

    pub fn of(&self, rows: &RecordBatch) -> Result<JoinKeys> {
        let columns = self.columns(rows)?;
        let nulls = columns.iter().filter_map(|column| column.logical_nulls());
        let nulls = nulls.fold(None, |all, nulls| NullBuffer::union(all.as_ref(), Some(&nulls)));
        Ok(JoinKeys { with_nulls: self.codec.encode(&columns)?, nulls })
    }
}

impl JoinKeys {
    /// `None` if the key has a NULL, and so equals no other.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.with_nulls.get(row))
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
        let Some(condition) = &spec.residual else { return Ok(None) };
        let (left, right) = (inputs[0].schema(), inputs[1].schema());
        let (both, width) = (inputs[0].over(&DFSchemaRef::new(left.join(right)?)), left.fields().len());
        let columns = both.columns_of([condition])?;
        let (of_left, of_right) = columns.split_at(columns.partition_point(|&column| column < width));
        let narrow = both.narrowed(&columns)?;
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
        passing(&batch_of(&self.schema, columns.concat(), count)?, &self.errors, |pairs| self.condition.test(pairs))
    }
}

/// Which of `pairs` pass `test`. One that raises a data error is recorded and does not pass, if the query allows that.
pub(in crate::operator) fn passing(
    pairs: &RecordBatch,
    errors: &RowErrors,
    test: impl Fn(&RecordBatch) -> Result<BooleanArray>,
) -> Result<BooleanArray> {
    let (runs, failures) = errors.split(pairs, test)?;
    if let ([all], []) = (&runs[..], &failures[..]) {
        return Ok(all.clone());
    }
    let (mut verdicts, mut failed) = (runs.iter().flat_map(|run| run.values()), failures.iter().peekable());
    let passes = |pair| failed.next_if(|(it, _)| *it == pair).is_none() && verdicts.next() == Some(true);
    let all = BooleanArray::from(Vec::from_iter((0..pairs.num_rows()).map(passes)));
    errors.record(failures, |rows| pick(pairs, rows)).map(|()| all)
}

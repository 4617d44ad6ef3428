//! An aggregate of a window, and the three ways to get its result: from a summary, by picking a row, or by
//! giving the rows to the function's own accumulator.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{LexicographicalComparator, SortColumn, filter_record_batch, take_arrays, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Accumulator, Expr};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use itertools::Itertools;

use super::expression::{AggregateCall, Compiler, Expression, batch_of};
use crate::error::{Error, Result};
use crate::expr::in_row_order;
use crate::expr::summary::Wanted;
use crate::kernels::keys::KeyCodec;
use crate::store::format::snapshot;

/// What a function reads of each row.
pub(crate) struct Operands {
    expressions: Vec<Expression>,
    filter: Option<Expression>,
    /// Whether a row does not count if its first operand is NULL.
    pub skips_nulls: bool,
    pub schema: SchemaRef,
}

/// The operands of a batch.
pub(crate) struct Arguments {
    pub values: RecordBatch,
    /// Which rows count, unless all do.
    counted: Option<NullBuffer>,
}

impl Operands {
    /// Operands for which every row counts, such as the parts of a key.
    pub fn new(compiler: &Compiler<'_>, operands: &[Expr]) -> Result<Self> {
        Self::of(compiler, compiler.compile_all(operands)?)
    }

    fn of(compiler: &Compiler<'_>, expressions: Vec<Expression>) -> Result<Self> {
        let fields = expressions.iter().map(|operand| Ok(Field::new("operand", compiler.type_of(operand)?, true)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        Ok(Self { expressions, filter: None, skips_nulls: false, schema })
    }

    pub fn types(&self) -> impl Iterator<Item = DataType> {
        self.schema.fields().iter().map(|field| field.data_type().clone())
    }

    pub fn of_rows(&self, rows: &RecordBatch) -> Result<Arguments> {
        let selected = self.filter.as_ref().map(|filter| filter.test(rows)).transpose()?;
        let evaluate = |operand: &Expression| match &selected {
            Some(selected) => operand.evaluate_where(rows, selected),
            None => operand.evaluate(rows),
        };
        let columns: Vec<_> = self.expressions.iter().map(evaluate).try_collect()?;
        let present = columns.first().filter(|_| self.skips_nulls).and_then(|first| first.logical_nulls());
        let selected = selected.map(|selected| NullBuffer::new(selected.values().clone()));
        let counted = NullBuffer::union(present.as_ref(), selected.as_ref());
        Ok(Arguments { values: batch_of(&self.schema, columns, rows.num_rows())?, counted })
    }
}

impl Arguments {
    /// Rows that all count.
    pub fn all(values: RecordBatch) -> Self {
        Self { values, counted: None }
    }

    #[inline]
    pub fn counts(&self, row: usize) -> bool {
        self.counted.as_ref().is_none_or(|counted| counted.is_valid(row))
    }

    pub fn only(&self, rows: &[u32]) -> Result<RecordBatch> {
        let columns = take_arrays(self.values.columns(), &UInt32Array::from(rows.to_vec()), None)?;
        batch_of(self.values.schema_ref(), columns, rows.len())
    }
}

/// How the result of an aggregate is found.
pub(crate) enum Method {
    Summed(Wanted),
    Edge { is_last: bool },
    Foreign(Foreign),
}

impl Method {
    /// The name in a snapshot of what the call with this index keeps.
    pub fn table(&self, index: usize) -> String {
        let state = if let Self::Summed(wanted) = self { wanted.state_name() } else { snapshot::ROWS.into() };
        snapshot::call(index, &state)
    }
}

/// Compiles an aggregate call.
pub(crate) fn compile(compiler: &Compiler<'_>, call: &Expr) -> Result<(Operands, Method)> {
    let Expr::AggregateFunction(mut plain) = call.clone().unalias_nested().data else {
        return Err(Error::internal("an aggregate is not one"));
    };
    let is_distinct = plain.params.distinct;
    plain.params.distinct &= in_row_order(&plain.func).is_some();
    let ignores_nulls = plain.params.null_treatment == Some(NullTreatment::IgnoreNulls);
    let AggregateCall { function, inputs, filter } = compiler.aggregate(&Expr::AggregateFunction(plain))?;
    let operands = Operands::of(compiler, inputs)?;
    let (name, output) = (function.fun().name().to_owned(), function.field().data_type().clone());
    let width = operands.types().count();
    let wanted = operands.types().next().map(|input| Wanted { function: name.clone(), input, output });
    let (method, skips_nulls) = match (name.as_str(), width) {
        ("first_value" | "last_value", 1) => (Method::Edge { is_last: name == "last_value" }, ignores_nulls),
        _ if let Some(wanted) = wanted.filter(|wanted| !is_distinct && wanted.has_summary(width)) => {
            (Method::Summed(wanted), true)
        }
        _ => {
            let has_floats = operands.types().any(|data_type| data_type.is_floating());
            // Others keep a trace of a row that has left, if only of its not being NULL.
            let can_retract = match name.as_str() {
                "count" => !(is_distinct && has_floats),
                "median" | "sum" | "avg" | "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" => !is_distinct,
                "min" | "max" | "array_agg" => !is_distinct && !has_floats,
                _ => false,
            };
            let sliding = can_retract.then(|| compiler.aggregate(call)).transpose()?.map(|call| call.function);
            let sliding = sliding.filter(|sliding| {
                sliding.order_bys().is_empty()
                    && sliding.create_sliding_accumulator().is_ok_and(|it| it.supports_retract_batch())
            });
            let types = operands.types().take(function.expressions().len());
            let distinct = is_distinct.then(|| KeyCodec::new(types)).transpose()?;
            (Method::Foreign(Foreign { function, sliding, distinct }), false)
        }
    };
    Ok((Operands { filter, skips_nulls, ..operands }, method))
}

/// An aggregate that has to be given its rows.
pub(crate) struct Foreign {
    /// One of DataFusion's is without its `DISTINCT`, which would fold the values in no certain order.
    function: Arc<AggregateFunctionExpr>,
    /// The call as it is written, if it can take rows back with no trace.
    sliding: Option<Arc<AggregateFunctionExpr>>,
    /// For the arguments, if the call has `DISTINCT`.
    distinct: Option<KeyCodec>,
}

impl Foreign {
    /// How many of the operands are arguments, if only the first row with the same ones counts.
    pub fn distinct_width(&self) -> Option<usize> {
        self.distinct.as_ref().map(|_| self.function.expressions().len())
    }

    pub fn has_fixed_size(&self) -> bool {
        let result = self.function.field();
        result.data_type().is_primitive() || *result.data_type() == DataType::Boolean
    }

    /// The result for these operands, in this order.
    pub fn fold(&self, rows: &RecordBatch) -> Result<ScalarValue> {
        let (mut rows, width) = (rows.clone(), self.function.expressions().len());
        if let Some(codec) = &self.distinct {
            let (keys, mut seen) = (codec.encode(&rows.columns()[..width])?, hashbrown::HashSet::new());
            let is_first = BooleanArray::from_iter((0..rows.num_rows()).map(|row| seen.insert(keys.get(row))));
            rows = filter_record_batch(&rows, &is_first)?;
        }
        if !self.function.order_bys().is_empty() {
            let keys = rows.columns()[width..].iter().zip(self.function.order_bys());
            let keys = keys.map(|(values, key)| SortColumn { values: values.clone(), options: Some(key.options) });
            let keys = LexicographicalComparator::try_new(&Vec::from_iter(keys))?;
            let order = (0..rows.num_rows() as u32).sorted_by(|&a, &b| keys.compare(a as usize, b as usize));
            rows = take_record_batch(&rows, &UInt32Array::from_iter_values(order))?;
        }
        let mut accumulator = self.function.create_accumulator()?;
        if rows.num_rows() > 0 {
            accumulator.update_batch(rows.columns())?;
        }
        Ok(accumulator.evaluate()?)
    }

    /// An accumulator that can follow a frame, if there is one. From a frame that `is_anchored`, no row leaves.
    pub fn follower(&self, is_anchored: bool) -> Result<Option<Box<dyn Accumulator>>> {
        Ok(match &self.sliding {
            _ if is_anchored && self.distinct.is_none() => Some(self.function.create_accumulator()?),
            Some(sliding) => Some(sliding.create_sliding_accumulator()?),
            None => None,
        })
    }

    pub fn column(&self, results: Vec<ScalarValue>) -> Result<ArrayRef> {
        match results.is_empty() {
            true => Ok(new_empty_array(self.function.field().data_type())),
            false => Ok(ScalarValue::iter_to_array(results)?),
        }
    }
}

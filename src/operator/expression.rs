//! DataFusion's expressions and aggregates, made ready for the operators.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, ToDFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};

use super::guarded;
use crate::error::Result;
use crate::expr::in_row_order;
use crate::types::size::count_column;

/// A batch that may have no columns. Those that it has are cast to the types of `schema`.
pub(crate) fn batch_of(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns =
        columns.into_iter().zip(schema.fields()).map(|(column, field)| match column.data_type() == field.data_type() {
            true => Ok(column),
            false => cast_with_options(&column, field.data_type(), &strict),
        });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

/// A compiled scalar expression, which is evaluated on whole batches.
#[derive(Clone, Debug)]
pub(crate) struct Expression(Arc<dyn PhysicalExpr>);

impl Expression {
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let values = self.0.evaluate(batch)?.into_array(batch.num_rows())?;
        if self.is_column() { Ok(values) } else { count_column(values) }
    }

    /// Whether it only picks a column.
    pub fn is_column(&self) -> bool {
        self.0.is::<datafusion::physical_expr::expressions::Column>()
    }

    /// NULL where `selected` is false, without evaluating those rows.
    pub fn evaluate_where(&self, batch: &RecordBatch, selected: &BooleanArray) -> Result<ArrayRef> {
        let values = self.0.evaluate_selection(batch, selected)?.into_array(batch.num_rows())?;
        Ok(arrow::compute::nullif(&values, &arrow::compute::not(selected)?)?)
    }

    /// Which rows the condition is true for.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let truths = arrow::compute::cast(&self.evaluate(batch)?, &DataType::Boolean)?;
        let truths = truths.as_boolean();
        Ok(if truths.nulls().is_some() { prep_null_mask_filter(truths) } else { truths.clone() })
    }
}

/// A compiled call of an aggregate.
#[derive(Debug)]
pub(super) struct AggregateCall {
    pub function: Arc<AggregateFunctionExpr>,
    /// The arguments, and then what the call is ordered by.
    pub inputs: Vec<Expression>,
    pub filter: Option<Expression>,
}

/// Compiles expressions over the columns of one schema.
#[derive(Clone)]
pub(crate) struct Compiler<'a> {
    pub(super) state: &'a SessionState,
    schema: DFSchemaRef,
}

impl<'a> Compiler<'a> {
    pub fn new(state: &'a SessionState, schema: &DFSchemaRef) -> Self {
        Self { state, schema: schema.clone() }
    }

    /// A compiler for other columns.
    pub(super) fn over(&self, schema: &DFSchemaRef) -> Self {
        Self::new(self.state, schema)
    }

    pub fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// Gives operands their common types.
    pub fn coerce(&self, expr: Expr) -> Result<Expr> {
        Ok(self.simplifier().coerce(expr, &self.schema)?)
    }

    /// Also folds constants.
    pub fn simplify(&self, expr: Expr) -> Result<Expr> {
        Ok(self.simplifier().simplify(self.coerce(expr)?)?)
    }

    fn simplifier(&self) -> ExprSimplifier {
        let context = SimplifyContext::builder()
            .with_schema(self.schema.clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time)
            .build();
        ExprSimplifier::new(context)
    }

    pub fn compile(&self, expr: &Expr) -> Result<Expression> {
        Ok(Expression(guarded(self.state.create_physical_expr(self.simplify(expr.clone())?, &self.schema)?)?))
    }

    pub fn compile_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Expression>> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    pub(super) fn type_of(&self, compiled: &Expression) -> Result<DataType> {
        Ok(compiled.0.data_type(self.schema.as_arrow())?)
    }

    pub(super) fn aggregate(&self, call: &Expr) -> Result<AggregateCall> {
        let (properties, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
        let mut call = self.simplify(call.clone())?.unalias();
        if let Expr::AggregateFunction(call) = &mut call {
            call.func = in_row_order(&call.func).unwrap_or_else(|| call.func.clone());
        }
        let lowered =
            LoweredAggregateBuilder::new(&call, &self.schema, self.schema.as_arrow(), properties, &context).build()?;
        let order = lowered.aggregate.order_bys().iter().map(|key| key.expr.clone());
        let inputs = lowered.aggregate.expressions().into_iter().chain(order).map(Expression).collect();
        Ok(AggregateCall { function: lowered.aggregate, inputs, filter: lowered.filter.map(Expression) })
    }

    /// The columns that `exprs` read, in order.
    pub(super) fn columns_of<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<usize>> {
        let columns = exprs.into_iter().flat_map(Expr::column_refs).map(|column| self.schema.index_of_column(column));
        Ok(columns.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
    }

    pub(super) fn for_one_column(&self, name: &str, data_type: DataType) -> Result<Self> {
        Ok(self.over(&Schema::new(vec![Field::new(name, data_type, true)]).to_dfschema_ref()?))
    }

    /// A compiler for batches that have only `columns`, all of which may be NULL.
    pub(super) fn narrowed(&self, columns: &[usize]) -> Result<Self> {
        let fields = columns.iter().map(|&column| self.schema.qualified_field(column));
        let fields =
            fields.map(|(table, field)| (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
        Ok(self.over(&Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?)))
    }
}

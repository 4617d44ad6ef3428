//! Puts the operators' rules for expressions into DataFusion's planning, so that ordinary SQL has them too.

use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::{FunctionRewrite, NamePreserver};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::operator::{compare_in_finest_unit, complete_timestamps, guarded, with_one_nan};

#[derive(Debug)]
struct Rules;

pub(super) fn build_with_rules(builder: SessionStateBuilder) -> Result<SessionState> {
    let mut state = builder.with_analyzer_rule(Arc::new(Rules)).with_physical_optimizer_rule(Arc::new(Rules)).build();
    state.register_function_rewrite(Arc::new(Rules))?;
    Ok(state)
}

impl FunctionRewrite for Rules {
    fn name(&self) -> &str {
        "compare_in_finest_unit"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        compare_in_finest_unit(expr, schema)?.transform_data(|expr| seek_in_common_decimal(expr, schema))
    }
}

/// For `= ANY`. DataFusion finds no common type for a decimal and a list of other decimals.
fn seek_in_common_decimal(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("array_has", [list, value]) = (call.func.name(), &mut call.args[..])
        && let (Ok(DataType::List(element)), Ok(DataType::Decimal128(_, own))) =
            (list.get_type(schema), value.get_type(schema))
        && let DataType::Decimal128(_, other) = *element.data_type()
    {
        let common = DataType::Decimal128(38, own.max(other));
        (*list, *value) = (cast(take(list), DataType::new_list(common.clone(), true)), cast(take(value), common));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

impl AnalyzerRule for Rules {
    fn name(&self) -> &str {
        "timestamps_and_nans"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let completed = plan.transform_up_with_subqueries(|plan| {
            let (names, schema) = (NamePreserver::new(&plan), merge_schema(&plan.inputs()));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                let expr = complete_timestamps(expr)?.transform_data(|expr| with_one_nan(expr, &schema))?;
                Ok(expr.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(completed?.data)
    }
}

impl PhysicalOptimizerRule for Rules {
    fn name(&self) -> &str {
        "guarded"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|plan| {
            let plan: Arc<dyn ExecutionPlan> = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
                Arc::new(FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate().clone())?).build()?)
            } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
                let columns =
                    projection.expr().iter().map(|column| Ok((guarded(column.expr.clone())?, column.alias.clone())));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                Arc::new(ProjectionExec::try_new_with_schema_metadata(
                    columns,
                    projection.input().clone(),
                    &plan.schema(),
                )?)
            } else {
                return Ok(Transformed::no(plan));
            };
            Ok(Transformed::yes(plan))
        });
        Ok(rewritten?.data)
    }
}

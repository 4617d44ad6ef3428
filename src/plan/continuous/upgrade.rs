//! What the plan of a query tells about a snapshot that was saved before format 6, when expressions had other types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use itertools::Itertools;

use super::ContinuousPlan;
use super::pattern_subqueries::LookupColumn;
use crate::error::Result;
use crate::expr::Call;
use crate::operator::{Compiler, FrozenColumn, Upgrade};
use crate::plan::stage::{Kind, StageNode};
use crate::plan::subqueries;

impl ContinuousPlan {
    pub fn upgrade(&self) -> Upgrade {
        let mut changed_types = Vec::new();
        for node in self.nodes().into_iter().filter_map(StageNode::of) {
            let (input, calls) = (&node.inputs[0], node.own_expressions().into_iter());
            let changed = calls.filter_map(argument_of).filter(|argument| !is_unchanged(argument, input));
            changed_types.extend(changed.filter_map(|argument| argument.get_type(input.schema()).ok()));
        }
        Upgrade { changed_types, frozen_columns: self.frozen_columns.clone() }
    }

    fn nodes(&self) -> Vec<&LogicalPlan> {
        let mut nodes = Vec::new();
        _ = self.logical.apply(|plan| {
            nodes.push(plan);
            Ok(TreeNodeRecursion::Continue)
        });
        nodes
    }
}

/// `result` is what the subquery of `column` gave when the query was created.
pub(super) fn frozen(column: &LookupColumn, result: &RecordBatch, state: &SessionState) -> Result<FrozenColumn> {
    let value = column.value.clone();
    let value = if subqueries::is_one(&value) { subqueries::value_of(value, result)? } else { value };
    let operands = value.column_refs().into_iter().map(|name| column.input.qualified_field_from_column(name));
    let operands = operands.map_ok(|(table, field)| (table.cloned(), field.clone())).try_collect()?;
    let operands = Arc::new(DFSchema::new_with_metadata(operands, Default::default())?);
    let value = Compiler::new(state, &operands).compile(&value)?;
    Ok(FrozenColumn { name: column.name.clone(), operands: operands.inner().clone(), value })
}

/// The argument of an aggregate whose summary holds values of its type.
fn argument_of(call: &Expr) -> Option<&Expr> {
    match call {
        Expr::Alias(alias) => argument_of(&alias.expr),
        Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "avg" | "min" | "max") => {
            call.params.args.first()
        }
        _ => None,
    }
}

/// Whether `expr` is sure to have had the scale or the unit that it has, and to have been a float just if it is one.
fn is_unchanged(expr: &Expr, input: &LogicalPlan) -> bool {
    let Ok(data_type) = expr.get_type(input.schema()) else { return false };
    let is_arithmetic = |symbol: &str| matches!(symbol, "+" | "-" | "*" | "abs") && data_type.is_numeric();
    match (expr, Call::of(expr)) {
        _ if data_type.is_integer() => true,
        (Expr::Column(column), _) => {
            input.schema().index_of_column(column).is_ok_and(|index| has_unchanged_column(input, index))
        }
        (Expr::Alias(alias), _) => is_unchanged(&alias.expr, input),
        // A number with a point was a double.
        (Expr::Literal(value, _), _) => {
            value.is_null() || matches!(data_type, DataType::Float64 | DataType::Decimal128(_, 0))
        }
        (Expr::Cast(cast), _) => is_unchanged(&cast.expr, input),
        (Expr::Case(case), _) => {
            let mut results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            results.all(|result| is_unchanged(result, input))
        }
        (_, Some((call, _))) if call.is_cast() => data_type.is_floating(),
        (_, Some((call, operands))) if is_arithmetic(call.function()) => {
            operands.iter().all(|operand| is_unchanged(operand, input))
        }
        _ => false,
    }
}

fn has_unchanged_column(plan: &LogicalPlan, column: usize) -> bool {
    let inputs = plan.inputs();
    match (plan, StageNode::of(plan)) {
        (LogicalPlan::TableScan(_), _) => true,
        (LogicalPlan::Projection(projection), _) => is_unchanged(&projection.expr[column], inputs[0]),
        (LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_), _) => {
            inputs.iter().all(|input| {
                input.schema().field(column).data_type() == plan.schema().field(column).data_type()
                    && has_unchanged_column(input, column)
            })
        }
        (LogicalPlan::Join(_), _) => {
            let name = Expr::Column(plan.schema().qualified_field(column).into());
            inputs.iter().any(|input| is_unchanged(&name, input))
        }
        (_, Some(node)) => match (&*node.kind, node.source_of(column)) {
            (Kind::Groups(spec), _) => {
                match column.checked_sub(spec.keys.len()).map(|index| spec.aggregates[index].clone().unalias()) {
                    None => is_unchanged(&spec.keys[column], inputs[0]),
                    Some(Expr::AggregateFunction(call)) => {
                        matches!(call.func.name(), "sum" | "min" | "max" | "first_value" | "last_value")
                            && is_unchanged(&call.params.args[0], inputs[0])
                    }
                    Some(_) => false,
                }
            }
            (_, Some((input, column))) => has_unchanged_column(inputs[input], column),
            (kind, None) => matches!(kind, Kind::Windows(_) | Kind::Sessions { .. }),
        },
        _ => false,
    }
}

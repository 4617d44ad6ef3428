//! Finds the aggregates whose arguments may have had another type in the first release.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::expr::Call;
use crate::operator::{Kind, Origin};
use crate::plan::OperatorNode;

/// The types that such arguments have now, in all of `plan`.
pub(super) fn changed_types(plan: &LogicalPlan) -> Vec<DataType> {
    let mut types = Vec::from_iter(plan.inputs().into_iter().flat_map(changed_types));
    if let Some(node) = OperatorNode::of(plan) {
        let (input, arguments) = (&node.inputs[0], node.kind.expressions().into_iter().filter_map(argument_of));
        let changed = arguments.filter(|argument| !is_unchanged(argument, input));
        types.extend(changed.filter_map(|argument| argument.get_type(input.schema()).ok()));
    }
    types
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
    match (plan, OperatorNode::of(plan)) {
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
        (_, Some(node)) => match (&*node.kind, node.origin(column)) {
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
            (_, Origin::Input(input, column)) => has_unchanged_column(inputs[input], column),
            (kind, _) => matches!(kind, Kind::Windows(_) | Kind::Sessions(_)),
        },
        _ => false,
    }
}

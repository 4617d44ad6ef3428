//! The types of `$1`, `$2` and so on.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use postgres_types::Type;
use sqlparser::ast;

use super::node::OperatorNode;
use crate::error::Result;
use crate::render::pg_type_of;

/// The index of a parameter such as `$1`, counted from 0.
fn parameter_index(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

fn index_if_parameter(expr: &ast::Expr) -> Option<usize> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => parameter_index(name),
        _ => None,
    }
}

/// The value of `expr`, if it is just a parameter.
pub(crate) fn parameter_of<'a>(expr: &ast::Expr, parameters: &'a [Option<ScalarValue>]) -> Option<&'a ScalarValue> {
    parameters.get(index_if_parameter(expr)?)?.as_ref()
}

/// Gives `expr` a type, if it is just a parameter and has none yet.
pub(crate) fn note_parameter_type(expr: &ast::Expr, pg_type: Type, types: &mut [Option<Type>]) {
    if let Some(known) = index_if_parameter(expr).and_then(|index| types.get_mut(index)) {
        known.get_or_insert(pg_type);
    }
}

/// Fills the gaps in `types` with those that binding has given the placeholders of `plan`.
pub(crate) fn parameter_types(plan: &LogicalPlan, types: &mut [Option<Type>]) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        let own = OperatorNode::of(plan)
            .map_or_else(|| plan.expressions(), |it| it.kind.expressions().into_iter().cloned().collect());
        let count_of_rows = matches!(plan, LogicalPlan::Limit(_)).then_some(Type::INT8);
        for expr in own {
            expr.apply(|expr| {
                if let Expr::Placeholder(placeholder) = expr
                    && let Some(gap @ None) = parameter_index(&placeholder.id).and_then(|index| types.get_mut(index))
                {
                    let field = placeholder.field.as_ref().filter(|field| !field.data_type().is_null());
                    *gap = field.map(|field| pg_type_of(field)).or(count_of_rows.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

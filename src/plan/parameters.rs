//! The values and the types of `$1`, `$2` and so on.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use postgres_types::Type;
use sqlparser::ast;

use super::names::for_each_expression;
use super::node::OperatorNode;
use crate::error::{Place, Result};
use crate::ingest::parameter_type;
use crate::render::pg_type_of;
use crate::sql::Query;

/// The values of a statement's parameters. One is `None` only while its type is being inferred.
pub(crate) type Parameters = [Option<ScalarValue>];

/// The types of a statement's parameters. One is `None` until it is known.
pub(crate) type ParameterTypes = [Option<Type>];

/// The index of a parameter such as `$1`, counted from 0.
fn parameter_index(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

fn index_if_parameter(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else { return None };
    parameter_index(name)
}

/// Where the first parameter of `query` is written.
pub(crate) fn first_parameter(query: &Query) -> Option<Place> {
    let mut first = None;
    for_each_expression(&mut query.clone(), |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(_), span }) = expr {
            first.get_or_insert(Place::from(*span));
        }
    });
    first
}

/// A value for each parameter whose type is known. It is not NULL, which a clause such as `LIMIT` would refuse.
pub(crate) fn sample_values(types: &ParameterTypes) -> Vec<Option<ScalarValue>> {
    let sample = |data_type: &DataType| match data_type {
        DataType::Utf8 => ScalarValue::Utf8(None),
        _ => ScalarValue::new_one(data_type).or_else(|_| ScalarValue::try_from(data_type)).unwrap_or(ScalarValue::Null),
    };
    types.iter().map(|known| known.as_ref().map(|pg_type| sample(&parameter_type(pg_type, "1000.000")))).collect()
}

/// The value of `expr`, if it is just a parameter.
pub(crate) fn parameter_of<'a>(expr: &ast::Expr, parameters: &'a Parameters) -> Option<&'a ScalarValue> {
    parameters.get(index_if_parameter(expr)?)?.as_ref()
}

/// Gives `expr` a type, if it is just a parameter and has none yet.
pub(crate) fn note_parameter_type(expr: &ast::Expr, pg_type: Type, types: &mut ParameterTypes) {
    if let Some(known) = index_if_parameter(expr).and_then(|index| types.get_mut(index)) {
        known.get_or_insert(pg_type);
    }
}

/// Fills the gaps in `types` with those that binding has given the placeholders of `plan`.
pub(super) fn parameter_types(plan: &LogicalPlan, types: &mut ParameterTypes) -> Result<()> {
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

//! The hook through which DataFusion's planner hands each expression to the binder.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue, SchemaError};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use itertools::Itertools;
use sqlparser::ast::BinaryOperator;

use super::bind::Binder;
use super::desugar::{ROOT, UNNAMED_ROOT};
use super::syntax::{CARRIER, Unbound, WHOLE_ROW};
use super::typed::Typed;
use crate::error::{Code, Error};
use crate::kernels::cancellation;
use crate::types::Zone;

/// The table name of a column that `USING` has merged. The bare name of such a column means the first column of that
/// name.
pub(crate) const MERGED: &str = "#using";

/// The planner extension that binds each marked root of one statement.
#[derive(Debug)]
pub(crate) struct ExpressionPlanner {
    pub zone: Zone,
    /// The values of the parameters. One that is `None` stays a placeholder, and takes the type that its use gives it.
    pub parameters: Arc<[Option<ScalarValue>]>,
    /// Whether the statement is a continuous query, whose expressions must be repeatable. That is checked here because
    /// every expression passes through, even one that is evaluated only while planning.
    pub is_continuous: bool,
}

impl ExprPlanner for ExpressionPlanner {
    fn plan_binary_op(&self, root: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        cancellation::check()?;
        let name = match &root.op {
            BinaryOperator::Custom(mark) if mark == UNNAMED_ROOT => Some(name_of(&root.left)),
            BinaryOperator::Custom(mark) if mark == ROOT => None,
            _ => return Ok(PlannerResult::Original(root)),
        };
        let unbound = root.left.transform_down(|expr| match column_if_any(expr, schema) {
            Expr::Column(column) => input_column(column, schema).map(|column| Transformed::yes(column.into())),
            row if Unbound::peek(&row).is_some_and(|(name, _)| name == WHOLE_ROW) => {
                Ok(Transformed::new(row, false, TreeNodeRecursion::Jump))
            }
            other => Ok(Transformed::no(other)),
        })?;
        let binder = Binder { schema, zone: &self.zone, parameters: &self.parameters };
        let check = |bound: Typed| if self.is_continuous { check_repeatable(bound) } else { Ok(bound) };
        let at_root = |error| Unbound::take(root.right).map(|mark| mark.place).into_iter().fold(error, Error::at);
        let bound = binder.bind(unbound.data).and_then(check).map_err(at_root)?.into_expr();
        // The members of a struct become columns with their own names.
        let is_expanded =
            matches!(&bound, Expr::Unnest(unnest) if matches!(unnest.expr.get_type(schema), Ok(DataType::Struct(_))));
        Ok(PlannerResult::Planned(match name {
            Some(name) if !is_expanded && bound.schema_name().to_string() != name => bound.alias(name),
            _ => bound,
        }))
    }
}

/// Fails if `value` calls a function whose result can change, such as `now()`. A backtest, a live run and a replay must
/// all agree.
fn check_repeatable(value: Typed) -> Result<Typed, Error> {
    value.expr.apply(|expr| match expr {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            let error = Code::Unsupported.error(format!("a continuous query cannot call {}()", call.name()));
            let hint = "Its answer must depend only on its input. Use the event time or MATCH_DECIDED_AT(), or store the value in the stream.";
            Err(error.with_hint(hint).into())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(value)
}

/// Returns the name of a result column that has no `AS`. If the name cannot be written, the expression is malformed,
/// and binding reports that.
fn name_of(expr: &Expr) -> String {
    let spelled = |expr: &Expr| {
        let mut name = String::new();
        _ = std::fmt::write(&mut name, format_args!("{}", expr.schema_name()));
        name
    };
    // In the clauses of an aggregate, DataFusion would print the carrier function and not ask it for the node's name.
    let named = expr.clone().transform_up(|expr| match expr {
        _ if Unbound::peek(&expr).is_some() => Ok(Transformed::yes(Column::from_name(spelled(&expr)).into())),
        // `count(*)` has been given its name already.
        Expr::Alias(alias) if alias.name.contains(CARRIER) => {
            Ok(Transformed::yes(Column::from_name(spelled(&alias.expr).replacen("Int64(1)", "*", 1)).into()))
        }
        other => Ok(Transformed::no(other)),
    });
    named.map(|named| spelled(&named.data)).unwrap_or_default()
}

/// Replaces a reference to a whole row by the column of that name, if there is one. A column takes precedence over a
/// relation.
fn column_if_any(expr: Expr, schema: &DFSchema) -> Expr {
    match Unbound::peek(&expr) {
        Some((WHOLE_ROW, [Expr::Column(column), ..])) if !schema.has_column_with_unqualified_name(&column.name) => expr,
        Some((WHOLE_ROW, [column, ..])) => column.clone(),
        _ => expr,
    }
}

/// Qualifies a column with its input table. In `GROUP BY`, `HAVING` and `ORDER BY`, DataFusion also offers the result's
/// columns, but a name inside an expression means the input's.
fn input_column(mut column: Column, schema: &DFSchema) -> Result<Column> {
    if column.relation.is_none() {
        let named = schema.qualified_fields_with_unqualified_name(&column.name);
        let tables = named.into_iter().filter_map(|(table, _)| table).collect_vec();
        if tables.len() == 1 || tables.iter().any(|table| table.table() == MERGED) {
            column.relation = Some(tables[0].clone());
        }
    }
    match schema.qualified_field_from_column(&column) {
        Ok(_) => Ok(column),
        // The error is made again with the original column, which has the position of the name.
        Err(DataFusionError::SchemaError(error, trace)) if matches!(*error, SchemaError::FieldNotFound { .. }) => {
            let missing = SchemaError::FieldNotFound { field: Box::new(column), valid_fields: schema.columns() };
            Err(DataFusionError::SchemaError(Box::new(missing), trace))
        }
        Err(other) => Err(other),
    }
}

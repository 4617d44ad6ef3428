//! Keeps a large constant from being copied into every row of a batch.
//!
//! DataFusion holds a constant once, but makes a full column of it for a projection, an aggregate or a `CASE`. No
//! kernel runs there, so nothing else would stop `SELECT repeat('x', 1000000) FROM t` from taking gigabytes.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::call::Call;
use crate::types::size::{MIN_COLUMN_BYTES, byte_size, check_column_size};

/// A constant up to this size needs no check: in a batch of 8,192 rows, it is within the least limit on a column.
const SMALL_BYTES: usize = MIN_COLUMN_BYTES / 8_192;

/// The optimizer rule that puts a [`SizeCheck`] around each large constant that DataFusion would copy.
#[derive(Debug)]
pub(super) struct LargeConstants;

impl OptimizerRule for LargeConstants {
    fn name(&self) -> &str {
        "large_constants"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
            return Ok(Transformed::no(plan));
        }
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            if !expr.exists(|expr| Ok(is_large(expr)))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(with_checks(expr, true)?.update_data(|expr| name.restore(expr)))
        })
    }
}

fn size_of_constant(value: &ScalarValue) -> usize {
    match value {
        ScalarValue::List(list) => byte_size(&**list, 0..1),
        ScalarValue::Struct(members) => byte_size(&**members, 0..1),
        other => other.size(),
    }
}

fn is_large(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(|value| size_of_constant(value) > SMALL_BYTES)
}

/// Adds the checks to `expr`. `is_copied` says whether its parent would copy it into every row, if it were a constant.
fn with_checks(expr: Expr, is_copied: bool) -> Result<Transformed<Expr>> {
    if is_copied && is_large(&expr) {
        return Ok(Transformed::yes(size_check().call(vec![expr])));
    }
    let copies_operands = match &expr {
        Expr::ScalarFunction(call) => Call::of(&expr).is_none() && !call.func.inner().is::<SizeCheck>(),
        other => !matches!(other, Expr::BinaryExpr(_) | Expr::InList(_)),
    };
    expr.map_children(|operand| with_checks(operand, copies_operands))
}

pub(super) fn size_check() -> Arc<ScalarUDF> {
    // Only a volatile function is not folded back into its constant.
    Arc::new(SizeCheck(Signature::any(1, Volatility::Volatile)).into())
}

/// A function that returns its constant argument, or fails if a copy for each row of the batch would be too large.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeCheck(Signature);

impl ScalarUDFImpl for SizeCheck {
    fn name(&self) -> &str {
        "\0size_check"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let (ColumnarValue::Scalar(value), rows @ 2..) = (&call.args[0], call.number_rows) {
            check_column_size(size_of_constant(value).saturating_mul(rows))?;
        }
        Ok(call.args.swap_remove(0))
    }
}

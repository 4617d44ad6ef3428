//! Has DataFusion's floating-point arithmetic give the one NaN that the engines' own gives.
//!
//! Arrow sorts a NaN by its sign, which depends on the processor and on the order of the operands.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::utils::make_scalar_function;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::extremes::in_total_order;
use crate::pattern;

/// For an expression whose operands have been coerced. That NaN is then above every number, for `min` and `max` too.
pub(crate) fn with_one_nan(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    rewrite(expr, schema, false)
}

/// Only the last step of a computation needs it. `is_step` says that another follows.
fn rewrite(expr: Expr, schema: &DFSchema, is_step: bool) -> Result<Transformed<Expr>> {
    // Finding a type walks all that is below, so it is not done for each `AND` of a long chain.
    let computes = match &expr {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        other => matches!(other, Expr::Negative(_)),
    };
    let is_arithmetic = computes && matches!(expr.get_type(schema), Ok(DataType::Float32 | DataType::Float64));
    let is_done = matches!(&expr, Expr::ScalarFunction(call) if call.name() == OneNan::NAME);
    let expr = expr.map_children(|child| rewrite(child, schema, is_arithmetic || is_done))?;
    if !is_arithmetic || is_step {
        return expr.transform_data(|expr| Ok(in_total_order(expr, schema)));
    }
    Ok(Transformed::yes(one_nan().call(vec![expr.data])))
}

pub(super) fn one_nan() -> ScalarUDF {
    ScalarUDF::new_from_impl(OneNan(Signature::any(1, Volatility::Immutable)))
}

/// Unlike `nanvl`, it leaves alone whether a column can be NULL, so the schemas of a plan still hold.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OneNan(Signature);

impl OneNan {
    const NAME: &str = "one_nan";
}

impl ScalarUDFImpl for OneNan {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        make_scalar_function(|columns| Ok(replace_nans(&columns[0])), Vec::new())(&args.args)
    }
}

fn replace_nans(column: &ArrayRef) -> ArrayRef {
    if let Some(doubles) = column.as_primitive_opt::<Float64Type>() {
        Arc::new(doubles.unary::<_, Float64Type>(pattern::with_one_nan))
    } else if let Some(reals) = column.as_primitive_opt::<Float32Type>() {
        Arc::new(reals.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value }))
    } else {
        column.clone()
    }
}

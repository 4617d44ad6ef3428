//! Two rewrites that make timestamps compare as they do in PostgreSQL.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::time;

/// The function that [`compare_in_finest_unit`] puts around an operand.
pub(crate) const IN_NANOSECONDS: &str = "in_nanoseconds";

/// Before types are coerced. DataFusion would cut both sides of a comparison to the coarser unit, so that
/// a column of whole seconds could equal `'… 12:00:00.5'`.
pub(crate) fn compare_in_finest_unit(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if binary.op.supports_propagation() && binary.op.negate().is_some() => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
        _ => Vec::new(),
    };
    let (finest, mut is_changed) = (operands.iter().filter_map(|operand| unit_needed(operand, schema)).max(), false);
    for operand in operands {
        if let (Some(finest), Ok(DataType::Timestamp(unit, _))) = (finest, operand.get_type(schema))
            && unit < finest
        {
            // Not a cast, which the optimizer would move to the other side, and cut that after all.
            (*operand, is_changed) = (in_nanoseconds().call(vec![std::mem::take(operand)]), true);
        }
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

pub(super) fn in_nanoseconds() -> ScalarUDF {
    ScalarUDF::new_from_impl(InNanoseconds(Signature::any(1, Volatility::Immutable)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InNanoseconds(Signature);

impl ScalarUDFImpl for InNanoseconds {
    fn name(&self) -> &str {
        IN_NANOSECONDS
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(time::timestamp_type(&types[0]))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        args.args[0].cast_to(args.return_type(), None)
    }
}

/// The coarsest unit that is sure to hold the operand.
fn unit_needed(operand: &Expr, schema: &DFSchema) -> Option<TimeUnit> {
    let mut spelled = operand;
    while let Expr::Cast(cast) = spelled {
        spelled = &cast.expr;
    }
    match (spelled.as_literal().and_then(|literal| literal.try_as_str()), operand.get_type(schema).ok()?) {
        (Some(text), _) => text.is_some_and(|text| text.contains('.')).then_some(TimeUnit::Nanosecond),
        (_, DataType::Timestamp(unit, _)) => Some(unit),
        (_, other) => other.is_string().then_some(TimeUnit::Nanosecond),
    }
}

/// After types are coerced. Gives seconds to each literal that is cast to a timestamp and has none.
pub(crate) fn complete_timestamps(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        if let Expr::Cast(cast) = &mut expr
            && let (Expr::Literal(text, _), DataType::Timestamp(..)) = (&mut *cast.expr, cast.field.data_type())
            && let Some(complete) = text.try_as_str().flatten().and_then(time::with_seconds)
        {
            *text = complete.into();
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    })
}

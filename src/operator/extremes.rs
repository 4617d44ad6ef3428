//! `min` and `max` of floating-point numbers.
//!
//! With `GROUP BY`, DataFusion's own overlook an infinity that is alone, and a NaN unless it comes last.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

pub(crate) fn in_total_order(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_float = |value: &Expr| matches!(value.get_type(schema), Ok(DataType::Float32 | DataType::Float64));
    match expr {
        Expr::AggregateFunction(mut call)
            if matches!(call.func.name(), "min" | "max") && call.params.args.iter().all(is_float) =>
        {
            let (is_max, signature) = (call.func.name() == "max", Signature::any(1, Volatility::Immutable));
            call.func = Arc::new(AggregateUDF::new_from_impl(Extreme { is_max, signature }));
            Transformed::yes(Expr::AggregateFunction(call))
        }
        other => Transformed::no(other),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    is_max: bool,
    signature: Signature,
}

impl Extreme {
    fn of_groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let (better, worst) = match self.is_max {
            true => (Ordering::Greater, T::Native::MIN_TOTAL_ORDER),
            false => (Ordering::Less, T::Native::MAX_TOTAL_ORDER),
        };
        let keep_better = move |best: &mut T::Native, value: T::Native| {
            if value.compare(*best) == better {
                *best = value;
            }
        };
        Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep_better).with_starting_value(worst))
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.is_max { "max" } else { "min" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(match self.is_max {
            true => Box::new(MaxAccumulator::try_new(args.return_type())?),
            false => Box::new(MinAccumulator::try_new(args.return_type())?),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match args.return_type() {
            DataType::Float32 => self.of_groups::<Float32Type>(),
            _ => self.of_groups::<Float64Type>(),
        })
    }
}

//! Functions that return a value equal to their argument, for where DataFusion would mistake the argument itself.

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::functions::utils::make_scalar_function;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::kernels::keys::with_one_zero;

const FLOAT_KEY: &str = "float_key";

/// The optimizer knows nothing of this value, not even whether it can be NULL.
pub(super) fn opaque(value: Expr) -> Expr {
    call("opaque", value)
}

/// A float that Arrow sorts as SQL does: all zeros are equal, and all NaNs are equal and above every number.
pub(super) fn float_key(value: Expr) -> Expr {
    call(FLOAT_KEY, value)
}

fn call(name: &'static str, value: Expr) -> Expr {
    ScalarUDF::new_from_impl(Identity { name, signature: Signature::any(1, Volatility::Immutable) }).call(vec![value])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Identity {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Field::clone(&args.arg_fields[0]).with_nullable(true).into())
    }

    fn invoke_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.name {
            FLOAT_KEY => make_scalar_function(|columns| Ok(with_one_zero(&columns[0])), Vec::new())(&args.args),
            _ => Ok(args.args.remove(0)),
        }
    }
}

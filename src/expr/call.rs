//! A bound call of a kernel, in the form in which DataFusion evaluates it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, lit,
};
use itertools::Itertools;

use super::function::{Args, Function};
use super::functions::{CAST, FUNCTIONS, LOSSLESS_CAST};
use super::syntax::{self, any_arguments};
use super::typed::constant_of;
use crate::error::{Error, Result};
use crate::kernels::cancellation;
use crate::store::Batch;
use crate::types::size::count_column;
use crate::types::{Zone, in_engine_type, type_name};

/// A bound call of one signature in the function table, as a DataFusion scalar function.
///
/// It holds everything that binding has resolved: the types of the arguments and of the result, and the time zone. So
/// it evaluates the same in any session, and on a worker.
#[derive(Debug)]
pub(crate) struct Call {
    function: &'static Function,
    /// The fields of the arguments when they were bound. They are kept here, because a plan can lose a field's
    /// metadata.
    arguments: Vec<FieldRef>,
    result: FieldRef,
    zone: Zone,
    /// The name that `EXPLAIN` shows.
    label: String,
    /// The depth of the tree of calls that this one is the root of.
    depth: usize,
    /// A hash that replaces the arguments in the name of a deeply nested call. DataFusion writes out the name of each
    /// call whenever it looks for a type above it, which would take cubic time for a long sum.
    digest: Option<u64>,
}

impl Call {
    pub(super) fn new(function: &'static Function, arguments: Vec<FieldRef>, result: FieldRef, zone: Zone) -> Self {
        let label = match function.name {
            CAST => format!("::{}", type_name(&result)),
            name => name.trim_start_matches('\\').into(),
        };
        Self { function, arguments, result, zone, label, depth: 0, digest: None }
    }

    /// Returns the expression that applies this call to `arguments`.
    pub(super) fn on(mut self, arguments: Vec<Expr>) -> Expr {
        const SPELLED_DEPTH: usize = 4;
        let depth = |argument: &Expr| {
            let argument = if let Expr::Cast(cast) = argument { &*cast.expr } else { argument };
            Self::of(argument).map_or(0, |(call, _)| call.depth)
        };
        self.depth = 1 + arguments.iter().map(depth).max().unwrap_or(0);
        self.digest = (self.depth >= SPELLED_DEPTH).then(|| {
            let mut hasher = DefaultHasher::new();
            arguments.iter().for_each(|argument| argument.schema_name().to_string().hash(&mut hasher));
            hasher.finish()
        });
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    /// The call that `expr` is, and its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// The name of the function in the table, which is its symbol if it is an operator.
    pub fn function(&self) -> &'static str {
        self.function.name
    }

    pub fn is_cast(&self) -> bool {
        matches!(self.function.name, CAST | LOSSLESS_CAST)
    }

    pub fn argument(&self, index: usize) -> &FieldRef {
        &self.arguments[index]
    }

    pub fn result(&self) -> &FieldRef {
        &self.result
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Evaluates the call now. Returns `None` if an argument is not a constant, or if the call fails.
    pub fn fold(&self, arguments: &[Expr]) -> Option<ScalarValue> {
        let columns: Option<Vec<_>> = arguments.iter().map(|argument| argument.as_literal()?.to_array().ok()).collect();
        constant_of(&self.evaluate(&columns?, 1).ok()?).ok()
    }

    fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let kernel = self.function.kernel.ok_or_else(|| Error::internal("a call has no kernel"))?;
        let columns: Vec<_> = columns.iter().map(in_engine_type).try_collect()?;
        let (name, fields, result, zone) = (self.function.name, &self.arguments, &self.result, &self.zone);
        let values = kernel(&Args { name, columns: &columns, fields, rows, result, zone })?;
        let to = self.result.data_type();
        if values.data_type() == to { Ok(values) } else { Ok(arrow::compute::cast(&values, to)?) }
    }

    /// Puts this call on `arguments` in a form that DataFusion can encode: a carrier, whose first operand describes it.
    pub(super) fn pack(&self, arguments: &[Expr]) -> Option<Expr> {
        let index = FUNCTIONS.get(self.function.name).iter().position(|known| std::ptr::eq(known, self.function))?;
        let fields = Schema::new(self.arguments.iter().chain([&self.result]).cloned().collect_vec());
        let parts = (self.function.name, index, Batch(RecordBatch::new_empty(Arc::new(fields))), &self.zone);
        let description = lit(postcard::to_stdvec(&parts).ok()?);
        Some(syntax::carrier().call([description].into_iter().chain(arguments.to_vec()).collect()))
    }

    /// Reads a call back from the operands that [`Self::pack`] has given its carrier, in any process of the same build.
    pub(super) fn unpack(operands: &[Expr]) -> Option<Expr> {
        let [Expr::Literal(ScalarValue::Binary(Some(bytes)), _), arguments @ ..] = operands else { return None };
        let (name, index, Batch(empty), zone): (&str, usize, _, _) = postcard::from_bytes(bytes).ok()?;
        let (result, fields) = empty.schema_ref().fields().split_last()?;
        Some(Self::new(FUNCTIONS.get(name).get(index)?, fields.to_vec(), result.clone(), zone).on(arguments.to_vec()))
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function)
            && (&self.arguments, &self.result, &self.zone) == (&other.arguments, &other.result, &other.zone)
    }
}

impl Eq for Call {}

/// DataFusion computes two calls only once if they have the same name, arguments and hash. So the hash covers
/// everything that `eq` compares.
impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.label, &self.arguments, &self.result, &self.zone).hash(state);
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        &self.label
    }

    fn schema_name(&self, arguments: &[Expr]) -> datafusion::common::Result<String> {
        Ok(match self.digest {
            Some(digest) => format!("{}(#{digest:x})", self.label),
            None => format!("{}({})", self.label, arguments.iter().map(Expr::schema_name).join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        any_arguments()
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.result.data_type().clone())
    }

    /// DataFusion asks for this all through its planning, so it is where a long pass notices a cancel.
    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> datafusion::common::Result<FieldRef> {
        cancellation::check()?;
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        cancellation::check()?;
        // A call on constants must not fail in a branch that no row takes.
        if input.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(self.result.data_type())));
        }
        let is_constant = input.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let columns: Vec<_> = input.args.into_iter().map(|argument| argument.into_array(1)).try_collect()?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(constant_of(&self.evaluate(&columns, 1)?)?),
            false => ColumnarValue::Array(count_column(self.evaluate(&columns, input.number_rows)?)?),
        })
    }
}

//! Calls of functions that are not the table's kernels: DataFusion's, the session's, and an embedding program's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, ScalarUDF};
use itertools::Itertools;

use super::{Binder, with_type_note};
use crate::error::Result;
use crate::expr::functions::CHECK_SIZE;
use crate::expr::registry::datafusion_function;
use crate::expr::resolve::no_such;
use crate::expr::typed::Typed;
use crate::types::{CastKind, Type, can_cast, element_of, engine_type};

/// The functions whose arguments become the members of a struct, and so must keep their types.
const CONSTRUCTORS: [&str; 2] = ["struct", "named_struct"];
/// The functions of DataFusion's that can return more than any one argument holds. Their results are checked, since
/// nested calls could otherwise double a value without limit.
const ENLARGING: &str = "array_append array_concat array_prepend array_replace_all array_replace_n \
                         array_to_string array_union arrays_zip";

fn has_type(value: &Typed, test: impl Fn(Type) -> bool) -> bool {
    test(element_of(&value.field).map_or(value.sql_type, |element| Type::of(element)))
}

impl Binder<'_> {
    pub(super) fn foreign(&self, function: &Arc<ScalarUDF>, mut arguments: Vec<Typed>) -> Result<Typed> {
        let types = arguments.iter().map(|argument| argument.sql_type).collect_vec();
        if !CONSTRUCTORS.contains(&function.name()) {
            arguments = self.in_datafusion_types(arguments)?;
        }
        let fields = arguments.iter().map(|argument| argument.field.clone()).collect_vec();
        let no_signature = |_| with_type_note(no_such(function.name(), &types), &arguments);
        let wanted = fields_with_udf(&fields, &**function).map_err(no_signature)?;
        // The binder makes the casts that it knows. DataFusion adds any others when it analyses the plan.
        let cast = |(argument, to): (Typed, Arc<Field>)| match Type::of(&to) {
            _ if argument.field.data_type() == to.data_type() || *to.data_type() != engine_type(to.data_type()) => {
                Ok(argument)
            }
            Type::Unknown | Type::Other | Type::Array(Type::Unknown | Type::Other) => Ok(argument),
            Type::Text if argument.field.data_type().is_string() => Ok(argument),
            sql_type if can_cast(argument.sql_type, sql_type, CastKind::Assignment) => {
                self.cast(argument, &to, CastKind::Assignment)
            }
            _ => Ok(argument),
        };
        let arguments: Vec<_> = arguments.into_iter().zip(wanted).map(cast).try_collect()?;
        let result = self.typed(function.call(arguments.into_iter().map(Typed::into_expr).collect()))?;
        match result.field.data_type() {
            DataType::Int8 | DataType::Duration(_) => self.in_engine_type(result),
            held_as if held_as.is_unsigned_integer() => self.in_engine_type(result),
            _ if ENLARGING.split(' ').any(|name| name == function.name()) => {
                self.apply_own(CHECK_SIZE, result.clone(), Field::clone(&result.field))
            }
            _ => Ok(result),
        }
    }

    /// Casts numbers to `BIGINT` and `DOUBLE PRECISION`, which DataFusion's functions expect. Those functions would
    /// otherwise truncate a float that meets a decimal.
    pub(super) fn in_datafusion_types(&self, arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let has_float = arguments.iter().any(|argument| has_type(argument, Type::is_float));
        let has_decimal_column =
            arguments.iter().any(|it| has_type(it, |of| of == Type::Numeric) && it.constant().is_none());
        let convert = |argument: Typed| {
            let held_as = element_of(&argument.field).unwrap_or(&argument.field).data_type();
            let is_constant = matches!(argument.expr, Expr::Literal(..));
            let to = match held_as {
                DataType::Int32 if is_constant => Type::Int8,
                DataType::Decimal256(..) => Type::Float8,
                DataType::Decimal128(..) if has_float || !has_decimal_column => Type::Float8,
                _ => return Ok(argument),
            };
            let to = if element_of(&argument.field).is_some() { to.array() } else { to };
            self.coerce(argument, to)
        };
        arguments.into_iter().map(convert).collect()
    }

    /// Has DataFusion's function `theirs` compute a signature of the table.
    pub(super) fn delegated(&self, theirs: &str, arguments: Vec<Typed>, result: &Field) -> Result<Typed> {
        let arguments = arguments.into_iter().map(|argument| argument.expr).collect();
        let value = self.typed(datafusion_function(theirs)?.call(arguments))?;
        // A text may have the field of the argument, with a length that no longer holds. Then it is cast to drop that.
        let is_plain_text = [value.sql_type, Type::of(result)] == [Type::Text; 2] && value.field.metadata().is_empty();
        if is_plain_text { Ok(value) } else { self.cast(value, result, CastKind::Explicit) }
    }
}

//! Binds a call of an aggregate or of a window function.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition, WindowUDF, lit, when};
use itertools::Itertools;

use super::{Binder, frame};
use crate::error::{Code, Result};
use crate::expr::aggregate::summary::definition;
use crate::expr::aggregate::{self, AGGREGATES, Aggregate, WINDOW_FUNCTIONS, canonical};
use crate::expr::typed::Typed;
use crate::types::{Type, order};

/// An aggregate with its arguments, before the clauses of the call are added.
struct Resolved {
    function: Arc<AggregateUDF>,
    arguments: Vec<Typed>,
}

impl Resolved {
    fn new(binder: &Binder<'_>, function: Arc<AggregateUDF>, arguments: Vec<Expr>, is_distinct: bool) -> Result<Self> {
        let (mut arguments, known) = (binder.bind_all(arguments)?, AGGREGATES.get(function.name()));
        // The arguments of `grouping` must stay the keys that they are.
        if function.name() == "grouping" {
            return Ok(Self { function, arguments });
        }
        let Some(name) = known.first().map(|signature| signature.name) else {
            return Ok(Self { function, arguments: binder.in_datafusion_types(arguments)? });
        };
        // PostgreSQL finds `sum(NULL)` ambiguous, but an empty column of a file has that type too, and must work.
        let is_untyped =
            |value: &&mut Typed| value.field.data_type().is_null() && !matches!(value.expr, Expr::Placeholder(_));
        if matches!(canonical(name), "sum" | "avg")
            && let Some(null) = arguments.first_mut().filter(is_untyped)
        {
            *null = binder.coerce(null.clone(), Type::Int4)?;
        }
        // DataFusion has put the value of `WITHIN GROUP` first.
        let is_ordered_set = function.supports_within_group_clause();
        let turn = usize::from(is_ordered_set).min(arguments.len());
        arguments.rotate_left(turn);
        let (_, mut arguments, _) = binder.resolve(name, known, arguments)?;
        arguments.rotate_right(turn);
        let name = canonical(name);
        if is_distinct || is_ordered_set || matches!(name, "min" | "max") {
            arguments.iter().try_for_each(|argument| order::check_comparable(&argument.field))?;
        }
        if name == "count" {
            let arguments = arguments.into_iter().map(|argument| counted(binder, argument, is_distinct));
            return Ok(Self { function, arguments: arguments.collect::<Result<_>>()? });
        }
        let arguments = arguments.into_iter().map(|argument| binder.in_engine_type(argument)).try_collect()?;
        let arguments = prepared(binder, name, arguments, is_distinct)?;
        Ok(Self { function: Aggregate::named(name), arguments })
    }

    /// Whether the aggregate returns a double where PostgreSQL returns a `NUMERIC`.
    fn stands_for_numeric(&self) -> bool {
        let Some(value) = self.arguments.first() else { return false };
        match self.function.name() {
            "var_samp" | "var_pop" | "stddev_samp" | "stddev_pop" => value.is_exact_in_postgresql(),
            "sum" | "avg" | "min" | "max" => value.stands_for_numeric,
            _ => false,
        }
    }

    /// Whether the order of the rows cannot change the result.
    fn ignores_order(&self) -> bool {
        let has_floats = self.arguments.iter().any(|argument| argument.sql_type.is_float());
        let is_summed =
            ["sum", "avg", "var_", "stddev_", "bit_", "bool_"].iter().any(|it| self.function.name().starts_with(it));
        matches!(self.function.name(), "count" | "min" | "max")
            || is_summed && !has_floats && Aggregate::of(&self.function).is_some()
    }
}

/// Prepares an argument for DataFusion's `count`, whose `DISTINCT` tells values apart by their bytes.
fn counted(binder: &Binder<'_>, value: Typed, is_distinct: bool) -> Result<Typed> {
    match value.constant() {
        // This is the form of `count(*)` that statistics can answer.
        Some(constant) if !constant.is_null() && !is_distinct => Ok(Typed::literal(1_i64.into())),
        _ if !is_distinct => Ok(value),
        // Adding zero turns -0 into 0, and every NaN into the same one.
        _ if value.sql_type.is_float() => {
            let zero = Typed::literal(ScalarValue::new_zero(value.engine_field().data_type())?);
            binder.call("+", vec![value, zero])
        }
        _ => binder.sort_key(value),
    }
}

/// Converts the arguments to the form that the aggregate `name` computes on. Whatever depends on the session, such as
/// the text of a time, is done here.
fn prepared(binder: &Binder<'_>, name: &str, mut values: Vec<Typed>, is_distinct: bool) -> Result<Vec<Typed>> {
    let is_composite = |value: &Typed| matches!(value.sql_type, Type::Array(_) | Type::Other);
    let to_json = if name.starts_with("jsonb") { "to_jsonb" } else { "to_json" };
    let parts = match (name, &values[..]) {
        _ if let Some(function) = definition(name) => {
            return values.into_iter().map(|value| binder.typed((function.operand)(value.into_expr()))).collect();
        }
        ("string_agg", [value, ..]) if value.sql_type != Type::Bytea || values.len() == 1 => {
            values.resize(2, Typed::literal("".into()));
            let as_text = |it: Typed| if it.sql_type == Type::Text { Ok(it) } else { binder.cast_to(it, Type::Text) };
            return values.into_iter().map(as_text).collect();
        }
        ("json_agg" | "jsonb_agg", [value]) => {
            let starts_line = Typed::literal((name == "json_agg" && is_composite(value)).into());
            [binder.call(to_json, vec![value.clone()])?, starts_line]
        }
        ("json_object_agg" | "jsonb_object_agg", [key, value]) => {
            if is_composite(key) || matches!(key.sql_type, Type::Json | Type::Jsonb) {
                return Err(Code::InvalidParameter.error("key value must be scalar, not array, composite, or json"));
            }
            // As a key, a number keeps the text that it has in `JSON`.
            [binder.call("to_json", vec![key.clone()])?, binder.call(to_json, vec![value.clone()])?]
        }
        _ => return Ok(values),
    };
    // With `DISTINCT`, the original values are passed too, because values do not sort as their JSON texts do.
    Ok(parts.into_iter().chain(values.into_iter().filter(|_| is_distinct)).collect())
}

fn filter(binder: &Binder<'_>, filter: Option<Box<Expr>>) -> Result<Option<Box<Expr>>> {
    filter.map(|filter| binder.condition(*filter, "FILTER").map(Box::new)).transpose()
}

/// Makes each computed argument NULL in the rows that `filter` leaves out. DataFusion computes arguments before it
/// filters, so such a row could otherwise raise an error.
fn guarded(binder: &Binder<'_>, arguments: Vec<Typed>, filter: Option<&Expr>) -> Result<Vec<Expr>> {
    let is_computed = |argument: &Expr| argument.try_as_col().is_none() && argument.any_column_refs();
    let guard = |argument: Typed| match filter {
        Some(filter) if !filter.is_volatile() && is_computed(&argument.expr) => {
            Ok(binder.labelled(when(filter.clone(), argument.expr).end()?, &argument.field)?.into_expr())
        }
        _ => Ok(argument.into_expr()),
    };
    arguments.into_iter().map(guard).collect()
}

/// Types the result of a call. DataFusion's own functions can return an unsigned integer, which is cast to a type that
/// SQL has.
fn in_sql_type(binder: &Binder<'_>, call: Expr, stands_for_numeric: bool) -> Result<Typed> {
    let result = Typed { stands_for_numeric, ..binder.typed(call)? };
    if result.field.data_type().is_unsigned_integer() { binder.in_engine_type(result) } else { Ok(result) }
}

pub(super) fn bind_aggregate(binder: &Binder<'_>, call: AggregateFunction) -> Result<Typed> {
    let AggregateFunction { func, mut params } = call;
    let resolved = Resolved::new(binder, func, take(&mut params.args), params.distinct)?;
    for sort in &mut params.order_by {
        let key = frame::key(binder, take(&mut sort.expr))?;
        key.check_order_is_meant()?;
        // The aggregates of the table compute sort keys by themselves, and DataFusion's must be given them.
        sort.expr = if Aggregate::of(&resolved.function).is_some() { key } else { binder.sort_key(key)? }.into_expr();
    }
    if resolved.ignores_order() {
        params.order_by.clear();
    }
    let (stands_for_numeric, Resolved { function, arguments }) = (resolved.stands_for_numeric(), resolved);
    params.filter = filter(binder, params.filter)?;
    params.args = guarded(binder, arguments, params.filter.as_deref())?;
    in_sql_type(binder, Expr::AggregateFunction(AggregateFunction { func: function, params }), stands_for_numeric)
}

pub(super) fn bind_window(binder: &Binder<'_>, WindowFunction { fun, mut params }: WindowFunction) -> Result<Typed> {
    params.filter = filter(binder, params.filter)?;
    let (fun, stands_for_numeric) = match fun {
        WindowFunctionDefinition::AggregateUDF(function) => {
            let resolved = Resolved::new(binder, function, take(&mut params.args), params.distinct)?;
            let stands_for_numeric = resolved.stands_for_numeric();
            params.args = guarded(binder, resolved.arguments, params.filter.as_deref())?;
            (resolved.function.into(), stands_for_numeric)
        }
        theirs if params.distinct || params.filter.is_some() => {
            let message = format!("{} is not an aggregate, so it takes no DISTINCT or FILTER", theirs.name());
            return Err(Code::WrongObjectType.error(message));
        }
        theirs => (window_function(binder, theirs.name(), &mut params)?.map_or(theirs, Into::into), false),
    };
    let keys = take(&mut params.partition_by).into_iter().map(|key| binder.sort_key(frame::key(binder, key)?));
    params.partition_by = keys.map_ok(Typed::into_expr).try_collect()?;
    params.order_by = frame::bind(binder, take(&mut params.order_by), &mut params.window_frame)?;
    in_sql_type(binder, WindowFunction { fun, params }.into(), stands_for_numeric)
}

/// Binds the arguments in `call` of a window function that is no aggregate. Returns the function that computes it, or
/// `None` if DataFusion's own can.
fn window_function(binder: &Binder<'_>, name: &str, call: &mut WindowFunctionParams) -> Result<Option<Arc<WindowUDF>>> {
    let arguments = binder.bind_all(take(&mut call.args))?;
    let (signature, arguments, _) = binder.resolve(name, WINDOW_FUNCTIONS.get(name), arguments)?;
    call.args = arguments.into_iter().map(Typed::into_expr).collect();
    // The streaming operators and DataFusion's functions expect a constant offset to be a `BIGINT` literal.
    let number = call.args.get(1).map_or(Some(1), |number| match number.as_literal() {
        Some(&ScalarValue::Int32(number)) => number.map(i64::from),
        _ => None,
    });
    if let Some((argument, number)) = call.args.get_mut(1).zip(number) {
        *argument = lit(number);
    }
    let is_constant = number.is_some() && call.args.get(2).is_none_or(|default| default.as_literal().is_some());
    let skips_nulls = call.null_treatment == Some(NullTreatment::IgnoreNulls);
    match (signature.name, number) {
        ("nth_value", Some(1..)) => Ok(None),
        ("lag" | "lead", Some(1..)) if skips_nulls && (is_constant || signature.name == "lag") => Ok(None),
        (name @ ("lag" | "lead" | "nth_value"), _) if skips_nulls => Err(Code::Unsupported.error(format!(
            "with IGNORE NULLS, {name} takes only a constant offset above zero, and a constant default"
        ))),
        (name @ ("lag" | "lead" | "nth_value" | "ntile"), _) => Ok(Some(aggregate::WindowFunction::named(name))),
        _ => Ok(None),
    }
}

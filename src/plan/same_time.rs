//! Sees through the expressions that change the type of a time, and not the time itself.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::expr::{Call, IN_NANOSECONDS};
use crate::types::time;

/// The operand of an expression that only gives a time another type.
pub(super) fn same_time<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let (inner, is_in_utc) = match (expr, Call::of(expr)) {
        (Expr::Alias(alias), _) => return Some(&alias.expr),
        (Expr::Cast(cast), _) => (&*cast.expr, true),
        (_, Some((call, [inner]))) if call.is_cast() || call.function() == IN_NANOSECONDS => {
            (inner, call.zone().is_utc())
        }
        (_, Some((call, [zone, inner]))) if call.function() == "timezone" => {
            (inner, zone.as_literal()?.try_as_str()??.eq_ignore_ascii_case("utc"))
        }
        _ => return None,
    };
    let (from, to) = (inner.get_type(schema).ok()?, expr.get_type(schema).ok()?);
    (time::tick(&to)? <= time::tick(&from)? && (is_in_utc || has_zone(&from) == has_zone(&to))).then_some(inner)
}

pub(super) fn has_zone(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

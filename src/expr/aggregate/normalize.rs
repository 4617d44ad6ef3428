//! Rewrites the parts of an aggregate's or a window function's call that DataFusion's planner would refuse or misread.

use std::mem::take;

use sqlparser::ast::{
    self, DataType, ExactNumberInfo, Expr, Function, FunctionArgumentClause, FunctionArguments, Value,
    WindowFrameBound, WindowFrameUnits, WindowType,
};

use crate::error::{Error, Result};
use crate::expr::syntax::{fields_of, text};
use crate::types::ColumnText;
use crate::types::temporal::interval_literal;

pub(in crate::expr) fn normalize_call(name: &str, call: &mut Function) -> Result<()> {
    if let FunctionArguments::List(list) = &mut call.args {
        // In `listagg`, `WITHIN GROUP` only gives the order. In other aggregates it also holds the value.
        if name == "listagg" && list.clauses.is_empty() && !call.within_group.is_empty() {
            list.clauses.push(FunctionArgumentClause::OrderBy(take(&mut call.within_group)));
        }
        // A number in an aggregate's `ORDER BY` is a constant, not the position of a column, so it is dropped.
        list.clauses.retain_mut(|clause| {
            let FunctionArgumentClause::OrderBy(keys) = clause else { return true };
            keys.retain(|key| !matches!(key.expr, Expr::Value(_)));
            !keys.is_empty()
        });
    }
    if let Some(WindowType::WindowSpec(window)) = &mut call.over
        && let Some(frame) = &mut window.window_frame
    {
        for bound in [&mut frame.start_bound].into_iter().chain(&mut frame.end_bound) {
            if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) = bound {
                **offset = plain_offset(offset, frame.units == WindowFrameUnits::Range)?;
            }
        }
    }
    Ok(())
}

/// Rewrites the offset of a frame as a bare number or interval, which are the only forms that DataFusion accepts.
fn plain_offset(offset: &Expr, is_range: bool) -> Result<Expr> {
    let as_text = |spelled: &str| {
        Expr::Interval(ast::Interval {
            value: Box::new(text(spelled)),
            leading_field: None,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        })
    };
    Ok(match offset {
        Expr::Nested(inner) => plain_offset(inner, is_range)?,
        Expr::Cast { expr, data_type, .. } if keeps_value(expr, data_type) => plain_offset(expr, is_range)?,
        Expr::Value(literal) if is_range && let Value::SingleQuotedString(text) = &literal.value => as_text(text),
        Expr::Interval(interval) if is_range && let Expr::Value(literal) = &*interval.value => {
            let text = literal.clone().into_string().unwrap_or_else(|| literal.to_string());
            let meant = interval_literal(&text, &fields_of(interval))?;
            // The text is part of the name of a column with no `AS`, so it is kept unless it would be misread.
            let passed_on = interval.leading_field.iter().fold(text, |text, field| format!("{text} {field}"));
            match interval_literal(&passed_on, "") {
                Ok(read) if *read == *meant => as_text(&passed_on),
                _ => as_text(&ColumnText::new(&meant)?.get(0)?.ok_or_else(|| Error::internal("an interval is NULL"))?),
            }
        }
        other => other.clone(),
    })
}

/// Whether the cast of a literal changes no more than its type.
fn keeps_value(literal: &Expr, to: &DataType) -> bool {
    use DataType as T;
    let Expr::Value(literal) = literal else { return false };
    let whole = if let Value::Number(digits, _) = &literal.value { digits.parse::<i64>().ok() } else { None };
    let fits = |most: i64| whole.is_some_and(|whole| whole <= most);
    match to {
        T::Interval { fields: None, precision: None } => matches!(literal.value, Value::SingleQuotedString(_)),
        T::Numeric(ExactNumberInfo::None) | T::Decimal(ExactNumberInfo::None) | T::Float8 | T::DoublePrecision => true,
        T::SmallInt(_) | T::Int2(_) | T::Float4 | T::Real => fits(i16::MAX.into()),
        T::Int(_) | T::Integer(_) | T::Int4(_) => fits(i32::MAX.into()),
        T::BigInt(_) | T::Int8(_) => fits(i64::MAX),
        _ => false,
    }
}

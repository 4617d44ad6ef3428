//! Values and types that a statement spells out.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use sqlparser::ast::{self, Spanned};

use super::parameters::{Parameters, parameter_of};
use super::planner::Planner;
use crate::error::{Code, Error, Result};
use crate::expr::desugared;
use crate::operator::{Compiler, batch_of};
use crate::store::Stream;
use crate::types::time::{self, DAY, Time};
use crate::types::{Type, Zone, assign, declared_field};

const WRITE_AN_INTERVAL: &str = "Write INTERVAL '10' MINUTE.";

/// A time that a statement names, before it is known which kind of event time it is compared with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PointInTime {
    /// As a `TIMESTAMP`.
    pub local: Time,
    /// As a `TIMESTAMPTZ`.
    pub instant: Time,
}

impl PointInTime {
    pub fn in_stream(self, stream: &Stream) -> Time {
        if Type::of(stream.time_field()) == Type::TimestampTz { self.instant } else { self.local }
    }
}

fn starts_with_parameter(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Value(value) => matches!(value.value, ast::Value::Placeholder(_)),
        ast::Expr::BinaryOp { left: first, .. }
        | ast::Expr::Cast { kind: ast::CastKind::DoubleColon, expr: first, .. } => starts_with_parameter(first),
        _ => false,
    }
}

impl Planner {
    /// Evaluates an expression that reads no column, once for each of `rows`.
    pub fn evaluate(&self, expr: &ast::Expr, rows: usize) -> Result<ArrayRef> {
        let evaluate = || {
            let (mut state, no_columns) = (SessionState::clone(&self.state), Arc::new(DFSchema::empty()));
            self.bind_expressions_in(&mut state, &[])?;
            let aliased = ast::ExprWithAlias { expr: desugared(expr.clone(), &state)?, alias: None };
            let logical = state.create_logical_expr_from_sql_expr(aliased, &no_columns)?;
            let compiled = Compiler::new(&self.state, &no_columns).compile(&logical)?;
            compiled.evaluate(&batch_of(&Arc::new(Schema::empty()), [], rows)?)
        };
        evaluate().map_err(|error| error.at(expr.span()))
    }

    pub fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        Ok(ScalarValue::try_from_array(&self.evaluate(expr, 1)?, 0)?)
    }

    pub fn constant_or_parameter(&self, expr: &ast::Expr, parameters: &Parameters) -> Result<ScalarValue> {
        parameter_of(expr, parameters).cloned().map_or_else(|| self.constant(expr), Ok)
    }

    pub fn column(&self, name: &str, sql_type: &ast::DataType) -> Result<Field> {
        Ok(declared_field(sql_type)?.with_name(name))
    }

    /// The nanoseconds in an interval. `what` is the clause that it stands in.
    pub fn duration(&self, expr: &ast::Expr, what: &str) -> Result<i64> {
        if starts_with_parameter(expr) {
            let error = Code::Unsupported.error(format!("{what} cannot be a parameter"));
            return Err(error.with_hint(WRITE_AN_INTERVAL).at(expr.span()));
        }
        interval_nanoseconds(&self.constant(expr)?, what).map_err(|error| error.at(expr.span()))
    }

    pub fn time(&self, expr: &ast::Expr, parameters: &Parameters) -> Result<PointInTime> {
        let convert = || {
            let value = self.constant_or_parameter(expr, parameters)?;
            if value.is_null() || !(value.data_type().is_string() || time::tick(&value.data_type()).is_some()) {
                let error = Code::TypeMismatch.error(format!("{expr} is not a time"));
                return Err(error.with_hint("Write TIMESTAMP '2026-01-31 12:00:00'."));
            }
            let as_a = |to: Type| assign(&value.to_array()?, &to.field(), &self.zone).and_then(|at| time::times(&at));
            Ok(PointInTime { local: as_a(Type::Timestamp)?[0], instant: as_a(Type::TimestampTz)?[0] })
        };
        convert().map_err(|error: Error| error.at(expr.span()))
    }
}

/// The value of an integer of any width, if it is not NULL.
pub(super) fn whole_number(value: &ScalarValue) -> Option<i64> {
    value.cast_to(&DataType::Int64).ok().filter(|_| value.data_type().is_integer())?.try_into().ok()
}

pub(crate) fn interval_nanoseconds(value: &ScalarValue, what: &str) -> Result<i64> {
    match signed_nanoseconds(value, what)? {
        ..0 => Err(Code::InvalidParameter.error(format!("{what} cannot be negative"))),
        nanoseconds => Ok(nanoseconds),
    }
}

pub(super) fn signed_nanoseconds(value: &ScalarValue, what: &str) -> Result<i64> {
    let is_interval =
        matches!(value.data_type(), DataType::Interval(_) | DataType::Duration(_)) || value.data_type().is_string();
    let interval = assign(&value.to_array()?, &Type::Interval.field(), &Zone::default()).ok().filter(|_| is_interval);
    let interval = interval.and_then(|interval| ScalarValue::try_from_array(&interval, 0).ok());
    let Some(ScalarValue::IntervalMonthDayNano(Some(interval))) = interval else {
        let error = Code::TypeMismatch.error(format!("{what} needs an interval, not {value}"));
        return Err(error.with_hint(WRITE_AN_INTERVAL));
    };
    if interval.months != 0 {
        let message = format!("{what} cannot be in months or years, which differ in length");
        return Err(Code::InvalidParameter.error(message).with_hint("Give it in days, as in INTERVAL '30' DAY."));
    }
    let total = i64::from(interval.days).checked_mul(DAY).and_then(|days| days.checked_add(interval.nanoseconds));
    let too_long = || Code::OutOfRange.error(format!("{what} cannot be longer than 292 years"));
    total.filter(|&total| total != i64::MIN).ok_or_else(too_long)
}

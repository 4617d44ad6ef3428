//! What the temporal functions need to know of their arguments: their precision, their zone, and what a text names.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;

use crate::error::{Code, Error, Result, abbreviate};
use crate::expr::function::{Args, Argument};
use crate::types::order::interval_length;
use crate::types::temporal::{Unit, in_unit};
use crate::types::time::MICROSECOND;
use crate::types::{Type, Zone};

/// The zone in which the argument at `index` is taken apart. Only a `TIMESTAMPTZ` depends on the session's.
pub(crate) fn zone_of(args: &Args<'_>, index: usize) -> Zone {
    let has_zone = matches!(args.columns[index].data_type(), DataType::Timestamp(_, Some(_)));
    if has_zone { args.zone.clone() } else { Zone::default() }
}

/// The nanoseconds in a constant whose type can have them.
fn nanoseconds_in(argument: &Argument) -> Option<i128> {
    match argument.constant.as_ref()? {
        ScalarValue::TimestampNanosecond(at, _) | ScalarValue::Time64Nanosecond(at) => Some(at.unwrap_or(0).into()),
        ScalarValue::IntervalMonthDayNano(span) => Some(span.map_or(0, interval_length)),
        _ => None,
    }
}

/// Whether a temporal argument can have digits below a microsecond.
pub(super) fn may_have_nanoseconds(argument: &Argument) -> bool {
    match (nanoseconds_in(argument), argument.field.data_type()) {
        (Some(count), _) => count % i128::from(MICROSECOND) != 0,
        (None, DataType::Timestamp(unit, _)) => *unit == TimeUnit::Nanosecond,
        (None, other) => matches!(other, DataType::Time64(_) | DataType::Interval(_) | DataType::Duration(_)),
    }
}

/// Chooses the unit of a timestamp that is computed from `arguments`. Microseconds reach further, so they are used
/// unless a timestamp argument has nanoseconds, or a constant needs them.
pub(crate) fn finest_unit(arguments: &[Argument]) -> TimeUnit {
    let unit = |argument: &Argument| match argument.field.data_type() {
        DataType::Timestamp(unit, _) => Some(*unit),
        _ => None,
    };
    // A literal is in nanoseconds only by default. It gives way if another timestamp is coarser, or if the sum of the
    // constants may not fit.
    let reach: Option<i128> = arguments.iter().map(|argument| nanoseconds_in(argument).map(i128::abs)).sum();
    let literals_yield = reach.is_some_and(|reach| reach > i128::from(i64::MAX / 20 * 19))
        || arguments.iter().filter_map(unit).any(|unit| unit != TimeUnit::Nanosecond);
    let needs_nanoseconds = |argument: &Argument| match (&argument.constant, unit(argument)) {
        (None, Some(TimeUnit::Nanosecond)) => true,
        (_, Some(TimeUnit::Nanosecond)) if !literals_yield => true,
        (constant, _) => constant.is_some() && may_have_nanoseconds(argument),
    };
    if arguments.iter().any(needs_nanoseconds) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }
}

pub(super) fn timestamp(arguments: &[Argument]) -> Result<Field> {
    Ok(in_unit(Type::Timestamp, finest_unit(arguments)))
}

pub(super) fn timestamptz(arguments: &[Argument]) -> Result<Field> {
    Ok(in_unit(Type::TimestampTz, finest_unit(arguments)))
}

pub(super) fn constant_text(argument: &Argument) -> Option<&str> {
    argument.constant.as_ref()?.try_as_str()?
}

pub(super) fn unit_named(name: &str, of: Type) -> Result<Unit> {
    let unknown = || format!("unit \"{}\" not recognized for type {of}", abbreviate(name));
    Unit::named(name).ok_or_else(|| Code::InvalidParameter.error(unknown()))
}

pub(super) fn unsupported_unit(name: &str, of: Type) -> Error {
    Code::Unsupported.error(format!("unit \"{}\" not supported for type {of}", abbreviate(name)))
}

//! How temporal values are read from Arrow's columns, put into them, and cast from one to another.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Field, IntervalMonthDayNanoType, IntervalUnit, Time64NanosecondType, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
};

use super::interval::{self, Interval};
use super::moment::Moment;
use super::zone::Zone;
use crate::error::{Code, Error, Result};
use crate::types::rows::{self, Input, Output, Reader, arrow_cast, primitive};
use crate::types::sql_type::{Type, plain_field};
use crate::types::time::{self, DAY};

/// A nameless field for `TIMESTAMP` or `TIMESTAMPTZ` values that are counted in `unit`.
pub(crate) fn in_unit(sql_type: Type, unit: TimeUnit) -> Field {
    let DataType::Timestamp(_, zone) = sql_type.data_type() else { return sql_type.field() };
    plain_field(DataType::Timestamp(unit, zone))
}

/// A view of the raw counts in a column of timestamps, for loops that must be fast.
pub(crate) struct Ticks<'a> {
    pub counts: &'a ScalarBuffer<i64>,
    pub nulls: Option<&'a NullBuffer>,
    /// The nanoseconds in one count.
    pub size: i64,
}

impl<'a> Ticks<'a> {
    /// Returns `None` if the column does not have timestamps.
    pub fn of(column: &'a dyn Array) -> Option<Self> {
        let DataType::Timestamp(unit, _) = column.data_type() else { return None };
        let counts = match unit {
            TimeUnit::Second => column.as_primitive_opt::<TimestampSecondType>()?.values(),
            TimeUnit::Millisecond => column.as_primitive_opt::<TimestampMillisecondType>()?.values(),
            TimeUnit::Microsecond => column.as_primitive_opt::<TimestampMicrosecondType>()?.values(),
            TimeUnit::Nanosecond => column.as_primitive_opt::<TimestampNanosecondType>()?.values(),
        };
        Some(Self { counts, nulls: column.nulls(), size: time::tick(column.data_type())? })
    }

    pub fn moment(&self, row: usize) -> Moment {
        Moment(i128::from(self.counts[row]) * i128::from(self.size))
    }

    /// Applies `rule` to each count, in the unit of the timestamp type `to`. Returns `None` if that unit is coarser or
    /// anything overflows. The caller then takes its slower path, with [`Moment`]s.
    #[inline]
    pub fn map(&self, to: &DataType, rule: impl Fn(i64) -> Option<i64>) -> Option<ArrayRef> {
        let size = time::tick(to).filter(|&size| size <= self.size)?;
        let (factor, range, mut fits) = (self.size / size, range_in(size), true);
        let counts = self.counts.iter().map(|count| {
            let result = count.checked_mul(factor).and_then(&rule).filter(|result| range.contains(result));
            fits &= result.is_some();
            result.unwrap_or(0)
        });
        let counts = Int64Array::new(counts.collect::<Vec<_>>().into(), self.nulls.cloned());
        fits.then(|| arrow_cast(&counts, to).ok())?
    }
}

/// Returns the counts that are valid timestamps, in a unit of `size` nanoseconds.
fn range_in(size: i64) -> RangeInclusive<i64> {
    let count = |moment: Moment| (moment.0 / i128::from(size)).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    count(Moment::MIN)..=count(Moment::MAX)
}

/// The count that stands for `moment` in a column of `to`. A timestamp is rounded, and a date drops the time.
#[inline]
pub(super) fn count_in(moment: Moment, to: &DataType) -> Result<i64> {
    let count = match to {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(_) => moment.0.try_into().ok(),
        _ if !(Moment::MIN..=Moment::MAX).contains(&moment) => None,
        DataType::Date32 => Some(moment.split().0),
        _ => time::tick(to).map(|size| {
            let (days, time_of_day) = moment.rounded(size).split();
            days * (DAY / size) + time_of_day / size
        }),
    };
    count.ok_or_else(|| out_of_range(to))
}

#[cold]
fn out_of_range(to: &DataType) -> Error {
    match to {
        DataType::Date32 => Code::DatetimeOutOfRange.error("date out of range"),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Moment::out_of_range()
            .with_hint("A timestamp with nanoseconds lies between the years 1678 and 2261. TIMESTAMP(6) holds others."),
        _ => Moment::out_of_range(),
    }
}

/// Makes a column of what [`count_in`] returned.
pub(super) fn column_of(counts: Int64Array, to: &DataType) -> Result<ArrayRef> {
    match to {
        DataType::Date32 => Ok(Arc::new(counts.unary(|days| days as i32) as Date32Array)),
        _ => arrow_cast(&counts, to),
    }
}

/// Reads a date, a time, or a timestamp of any unit.
impl<'a> Input<'a> for Moment {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        match Ticks::of(column) {
            Some(ticks) => Some(Box::new(move |row| ticks.moment(row))),
            None => primitive::<Date32Type, _>(column, |days| Self::of_day(days.into()))
                .or_else(|| primitive::<Time64NanosecondType, _>(column, |time| Self(time.into()))),
        }
    }
}

impl Output for Moment {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        let counts = values.iter().map(|value| value.map_or(Ok(0), |moment| count_in(moment, to)));
        let nulls = values.contains(&None).then(|| values.iter().map(Option::is_some).collect());
        column_of(Int64Array::new(counts.collect::<Result<Vec<_>>>()?.into(), nulls), to)
    }
}

impl<'a> Input<'a> for Interval {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        primitive::<IntervalMonthDayNanoType, _>(column, |span| span)
    }
}

impl Output for Interval {
    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(IntervalMonthDayNanoArray::from(values)))
    }
}

/// Casts between two temporal types, or units of one. The values may have any of Arrow's forms, such as a duration.
pub(in crate::types) fn cast(values: &ArrayRef, to: &DataType, zone: &Zone) -> Result<ArrayRef> {
    use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
    const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
    let has_zone = |data_type: &DataType| matches!(data_type, Timestamp(_, Some(_)));
    match (values.data_type(), to) {
        (from, _) if from == to => Ok(values.clone()),
        (Duration(unit), _) => {
            let size = i128::from(time::nanoseconds_in(*unit));
            let in_days = |count: i64| interval::in_days(i128::from(count) * size);
            cast(&rows::map(&arrow_cast(values, &DataType::Int64)?, &INTERVAL, in_days)?, to, zone)
        }
        (Date64, _) => cast(&arrow_cast(values, &Date32)?, to, zone),
        (Time32(_) | Time64(_), Time64(_)) | (DataType::Interval(_), &INTERVAL) => arrow_cast(values, to),
        (Time64(_), _) => rows::map(values, to, |time: Moment| interval::new(0, 0, time.0)),
        (&INTERVAL, _) => rows::map(values, to, |span: Interval| Ok(Moment(span.nanoseconds.rem_euclid(DAY).into()))),
        (from, _) => {
            let keeps_clock = has_zone(from) == has_zone(to) || zone.is_utc();
            let convert = |moment: Moment| {
                let moment = match has_zone(to) {
                    _ if keeps_clock => moment,
                    true => zone.instant(moment),
                    false => zone.local(moment),
                };
                Ok(if matches!(to, Time64(_)) { Moment(moment.split().1.into()) } else { moment })
            };
            let exact = Ticks::of(values).filter(|_| keeps_clock).and_then(|ticks| ticks.map(to, Some));
            exact.map_or_else(|| rows::map(values, to, convert), Ok)
        }
    }
}

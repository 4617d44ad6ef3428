//! `extract`, which is exact, and `date_part`, which returns a float.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, i256};
use bigdecimal::BigDecimal;
use chrono::Datelike;

use super::arguments::{constant_text, may_have_nanoseconds, unit_named, unsupported_unit};
use crate::error::Result;
use crate::expr::function::{Args, Argument, Table};
use crate::expr::functions::kernel::LastParsed;
use crate::types::rows::Output;
use crate::types::temporal::{HOUR, Interval, JULIAN_DAY_OF_1970, MINUTE, Moment, Unit, year_in_era};
use crate::types::time::{DAY, MICROSECOND, SECOND};
use crate::types::{Type, Zone, numeric};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    for source in [Date, Time, Timestamp, TimestampTz, Interval] {
        table.add("extract", &[Text, source], Numeric, extract).returning(exact_field);
        table.add("date_part", &[Text, source], Float8, |args| {
            // Only `extract` refuses the hour of a date.
            let source = Some(Type::of(&args.fields[1])).filter(|&source| source != Date).unwrap_or(Timestamp);
            each_part(args, source, |part| Ok(part.to_float()))
        });
    }
}

/// The value of a field. It keeps the parts that both `extract` and `date_part` need to match PostgreSQL to the last
/// digit.
enum Part {
    Whole(i64),
    /// The nanoseconds within a minute, and those in the unit that they are to be counted in.
    Seconds(i64, i64),
    /// Nanoseconds and whole seconds, which are to be added up in seconds.
    Epoch(i128, [i64; 3]),
    Julian(Moment),
}

fn exact_field(arguments: &[Argument]) -> Result<Field> {
    let is_date = Type::of(&arguments[1].field) == Type::Date;
    // Nanoseconds take three more places than the microseconds that PostgreSQL has.
    let extra = if may_have_nanoseconds(&arguments[1]) { 3 } else { 0 };
    let fraction = |digits: u8, places: i8| DataType::Decimal128(digits + extra, places + extra as i8);
    let data_type = match constant_text(&arguments[0]).and_then(Unit::named) {
        None => numeric::WIDE,
        Some(Unit::Julian) if !is_date => numeric::QUOTIENT,
        Some(Unit::Epoch) if is_date => fraction(14, 0),
        Some(Unit::Epoch) => fraction(23, 6),
        Some(Unit::Second) => fraction(8, 6),
        Some(Unit::Millisecond) => fraction(8, 3),
        Some(Unit::Microsecond) => fraction(8, 0),
        Some(_) => DataType::Decimal128(11, 0),
    };
    Ok(Field::new("", data_type, true))
}

fn extract(args: &Args<'_>) -> Result<ArrayRef> {
    let (to, scale) = (args.result.data_type(), numeric::scale_of(args.result.data_type()));
    let rescaled = |digits: i128, places: u8| {
        let power = numeric::power_of_ten(scale.abs_diff(places)).ok_or_else(numeric::overflow)?;
        Ok(match scale.cmp(&places) {
            std::cmp::Ordering::Equal => i256::from_i128(digits),
            std::cmp::Ordering::Less => i256::from_i128(digits / power.as_i128()),
            std::cmp::Ordering::Greater => i256::from_i128(digits).wrapping_mul(power),
        })
    };
    each_part(args, Type::of(&args.fields[1]), |part| match part {
        Part::Whole(count) => rescaled(count.into(), 0),
        Part::Seconds(nanoseconds, unit) => rescaled(nanoseconds.into(), unit.ilog10() as u8),
        Part::Epoch(nanoseconds, seconds) => {
            rescaled(nanoseconds + i128::from(seconds.iter().sum::<i64>()) * i128::from(SECOND), 9)
        }
        Part::Julian(local) => {
            let (days, time) = local.split();
            let micros = BigDecimal::new(time.into(), 3).normalized();
            let fraction = numeric::divide(&micros, &(DAY / MICROSECOND).into())?;
            numeric::digits_in(&(fraction + BigDecimal::from(days + JULIAN_DAY_OF_1970)), to)
        }
    })
}

impl Part {
    fn to_float(&self) -> f64 {
        let micros = |nanoseconds: i128| match i64::try_from(nanoseconds) {
            Ok(narrow) => (narrow / MICROSECOND) as f64 + (narrow % MICROSECOND) as f64 / 1e3,
            Err(_) => (nanoseconds / i128::from(MICROSECOND)) as f64,
        };
        let in_unit = |nanoseconds: i64, unit: i64| {
            (nanoseconds / SECOND * (SECOND / unit)) as f64 + (nanoseconds % SECOND) as f64 / unit as f64
        };
        match *self {
            Self::Whole(count) => count as f64,
            Self::Seconds(nanoseconds, unit) => in_unit(nanoseconds, unit),
            Self::Epoch(nanoseconds, seconds) => {
                seconds.into_iter().fold(micros(nanoseconds) / 1e6, |sum, seconds| sum + seconds as f64)
            }
            Self::Julian(local) => {
                let (days, time) = local.split();
                (days + JULIAN_DAY_OF_1970) as f64 + in_unit(time, SECOND) / (DAY / SECOND) as f64
            }
        }
    }
}

fn each_part<R: Output>(args: &Args<'_>, source: Type, convert: impl Fn(Part) -> Result<R>) -> Result<ArrayRef> {
    let mut last = LastParsed::new();
    let mut unit = |name| last.get(name, |name| unit_named(name, source)).copied();
    let converted = |part: Option<Part>, name| convert(part.ok_or_else(|| unsupported_unit(name, source))?);
    match source {
        Type::Interval => args.map2(|name, span| converted(of_interval(span, unit(name)?), name)),
        _ => args.map2(|name, moment| converted(of_moment(moment, unit(name)?, source, args.zone)?, name)),
    }
}

/// Extracts a unit of an hour or less from `time`, which is in nanoseconds.
fn of_clock(time: i64, unit: Unit) -> Option<Part> {
    Some(match unit {
        Unit::Hour => Part::Whole(time / HOUR),
        Unit::Minute => Part::Whole(time % HOUR / MINUTE),
        _ if unit <= Unit::Second => Part::Seconds(time % MINUTE, unit.nanoseconds()?),
        _ => return None,
    })
}

fn of_interval(Interval { months, days, nanoseconds }: Interval, unit: Unit) -> Option<Part> {
    const SECONDS_PER_DAY: i64 = DAY / SECOND;
    let (months, days) = (i64::from(months), i64::from(days));
    Some(match unit {
        Unit::Day => Part::Whole(days),
        Unit::Month => Part::Whole(months % 12),
        Unit::Quarter => Part::Whole(months % 12 / 3 + 1),
        // A year has 365.25 days here, and a month 30.
        Unit::Epoch => Part::Epoch(
            nanoseconds.into(),
            [months / 12 * (SECONDS_PER_DAY * 1_461 / 4), months % 12 * 30 * SECONDS_PER_DAY, days * SECONDS_PER_DAY],
        ),
        _ if let Some(size) = unit.months() => Part::Whole(months / i64::from(size)),
        _ => return of_clock(nanoseconds, unit),
    })
}

/// Extracts a unit from a date, a time or a timestamp. Returns `None` if the type `source` has no such field.
fn of_moment(moment: Moment, unit: Unit, source: Type, zone: &Zone) -> Result<Option<Part>> {
    if unit == Unit::Epoch {
        return Ok(Some(Part::Epoch(moment.0, [0; 3])));
    }
    let offset = (source == Type::TimestampTz).then(|| zone.offset_at(moment));
    let local = moment.plus(offset.unwrap_or(0));
    match source {
        Type::Time => return Ok(of_clock(moment.0 as i64, unit)),
        _ if unit <= Unit::Hour => return Ok(of_clock(local.split().1, unit).filter(|_| source != Type::Date)),
        _ => {}
    }
    let date = local.civil()?.0;
    // Years, centuries and millennia have no number 0.
    let counted = |year: i32, size: i32| i64::from((year_in_era(year) - 1) / size + 1) * if year > 0 { 1 } else { -1 };
    Ok(Some(Part::Whole(match (unit, offset) {
        (Unit::Day, _) => date.day().into(),
        (Unit::Week, _) => date.iso_week().week().into(),
        (Unit::Month, _) => date.month().into(),
        (Unit::Quarter, _) => date.quarter().into(),
        (Unit::Year, _) => counted(date.year(), 1),
        (Unit::Decade, _) => date.year().div_euclid(10).into(),
        (Unit::Century, _) => counted(date.year(), 100),
        (Unit::Millennium, _) => counted(date.year(), 1_000),
        (Unit::DayOfWeek, _) => date.weekday().num_days_from_sunday().into(),
        (Unit::IsoDayOfWeek, _) => date.weekday().number_from_monday().into(),
        (Unit::DayOfYear, _) => date.ordinal().into(),
        (Unit::IsoYear, _) => counted(date.iso_week().year(), 1),
        (Unit::Julian, _) => return Ok(Some(Part::Julian(local))),
        (Unit::Timezone, Some(offset)) => offset / SECOND,
        (Unit::TimezoneHour, Some(offset)) => offset / HOUR,
        (Unit::TimezoneMinute, Some(offset)) => offset % HOUR / MINUTE,
        _ => return Ok(None),
    })))
}

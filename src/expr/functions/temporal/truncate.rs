//! `date_trunc` and `date_bin`, which find the start of the period that a moment lies in.

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, TimeUnit};
use chrono::{Datelike, NaiveDate};

use super::arguments::{constant_text, finest_unit, unit_named, unsupported_unit, zone_of};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::expr::functions::kernel::LastParsed;
use crate::types::temporal::{Interval, Moment, Ticks, Unit, in_unit, interval};
use crate::types::{Type, Zone, time};

/// A Monday, from which weeks are counted.
const MONDAY: Moment = Moment::of_day(4);

pub(crate) fn register(table: &mut Table) {
    use Type::{Text, Timestamp, TimestampTz};
    const SPAN: Type = Type::Interval;
    for moment in [Timestamp, TimestampTz] {
        table.add("date_trunc", &[Text, moment], moment, date_trunc).returning(period_start);
        table.add("date_bin", &[SPAN, moment, moment], moment, date_bin).returning(period_start);
        table.add("date_bin", &[SPAN, moment], moment, date_bin).returning(period_start).extension();
    }
    table.add("date_trunc", &[Text, TimestampTz, Text], TimestampTz, date_trunc_in_zone).returning(period_start);
    table.add("date_trunc", &[Text, SPAN], SPAN, |args| {
        let mut unit = LastParsed::new();
        args.map2(|name, span| {
            let unit = *unit.get(name, |name| unit_named(name, SPAN))?;
            interval::truncated(span, unit).ok_or_else(|| unsupported_unit(name, SPAN))
        })
    });
}

fn period_start(arguments: &[Argument]) -> Result<Field> {
    // The last millennium began long before the first timestamp that has nanoseconds.
    let is_long = constant_text(&arguments[0]).and_then(Unit::named).is_some_and(|unit| unit >= Unit::Century);
    let unit = if is_long { TimeUnit::Microsecond } else { finest_unit(arguments) };
    Ok(in_unit(Type::of(&arguments[1].field), unit))
}

/// The fast path that bins the second argument in one tight loop. Returns `None` if the unit of the result cannot
/// express the bins.
fn bin_quickly(args: &Args<'_>, stride: i128, origin: Moment) -> Option<ArrayRef> {
    let ticks = Ticks::of(&args.columns[1]).filter(|ticks| ticks.counts.len() == args.rows)?;
    let size = i128::from(time::tick(args.result.data_type())?);
    let exact = |length: i128| i64::try_from(length / size).ok().filter(|_| length % size == 0);
    let (phase, stride) = (exact(origin.0.checked_rem_euclid(stride)?)?, exact(stride).filter(|&stride| stride > 0)?);
    ticks.map(args.result.data_type(), |count| count.checked_sub(count.checked_sub(phase)?.rem_euclid(stride)))
}

fn bin(moment: Moment, stride: i128, origin: Moment) -> Moment {
    moment.plus(-(moment.0 - origin.0).rem_euclid(stride))
}

fn date_trunc(args: &Args<'_>) -> Result<ArrayRef> {
    let (zone, source, mut unit) = (zone_of(args, 1), Type::of(args.result), LastParsed::new());
    let length = args.constant(0).and_then(Unit::named).and_then(Unit::nanoseconds).filter(|_| zone.is_fixed());
    match length.and_then(|length| bin_quickly(args, length.into(), zone.instant(MONDAY))) {
        Some(starts) => Ok(starts),
        None => args.map2(|name, moment| truncate(moment, *unit.get(name, |name| period(name, source))?, &zone)),
    }
}

fn date_trunc_in_zone(args: &Args<'_>) -> Result<ArrayRef> {
    let (mut unit, mut zone) = (LastParsed::new(), LastParsed::new());
    args.map3(|name, moment, zone_name| {
        let unit = *unit.get(name, |name| period(name, Type::TimestampTz))?;
        truncate(moment, unit, zone.get(zone_name, Zone::of_argument)?)
    })
}

fn period(name: &str, source: Type) -> Result<Unit> {
    let unit = unit_named(name, source)?;
    if unit <= Unit::Millennium { Ok(unit) } else { Err(unsupported_unit(name, source)) }
}

/// Truncates a moment to `unit`. A unit shorter than a day keeps the moment's offset, so that the two occurrences of a
/// repeated hour stay apart.
fn truncate(moment: Moment, unit: Unit, zone: &Zone) -> Result<Moment> {
    let local = zone.local(moment);
    let start = match unit.nanoseconds() {
        Some(length) if unit < Unit::Day => return Ok(moment.plus(-(local.split().1 % length))),
        Some(length) => bin(local, length.into(), MONDAY),
        None => {
            // Centuries and millennia begin with a year that ends in 1.
            let first_month = if unit >= Unit::Century { 12 } else { 0 };
            Moment::new(first_day(local, unit.months().unwrap_or(1), first_month)?, 0)
        }
    };
    Ok(zone.instant(start))
}

/// The first day of the period of so many `months` that `local` lies in. One such period starts `origin` months
/// after the start of the year 0.
fn first_day(local: Moment, months: i32, origin: i32) -> Result<NaiveDate> {
    let date = local.civil()?.0;
    let month = date.year() * 12 + date.month0() as i32;
    let first = month.saturating_sub((month - origin).rem_euclid(months));
    NaiveDate::from_ymd_opt(first.div_euclid(12), first.rem_euclid(12) as u32 + 1, 1).ok_or_else(Moment::out_of_range)
}

/// Computes `date_bin`. The form with no origin counts from 1970, and also accepts a stride of whole months.
fn date_bin(args: &Args<'_>) -> Result<ArrayRef> {
    let has_origin = args.columns.len() > 2;
    let quickly = || {
        let stride = args.constant::<Interval>(0).filter(|stride| stride.months == 0)?;
        let origin = if has_origin { args.constant(2)? } else { Moment(0) };
        bin_quickly(args, interval::without_months(stride), origin)
    };
    if let Some(starts) = quickly() {
        return Ok(starts);
    }
    let start = |stride: Interval, moment, origin| match (stride.months, interval::without_months(stride)) {
        (0, length @ 1..) => Ok(bin(moment, length, origin)),
        (0, _) => Err(Code::DatetimeOutOfRange.error("stride must be greater than zero")),
        (months @ 1.., 0) if !has_origin => Ok(Moment::new(first_day(moment, months, 1970 * 12)?, 0)),
        _ => Err(Code::Unsupported
            .error("timestamps cannot be binned into intervals containing months or years")
            .with_hint("Use date_trunc, or leave out the origin.")),
    };
    if has_origin { args.map3(start) } else { args.map2(|stride, moment| start(stride, moment, Moment(0))) }
}

//! Arithmetic on dates, times, timestamps and intervals: the operators, `age`, `justify_*` and `OVERLAPS`.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, IntervalMonthDayNanoArray};
use arrow::buffer::NullBuffer;
use chrono::Datelike;

use super::arguments::{timestamp, timestamptz, zone_of};
use crate::error::Result;
use crate::expr::function::{Args, Table};
use crate::expr::functions::arithmetic::divisor;
use crate::types::order::interval_length;
use crate::types::rows::Reader;
use crate::types::temporal::interval::{self, DAYS_PER_MONTH};
use crate::types::temporal::{Interval, Moment, Ticks};
use crate::types::time::{self, DAY};
use crate::types::{Type, Zone};

pub(crate) fn register(table: &mut Table) {
    use Type::{Bool, Date, Float8, Int4, Time, Timestamp, TimestampTz};
    const SPAN: Type = Type::Interval;
    for (from, to) in [(Date, Timestamp), (Timestamp, Timestamp), (TimestampTz, TimestampTz)] {
        let rule = if to == Timestamp { timestamp } else { timestamptz };
        table.add("+", &[from, SPAN], to, |args| shift(args, 0, Ok)).returning(rule);
        table.add("+", &[SPAN, from], to, |args| shift(args, 1, Ok)).returning(rule);
        table.add("-", &[from, SPAN], to, |args| shift(args, 0, interval::negated)).returning(rule);
    }
    for moments in [[Timestamp; 2], [TimestampTz; 2]] {
        table.add("-", &moments, SPAN, difference);
        table.add("age", &moments, SPAN, |args| {
            let zone = zone_of(args, 0);
            args.map2(|a, b| if a < b { interval::negated(age(b, a, &zone)?) } else { age(a, b, &zone) })
        });
    }

    table.add("+", &[Date, Int4], Date, |args| args.map2(add_days));
    table.add("+", &[Int4, Date], Date, |args| args.map2(|days, date| add_days(date, days)));
    table.add("-", &[Date, Int4], Date, |args| args.map2(|date, days: i64| add_days(date, -days)));
    table.add("-", &[Date, Date], Int4, |args| args.map2(|a: Moment, b: Moment| Ok(a.split().0 - b.split().0)));
    table.add("+", &[Date, Time], Timestamp, |args| args.map2(date_plus_time)).returning(timestamp);
    table.add("+", &[Time, Date], Timestamp, |args| args.map2(date_plus_time)).returning(timestamp);

    table.add("+", &[Time, SPAN], Time, |args| args.map2(|time, span| around_the_clock(time, span, 1)));
    table.add("+", &[SPAN, Time], Time, |args| args.map2(|span, time| around_the_clock(time, span, 1)));
    table.add("-", &[Time, SPAN], Time, |args| args.map2(|time, span| around_the_clock(time, span, -1)));
    table.add("-", &[Time, Time], SPAN, |args| args.map2(|a: Moment, b: Moment| interval::new(0, 0, a.0 - b.0)));

    table.add("-", &[SPAN], SPAN, |args| args.map1(interval::negated));
    table.add("+", &[SPAN; 2], SPAN, |args| combine(args, Interval::checked_add));
    table.add("-", &[SPAN; 2], SPAN, |args| combine(args, Interval::checked_sub));
    table.add("*", &[SPAN, Float8], SPAN, |args| args.map2(multiply));
    table.add("*", &[Float8, SPAN], SPAN, |args| args.map2(|factor, span| multiply(span, factor)));
    table.add("/", &[SPAN, Float8], SPAN, |args| {
        args.map2(|span, by: f64| divisor(by).and_then(|by| interval::scaled(span, |part| part / by)))
    });

    table.add("justify_hours", &[SPAN], SPAN, |args| args.map1(justify_hours));
    table.add("justify_days", &[SPAN], SPAN, |args| args.map1(justify_days));
    table.add("justify_interval", &[SPAN], SPAN, |args| {
        args.map1(|span| in_months(interval_length(span) / i128::from(DAY), interval_length(span) % i128::from(DAY)))
    });
    for start in [Timestamp, TimestampTz, Time] {
        for (first_end, second_end) in [(start, start), (start, SPAN), (SPAN, start), (SPAN, SPAN)] {
            table.add("overlaps", &[start, first_end, start, second_end], Bool, |args| {
                let (first, second) = (period(args, 0)?, period(args, 2)?);
                args.each_row(|row| Ok(first(row)?.zip(second(row)?).and_then(|(a, b)| overlaps(a, b))))
            });
        }
    }
    for finite in [Date, Timestamp, TimestampTz, SPAN] {
        table.add("isfinite", &[finite], Bool, is_finite);
    }
}

fn add_days(date: Moment, days: i64) -> Result<Moment> {
    Ok(date.plus(Moment::of_day(days).0))
}

fn date_plus_time(a: Moment, b: Moment) -> Result<Moment> {
    Ok(a.plus(b.0))
}

fn around_the_clock(time: Moment, span: Interval, sign: i64) -> Result<Moment> {
    Ok(Moment(time.plus(sign * (span.nanoseconds % DAY)).split().1.into()))
}

fn combine(args: &Args<'_>, rule: impl Fn(Interval, Interval) -> Option<Interval>) -> Result<ArrayRef> {
    args.map2(|a, b| rule(a, b).ok_or_else(interval::out_of_range))
}

fn multiply(span: Interval, factor: f64) -> Result<Interval> {
    interval::scaled(span, |part| part * factor)
}

/// Moves the date or timestamp at `index` by the other argument, after `signed` has been applied to that.
fn shift(args: &Args<'_>, index: usize, signed: fn(Interval) -> Result<Interval>) -> Result<ArrayRef> {
    let (moment, span, zone) = (args.get::<Moment>(index)?, args.get::<Interval>(1 - index)?, zone_of(args, index));
    let quickly = || {
        let ticks = Ticks::of(&args.columns[index]).filter(|ticks| ticks.counts.len() == args.rows)?;
        let span = signed((args.columns[1 - index].len() == 1).then(|| span(0))??).ok()?;
        let length = i64::try_from(interval::without_months(span)).ok()?;
        let size = time::tick(args.result.data_type())?;
        let is_constant_length = span.months == 0 && (span.days == 0 || zone.is_fixed());
        let step = (is_constant_length && length % size == 0).then_some(length / size)?;
        ticks.map(args.result.data_type(), |count| count.checked_add(step))
    };
    let add = |(moment, span)| interval::add_to(moment, signed(span)?, &zone);
    quickly().map_or_else(|| args.each_row(|row| moment(row).zip(span(row)).map(add).transpose()), Ok)
}

fn difference(args: &Args<'_>) -> Result<ArrayRef> {
    let quickly = || {
        let [a, b] = [Ticks::of(&args.columns[0])?, Ticks::of(&args.columns[1])?];
        let [a_mask, b_mask] = [&a, &b].map(|ticks| if ticks.counts.len() == args.rows { usize::MAX } else { 0 });
        if (a_mask == 0 && a.nulls.is_some()) || (b_mask == 0 && b.nulls.is_some()) {
            return None;
        }
        let mut spans = Vec::with_capacity(args.rows);
        for row in 0..args.rows {
            let (a, b) = (a.counts[row & a_mask].checked_mul(a.size)?, b.counts[row & b_mask].checked_mul(b.size)?);
            let length = a.checked_sub(b)?;
            spans.push(Interval::new(0, (length / DAY) as i32, length % DAY));
        }
        Some(Arc::new(IntervalMonthDayNanoArray::new(spans.into(), NullBuffer::union(a.nulls, b.nulls))) as ArrayRef)
    };
    quickly().map_or_else(|| args.map2(|a: Moment, b: Moment| interval::in_days(a.0 - b.0)), Ok)
}

fn is_finite(args: &Args<'_>) -> Result<ArrayRef> {
    let values = args.full_column(0)?;
    args.each_row(|row| Ok(values.is_valid(row).then_some(true)))
}

fn justify_hours(span: Interval) -> Result<Interval> {
    Ok(Interval { months: span.months, ..interval::in_days(interval::without_months(span))? })
}

fn justify_days(Interval { months, days, nanoseconds }: Interval) -> Result<Interval> {
    in_months(i128::from(months) * i128::from(DAYS_PER_MONTH) + i128::from(days), nanoseconds.into())
}

fn in_months(days: i128, nanoseconds: i128) -> Result<Interval> {
    interval::new(days / i128::from(DAYS_PER_MONTH), days % i128::from(DAYS_PER_MONTH), nanoseconds)
}

/// Subtracts field by field. A month that is borrowed has the days of the earlier moment's month.
fn age(later: Moment, earlier: Moment, zone: &Zone) -> Result<Interval> {
    let ((to, to_time), (from, from_time)) = (zone.local(later).civil()?, zone.local(earlier).civil()?);
    let time = to_time - from_time;
    let days = i64::from(to.day()) - i64::from(from.day()) + time.div_euclid(DAY);
    let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month()) - i64::from(from.month());
    let borrowed = i64::from(days < 0);
    interval::new(months - borrowed, days + borrowed * i64::from(from.num_days_in_month()), time.rem_euclid(DAY))
}

/// A start, and an end that is not before it. If only one of the two is known, it counts as the start.
type Period = (Moment, Option<Moment>);

/// Reads the period whose start is the argument at `index`, and whose end or length is the next one.
fn period<'a>(args: &Args<'a>, index: usize) -> Result<Reader<'a, Result<Option<Period>>>> {
    let ordered = |ends: (Option<Moment>, Option<Moment>)| match ends {
        (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
        (a, b) => a.or(b).map(|known| (known, None)),
    };
    let start = args.get::<Moment>(index)?;
    if Type::of(&args.fields[index + 1]) != Type::Interval {
        let end = args.get::<Moment>(index + 1)?;
        return Ok(Box::new(move |row| Ok(ordered((start(row), end(row))))));
    }
    let (length, zone) = (args.get::<Interval>(index + 1)?, zone_of(args, index));
    let is_time = Type::of(&args.fields[index]) == Type::Time;
    Ok(Box::new(move |row| {
        let end = start(row).zip(length(row)).map(|(start, length)| match is_time {
            true => around_the_clock(start, length, 1),
            false => interval::add_to(start, length, &zone),
        });
        Ok(ordered((start(row), end.transpose()?)))
    }))
}

/// `None` if it depends on an end that is not known.
fn overlaps(a: Period, b: Period) -> Option<bool> {
    match a.0.cmp(&b.0) {
        Ordering::Greater => overlaps(b, a),
        Ordering::Less if b.0 < a.1? => Some(true),
        Ordering::Less => b.1.map(|_| false),
        Ordering::Equal => a.1.and(b.1).map(|_| true),
    }
}

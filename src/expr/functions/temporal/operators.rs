//! `+`, `-`, `*` and `/` on dates, times, timestamps and intervals.

use std::sync::Arc;

use arrow::array::{ArrayRef, IntervalMonthDayNanoArray};

use super::arguments::{timestamp, timestamptz, zone_of};
use crate::error::{Error, Result};
use crate::expr::function::{Args, ResultRule, Table};
use crate::types::Type;
use crate::types::temporal::{Interval, Moment, Ticks, interval};
use crate::types::time::{self, DAY};

pub(super) fn register(table: &mut Table) {
    use Type::{Date, Float8, Int4, Time, Timestamp, TimestampTz};
    const SPAN: Type = Type::Interval;
    let shifted: [(_, _, ResultRule); 3] =
        [(Date, Timestamp, timestamp), (Timestamp, Timestamp, timestamp), (TimestampTz, TimestampTz, timestamptz)];
    for (from, to, rule) in shifted {
        table.add("+", &[from, SPAN], to, |args| shift(args, 0, Ok)).returning(rule);
        table.add("+", &[SPAN, from], to, |args| shift(args, 1, Ok)).returning(rule);
        table.add("-", &[from, SPAN], to, |args| shift(args, 0, interval::negated)).returning(rule);
    }
    for moments in [[Timestamp; 2], [TimestampTz; 2]] {
        table.add("-", &moments, SPAN, difference);
    }

    table.add("+", &[Date, Int4], Date, |args| args.map2(|date, days| add_days(date, days, 1)));
    table.add("+", &[Int4, Date], Date, |args| args.map2(|days, date| add_days(date, days, 1)));
    table.add("-", &[Date, Int4], Date, |args| args.map2(|date, days| add_days(date, days, -1)));
    table.add("-", &[Date, Date], Int4, |args| args.map2(|a: Moment, b: Moment| Ok(a.split().0 - b.split().0)));
    for parts in [[Date, Time], [Time, Date]] {
        table
            .add("+", &parts, Timestamp, |args| args.map2(|a: Moment, b: Moment| Ok(a.plus(b.0))))
            .returning(timestamp);
    }

    table.add("+", &[Time, SPAN], Time, |args| args.map2(|time, span| around_the_clock(time, span, 1)));
    table.add("+", &[SPAN, Time], Time, |args| args.map2(|span, time| around_the_clock(time, span, 1)));
    table.add("-", &[Time, SPAN], Time, |args| args.map2(|time, span| around_the_clock(time, span, -1)));
    table.add("-", &[Time, Time], SPAN, |args| args.map2(|a: Moment, b: Moment| interval::new(0, 0, a.0 - b.0)));

    table.add("-", &[SPAN], SPAN, |args| args.map1(interval::negated));
    table.add("+", &[SPAN, SPAN], SPAN, |args| {
        args.map2(|a: Interval, b| a.checked_add(b).ok_or_else(interval::out_of_range))
    });
    table.add("-", &[SPAN, SPAN], SPAN, |args| {
        args.map2(|a: Interval, b| a.checked_sub(b).ok_or_else(interval::out_of_range))
    });
    table.add("*", &[SPAN, Float8], SPAN, |args| args.map2(multiply));
    table.add("*", &[Float8, SPAN], SPAN, |args| args.map2(|factor, span| multiply(span, factor)));
    table.add("/", &[SPAN, Float8], SPAN, |args| {
        args.map2(|span, divisor: f64| {
            if divisor == 0.0 { Err(Error::division_by_zero()) } else { interval::scaled(span, |part| part / divisor) }
        })
    });
}

fn add_days(date: Moment, days: i64, sign: i128) -> Result<Moment> {
    Ok(date.plus(sign * Moment::of_day(days).0))
}

fn around_the_clock(time: Moment, span: Interval, sign: i64) -> Result<Moment> {
    Ok(Moment(time.plus(sign * (span.nanoseconds % DAY)).split().1.into()))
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
        let (length, size) =
            (i64::try_from(interval::without_months(span)).ok()?, time::tick(args.result.data_type())?);
        let is_constant_length = span.months == 0 && (span.days == 0 || zone.is_fixed());
        let step = (is_constant_length && length % size == 0).then_some(length / size)?;
        ticks.map(args.result.data_type(), |count| count.checked_add(step))
    };
    quickly().map(Ok).unwrap_or_else(|| {
        args.each_row(|row| {
            moment(row).zip(span(row)).map(|(moment, span)| interval::add_to(moment, signed(span)?, &zone)).transpose()
        })
    })
}

fn difference(args: &Args<'_>) -> Result<ArrayRef> {
    let quickly = || {
        let [a, b] = [Ticks::of(&args.columns[0])?, Ticks::of(&args.columns[1])?];
        let [a_mask, b_mask] = [&a, &b].map(|ticks| if ticks.counts.len() == args.rows { usize::MAX } else { 0 });
        let nulls = match (a_mask == 0 && a.nulls.is_some()) || (b_mask == 0 && b.nulls.is_some()) {
            true => return None,
            false => arrow::buffer::NullBuffer::union(a.nulls, b.nulls),
        };
        let mut spans = Vec::with_capacity(args.rows);
        for row in 0..args.rows {
            let (a, b) = (a.counts[row & a_mask].checked_mul(a.size)?, b.counts[row & b_mask].checked_mul(b.size)?);
            let length = a.checked_sub(b)?;
            spans.push(Interval::new(0, (length / DAY) as i32, length % DAY));
        }
        Some(IntervalMonthDayNanoArray::new(spans.into(), nulls))
    };
    match quickly() {
        Some(spans) => Ok(Arc::new(spans)),
        None => args.map2(|a: Moment, b: Moment| interval::in_days(a.0 - b.0)),
    }
}

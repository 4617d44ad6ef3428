//! Functions of the time between two moments: `age`, `justify_*` and `OVERLAPS`.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use chrono::Datelike;

use super::arguments::zone_of;
use crate::error::Result;
use crate::expr::function::{Args, Table};
use crate::types::order::interval_length;
use crate::types::rows::Reader;
use crate::types::temporal::interval::{self, DAYS_PER_MONTH};
use crate::types::temporal::{Interval, Moment};
use crate::types::time::DAY;
use crate::types::{Type, Zone};

pub(super) fn register(table: &mut Table) {
    use Type::{Bool, Date, Time, Timestamp, TimestampTz};
    const SPAN: Type = Type::Interval;
    for moments in [[Timestamp; 2], [TimestampTz; 2]] {
        table.add("age", &moments, SPAN, |args| {
            let zone = zone_of(args, 0);
            args.map2(|a, b| if a < b { interval::negated(age(b, a, &zone)?) } else { age(a, b, &zone) })
        });
    }
    table.add("justify_hours", &[SPAN], SPAN, |args| {
        args.map1(|span: Interval| {
            Ok(Interval { months: span.months, ..interval::in_days(interval::without_months(span))? })
        })
    });
    table.add("justify_days", &[SPAN], SPAN, |args| {
        args.map1(|span: Interval| {
            in_months(
                i128::from(span.months) * i128::from(DAYS_PER_MONTH) + i128::from(span.days),
                span.nanoseconds.into(),
            )
        })
    });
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

fn is_finite(args: &Args<'_>) -> Result<ArrayRef> {
    let values = args.full_column(0)?;
    args.each_row(|row| Ok(values.is_valid(row).then_some(true)))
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
            true => Ok(Moment(start.plus(length.nanoseconds).split().1.into())),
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

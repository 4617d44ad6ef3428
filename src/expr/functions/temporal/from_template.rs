//! `to_date` and `to_timestamp` of texts.

use arrow::array::ArrayRef;
use arrow::datatypes::{self, TimeUnit};
use chrono::{Datelike, NaiveDate, TimeDelta, Weekday};

use super::arguments::{constant_text, timestamptz};
use super::scanner::{Scanned, scan};
use super::template::{Field, Format, Item};
use crate::error::{Code, Result, abbreviate};
use crate::expr::function::{Args, Argument, Table};
use crate::expr::functions::kernel::LastParsed;
use crate::types::temporal::{HOUR, JULIAN_DAY_OF_1970, MINUTE, Moment, in_unit, parse_instant};
use crate::types::time::{MICROSECOND, SECOND};
use crate::types::{CastKind, Type, Zone, cast};

pub(crate) fn register(table: &mut Table) {
    use Type::{Date, Int8, Text, Timestamp, TimestampTz};
    table.add("to_date", &[Text, Text], Date, read);
    table.add("to_timestamp", &[Text, Text], TimestampTz, read).returning(read_instant);

    // These are DataFusion's: several formats to try in turn, no format, and a value that needs only a cast.
    table.add("to_date", &[Text, Text, Text], Date, read).variadic().extension();
    table.add("to_timestamp", &[Text, Text, Text], TimestampTz, read).variadic().extension();
    table.add("to_timestamp", &[Text], TimestampTz, |args| args.map1(|it| parse_instant(it, args.zone))).extension();
    table.add("to_date", &[Int8], Date, |args| args.map1(|days| Ok(Moment::of_day(days)))).extension();
    for source in [Text, Timestamp, TimestampTz] {
        table.add("to_date", &[source], Date, convert).extension();
    }
    table.add("to_timestamp", &[TimestampTz], TimestampTz, convert).returning(timestamptz).extension();
}

fn convert(args: &Args<'_>) -> Result<ArrayRef> {
    cast(&args.full_column(0)?, &args.fields[0], args.result, CastKind::Explicit, args.zone)
}

/// The result rule of `to_timestamp`. Only a strftime format can read nanoseconds, so a template gives microseconds.
fn read_instant(arguments: &[Argument]) -> Result<datatypes::Field> {
    let is_template = constant_text(&arguments[1]).is_some_and(|format| !format.contains('%'));
    Ok(in_unit(Type::TimestampTz, if is_template { TimeUnit::Microsecond } else { TimeUnit::Nanosecond }))
}

/// Reads the first argument with the first of the others that fits it.
fn read(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, wants_date) = (args.get::<&str>(0)?, Type::of(args.result) == Type::Date);
    let formats = (1..args.columns.len()).map(|index| Ok((args.get::<&str>(index)?, LastParsed::new())));
    let mut formats = formats.collect::<Result<Vec<_>>>()?;
    args.each_row(|row| {
        let (Some(text), mut outcome) = (text(row), Ok(None)) else { return Ok(None) };
        for (format, parsed) in &mut formats {
            let Some(format) = format(row) else { continue };
            let both = match parsed.get(format, Format::new)? {
                Format::Strftime(format) => format.read(text, args.zone),
                Format::Template(items) => with_template(text, items, args.zone),
            };
            outcome = both.map(|(local, instant)| Some(if wants_date { local } else { instant }));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    })
}

/// Returns the local time that `text` gives, and the instant, which is in `zone` unless the text has an offset.
fn with_template(text: &str, items: &[Item<'_>], zone: &Zone) -> Result<(Moment, Moment)> {
    let found = scan(text, items)?;
    let has_year = [Field::Year, Field::Century, Field::Julian].into_iter().any(|field| found[field] != 0);
    if found[Field::DayOfYear] != 0 && !has_year {
        return Err(Code::InvalidDatetimeFormat.error("cannot calculate day of year without year information"));
    }
    let both = || {
        let local = Moment::new(date(&found)?, time_of_day(&found)?);
        let instant = match (found.zone_sign, found[Field::ZoneHour], found[Field::ZoneMinute]) {
            (0, ..) => zone.instant(local),
            (sign, hours @ 0..=15, minutes @ 0..60) => local.plus(-sign * (hours * HOUR + minutes * MINUTE)),
            _ => return None,
        };
        Some((local, instant.rounded(10_i64.pow(9 - found.precision.unwrap_or(9) as u32))))
    };
    let message = || format!("date/time field value out of range: \"{}\"", abbreviate(text));
    both().ok_or_else(|| Code::DatetimeOutOfRange.error(message()))
}

/// Returns `value`, or `otherwise` if it is zero, which stands for a field that was not given.
fn or(value: i64, otherwise: i64) -> i64 {
    if value == 0 { otherwise } else { value }
}

fn time_of_day(found: &Scanned) -> Option<i64> {
    let mut hour = or(found[Field::Hour24], found[Field::SecondOfDay] / 3_600);
    let minute = or(found[Field::Minute], found[Field::SecondOfDay] / 60 % 60);
    let second = or(found[Field::Second], found[Field::SecondOfDay] % 60);
    if found.has_12_hours {
        hour = (1..=12).contains(&hour).then_some(hour % 12 + found[Field::Meridiem] * 12)?;
    }
    let micros = found[Field::Millisecond] * 1_000 + found[Field::Microsecond];
    let is_valid = matches!((hour, minute, second, micros), (0..24, 0..60, 0..60, 0..1_000_000));
    is_valid.then(|| hour * HOUR + minute * MINUTE + second * SECOND + micros * MICROSECOND)
}

/// The year as the calendar counts it. A text that gives none is in the year 0, which is 1 BC.
fn year(found: &Scanned) -> i64 {
    let sign = 1 - 2 * found[Field::Era];
    let (year, century) = (sign * found[Field::Year], sign * found[Field::Century]);
    match (found[Field::Year] % 100, century) {
        _ if year != 0 && (century == 0 || found.year_digits > 2) => year + i64::from(year < 0),
        (_, 0) => 0,
        (_, 1..) if year == 0 => (century - 1) * 100 + 1,
        (0, 1..) => century * 100,
        (0, _) => century * 100 + 1,
        (within, 1..) => (century - 1) * 100 + within,
        (within, _) => (century + 1) * 100 - within + 1,
    }
}

/// Assembles the date. The fields that give a whole date are applied first, and a month or a day of the month then
/// overrides that part of it.
fn date(found: &Scanned) -> Option<NaiveDate> {
    let is_iso = found.is_iso == Some(true);
    let days_after = |date: NaiveDate, days: i64| date.checked_add_signed(TimeDelta::try_days(days)?);
    let mut date = match found[Field::Julian] {
        0 => NaiveDate::from_yo_opt(year(found).try_into().ok()?, 1)?,
        julian => Moment::of_day(julian - JULIAN_DAY_OF_1970).civil().ok()?.0,
    };
    let first_monday = |year| NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon);
    let mut day_of_year = found[Field::DayOfYear];
    match found[Field::WeekOfYear] {
        0 => {}
        week if is_iso => {
            let since_monday = match found[Field::DayOfWeek] {
                0 => 0,
                weekday @ 2.. => weekday - 2,
                _ => 6,
            };
            date = days_after(first_monday(date.year())?, (week - 1) * 7 + since_monday)?;
        }
        week => day_of_year = (week - 1) * 7 + 1,
    }
    let day = if found[Field::WeekOfMonth] == 0 { found[Field::Day] } else { (found[Field::WeekOfMonth] - 1) * 7 + 1 };
    let (mut month, mut day) = (or(found[Field::Month], date.month().into()), or(day, date.day().into()));
    if day_of_year != 0 && (month <= 1 || day <= 1) {
        if is_iso {
            return days_after(first_monday(date.year())?, day_of_year - 1);
        }
        let has_year = date.year() != 0 || found[Field::Era] == 1;
        let counted = date.with_ordinal(day_of_year.try_into().ok()?).filter(|_| has_year)?;
        month = if month <= 1 { counted.month().into() } else { month };
        day = if day <= 1 { counted.day().into() } else { day };
    }
    NaiveDate::from_ymd_opt(date.year(), month.try_into().ok()?, day.try_into().ok()?)
}

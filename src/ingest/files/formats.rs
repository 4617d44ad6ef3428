//! Parses times with strftime formats, and derives the format of a time for use in a hint.

use chrono::Datelike;
use chrono::format::{Parsed, StrftimeItems};
use itertools::Itertools;

use super::times::{self, DateOrder, ParsedTime, ParsedZone};

pub(super) fn read(text: &str, format: &str) -> Option<ParsedTime> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let has_clock = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
    if parsed.timestamp().is_none() {
        // Missing minutes and hours default to zero. A setter fails, and changes nothing, if the text has given a
        // value.
        _ = (parsed.set_minute(0), has_clock || parsed.set_hour(0).is_ok());
    }
    let local = parsed.to_naive_datetime_with_offset(parsed.offset().unwrap_or(0)).ok()?;
    // chrono's `%Y` would read `26` as the year 26, so a year must have four digits.
    if local.year() < 100 && !text.contains(&format!("{:04}", local.year())) {
        return None;
    }
    let zone = match (parsed.offset(), parsed.timestamp()) {
        (Some(offset), _) => ParsedZone::Offset(offset),
        (_, Some(_)) => ParsedZone::Absolute,
        // chrono skips the name of a zone.
        _ if format.contains("%Z") => {
            text.split_whitespace().rev().find_map(times::zone).unwrap_or(ParsedZone::Unclear)
        }
        _ => ParsedZone::Unnamed,
    };
    Some(ParsedTime { local, has_clock, zone, is_in_any_order: true, has_short_year: false })
}

/// Returns a strftime format that gives `text` the value that it is inferred to have with the date order `order`.
pub(super) fn format_of(text: &str, order: DateOrder) -> Option<String> {
    let moment = times::parse(text, order)?;
    let runs = text.chars().chunk_by(|next| (next.is_ascii_digit(), next.is_ascii_alphabetic()));
    let runs = runs.into_iter().map(|(_, run)| String::from_iter(run)).collect_vec();
    let has_month_name = runs.iter().any(|run| times::month_named(run).is_some());
    let year = if moment.has_short_year { "%y" } else { "%Y" };
    let orders = match order {
        _ if has_month_name => vec![vec!["%d", year], vec![year, "%d"]],
        _ if moment.is_in_any_order => vec![vec![year, "%m", "%d"], vec!["%d", "%m", year], vec!["%Y%m%d"]],
        DateOrder::Dmy => vec![vec!["%d", "%m", year]],
        DateOrder::Mdy => vec![vec!["%m", "%d", year]],
        DateOrder::Ymd => vec![vec![year, "%m", "%d"]],
    };
    let fits =
        |format: &String| read(text, format).is_some_and(|it| (it.local, it.zone) == (moment.local, moment.zone));
    orders.into_iter().map(|date_fields| with_fields(&runs, date_fields)).find(fits)
}

/// Puts a field in the place of each run of digits or letters: first those of the date, and then those of the clock.
fn with_fields(runs: &[String], date_fields: Vec<&str>) -> String {
    let is_half = |run: &str| run.eq_ignore_ascii_case("am") || run.eq_ignore_ascii_case("pm");
    let hour = if runs.iter().any(|run| is_half(run)) { "%I" } else { "%H" };
    let (mut fields, mut format) = (date_fields.into_iter().chain([hour, "%M", "%S"]), String::new());
    for (index, run) in runs.iter().enumerate() {
        let (rest, is_number) = (runs[index..].concat(), run.starts_with(|next: char| next.is_ascii_digit()));
        if format.contains("%M") && !is_number {
            match rest.trim_start() {
                zone if zone.starts_with(['+', '-']) || zone == "Z" => {
                    return format + &rest[..rest.len() - zone.len()] + if zone.len() > 3 { "%z" } else { "%#z" };
                }
                zone if zone == rest && !zone.contains(['+', '-']) && times::zone(zone).is_some() => {
                    return format + "%Z";
                }
                _ => {}
            }
        }
        match run.as_str() {
            _ if is_number && format.ends_with("%S.") => format.replace_range(format.len() - 1.., "%.f"),
            _ if is_number => match fields.next() {
                Some("%H") if run.len() == 6 => format += "%H%M%S",
                Some(field) => format += field,
                None => format += &format!("%{}f", run.len()),
            },
            _ if is_half(run) => format += "%p",
            _ if times::month_named(run).is_some() => format += "%B",
            _ if run.parse::<chrono::Weekday>().is_ok() => format += "%A",
            _ => format += run,
        }
    }
    format
}

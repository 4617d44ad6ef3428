//! An axis whose ticks fall on round numbers or round times.

use std::ops::Range;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Utc};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use crate::types::temporal::{HOUR, MINUTE};
use crate::types::time::{DAY, SECOND};

const MONTH: f64 = 30.44 * DAY as f64;

/// The range of one axis and its labelled ticks, as a coordinate for `plotters`.
#[derive(Clone)]
pub(super) struct Axis {
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
    /// What all labels have in common and leave out, such as their day. It is shown in the axis title.
    pub context: Option<String>,
}

impl Axis {
    /// Makes an axis for numbers. `margin` is the share of the range that is added on each side.
    pub fn of_numbers(Range { start, end }: Range<f64>, margin: f64, most_ticks: f64) -> Self {
        let room = if end > start { end * margin - start * margin } else { (start.abs() / 10.0).max(1.0) };
        let range = (start - room).max(f64::MIN)..(end + room).min(f64::MAX);
        let largest = range.start.abs().max(range.end.abs());
        // A smaller step would be lost in the digits of a double.
        let step = round_up((range.end / most_ticks - range.start / most_ticks).max(largest * 1e-15).max(1e-300));
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let label = |value: f64| match largest {
            1e-5..1e12 => format!("{value:.decimals$}"),
            _ => format!("{value:.*e}", (largest.log10().floor() - step.log10().floor()).max(0.0) as usize),
        };
        let ticks = multiples(&range, step).map(|value| (value, label(value))).collect();
        Self { range, ticks, context: None }
    }

    pub fn of_times(Range { start, end }: Range<f64>, most_ticks: f64) -> Self {
        let range = if end > start { start..end } else { start - MINUTE as f64..end + MINUTE as f64 };
        let least = (range.end - range.start) / most_ticks;
        let [first, last] = [range.start, range.end].map(moment);
        let is_one_day = first.date_naive() == last.date_naive();
        let clock_steps = [SECOND, MINUTE].into_iter().flat_map(|unit| [1, 2, 5, 10, 15, 30].map(|count| count * unit));
        let mut steps = clock_steps.chain([1, 2, 3, 6, 12, 24, 48, 7 * 24, 14 * 24].map(|hours| hours * HOUR));
        let (times, format): (Vec<_>, _) = match steps.find(|&step| step as f64 >= least) {
            _ if least < SECOND as f64 / 2.0 => (multiples(&range, round_up(least.max(1e3))).collect(), "%H:%M:%S%.f"),
            Some(step) => {
                let format = match (step, is_one_day) {
                    (..MINUTE, _) => "%H:%M:%S",
                    (..DAY, true) => "%H:%M",
                    (..DAY, false) => "%b %-d %H:%M",
                    _ => "%Y-%m-%d",
                };
                (multiples(&range, step as f64).collect(), format)
            }
            None => {
                let step = [1, 2, 3, 6].into_iter().find(|&months| f64::from(months) * MONTH >= least);
                let step = step.unwrap_or_else(|| 12 * round_up((least / MONTH / 12.0).max(1.0)) as i32);
                let months = (first.year() * 12..(last.year() + 1) * 12).filter(|month| month % step == 0);
                let days = months.filter_map(|month| NaiveDate::from_ymd_opt(month / 12, month as u32 % 12 + 1, 1));
                let times = days.filter_map(|day| day.and_time(NaiveTime::MIN).and_utc().timestamp_nanos_opt());
                let times = times.map(|time| time as f64).filter(|time| (range.start..=range.end).contains(time));
                (times.collect(), if step < 12 { "%b %Y" } else { "%Y" })
            }
        };
        let ticks = times.into_iter().map(|time| (time, moment(time).format(format).to_string())).collect();
        let context = (!format.contains("%Y")).then(|| match is_one_day {
            true => first.date_naive().to_string(),
            false => format!("{} to {}", first.date_naive(), last.date_naive()),
        });
        Self { range, ticks, context }
    }

    /// Returns the length of the longest label, in characters.
    pub fn longest_label(&self) -> usize {
        self.ticks.iter().map(|(_, label)| label.len()).max().unwrap_or(0)
    }
}

/// Converts nanoseconds to a time. It is rounded to microseconds, which is the precision that a double has.
fn moment(time: f64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros((time / 1e3).round() as i64).unwrap_or_default()
}

/// Rounds a step up to 1, 2 or 5 times a power of ten.
fn round_up(step: f64) -> f64 {
    let power = 10_f64.powf(step.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&round| round >= step).unwrap_or(10.0 * power)
}

fn multiples(range: &Range<f64>, step: f64) -> impl Iterator<Item = f64> + use<> {
    ((range.start / step).ceil() as i64..=(range.end / step).floor() as i64).map(move |count| count as f64 * step)
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        // The values are halved first, so that no difference overflows.
        let share = (value / 2.0 - self.range.start / 2.0) / (self.range.end / 2.0 - self.range.start / 2.0);
        from + (share.clamp(0.0, 1.0) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|&(value, _)| value).filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(tick, _)| tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

//! Chooses each column's type and conversion from its profile, or names the ambiguity that prevents a choice.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use itertools::Itertools;

use super::cells::{self, Column, Conversion};
use super::formats::format_of;
use super::notes::{self, as_option};
use super::numbers::NumberStyle;
use super::options::{EpochUnit, FileOptions};
use super::profile::{ColumnProfile, NumberEvidence};
use super::rules::{TimeRule, names_a_time};
use super::tally::{Example, Kind};
use super::times::{self, DateOrder};
use crate::error::{Code, Error, Result};
use crate::types::time;

/// The conventions of a file as a whole, which decide what the values of a single column leave open.
pub(super) struct Conventions<'a> {
    pub options: &'a FileOptions,
    pub delimiter: u8,
    /// The decimal mark of those columns that are not ambiguous, if they agree on one.
    pub point: Option<char>,
    /// Sample dates from all columns. The option `timestamp_format` applies to every column, so a hint that suggests it
    /// must have a format for each of these.
    pub dates: Vec<&'a str>,
}

fn ambiguous(profile: &ColumnProfile, value: &str, ambiguity: &str, option: &str, fix: &str) -> Error {
    Code::InvalidText
        .error(format!("column \"{}\" is ambiguous without {option}: \"{value}\" {ambiguity}", profile.name))
        .with_hint(format!("Give read_csv {fix}."))
}

impl Conventions<'_> {
    /// Whether the file is from a place that writes a decimal comma.
    fn is_continental(&self) -> bool {
        self.delimiter == b';' || self.point == Some(',')
    }

    fn time_conversion(&self, profile: &ColumnProfile) -> Result<Conversion> {
        let rules = &profile.times.rules;
        if let Some(value) = rules.ambiguity().filter(|_| rules.is_open) {
            // Where numbers have a decimal comma, `31.01.26` has its day first.
            let has_dots = value.trim_start_matches(|next: char| next.is_ascii_digit()).starts_with('.');
            if !(has_dots && self.is_continental()) {
                return Err(self.ambiguous_order(profile, value));
            }
        }
        let (value, ambiguity) = match (&profile.times.zoned, self.options.timezone) {
            ([_, _, Some(value)], None) => (value, "has a zone that several places use"),
            ([Some(_), Some(value), _], None) => (value, "has no zone, and other times have one"),
            _ => return Ok(Conversion::Time(rules.remaining[0])),
        };
        Err(ambiguous(profile, value, ambiguity, "a timezone", "the place's zone, as in timezone => 'America/Chicago'"))
    }

    fn ambiguous_order(&self, profile: &ColumnProfile, value: &str) -> Error {
        let is_open = |order: &DateOrder| profile.times.rules.remaining.contains(&TimeRule::Ordered(*order));
        let orders = DateOrder::ALL.into_iter().filter(is_open).collect_vec();
        let parts = orders.iter().map(|&order| format!("its {}", DateOrder::FIRST_PARTS[order as usize])).join(" or ");
        let fix = |&order: &DateOrder| {
            let in_any_order =
                |date| [order].into_iter().chain(DateOrder::ALL).find_map(|order| format_of(date, order));
            let formats = [value].into_iter().chain(self.dates.iter().copied()).filter_map(in_any_order);
            as_option("timestamp_format", &formats.unique().collect_vec())
        };
        let hints = orders.iter().map(fix).join(" or ");
        ambiguous(profile, value, &format!("can have {parts} first"), "a timestamp_format", &hints)
    }

    /// Returns an error if the column has dates, and `timestamp_format` does not fit all of them. Reading it as text
    /// instead would sort it wrongly.
    fn unfit_format(&self, profile: &ColumnProfile) -> Option<Error> {
        let (given, Example { file, line, text }) = (&self.options.timestamp_formats, profile.mismatch.as_ref()?);
        let is_date = DateOrder::ALL.iter().any(|&order| times::parse(text, order).is_some());
        if given.is_empty() || !is_date || !profile.tally.outliers.is_empty() || profile.tally.count(Kind::Number) > 0 {
            return None;
        }
        let starts_alike = |own: &String| given.iter().any(|format| format.get(..2) == own.get(..2));
        let own = DateOrder::ALL.iter().filter_map(|&order| format_of(text, order)).find_or_first(starts_alike);
        let all = as_option("timestamp_format", &given.iter().cloned().chain(own).collect_vec());
        let message = format!("\"{text}\" in column \"{}\" does not fit timestamp_format", profile.name);
        let error = Code::InvalidText.error(format!("{message}, on line {line} of {file}"));
        Some(error.with_hint(format!("Give read_csv a format for each form that its times have, as in {all}.")))
    }

    fn style(&self, profile: &ColumnProfile) -> Result<NumberStyle> {
        let NumberEvidence { styles, units, .. } = &profile.numbers;
        // Nobody writes these currencies with three digits after a decimal comma.
        let uses_commas = matches!(&units[..], [(unit, _)] if ["$", "£", "¥", "₹", "₩"].contains(&&**unit));
        match (styles.ambiguity(), self.point) {
            (None, _) | (_, Some('.')) => Ok(styles.remaining[0]),
            (_, Some(',')) if self.delimiter != b',' => Ok(styles.remaining[1]),
            (Some(value), None) if value.contains('.') && self.delimiter == b',' => Ok(styles.remaining[0]),
            (Some(value), None) if value.contains(',') && uses_commas => Ok(styles.remaining[0]),
            (Some(value), _) => {
                let fix = "decimal => ',' or decimal => '.'";
                Err(ambiguous(profile, value, "can have a fraction or thousands", "decimal or thousands", fix))
            }
        }
    }

    fn time_type(&self, profile: &ColumnProfile) -> Option<DataType> {
        let times = &profile.times;
        let unit = if times.has_far_time { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
        Some(match times.rules.remaining.first().filter(|_| times.rules.is_open)? {
            // Ordinary numbers often look like a spreadsheet's serial dates, so these need `epoch_unit`.
            TimeRule::SerialDays if self.options.epoch_unit != EpochUnit::SerialDays => return None,
            TimeRule::Clock if times.passes_first_day => DataType::Interval(IntervalUnit::MonthDayNano),
            TimeRule::Clock => DataType::Time64(TimeUnit::Nanosecond),
            _ if times.has_clock => DataType::Timestamp(unit, self.options.timezone.map(|_| "+00:00".into())),
            _ => DataType::Date32,
        })
    }

    fn found_type(&self, profile: &ColumnProfile, style: &Result<NumberStyle>) -> DataType {
        let numbers = &profile.numbers;
        let are_names = numbers.code.is_some() || numbers.has_only_addresses || numbers.has_only_labels;
        let may_group_by_points = self.is_continental()
            || self.options.decimal.or(self.options.thousands).is_some()
            || !numbers.units.is_empty();
        match style {
            _ if !profile.has_values => DataType::Utf8,
            _ if profile.is_boolean => DataType::Boolean,
            _ if let Some(time_type) = self.time_type(profile) => time_type,
            _ if !numbers.styles.is_open || are_names || numbers.has_mixed_units() => DataType::Utf8,
            // `1.100.200` is more likely a version than a number with thousands separators.
            Ok(style) if style.point == ',' && !numbers.has_fractions(*style) && !may_group_by_points => DataType::Utf8,
            Ok(style) => numbers.digits.data_type(numbers.has_fractions(*style)),
            Err(_) => numbers.digits.data_type(true),
        }
    }

    /// Chooses the type and the conversion of one column.
    pub fn column(&self, profile: &ColumnProfile) -> Column {
        let style = self.style(profile);
        let found = || Field::new("", self.found_type(profile, &style), true);
        let field = profile.given.clone().unwrap_or_else(found).with_name(&profile.name);
        let is_clock =
            profile.times.is_by(TimeRule::Clock) && (profile.given.is_none() || !profile.times.passes_first_day);
        let (conversion, mut missing) = match field.data_type() {
            of if time::tick(of).is_some() => (self.time_conversion(profile), profile.markers),
            of if of.is_numeric() => (style.map(Conversion::Number), profile.markers),
            of if of.is_string() => {
                (self.unfit_format(profile).filter(|_| profile.given.is_none()).map_or(Ok(Conversion::Plain), Err), 0)
            }
            _ => (Ok(if is_clock { Conversion::Time(TimeRule::Clock) } else { Conversion::Plain }), profile.markers),
        };
        if profile.given.as_ref().is_some_and(|field| field.data_type().is_floating()) {
            missing &= !cells::marker("NaN", self.options);
        }
        Column { field, conversion, missing, note: None }
    }
}

/// Restricts `epoch_unit` to the columns whose name or type says that they are times, if there are such columns.
fn restrict_epochs(profiles: &mut [ColumnProfile]) {
    let is_counted = |profile: &ColumnProfile| {
        profile.is_time() && matches!(profile.times.rules.remaining[..], [TimeRule::Epoch(_) | TimeRule::SerialDays])
    };
    let is_said = |profile: &ColumnProfile| profile.given.is_some() || names_a_time(&profile.name);
    if profiles.iter().any(|profile| is_counted(profile) && is_said(profile)) {
        let others = profiles.iter_mut().filter(|profile| is_counted(profile) && !is_said(profile));
        others.for_each(|profile| profile.times.rules.is_open = false);
    }
}

fn decimal_mark(profiles: &[ColumnProfile]) -> Option<char> {
    let numbers = profiles.iter().filter(|profile| profile.numbers.styles.is_open && !profile.times.rules.is_open);
    let marks = numbers.filter_map(|profile| match profile.numbers.styles.remaining[..] {
        [style] if style.point == '.' || profile.numbers.has_fractions(style) => Some(style.point),
        _ => None,
    });
    marks.unique().exactly_one().ok()
}

/// Fails if `timestamp_format` or `epoch_unit` is given and fits no column, which is most likely a mistake.
fn check_options_are_used(profiles: &[ColumnProfile], columns: &[Column], options: &FileOptions) -> Result<()> {
    let is_used = |is_by_option: fn(TimeRule) -> bool| {
        columns.iter().any(|column| matches!(column.conversion, Ok(Conversion::Time(rule)) if is_by_option(rule)))
            || columns.iter().any(|column| column.field.data_type().is_temporal() && column.conversion.is_err())
            || profiles.iter().all(|profile| !profile.has_values)
    };
    let option = match options.epoch_unit {
        _ if !options.timestamp_formats.is_empty() && !is_used(|rule| rule == TimeRule::Format) => {
            columns.iter().filter(|column| column.field.data_type().is_string()).try_for_each(Column::check)?;
            "timestamp_format"
        }
        EpochUnit::Nanoseconds(_) | EpochUnit::SerialDays if !is_used(|rule| rule != TimeRule::Clock) => "epoch_unit",
        _ => return Ok(()),
    };
    Err(Code::InvalidText
        .error(format!("no column has only times that fit {option}"))
        .with_hint("Say which one has, with types => ['TIMESTAMP', …], to see the value that does not fit."))
}

/// Infers the columns of delimited files. They are inferred together, because one column can resolve an ambiguity in
/// another, such as the decimal mark.
pub(super) fn infer(profiles: &mut [ColumnProfile], delimiter: u8, options: &FileOptions) -> Result<Vec<Column>> {
    restrict_epochs(profiles);
    let profiles = &*profiles;
    let needs_format = |profile: &&ColumnProfile| {
        matches!(profile.times.rules.remaining.first(), Some(TimeRule::Ordered(_)) if profile.is_time())
            && profile.times.examples.iter().any(|date| TimeRule::Iso.read(date, &[]).is_none())
    };
    let dates = profiles.iter().filter(needs_format).flat_map(|profile| &profile.times.examples).map(String::as_str);
    // The hint has a format for each of these dates, so their number is limited.
    let dates = dates.unique_by(|date| date.replace(|next: char| next.is_ascii_digit(), "0")).take(100).collect();
    let conventions = Conventions { options, delimiter, point: decimal_mark(profiles), dates };
    let mut columns = profiles.iter().map(|profile| conventions.column(profile)).collect_vec();
    let proven = columns.iter().fold(cells::marker("\\N", options), |all, column| all | column.missing);
    let texts = columns.iter_mut().zip(profiles).filter(|(column, _)| column.field.data_type().is_string());
    // A column that is given a text type keeps all its texts.
    for (column, profile) in texts.filter(|(_, profile)| profile.given.is_none()) {
        column.missing = profile.markers & proven & cells::UNAMBIGUOUS_MARKERS;
    }
    check_options_are_used(profiles, &columns, options)?;
    notes::annotate(&mut columns, &profiles.iter().collect_vec(), options);
    Ok(columns)
}

/// Returns the columns of an external table that declares them. Their values are parsed as PostgreSQL would parse them.
pub(super) fn declared(profiles: &[ColumnProfile]) -> Vec<Column> {
    let column = |profile: &ColumnProfile| {
        let field = profile.given.clone()?.with_name(&profile.name);
        let conversion = match (field.data_type(), profile.numbers.styles.remaining.first()) {
            (DataType::Int64 | DataType::Float64, Some(&style)) => Conversion::Number(style),
            _ => Conversion::Plain,
        };
        Some(Column { field, conversion: Ok(conversion), missing: 0, note: None })
    };
    profiles.iter().filter_map(column).collect()
}

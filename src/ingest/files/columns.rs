//! Chooses each column's type and reading from the evidence, or names the ambiguity that prevents it.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use itertools::Itertools;

use super::cells::{self, Column, Reading};
use super::formats::format_of;
use super::guess::Guess;
use super::notes::{self, as_option};
use super::numbers::Style;
use super::options::{EpochUnit, FileOptions};
use super::rules::{Rule, names_a_time};
use super::tally::{Example, Kind};
use super::times::{self, Order};
use crate::error::{Code, Error, Result};
use crate::types::time;

/// What the whole file says about how any one column is to be read.
pub(super) struct Conventions<'a> {
    pub options: &'a FileOptions,
    pub delimiter: u8,
    /// The decimal mark of the columns that leave no doubt.
    pub point: Option<char>,
    /// A hint must give a format for the dates of every column, since `timestamp_format` is for all of them.
    pub dates: Vec<&'a str>,
}

fn ambiguous(guess: &Guess, value: &str, doubt: &str, option: &str, cure: &str) -> Error {
    Code::InvalidText
        .error(format!("column \"{}\" is ambiguous without {option}: \"{value}\" {doubt}", guess.name))
        .with_hint(format!("Give read_csv {cure}."))
}

impl Conventions<'_> {
    /// Whether the file is from a place that writes a decimal comma.
    fn is_continental(&self) -> bool {
        self.delimiter == b';' || self.point == Some(',')
    }

    fn time_reading(&self, guess: &Guess) -> Result<Reading> {
        let rules = &guess.times.rules;
        if let Some(value) = rules.doubt().filter(|_| rules.is_open) {
            // Where numbers have a decimal comma, `31.01.26` has its day first.
            let has_dots = value.trim_start_matches(|next: char| next.is_ascii_digit()).starts_with('.');
            if !(has_dots && self.is_continental()) {
                return Err(self.ambiguous_order(guess, value));
            }
        }
        let (value, doubt) = match (&guess.times.zoned, self.options.timezone) {
            ([_, _, Some(value)], None) => (value, "has a zone that several places use"),
            ([Some(_), Some(value), _], None) => (value, "has no zone, and other times have one"),
            _ => return Ok(Reading::Time(rules.ways[0])),
        };
        Err(ambiguous(guess, value, doubt, "a timezone", "the place's zone, as in timezone => 'America/Chicago'"))
    }

    fn ambiguous_order(&self, guess: &Guess, value: &str) -> Error {
        let is_open = |order: &Order| guess.times.rules.ways.contains(&Rule::Ordered(*order));
        let orders = Order::ALL.into_iter().filter(is_open).collect_vec();
        let parts = orders.iter().map(|order| format!("its {}", order.first_part())).join(" or ");
        let cure = |&order: &Order| {
            let in_any_order = |date| [order].into_iter().chain(Order::ALL).find_map(|order| format_of(date, order));
            let formats = [value].into_iter().chain(self.dates.iter().copied()).filter_map(in_any_order);
            as_option("timestamp_format", &formats.unique().collect_vec())
        };
        let cures = orders.iter().map(cure).join(" or ");
        ambiguous(guess, value, &format!("can have {parts} first"), "a timestamp_format", &cures)
    }

    /// The error for a column of dates of which `timestamp_format` does not fit all. As text, it would sort wrongly.
    fn unfit_format(&self, guess: &Guess) -> Option<Error> {
        let (given, Example { file, line, text }) = (&self.options.timestamp_formats, guess.misfit.as_ref()?);
        let is_date = Order::ALL.iter().any(|&order| times::spelled(text, order).is_some());
        if given.is_empty() || !is_date || !guess.tally.strays.is_empty() || guess.tally.count(Kind::Number) > 0 {
            return None;
        }
        let starts_alike = |own: &String| given.iter().any(|format| format.get(..2) == own.get(..2));
        let own = Order::ALL.iter().filter_map(|&order| format_of(text, order)).find_or_first(starts_alike);
        let all = as_option("timestamp_format", &given.iter().cloned().chain(own).collect_vec());
        let message = format!("\"{text}\" in column \"{}\" does not fit timestamp_format", guess.name);
        let error = Code::InvalidText.error(format!("{message}, on line {line} of {file}"));
        Some(error.with_hint(format!("Give read_csv a format for each form that its times have, as in {all}.")))
    }

    fn style(&self, guess: &Guess) -> Result<Style> {
        let (ways, doubt) = (&guess.numbers.styles.ways, guess.numbers.styles.doubt());
        match (doubt, self.point) {
            (None, _) => Ok(ways[0]),
            (Some(_), Some(',')) if self.delimiter != b',' => Ok(ways[1]),
            (Some(_), Some('.')) => Ok(ways[0]),
            (Some(value), None) if value.contains('.') && self.delimiter == b',' => Ok(ways[0]),
            // Nobody writes these currencies with three digits after a decimal comma.
            (Some(value), None)
                if value.contains(',')
                    && matches!(&guess.numbers.units[..], [(unit, _)] if ["$", "£", "¥", "₹", "₩"].contains(&&**unit)) =>
            {
                Ok(ways[0])
            }
            (Some(value), _) => {
                let cure = "decimal => ',' or decimal => '.'";
                Err(ambiguous(guess, value, "can have a fraction or thousands", "decimal or thousands", cure))
            }
        }
    }

    fn time_type(&self, guess: &Guess) -> Option<DataType> {
        let times = &guess.times;
        let unit = if times.has_far_time { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
        Some(match times.rules.ways.first().filter(|_| times.rules.is_open)? {
            // Too many other numbers look like serial numbers.
            Rule::SerialDays if self.options.epoch_unit != EpochUnit::SerialDays => return None,
            Rule::Clock if times.passes_first_day => DataType::Interval(IntervalUnit::MonthDayNano),
            Rule::Clock => DataType::Time64(TimeUnit::Nanosecond),
            _ if times.has_clock => DataType::Timestamp(unit, self.options.timezone.map(|_| "+00:00".into())),
            _ => DataType::Date32,
        })
    }

    fn found_type(&self, guess: &Guess, style: &Result<Style>) -> DataType {
        let numbers = &guess.numbers;
        let are_names = numbers.code.is_some() || numbers.has_only_addresses || numbers.has_only_labels;
        let may_group_by_points = self.is_continental()
            || self.options.decimal.or(self.options.thousands).is_some()
            || !numbers.units.is_empty();
        match style {
            _ if !guess.has_values => DataType::Utf8,
            _ if guess.is_boolean => DataType::Boolean,
            _ if let Some(time_type) = self.time_type(guess) => time_type,
            _ if !numbers.styles.is_open || are_names || numbers.has_mixed_units() => DataType::Utf8,
            // 1.100.200 is more likely the number of a version.
            Ok(style) if style.point == ',' && !numbers.has_fractions(*style) && !may_group_by_points => DataType::Utf8,
            Ok(style) => numbers.digits.data_type(numbers.has_fractions(*style)),
            Err(_) => numbers.digits.data_type(true),
        }
    }

    pub fn column(&self, guess: &Guess) -> Column {
        let style = self.style(guess);
        let found = || Field::new("", self.found_type(guess, &style), true);
        let field = guess.given.clone().unwrap_or_else(found).with_name(&guess.name);
        let is_clock = guess.times.is_by(Rule::Clock) && (guess.given.is_none() || !guess.times.passes_first_day);
        let (reading, mut missing) = match field.data_type() {
            of if time::tick(of).is_some() => (self.time_reading(guess), guess.markers),
            of if of.is_numeric() => (style.map(Reading::Number), guess.markers),
            of if of.is_string() => {
                (self.unfit_format(guess).filter(|_| guess.given.is_none()).map_or(Ok(Reading::Plain), Err), 0)
            }
            _ => (Ok(if is_clock { Reading::Time(Rule::Clock) } else { Reading::Plain }), guess.markers),
        };
        if guess.given.as_ref().is_some_and(|field| field.data_type().is_floating()) {
            missing &= !cells::marker("NaN", self.options);
        }
        Column { field, reading, missing, note: None }
    }
}

/// `epoch_unit` is meant for the columns whose name or type says that they are times, if there are any.
fn restrict_epochs(guesses: &mut [Guess]) {
    let is_counted =
        |guess: &Guess| guess.is_time() && matches!(guess.times.rules.ways[..], [Rule::Epoch(_) | Rule::SerialDays]);
    let is_said = |guess: &Guess| guess.given.is_some() || names_a_time(&guess.name);
    if guesses.iter().any(|guess| is_counted(guess) && is_said(guess)) {
        let others = guesses.iter_mut().filter(|guess| is_counted(guess) && !is_said(guess));
        others.for_each(|guess| guess.times.rules.is_open = false);
    }
}

fn decimal_mark(guesses: &[Guess]) -> Option<char> {
    let numbers = guesses.iter().filter(|guess| guess.numbers.styles.is_open && !guess.times.rules.is_open);
    let marks = numbers.filter_map(|guess| match guess.numbers.styles.ways[..] {
        [style] if style.point == '.' || guess.numbers.has_fractions(style) => Some(style.point),
        _ => None,
    });
    marks.unique().exactly_one().ok()
}

/// An option for times that no column takes is a mistake.
fn check_options_are_used(guesses: &[Guess], columns: &[Column], options: &FileOptions) -> Result<()> {
    let is_used = |is_by_option: fn(Rule) -> bool| {
        columns.iter().any(|column| matches!(column.reading, Ok(Reading::Time(rule)) if is_by_option(rule)))
            || columns.iter().any(|column| column.field.data_type().is_temporal() && column.reading.is_err())
            || guesses.iter().all(|guess| !guess.has_values)
    };
    let option = match options.epoch_unit {
        _ if !options.timestamp_formats.is_empty() && !is_used(|rule| rule == Rule::Format) => {
            columns.iter().filter(|column| column.field.data_type().is_string()).try_for_each(Column::check)?;
            "timestamp_format"
        }
        EpochUnit::Nanoseconds(_) | EpochUnit::SerialDays if !is_used(|rule| rule != Rule::Clock) => "epoch_unit",
        _ => return Ok(()),
    };
    Err(Code::InvalidText
        .error(format!("no column has only times that fit {option}"))
        .with_hint("Say which one has, with types => ['TIMESTAMP', …], to see the value that does not fit."))
}

/// The columns of delimited files. Each column may settle what another leaves open.
pub(super) fn settle(guesses: &mut [Guess], delimiter: u8, options: &FileOptions) -> Result<Vec<Column>> {
    restrict_epochs(guesses);
    let guesses = &*guesses;
    let needs_format = |guess: &&Guess| {
        matches!(guess.times.rules.ways.first(), Some(Rule::Ordered(_)) if guess.is_time())
            && guess.times.examples.iter().any(|date| Rule::Iso.read(date, &[]).is_none())
    };
    let dates = guesses.iter().filter(needs_format).flat_map(|guess| &guess.times.examples).map(String::as_str);
    // More than these would make a hint that nobody can read.
    let dates = dates.unique_by(|date| date.replace(|next: char| next.is_ascii_digit(), "0")).take(100).collect();
    let conventions = Conventions { options, delimiter, point: decimal_mark(guesses), dates };
    let mut columns = guesses.iter().map(|guess| conventions.column(guess)).collect_vec();
    let proven = columns.iter().fold(cells::marker("\\N", options), |all, column| all | column.missing);
    for (column, guess) in columns.iter_mut().zip(guesses).filter(|(column, _)| column.field.data_type().is_string()) {
        column.missing = if guess.given.is_some() { 0 } else { guess.markers & proven & cells::NEVER_WORDS };
    }
    check_options_are_used(guesses, &columns, options)?;
    notes::annotate(&mut columns, &guesses.iter().collect_vec(), options);
    Ok(columns)
}

/// The columns of an external table that declares them, which are read as PostgreSQL would.
pub(super) fn declared(guesses: &[Guess]) -> Vec<Column> {
    let column = |guess: &Guess| {
        let field = guess.given.clone()?.with_name(&guess.name);
        let reading = match (field.data_type(), guess.numbers.styles.ways.first()) {
            (DataType::Int64 | DataType::Float64, Some(&style)) => Reading::Number(style),
            _ => Reading::Plain,
        };
        Some(Column { field, reading: Ok(reading), missing: 0, note: None })
    };
    guesses.iter().filter_map(column).collect()
}

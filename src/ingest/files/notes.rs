//! Tells users what was guessed about a column, and why one that is mostly numbers or times is text.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::cells::{Column, MARKERS, Reading};
use super::guess::Guess;
use super::options::{EpochUnit, FileOptions};
use super::rules::{Rule, UNITS};
use super::tally::{self, Example, Kind, MAX_STRAYS};
use super::times::Order;
use crate::render::type_name;
use crate::types::TYPE_NOTE;

/// A cure spells out the types of at most so many columns.
const MAX_LISTED_TYPES: usize = 40;

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// An option of `read_csv` with a list for its value, as it is written in SQL.
pub(super) fn as_list_option(name: &str, values: &[String]) -> String {
    format!("{name} => [{}]", values.iter().map(|value| literal(value)).join(", "))
}

/// Like [`as_list_option`], but a lone value has no brackets.
pub(super) fn as_option(name: &str, values: &[String]) -> String {
    match values {
        [value] => format!("{name} => {}", literal(value)),
        _ => as_list_option(name, values),
    }
}

/// Gives the columns of one table their notices and type notes.
pub(super) fn annotate(columns: &mut [Column], guesses: &[&Guess], options: &FileOptions) {
    let with_values = guesses.iter().filter(|guess| guess.tally.is_mostly(&[Kind::Number, Kind::Time]));
    let markers = with_values.flat_map(|guess| &guess.marker_texts).chain(options.null_values.iter().flatten());
    let types = columns.iter().map(|column| sql_type(column.field.data_type())).collect();
    let cures = Cures { options, types, null_values: markers.unique().cloned().collect() };
    for (index, (column, guess)) in columns.iter_mut().zip(guesses).enumerate() {
        let is_text = guess.given.is_none() && guess.has_values && *column.field.data_type() == DataType::Utf8;
        let is_text = is_text && column.field.metadata().is_empty() && column.reading.is_ok();
        if let Some(note) = is_text.then(|| cures.type_note(index, guess)).flatten() {
            column.field.metadata_mut().insert(TYPE_NOTE.into(), note);
        }
        column.note = notice(column, guess, options).map(|note| format!("in column \"{}\", {note}", guess.name));
    }
}

fn sql_type(data_type: &DataType) -> String {
    type_name(data_type).to_uppercase()
}

/// The one guess about a column that is most worth a notice.
fn notice(column: &Column, guess: &Guess, options: &FileOptions) -> Option<String> {
    let is_guessed = guess.given.is_none();
    let guesses_unit = is_guessed && options.epoch_unit == EpochUnit::Unknown;
    let of_epoch = |unit: &str| format!("numbers are taken for {unit}; epoch_unit => 'none' would keep them");
    let misfit = guess.tally.strays.first().or(guess.misfit.as_ref());
    Some(match column.reading {
        Ok(Reading::Time(Rule::Epoch(unit))) if guesses_unit => {
            of_epoch(&format!("{} since 1970", UNITS.iter().find(|known| known.0 == unit)?.1))
        }
        Ok(Reading::Time(Rule::Digits)) if guesses_unit => of_epoch("dates"),
        Ok(Reading::Number(_)) if guesses_unit && guess.times.is_by(Rule::SerialDays) => {
            "numbers may be a spreadsheet's dates; epoch_unit => 'excel' would read them so".into()
        }
        Ok(Reading::Plain)
            if let Some(misfit) = misfit
                && is_guessed
                && !options.is_json
                && !guess.is_typed()
                && guess.tally.is_mostly(&[Kind::Number, Kind::Time]) =>
        {
            format!(
                "all is text because of \"{}\" on line {}; null_values could make that NULL",
                misfit.text, misfit.line
            )
        }
        Ok(Reading::Time(Rule::Ordered(order))) if guess.times.has_short_year => {
            let place = if order == Order::Ymd { "first" } else { "last" };
            format!("a year of two digits is taken to come {place}; timestamp_format would say otherwise")
        }
        Ok(Reading::Number(_)) if is_guessed && let [(unit, _)] = &guess.numbers.units[..] => {
            format!("numbers are read without their \"{unit}\"; types would keep them as text")
        }
        _ if column.missing != 0 => {
            let markers = MARKERS.iter().enumerate().filter(|(bit, _)| column.missing >> bit & 1 == 1);
            format!("{} is taken for NULL; null_values would say otherwise", markers.map(|it| it.1).join(", "))
        }
        _ => return None,
    })
}

/// What it takes to write a cure that leaves the table's other columns as they are.
struct Cures<'a> {
    options: &'a FileOptions,
    types: Vec<String>,
    /// The texts that are NULL already. `null_values` replaces the usual ones, so a cure has to repeat these.
    null_values: Vec<String>,
}

impl Cures<'_> {
    fn type_note(&self, index: usize, guess: &Guess) -> Option<String> {
        let (Example { file, line, text }, reason, cure) = match guess.tally.strays.first() {
            _ if guess.numbers.styles.is_open => self.of_numbers(index, guess)?,
            Some(stray) => self.of_stray(guess, stray)?,
            None => {
                let cure = match self.options.is_json || guess.tally.count(Kind::Number) > 0 {
                    true => "Write all its values in one way.".into(),
                    false => {
                        "Write all its times in one way, or list their formats in read_csv's timestamp_format.".into()
                    }
                };
                (guess.misfit.as_ref()?, ", which is written unlike the values before it", cure)
            }
        };
        Some(format!("Column \"{}\" is text because line {line} of {file} has \"{text}\"{reason}. {cure}", guess.name))
    }

    /// For a column in which every value is a number.
    fn of_numbers<'a>(&self, index: usize, guess: &'a Guess) -> Option<(&'a Example, &'static str, String)> {
        let numbers = &guess.numbers;
        let has_fractions = numbers.styles.ways.iter().any(|&style| numbers.has_fractions(style));
        let wanted = match numbers.digits.data_type(has_fractions) {
            DataType::Utf8 => numbers.digits.decimal().unwrap_or(DataType::Float64),
            other => other,
        };
        let (example, reason) = match (&numbers.code, &numbers.long) {
            _ if numbers.has_only_addresses || numbers.has_only_labels => return None,
            _ if numbers.has_mixed_units() => (&numbers.units.last()?.1, ", and other values are not in that unit"),
            (Some(code), _) => (code, ", which is written like an identifier"),
            (_, Some(long)) => (long, ", which has too many digits for a double"),
            _ if self.options.is_json => (numbers.bare.as_ref()?, " in quotes"),
            _ => (numbers.bare.as_ref()?, ", which may be the number of a version"),
        };
        let cure = match sql_type(&wanted) {
            _ if self.options.is_json && numbers.has_mixed_units() => "Take the units off before a cast.".into(),
            wanted if self.options.is_json => format!("For numbers, write {}::{wanted}.", identifier(guess)),
            wanted if self.types.len() > MAX_LISTED_TYPES => {
                format!("For numbers, give read_csv types, with '{wanted}' for column {}.", index + 1)
            }
            wanted => {
                let mut types = self.types.clone();
                types[index] = wanted;
                format!("For numbers, give read_csv {}.", as_list_option("types", &types))
            }
        };
        Some((example, reason, cure))
    }

    /// For a column in which some values are neither numbers nor times.
    fn of_stray<'a>(&self, guess: &Guess, stray: &'a Example) -> Option<(&'a Example, &'static str, String)> {
        let (tally, name) = (&guess.tally, identifier(guess));
        if tally.count(Kind::Duration) > 0 && tally.is_mostly(&[Kind::Duration, Kind::Time]) {
            return Some((
                stray,
                ", which is no plain time of day",
                format!("For lengths of time, write {name}::INTERVAL."),
            ));
        }
        if tally.count(Kind::Text) + tally.count(Kind::Time) + tally.count(Kind::Duration) == 0 {
            let mut units = tally.strays.iter().filter_map(|stray| tally::unit_of_measure(&stray.text));
            let cure = match units.all_equal_value() {
                Ok(unit) if tally.count(Kind::Number) == 0 => {
                    format!("For numbers, write trim(replace({name}, {}, ''))::DOUBLE PRECISION.", literal(unit))
                }
                _ => "Not all its values are in that unit, so convert them with CASE, or correct the file.".into(),
            };
            return Some((stray, ", which has a unit", cure));
        }
        if !tally.is_mostly(&[Kind::Number, Kind::Time]) {
            return None;
        }
        let has_numbers = tally.count(Kind::Number) >= tally.count(Kind::Time);
        let strays = tally.strays.iter().map(|stray| stray.text.clone());
        let cure = if tally.strays.len() == MAX_STRAYS {
            "It has many such values, which must be corrected or made NULL.".into()
        } else if self.options.is_json {
            let nulls = strays.chain(guess.marker_texts.iter().cloned());
            let kept = nulls.fold(name, |kept, null| format!("nullif({kept}, {})", literal(&null)));
            format!("To make that NULL, write {kept}::{}.", if has_numbers { "NUMERIC" } else { "TIMESTAMP" })
        } else {
            let nulls = strays.chain(self.null_values.iter().cloned()).collect_vec();
            format!("To make that NULL, give read_csv {}.", as_list_option("null_values", &nulls))
        };
        Some((stray, if has_numbers { ", which is not a number" } else { ", which is not a time" }, cure))
    }
}

fn identifier(guess: &Guess) -> String {
    format!("\"{}\"", guess.name.replace('"', "\"\""))
}

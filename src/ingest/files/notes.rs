//! Tells users what was guessed about a column, and why one that is mostly numbers or times is text.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::cells::{Column, Conversion, NULL_MARKERS};
use super::options::{EpochUnit, FileOptions};
use super::profile::ColumnProfile;
use super::rules::{TimeRule, UNITS};
use super::tally::{self, Example, Kind, MAX_OUTLIERS};
use super::times::DateOrder;
use crate::render::type_name;
use crate::sql::quoted;
use crate::types::TYPE_NOTE;

/// A hint lists the types of all columns only if there are at most this many.
const MAX_LISTED_TYPES: usize = 40;

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Writes an option of `read_csv` whose value is a list, as SQL.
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

/// Adds a notice to each column about which something was guessed. A column that unexpectedly is text also gets a type
/// note, which becomes the hint of any type error that it causes.
pub(super) fn annotate(columns: &mut [Column], profiles: &[&ColumnProfile], options: &FileOptions) {
    let with_values = profiles.iter().filter(|profile| profile.tally.is_mostly(&[Kind::Number, Kind::Time]));
    let markers = with_values.flat_map(|profile| &profile.marker_texts).chain(options.null_values.iter().flatten());
    let types = columns.iter().map(|column| type_name(column.field.data_type()).to_uppercase()).collect();
    let hints = Hints { options, types, null_values: markers.unique().cloned().collect() };
    for (index, (column, profile)) in columns.iter_mut().zip(profiles).enumerate() {
        let is_text = profile.given.is_none() && profile.has_values && *column.field.data_type() == DataType::Utf8;
        let is_text = is_text && column.field.metadata().is_empty() && column.conversion.is_ok();
        if let Some(note) = is_text.then(|| hints.type_note(index, profile)).flatten() {
            column.field.metadata_mut().insert(TYPE_NOTE.into(), note);
        }
        column.note = notice(column, profile, options).map(|note| format!("in column \"{}\", {note}", profile.name));
    }
}

/// Returns the notice about the most important guess for a column, if there was one.
fn notice(column: &Column, profile: &ColumnProfile, options: &FileOptions) -> Option<String> {
    let is_guessed = profile.given.is_none();
    let guesses_unit = is_guessed && options.epoch_unit == EpochUnit::Unknown;
    let of_epoch = |unit: &str| format!("numbers are taken for {unit}; epoch_unit => 'none' would keep them");
    let mismatch = profile.tally.outliers.first().or(profile.mismatch.as_ref());
    let is_nearly_typed = !profile.is_typed() && profile.tally.is_mostly(&[Kind::Number, Kind::Time]);
    let mismatch = mismatch.filter(|_| is_guessed && is_nearly_typed && !options.is_json);
    Some(match column.conversion {
        Ok(Conversion::Time(TimeRule::Epoch(unit))) if guesses_unit => {
            of_epoch(&format!("{} since 1970", UNITS.iter().find(|known| known.0 == unit)?.1))
        }
        Ok(Conversion::Time(TimeRule::Digits)) if guesses_unit => of_epoch("dates"),
        Ok(Conversion::Number(_)) if guesses_unit && profile.times.is_by(TimeRule::SerialDays) => {
            "numbers may be a spreadsheet's dates; epoch_unit => 'excel' would read them so".into()
        }
        Ok(Conversion::Plain) if let Some(Example { text, line, .. }) = mismatch => {
            format!("all is text because of \"{text}\" on line {line}; null_values could make that NULL")
        }
        Ok(Conversion::Time(TimeRule::Ordered(order))) if profile.times.has_short_year => {
            let place = if order == DateOrder::Ymd { "first" } else { "last" };
            format!("a year of two digits is taken to come {place}; timestamp_format would say otherwise")
        }
        Ok(Conversion::Number(_)) if is_guessed && let [(unit, _)] = &profile.numbers.units[..] => {
            format!("numbers are read without their \"{unit}\"; types would keep them as text")
        }
        _ if column.missing != 0 => {
            let markers = NULL_MARKERS.iter().enumerate().filter(|(bit, _)| column.missing >> bit & 1 == 1);
            format!("{} is taken for NULL; null_values would say otherwise", markers.map(|it| it.1).join(", "))
        }
        _ => return None,
    })
}

/// Writes hints that fix one column, and leave the table's other columns as they are.
struct Hints<'a> {
    options: &'a FileOptions,
    types: Vec<String>,
    /// The texts that are NULL already. The option `null_values` replaces the usual markers, so a hint must repeat
    /// these.
    null_values: Vec<String>,
}

/// Why a column is text: a value that shows it, what is wrong with that value, and the fix.
type Explanation<'a> = (&'a Example, &'static str, String);

impl Hints<'_> {
    fn type_note(&self, index: usize, profile: &ColumnProfile) -> Option<String> {
        let (Example { file, line, text }, reason, fix) = match profile.tally.outliers.first() {
            _ if profile.numbers.styles.is_open => self.of_numbers(index, profile)?,
            Some(outlier) => self.of_outlier(profile, outlier)?,
            None => {
                let fix = match self.options.is_json || profile.tally.count(Kind::Number) > 0 {
                    true => "Write all its values in one way.",
                    false => "Write all its times in one way, or list their formats in read_csv's timestamp_format.",
                };
                (profile.mismatch.as_ref()?, ", which is written unlike the values before it", fix.into())
            }
        };
        Some(format!("Column \"{}\" is text because line {line} of {file} has \"{text}\"{reason}. {fix}", profile.name))
    }

    /// Returns an example, a reason and a fix for a column that is text although every value in it is a number.
    fn of_numbers<'a>(&self, index: usize, profile: &'a ColumnProfile) -> Option<Explanation<'a>> {
        let numbers = &profile.numbers;
        let has_fractions = numbers.styles.remaining.iter().any(|&style| numbers.has_fractions(style));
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
        let fix = match type_name(&wanted).to_uppercase() {
            _ if self.options.is_json && numbers.has_mixed_units() => "Take the units off before a cast.".into(),
            wanted if self.options.is_json => format!("For numbers, write {}::{wanted}.", quoted(&profile.name)),
            wanted if self.types.len() > MAX_LISTED_TYPES => {
                format!("For numbers, give read_csv types, with '{wanted}' for column {}.", index + 1)
            }
            wanted => {
                let mut types = self.types.clone();
                types[index] = wanted;
                format!("For numbers, give read_csv {}.", as_list_option("types", &types))
            }
        };
        Some((example, reason, fix))
    }

    /// Returns an example, a reason and a fix for a column in which some values are neither numbers nor times.
    fn of_outlier<'a>(&self, profile: &ColumnProfile, outlier: &'a Example) -> Option<Explanation<'a>> {
        let (tally, name) = (&profile.tally, quoted(&profile.name));
        if tally.count(Kind::Duration) > 0 && tally.is_mostly(&[Kind::Duration, Kind::Time]) {
            let fix = format!("For lengths of time, write {name}::INTERVAL.");
            return Some((outlier, ", which is no plain time of day", fix));
        }
        if tally.count(Kind::Text) + tally.count(Kind::Time) + tally.count(Kind::Duration) == 0 {
            let mut units = tally.outliers.iter().filter_map(|outlier| tally::unit_of_measure(&outlier.text));
            let fix = match units.all_equal_value() {
                Ok(unit) if tally.count(Kind::Number) == 0 => {
                    format!("For numbers, write trim(replace({name}, {}, ''))::DOUBLE PRECISION.", literal(unit))
                }
                _ => "Not all its values are in that unit, so convert them with CASE, or correct the file.".into(),
            };
            return Some((outlier, ", which has a unit", fix));
        }
        if !tally.is_mostly(&[Kind::Number, Kind::Time]) {
            return None;
        }
        let has_numbers = tally.count(Kind::Number) >= tally.count(Kind::Time);
        let outliers = tally.outliers.iter().map(|outlier| outlier.text.clone());
        let fix = if tally.outliers.len() == MAX_OUTLIERS {
            "It has many such values, which must be corrected or made NULL.".into()
        } else if self.options.is_json {
            let nulls = outliers.chain(profile.marker_texts.iter().cloned());
            let kept = nulls.fold(name, |kept, null| format!("nullif({kept}, {})", literal(&null)));
            format!("To make that NULL, write {kept}::{}.", if has_numbers { "NUMERIC" } else { "TIMESTAMP" })
        } else {
            let nulls = outliers.chain(self.null_values.iter().cloned()).collect_vec();
            format!("To make that NULL, give read_csv {}.", as_list_option("null_values", &nulls))
        };
        Some((outlier, if has_numbers { ", which is not a number" } else { ", which is not a time" }, fix))
    }
}

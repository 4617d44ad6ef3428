//! Reads values from their PostgreSQL text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, StringArray, StringBuilder, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::json::ReaderBuilder;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use postgres_types::{Kind, Type};

use crate::error::{Code, Error, Result, abbreviate};
use crate::render::{arrow_type, type_name};
use crate::time;

/// The type in which a parameter is computed with. A `numeric` has the precision of its `text`.
pub(crate) fn parameter_type(pg_type: &Type, text: &str) -> DataType {
    match arrow_type(pg_type) {
        // Drivers send each integer in the smallest type that holds it, and arithmetic wraps around.
        Some(DataType::Int16) => DataType::Int64,
        Some(data_type) => data_type,
        None if *pg_type == Type::NUMERIC => numeric_type(text),
        None if *pg_type == Type::NUMERIC_ARRAY => {
            let numbers = split_list(text).unwrap_or_default().into_iter().flatten();
            let scale = numbers.map(|number| numeric_type(&number)).try_fold(0, |most, own| match own {
                DataType::Decimal128(_, scale) => Some(scale.max(most)),
                _ => None,
            });
            DataType::new_list(scale.map_or(DataType::Float64, |scale| DataType::Decimal128(38, scale)), true)
        }
        None => DataType::Utf8,
    }
}

pub(crate) fn parse_parameter(pg_type: &Type, text: Option<&str>) -> Result<ScalarValue> {
    let data_type = parameter_type(pg_type, text.unwrap_or("0"));
    let text = text.map(|text| as_local(pg_type, text));
    let value = parse_column(&StringArray::from(vec![text.as_deref()]), &data_type).map_err(|(_, error)| error)?;
    Ok(ScalarValue::try_from_array(&value, 0)?)
}

/// A type that has no zone ignores one, as in PostgreSQL. JDBC and node send the local time with its offset, and read
/// what comes back as local.
fn as_local<'a>(pg_type: &Type, text: &'a str) -> Cow<'a, str> {
    match (pg_type, pg_type.kind()) {
        (&Type::TIMESTAMP | &Type::TIME, _) => {
            let clock = text.find(':').unwrap_or(text.len());
            text[clock..].find(['+', '-']).map_or(text, |sign| &text[..clock + sign]).into()
        }
        (&Type::DATE, _) => {
            text.split([' ', 'T']).next().filter(|day| day.len() == "2026-01-31".len()).unwrap_or(text).into()
        }
        (&Type::TIMESTAMP_ARRAY | &Type::TIME_ARRAY | &Type::DATE_ARRAY, Kind::Array(element))
            if let Some(times) = split_list(text) =>
        {
            let times = times.iter().map(|time| time.as_ref().map_or("NULL".into(), |time| as_local(element, time)));
            format!("{{{}}}", times.format(",")).into()
        }
        _ => text.into(),
    }
}

/// The narrowest decimal that holds a number, if there is one.
fn numeric_type(text: &str) -> DataType {
    let text = without_exponent(text.trim());
    let digits = text.trim_start_matches(['+', '-']);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    match whole.len().max(1) + fraction.len() {
        precision @ ..=38 if is_plain => DataType::Decimal128(precision as u8, fraction.len() as i8),
        _ => DataType::Float64,
    }
}

/// `1.5e2` as `150`. Any other text is left as it is.
fn without_exponent(text: &str) -> String {
    let Some((number, Ok(exponent))) = text.split_once(['e', 'E']).map(|(number, power)| (number, power.parse::<i8>()))
    else {
        return text.into();
    };
    let (sign, digits) = number.split_at(usize::from(number.starts_with(['+', '-'])));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if has_no_digit(digits) || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return text.into();
    }
    let shift = usize::from(exponent.unsigned_abs());
    let (digits, point) = match exponent < 0 {
        true => (format!("{}{whole}{fraction}", "0".repeat(shift)), whole.len()),
        false => (format!("{whole}{fraction:0<shift$}"), whole.len() + shift),
    };
    let (whole, fraction) = digits.split_at(point);
    format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." })
}

/// An error comes with the first row that has it.
pub(crate) fn parse_column(texts: &StringArray, data_type: &DataType) -> Result<ArrayRef, (usize, Error)> {
    if texts.null_count() == texts.len() {
        return Ok(new_null_array(data_type, texts.len()));
    }
    // Padding, and forms that Arrow does not know, are rare, so they are looked for only when the plain reading fails.
    let tidy = |text: &str| match data_type {
        DataType::Timestamp(..) => time::with_seconds(text.trim()).unwrap_or_else(|| text.trim().into()),
        DataType::Date32 => day_of(text.trim()).into(),
        DataType::Interval(_) if is_number(text) => format!("{} seconds", text.trim()),
        DataType::Interval(_) => text.split_whitespace().map(spell_out_clock).join(" "),
        DataType::Decimal128(..) => without_exponent(text.trim()),
        _ => text.trim().into(),
    };
    let tidied = |texts: &StringArray| texts.iter().map(|text| text.map(tidy)).collect::<StringArray>();
    let parse = |texts: &StringArray| convert(texts, data_type).or_else(|| convert(&tidied(texts), data_type));
    parse(texts).ok_or_else(|| {
        let row = (0..texts.len()).find(|&row| parse(&texts.slice(row, 1)).is_none()).unwrap_or(0);
        let message = format!("invalid input for type {}: \"{}\"", type_name(data_type), abbreviate(texts.value(row)));
        (row, Code::InvalidText.error(message))
    })
}

/// The `-01:30:00.5` of an interval, in words.
fn spell_out_clock(word: &str) -> String {
    let (sign, clock) = word.strip_prefix('-').map_or(("", word), |clock| ("-", clock));
    match clock.split(':').collect_vec() {
        parts if matches!(parts.len(), 2 | 3) => parts
            .iter()
            .zip(["hours", "minutes", "seconds"])
            .map(|(count, unit)| format!("{sign}{count} {unit}"))
            .join(" "),
        _ => word.into(),
    }
}

fn convert(texts: &StringArray, data_type: &DataType) -> Option<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let column: ArrayRef = match data_type {
        DataType::List(element) => lists(texts, element)?,
        DataType::Struct(_) => from_json(texts, data_type, true)?,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            let values = texts.iter().map(|text| text.map_or(Some(None), |text| bytea(text).map(Some)));
            Arc::new(values.collect::<Option<BinaryArray>>()?)
        }
        _ if is_misread(texts, data_type) => return None,
        _ => Arc::new(texts.clone()),
    };
    let values = cast_with_options(&column, data_type, &strict).ok()?;
    (!overflows(texts, &values)).then_some(values)
}

/// Whether Arrow would take one of `texts` for what it does not mean in PostgreSQL.
fn is_misread(texts: &StringArray, data_type: &DataType) -> bool {
    let mut texts = texts.iter().flatten();
    match data_type {
        // As zero.
        DataType::Decimal128(..) | DataType::Decimal256(..) => texts.any(has_no_digit),
        // As months, or as a count of the smallest unit.
        DataType::Interval(_) | DataType::Time32(_) | DataType::Time64(_) => texts.any(is_number),
        // As the day that it then is in UTC.
        DataType::Date32 => texts.any(|text| day_of(text) != text),
        _ => false,
    }
}

/// Whether a number has been read as infinity.
fn overflows(texts: &StringArray, values: &ArrayRef) -> bool {
    let has_digits = |row: usize| texts.is_valid(row) && !has_no_digit(texts.value(row));
    match values.data_type() {
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().values().iter().positions(|x| x.is_infinite()).any(has_digits)
        }
        DataType::Float64 => {
            values.as_primitive::<Float64Type>().values().iter().positions(|x| x.is_infinite()).any(has_digits)
        }
        _ => false,
    }
}

/// The date that a timestamp starts with. Any other text is left whole.
fn day_of(text: &str) -> &str {
    let is_timestamp = || string_to_timestamp_nanos(&time::with_seconds(text).unwrap_or_else(|| text.into())).is_ok();
    match text.split_at_checked("2026-01-31".len()) {
        Some((day, rest)) if !rest.is_empty() && is_timestamp() => day,
        _ => text,
    }
}

fn is_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok()
}

fn has_no_digit(text: &str) -> bool {
    !text.bytes().any(|byte| byte.is_ascii_digit())
}

fn bytea(text: &str) -> Option<Vec<u8>> {
    match text.strip_prefix("\\x") {
        Some(hex) if hex.contains('+') => None,
        Some(hex) => (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect(),
        None => (!text.contains('\\')).then(|| text.into()),
    }
}

/// If it `is_strict`, a key that is no field of a struct is an error.
pub(super) fn from_json(texts: &StringArray, data_type: &DataType, is_strict: bool) -> Option<ArrayRef> {
    let builder = ReaderBuilder::new_with_field(Field::new("", data_type.clone(), true));
    let mut decoder = builder.with_strict_mode(is_strict).with_batch_size(texts.len() + 1).build_decoder().ok()?;
    for (row, text) in texts.iter().enumerate() {
        decoder.decode(format!("{}\n", text.unwrap_or("null")).as_bytes()).ok()?;
        (decoder.len() == row + 1 && !decoder.has_partial_record()).then_some(())?;
    }
    Some(decoder.flush().ok()?.map_or_else(|| new_null_array(data_type, 0), |rows| rows.column(0).clone()))
}

/// One-dimensional arrays, as `{1,NULL,"a b"}`.
fn lists(texts: &StringArray, element: &FieldRef) -> Option<ArrayRef> {
    let (mut elements, mut lengths) = (StringBuilder::new(), Vec::new());
    for text in texts {
        let values = text.map_or(Some(Vec::new()), split_list)?;
        lengths.push(values.len());
        elements.extend(values);
    }
    let values = parse_column(&elements.finish(), element.data_type()).ok()?;
    let lists =
        ListArray::try_new(element.clone(), OffsetBuffer::from_lengths(lengths), values, texts.nulls().cloned());
    Some(Arc::new(lists.ok()?))
}

fn split_list(text: &str) -> Option<Vec<Option<String>>> {
    let inside = text.strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut values, mut characters) = (Vec::new(), inside.chars().peekable());
    let mut has_more = !inside.is_empty();
    while has_more {
        let (mut value, mut in_quotes, mut was_quoted) = (String::new(), false, false);
        while characters.next_if(|next| next.is_whitespace()).is_some() {}
        has_more = loop {
            match characters.next() {
                None if in_quotes => return None,
                None => break false,
                Some('\\') => value.push(characters.next()?),
                Some('"') => (in_quotes, was_quoted) = (!in_quotes, true),
                Some(',') if !in_quotes => break true,
                Some('{' | '}') if !in_quotes => return None,
                Some(next) if was_quoted && !in_quotes && next.is_whitespace() => {}
                Some(next) => value.push(next),
            }
        };
        values.push(match value.trim_end() {
            _ if was_quoted => Some(value),
            "" => return None,
            bare => (!bare.eq_ignore_ascii_case("null")).then(|| bare.into()),
        });
    }
    Some(values)
}

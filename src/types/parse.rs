//! Reads values from their PostgreSQL text.

use std::borrow::Cow;
use std::num::IntErrorKind;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StringBuilder, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, i256};
use arrow::json::ReaderBuilder;
use bigdecimal::{BigDecimal, RoundingMode};

use super::rows::{Output, Parsed, arrow_cast, read_all};
use super::size::check_column_size;
use super::sql_type::{Type, element_of, engine_type, has_declared_scale, list_of, max_length, type_name};
use super::temporal::{self, Zone};
use super::{array, bytea, float, json_text, numeric};
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::json_type::Json;

/// Reads texts as values of the column `to`. A text that is too long for the column is an error.
pub(crate) fn parse_column(texts: &StringArray, to: &Field, zone: &Zone) -> Parsed {
    if texts.null_count() == texts.len() {
        return Ok(new_null_array(to.data_type(), texts.len()));
    }
    let (sql_type, held_as) = (Type::of(to), engine_type(to.data_type()));
    let values = match sql_type {
        _ if let Some(kind) = Json::of(to) => kind.convert(&(Arc::new(texts.clone()) as _))?,
        _ if let Some(element) = element_of(to) => lists(texts, element, zone)?,
        Type::Text | Type::Char if let Some(length) = max_length(to) => {
            if sql_type == Type::Char {
                check_column_size(length * (texts.len() - texts.null_count())).map_err(in_first_row)?;
            }
            each(texts, to, |text| fit(text, to, false).map(Some))?
        }
        Type::Text | Type::Char => Arc::new(texts.clone()),
        Type::Bool => each(texts, to, |text| Ok(boolean(trim(text))))?,
        Type::Int2 | Type::Int4 | Type::Int8 => each(texts, to, |text| integer(trim(text), sql_type))?,
        Type::Float4 => each(texts, to, |text| float::parse::<f32>(trim(text), "real"))?,
        Type::Float8 => each(texts, to, |text| float::parse::<f64>(trim(text), "double precision"))?,
        Type::Numeric => decimals(texts, &to.clone().with_data_type(held_as))?,
        Type::Bytea => each(texts, to, |text| Ok(bytea::parse(text)))?,
        _ if sql_type.is_temporal() => temporal::parse(texts, &held_as, zone)?,
        _ if let DataType::Struct(_) = to.data_type() => {
            let document = |text| json_text::check(text).map(|()| trim(text)).map_err(|_| invalid(text, to));
            from_documents(read_all(texts.iter(), |text| text.map(document).transpose())?, to, zone)?
        }
        _ => from_json(texts, to.data_type(), true).ok_or_else(|| {
            let fails = |&row: &usize| from_json(&texts.slice(row, 1), to.data_type(), true).is_none();
            let row = (0..texts.len()).find(fails).unwrap_or(0);
            (row, invalid(texts.value(row), to))
        })?,
    };
    arrow_cast(&values, to.data_type()).map_err(in_first_row)
}

fn invalid(text: &str, to: &Field) -> Error {
    Code::InvalidText.error(format!("invalid input for type {}: \"{}\"", type_name(to), abbreviate(text)))
}

/// Makes a column by parsing each text with `read`, which returns `None` for one that is malformed.
fn each<'a, T: Output>(texts: &'a StringArray, to: &Field, read: impl Fn(&'a str) -> Result<Option<T>>) -> Parsed {
    let value = |text| read(text)?.ok_or_else(|| invalid(text, to));
    let values = read_all(texts.iter(), |text| text.map(value).transpose())?;
    T::column(values, &engine_type(to.data_type())).map_err(in_first_row)
}

/// Trims white space as PostgreSQL does, which counts only ASCII.
#[inline]
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(array::is_space)
}

/// Parses a boolean. As in PostgreSQL, any prefix of one of its words is accepted, unless it is ambiguous.
fn boolean(text: &str) -> Option<bool> {
    let begins = |word: &str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    let is_true = ["true", "yes", "on", "1"].into_iter().any(begins);
    let is_false = ["false", "no", "off", "0"].into_iter().any(begins);
    (is_true != is_false).then_some(is_true)
}

#[inline]
fn integer(text: &str, sql_type: Type) -> Result<Option<i64>> {
    let fits = |value: i64| match sql_type {
        Type::Int2 => i16::try_from(value).is_ok(),
        Type::Int4 => i32::try_from(value).is_ok(),
        _ => true,
    };
    match text.parse::<i64>() {
        Ok(value) if fits(value) => Ok(Some(value)),
        Err(error) if !matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => Ok(None),
        _ => Err(Code::OutOfRange.error(format!("value \"{}\" is out of range for type {sql_type}", abbreviate(text)))),
    }
}

fn decimals(texts: &StringArray, to: &Field) -> Parsed {
    let (precision, scale) = numeric::shape(to.data_type()).unwrap_or_default();
    let limit = numeric::power_of_ten(precision).unwrap_or(i256::MAX);
    each(texts, to, |text| match numeric::parse_plain(trim(text), scale) {
        Some(digits) if digits.wrapping_abs() < limit => Ok(Some(digits)),
        _ => numeric::parse(trim(text)).map(|value| digits_for(&value, to)).transpose(),
    })
}

/// The digits with which `value` is stored in the column `to`. Only a declared scale rounds it.
pub(super) fn digits_for(value: &BigDecimal, to: &Field) -> Result<i256> {
    let Some((precision, scale)) = numeric::shape(to.data_type()).filter(|_| has_declared_scale(to)) else {
        return numeric::digits_in(value, to.data_type());
    };
    numeric::digits_in(&numeric::round(value, scale.into(), RoundingMode::HalfUp), to.data_type()).map_err(|_| {
        let hint = format!("A {} must round to less than 10^{}.", type_name(to), precision - scale);
        Code::OutOfRange.error("numeric field overflow").with_hint(hint)
    })
}

/// Pads or cuts a text to the length of the column `to`. Trailing blanks can always be cut. Cutting anything else is an
/// error, unless `may_cut` is set.
pub(super) fn fit<'a>(text: &'a str, to: &Field, may_cut: bool) -> Result<Cow<'a, str>> {
    let Some(length) = max_length(to) else { return Ok(text.into()) };
    match text.char_indices().nth(length) {
        Some((end, _)) if may_cut || text[end..].bytes().all(|byte| byte == b' ') => Ok(text[..end].into()),
        Some(_) => Err(Code::TextTooLong.error(format!("value too long for type {}", type_name(to)))),
        None if Type::of(to) == Type::Char => Ok((text.to_owned() + &" ".repeat(length - text.chars().count())).into()),
        None => Ok(text.into()),
    }
}

fn lists(texts: &StringArray, element: &FieldRef, zone: &Zone) -> Parsed {
    let is_nested = element_of(element).is_some();
    let lists = read_all(texts.iter(), |text| text.map(|text| array::read(text, is_nested)).transpose())?;
    let offsets = OffsetBuffer::<i32>::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let mut elements = StringBuilder::new();
    elements.extend(lists.into_iter().flatten().flatten());
    let values = parse_column(&elements.finish(), element, zone).map_err(|error| in_list(&offsets, error))?;
    let element = element_of(&list_of(element)).unwrap_or(element).clone();
    let lists = ListArray::try_new(element, offsets, values, texts.nulls().cloned()).map_err(in_first_row)?;
    match (0..lists.len()).find(|&row| is_nested && array::dimensions(&lists, row).is_none()) {
        Some(row) => Err((row, array::malformed(texts.value(row)))),
        None => Ok(Arc::new(lists)),
    }
}

/// Reads structs, and all that is in them, from the JSON that they are shown as.
fn from_documents(documents: Vec<Option<&str>>, to: &Field, zone: &Zone) -> Parsed {
    let documents = Vec::from_iter(documents.into_iter().map(|document| document.filter(|&it| it != "null")));
    let nulls = Some(NullBuffer::from_iter(documents.iter().map(Option::is_some)));
    let rows = || documents.iter().enumerate().filter_map(|(row, document)| Some((row, (*document)?)));
    let expect = |kind| match rows().find(|(_, document)| json_text::kind(document) != kind) {
        Some((row, document)) => Err((row, invalid(document, to))),
        None => Ok(()),
    };
    match to.data_type() {
        DataType::List(element) => {
            expect("array")?;
            let lengths = documents.iter().map(|document| document.map_or(0, |it| json_text::children(it).count()));
            let offsets = OffsetBuffer::from_lengths(lengths);
            let elements = rows().flat_map(|(_, document)| json_text::children(document).map(Some)).collect();
            let values = from_documents(elements, element, zone).map_err(|error| in_list(&offsets, error))?;
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls).map_err(in_first_row)?))
        }
        DataType::Struct(fields) => {
            expect("object")?;
            let mut members = vec![vec![None; documents.len()]; fields.len()];
            for (row, document) in rows() {
                for member in json_text::members(document) {
                    let (key, value) = member.map_err(|error| (row, error))?;
                    members[fields.find(&key).ok_or_else(|| (row, invalid(document, to)))?.0][row] = Some(value);
                }
            }
            let members = members.into_iter().zip(fields).map(|(values, field)| from_documents(values, field, zone));
            let members = members.collect::<Result<_, _>>()?;
            let structs = StructArray::try_new_with_length(fields.clone(), members, nulls, documents.len());
            Ok(Arc::new(structs.map_err(in_first_row)?))
        }
        _ if Json::of(to).is_some() => parse_column(&documents.into(), to, zone),
        _ => parse_column(each(&documents.into(), &Type::Text.field(), json_text::as_text)?.as_string(), to, zone),
    }
}

/// Moves the error of an element to the row whose list has that element.
fn in_list(offsets: &OffsetBuffer<i32>, (element, error): (usize, Error)) -> (usize, Error) {
    (offsets.partition_point(|&start| start as usize <= element).saturating_sub(1), error)
}

/// Gives a row to an error that concerns the whole column.
fn in_first_row(error: impl Into<Error>) -> (usize, Error) {
    (0, error.into())
}

/// Parses JSON texts with Arrow's decoder. If `is_strict` is set, a key that is no field of a struct is an error.
pub(crate) fn from_json(texts: &StringArray, data_type: &DataType, is_strict: bool) -> Option<ArrayRef> {
    let builder = ReaderBuilder::new_with_field(Field::new("", data_type.clone(), true));
    let mut decoder = builder.with_strict_mode(is_strict).with_batch_size(texts.len() + 1).build_decoder().ok()?;
    for (row, text) in texts.iter().enumerate() {
        decoder.decode(format!("{}\n", text.unwrap_or("null")).as_bytes()).ok()?;
        (decoder.len() == row + 1 && !decoder.has_partial_record()).then_some(())?;
    }
    Some(decoder.flush().ok()?.map_or_else(|| new_null_array(data_type, 0), |rows| rows.column(0).clone()))
}

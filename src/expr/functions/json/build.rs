//! Makes JSON of SQL values. The `JSONB` functions make the same text as the `JSON` ones, and bring it to normal form.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use itertools::Itertools;
use serde_json::json;

use super::arguments::{Texts, result_kind};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::types::size::check_value_size;
use crate::types::{ColumnText, Type, rows};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    for (result, [to, array, object, of_texts]) in [
        (Json, ["to_json", "json_build_array", "json_build_object", "json_object"]),
        (Jsonb, ["to_jsonb", "jsonb_build_array", "jsonb_build_object", "jsonb_object"]),
    ] {
        table.add(to, &[Any], result, to_json);
        table.add(array, &[], result, build_array);
        table.add(array, &[Any], result, build_array).variadic();
        table.add(object, &[], result, build_object);
        table.add(object, &[Any], result, build_object).variadic();
        table.add(of_texts, &[Array(&Text)], result, object_of_pairs);
        table.add(of_texts, &[AnyArray], result, object_of_table).extension();
        table.add(of_texts, &[Array(&Text), Array(&Text)], result, object_of_keys_and_values);
    }
    table.add("array_to_json", &[AnyArray, Bool], Json, to_json).optional(1);
    table.add("row_to_json", &[Any, Bool], Json, to_json).optional(1).returning(json_of_record);
}

fn json_of_record(arguments: &[Argument]) -> Result<Field> {
    match Type::of(&arguments[0].field) {
        Type::Other | Type::Unknown => Ok(Type::Json.field()),
        other => Err(Code::UndefinedFunction.error(format!("function row_to_json({other}) does not exist"))),
    }
}

/// Makes a column from the JSON text that `write` returns for each row. It is normalised if the result is `JSONB`.
fn each_document(args: &Args<'_>, write: impl Fn(usize) -> Result<Option<String>>) -> Result<ArrayRef> {
    let kind = result_kind(args);
    args.each_row(|row| write(row)?.map(|document| kind.reformat(document.into())).transpose())
}

fn write_or_null(argument: &ColumnText, row: usize) -> Result<String> {
    Ok(argument.get_json(row, ",")?.unwrap_or_else(|| "null".into()))
}

/// Computes `to_json`. If the second argument is true, each element or member gets a line of its own.
fn to_json(args: &Args<'_>) -> Result<ArrayRef> {
    let (texts, has_lines) = (args.texts(0)?, args.get_or(1, false)?);
    let separator = |row| has_lines(row).map(|has_lines| if has_lines { ",\n " } else { "," });
    each_document(args, |row| separator(row).map_or(Ok(None), |separator| texts[0].get_json(row, separator)))
}

fn enclose([open, close]: [char; 2], items: impl Iterator<Item = Result<String>>) -> Result<Option<String>> {
    let mut text = String::from(open);
    for (index, item) in items.enumerate() {
        text.extend([if index > 0 { ", " } else { "" }, &item?]);
        check_value_size(text.len())?;
    }
    text.push(close);
    Ok(Some(text))
}

fn build_array(args: &Args<'_>) -> Result<ArrayRef> {
    let values = args.texts(0)?;
    each_document(args, |row| enclose(['[', ']'], values.iter().map(|value| write_or_null(value, row))))
}

fn build_object(args: &Args<'_>) -> Result<ArrayRef> {
    let values = args.texts(0)?;
    let is_scalar = |key: &Field| !matches!(Type::of(key), Type::Array(_) | Type::Other | Type::Json | Type::Jsonb);
    let problem = match () {
        () if values.len() % 2 == 1 => Some("argument list must have even number of elements"),
        () if args.fields.iter().step_by(2).all(|key| is_scalar(key)) => None,
        () => Some("key value must be scalar, not array, composite, or json"),
    };
    let null_key = || Code::InvalidParameter.error("object key cannot be null");
    each_document(args, |row| {
        problem.map_or(Ok(()), |problem| Err(Code::InvalidParameter.error(problem)))?;
        let member = |(key, value): (&ColumnText, &ColumnText)| {
            let key = key.get_json(row, ",")?.ok_or_else(null_key)?;
            let quote = if key.starts_with('"') { "" } else { "\"" };
            Ok(format!("{quote}{key}{quote} : {}", write_or_null(value, row)?))
        };
        enclose(['{', '}'], values.iter().tuples().map(member))
    })
}

fn object_of_texts<'a>(members: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Result<Option<String>> {
    let member = |(key, value): (Option<&str>, Option<&str>)| {
        let key = key.ok_or_else(|| Code::NullNotAllowed.error("null value not allowed for object key"))?;
        Ok(format!("{} : {}", json!(key), json!(value)))
    };
    enclose(['{', '}'], members.map(member))
}

/// Takes an array of alternating keys and values.
fn object_of_pairs(args: &Args<'_>) -> Result<ArrayRef> {
    let texts = args.get::<Texts<'_>>(0)?;
    each_document(args, |row| match texts(row) {
        None => Ok(None),
        Some(texts) if texts.len().is_multiple_of(2) => object_of_texts(texts.into_iter().tuples()),
        Some(_) => Err(Code::ArraySubscript.error("array must have even number of elements")),
    })
}

/// Takes a two-dimensional array, with a key and a value in each row.
fn object_of_table(args: &Args<'_>) -> Result<ArrayRef> {
    let tables = args.get::<ArrayRef>(0)?;
    each_document(args, |row| {
        let Some(table) = tables(row) else { return Ok(None) };
        let pairs = table.as_list_opt::<i32>().filter(|pairs| pairs.offsets().lengths().all(|length| length == 2));
        let pairs = pairs.filter(|pairs| matches!(pairs.value_type(), DataType::Utf8 | DataType::Utf8View));
        let pairs = pairs.ok_or_else(|| Code::ArraySubscript.error("array must have two columns of text"))?;
        let text = rows::read::<&str>(pairs.values())?;
        let starts = pairs.offsets()[..pairs.len()].iter().map(|&start| start as usize);
        object_of_texts(starts.map(|start| (text(start), text(start + 1))))
    })
}

fn object_of_keys_and_values(args: &Args<'_>) -> Result<ArrayRef> {
    let (keys, values) = (args.get::<Texts<'_>>(0)?, args.get::<Texts<'_>>(1)?);
    each_document(args, |row| match keys(row).zip(values(row)) {
        None => Ok(None),
        Some((keys, values)) if keys.len() == values.len() => object_of_texts(keys.into_iter().zip(values)),
        Some(_) => Err(Code::ArraySubscript.error("mismatched array dimensions")),
    })
}

//! Parses the arguments of `read_csv(path, option => value, …)`.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use chrono::format::StrftimeItems;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use encoding_rs::Encoding;
use itertools::Itertools;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Spanned};

use super::files::open_text;
use crate::error::{Code, Error, Result};
use crate::ingest::{EpochUnit, FileOptions};
use crate::plan::Planner;
use crate::sql::{Name, parse_type};

const OPTIONS: &str = "header, delimiter, names, types, timestamp_format, timezone, epoch_unit, encoding, skip, footer, comment, decimal, thousands and null_values";

pub(in crate::plan) fn read_csv(planner: &Planner, arguments: &[FunctionArg]) -> Result<Arc<dyn TableProvider>> {
    let misused = || {
        let error = Code::Syntax.error("read_csv takes a path in quotes, and then options by name");
        error.with_hint("Write read_csv('file.csv', delimiter => ';').")
    };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(path)), named @ ..] = arguments else { return Err(misused()) };
    let (mut options, mut seen) = (FileOptions::default(), Vec::new());
    for argument in named {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                (Name::from(name), value)
            }
            other => return Err(misused().at(other.span())),
        };
        if seen.contains(&name.value) {
            let error = Code::InvalidParameter.error(format!("the option {} is given twice", name.value));
            return Err(error.at(name.place));
        }
        set(planner, &mut options, &name.value, planner.constant(value)?).map_err(|error| error.at(name.place))?;
        seen.push(name.value);
    }
    if options.thousands.is_some() && options.thousands == options.decimal {
        return Err(Code::InvalidParameter.error("decimal and thousands must differ"));
    }
    let name = planner.constant(path)?.try_as_str().flatten().map(String::from).ok_or_else(misused)?;
    let provider = planner.files.list(&name).and_then(|paths| open_text(planner, &name, paths, options));
    Ok(Arc::new(provider.map_err(|error| error.at(path.span()))?))
}

fn set(planner: &Planner, options: &mut FileOptions, name: &str, value: ScalarValue) -> Result<()> {
    let wants = |what: &str| Code::InvalidParameter.error(format!("read_csv's {name} takes {what}, not {value}"));
    let text = || value.try_as_str().flatten();
    let character = || text().and_then(|text| if text == "\\t" { Some('\t') } else { text.chars().exactly_one().ok() });
    let list = || texts_of(&value).ok_or_else(|| wants("a list of texts, such as ['a', 'b']"));
    let lines = || match value.cast_to(&DataType::UInt32) {
        Ok(ScalarValue::UInt32(Some(lines))) if value.data_type().is_integer() => Ok(u64::from(lines)),
        _ => Err(wants("a number of lines")),
    };
    match name {
        "header" if value.data_type().is_integer() => {
            let count = lines()? as usize;
            (options.header, options.header_lines) = (Some(count > 0), Some(count));
        }
        "header" => match value.cast_to(&DataType::Boolean) {
            Ok(ScalarValue::Boolean(header @ Some(_))) => options.header = header,
            _ => return Err(wants("true, false or a number of lines")),
        },
        "comment" => {
            let mark =
                text().filter(|mark| !mark.is_empty() && !mark.contains(['\r', '\n']) && mark.trim_start() == *mark);
            options.comment = Some(mark.ok_or_else(|| wants("the text that starts a comment, such as '#'"))?.into());
        }
        "delimiter" => {
            let delimiter =
                character().filter(|it| it.is_ascii() && !"\"\r\n\0".contains(*it) && !it.is_alphanumeric());
            options.delimiter = Some(delimiter.ok_or_else(|| wants("one character, such as ';'"))? as u8);
        }
        "names" => options.names = list()?,
        "null_values" => options.null_values = Some(list()?),
        "types" => options.types = list()?.iter().map(|name| column_of_type(planner, name)).try_collect()?,
        "timestamp_format" => {
            let is_format = |format: &String| format.contains('%') && StrftimeItems::new(format).parse().is_ok();
            let formats = list().ok().filter(|formats| !formats.is_empty() && formats.iter().all(is_format));
            let formats =
                formats.ok_or_else(|| wants("a strftime format, such as '%d/%m/%Y %H:%M:%S', or a list of them"))?;
            // In Python and DuckDB, `.%f` is a fraction of a second. chrono spells that `%.f`, and reads `%f` as
            // nanoseconds.
            options.timestamp_formats = formats.iter().map(|format| format.replace(".%f", "%.f")).collect();
        }
        "timezone" => {
            let zone = text().and_then(|zone| zone.parse().ok());
            options.timezone = Some(zone.ok_or_else(|| wants("a zone, such as 'Europe/Paris' or '+01:00'"))?);
        }
        "epoch_unit" => {
            let unit = EpochUnit::named(text().unwrap_or_default());
            options.epoch_unit = unit.ok_or_else(|| wants("'s', 'ms', 'us', 'ns', 'excel' or 'none'"))?;
        }
        "encoding" => {
            let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
            let encoding = text().and_then(|label| known(label).or_else(|| known(&label.replace(['-', '_'], ""))));
            options.encoding = Some(encoding.ok_or_else(|| wants("an encoding, such as 'utf-16' or 'windows-1252'"))?);
        }
        "skip" => options.skip = Some(lines()?),
        "footer" => options.footer = Some(lines()?),
        "decimal" | "thousands" => {
            let mark = character().filter(|mark| !mark.is_alphanumeric());
            let option = if name == "decimal" { &mut options.decimal } else { &mut options.thousands };
            *option = Some(mark.ok_or_else(|| wants("one character, such as ','"))?);
        }
        _ => {
            let error = Code::InvalidParameter.error(format!("read_csv has no option {name}"));
            return Err(error.with_hint(format!("It takes {OPTIONS}.")));
        }
    }
    Ok(())
}

/// Returns the elements of a list, or any other value by itself, as texts. Returns `None` if one is NULL.
fn texts_of(value: &ScalarValue) -> Option<Vec<String>> {
    let values = if let ScalarValue::List(list) = value { list.values().clone() } else { value.to_array().ok()? };
    cast(&values, &DataType::Utf8).ok()?.as_string::<i32>().iter().map(|text| text.map(String::from)).collect()
}

fn column_of_type(planner: &Planner, name: &str) -> Result<Field> {
    let declared = parse_type(name).map_err(|_| Code::UndefinedObject.error(format!("there is no type \"{name}\"")))?;
    planner.column("", &declared).map_err(Error::without_place)
}

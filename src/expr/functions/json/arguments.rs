//! Reads the arguments that the JSON functions have in common.

use arrow::array::{Array, ArrayRef, AsArray};

use crate::error::Result;
use crate::expr::function::Args;
use crate::types::json_type::Json;
use crate::types::rows::{self, Input, Reader};
use crate::types::{Type, array, to_json_texts};

/// The texts of an array. They can be the steps of a path.
pub(super) type Texts<'a> = Vec<Option<&'a str>>;

/// The first argument as JSON texts. A text is read as JSON, and a struct or an array is written as it.
pub(super) fn documents(args: &Args<'_>) -> Result<ArrayRef> {
    match Type::of(&args.fields[0]) {
        Type::Json | Type::Jsonb => Ok(args.columns[0].clone()),
        Type::Text | Type::Char => Json::Plain.convert(&args.columns[0]).map_err(|(_, error)| error),
        _ => to_json_texts(&args.columns[0], &args.fields[0], args.zone),
    }
}

/// The JSON type of the result.
pub(super) fn result_kind(args: &Args<'_>) -> Json {
    Json::of(args.result).unwrap_or(Json::Plain)
}

impl<'a> Input<'a> for Texts<'a> {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        let lists = column.as_list_opt::<i32>()?;
        let text = rows::read::<&str>(lists.values()).ok()?;
        Some(Box::new(move |row| array::range(lists, row).map(&text).collect()))
    }
}

/// Reads as texts the arguments from `first` on. An array of texts stands for its elements.
pub(super) fn texts_from<'a>(args: &Args<'a>, first: usize) -> Result<Reader<'a, Option<Texts<'a>>>> {
    if array::depth(args.columns[first].data_type()) > 0 {
        return args.get(first);
    }
    let texts = (first..args.columns.len()).map(|index| args.get::<&str>(index)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row| texts.iter().map(|text| text(row).map(Some)).collect()))
}

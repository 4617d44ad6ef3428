//! Lists the elements of a JSON array, or the members of an object.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::{DataType, Field};

use super::arguments::documents;
use crate::error::{Code, Result};
use crate::expr::function::{Args, Kernel, Table};
use crate::expr::functions::kernel::array_column;
use crate::types::rows::{self, Output};
use crate::types::size::check_column_size;
use crate::types::{Type, array, json_text, list_of, record};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    let elements: Kernel = |args| expand(args, |document| list_elements(document, AS_JSON));
    let each: Kernel = |args| expand(args, |document| list_members(document, AS_JSON));
    let each_text: Kernel = |args| expand(args, |document| list_members(document, json_text::as_text));
    table.add("json_array_elements", &[Json], Array(&Json), elements).set_returning();
    table.add("jsonb_array_elements", &[Jsonb], Array(&Jsonb), elements).set_returning();
    table.add("json_each", &[Json], Array(&Other), each).set_returning().returning(|_| Ok(pairs_of(Json)));
    table.add("jsonb_each", &[Jsonb], Array(&Other), each).set_returning().returning(|_| Ok(pairs_of(Jsonb)));
    for (document, [length, elements, keys, each]) in [
        (Json, ["json_array_length", "json_array_elements_text", "json_object_keys", "json_each_text"]),
        (Jsonb, ["jsonb_array_length", "jsonb_array_elements_text", "jsonb_object_keys", "jsonb_each_text"]),
    ] {
        table.add(length, &[document], Int4, |args| args.map1(array_length));
        table.add(elements, &[document], Array(&Text), element_texts).set_returning();
        table.add(keys, &[document], Array(&Text), object_keys).set_returning();
        table.add(each, &[document], Array(&Other), each_text).set_returning().returning(|_| Ok(pairs_of(Text)));
    }
    table.add("json_elements", &[Any], Array(&Text), elements_if_array).extension();
}

fn pairs_of(value: Type) -> Field {
    let members = vec![record::member("key", &Type::Text.field()), record::member("value", &value.field())];
    list_of(&Field::new_struct("", members, true))
}

fn array_length(document: &str) -> Result<i64> {
    Ok(json_text::children(expect(document, "array", "get the array length of")?).count() as i64)
}

/// Fails unless the document is of the `kind`.
fn expect<'a>(document: &'a str, kind: &str, action: &str) -> Result<&'a str> {
    let what = match json_text::kind(document) {
        found if found == kind => return Ok(document),
        "array" => "an array",
        "object" => "an object",
        _ => "a scalar",
    };
    Err(Code::InvalidParameter.error(format!("cannot {action} {what}")))
}

/// An element or a member of a document: its key, which only a member has, and its value.
type Item<'a> = (Option<Cow<'a, str>>, Option<Cow<'a, str>>);

/// Makes an array for each document, of the items that `list` finds in it. The elements are pairs of a key and a value
/// if the result's are structs, and otherwise values alone.
fn expand(args: &Args<'_>, list: impl Fn(&str) -> Result<Option<Vec<Item<'_>>>>) -> Result<ArrayRef> {
    let documents = documents(args)?;
    let (document, mut bytes) = (rows::read::<&str>(&documents)?, 0);
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for document in (0..args.rows).map(document) {
        let found = document.map(&list).transpose()?.flatten();
        bytes += document.map_or(0, str::len) + found.as_deref().map_or(0, size_of_val);
        check_column_size(bytes)?;
        lengths.push(found.as_ref().map(Vec::len));
        items.extend(found.into_iter().flatten());
    }
    let (keys, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
    let mut items = Output::column(values, &DataType::Utf8)?;
    if let DataType::Struct(members) = array::element_field(args.result.data_type())?.data_type() {
        let columns = vec![Output::column(keys, &DataType::Utf8)?, items];
        items = Arc::new(StructArray::try_new(members.clone(), columns, None)?);
    }
    array_column(args.result.data_type(), &lengths, items)
}

/// How a value is returned: as it is, or as text.
type Form = fn(&str) -> Result<Option<Cow<'_, str>>>;

const AS_JSON: Form = |value| Ok(Some(value.into()));

fn list_elements(document: &str, form: Form) -> Result<Option<Vec<Item<'_>>>> {
    let elements = json_text::children(expect(document, "array", "extract elements from")?);
    elements.map(|element| Ok((None, form(element)?))).collect::<Result<_>>().map(Some)
}

fn list_members(document: &str, form: Form) -> Result<Option<Vec<Item<'_>>>> {
    json_text::check_escapes(document)?;
    let members = json_text::members(expect(document, "object", "extract members from")?);
    members.map(|member| member.and_then(|(key, value)| Ok((Some(key), form(value)?)))).collect::<Result<_>>().map(Some)
}

fn element_texts(args: &Args<'_>) -> Result<ArrayRef> {
    expand(args, |document| json_text::check_escapes(document).and(list_elements(document, json_text::as_text)))
}

fn elements_if_array(args: &Args<'_>) -> Result<ArrayRef> {
    expand(args, |it| if json_text::kind(it) == "array" { list_elements(it, AS_JSON) } else { Ok(None) })
}

fn object_keys(args: &Args<'_>) -> Result<ArrayRef> {
    expand(args, |document| {
        Ok(list_members(document, AS_JSON)?.map(|members| members.into_iter().map(|(key, _)| (None, key)).collect()))
    })
}

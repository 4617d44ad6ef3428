//! Arrays: their text form, as in `{1,NULL,"a b"}`, and their shape.
//!
//! An array of several dimensions is held as a list of lists, so its type says how many dimensions it has.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef};

use crate::error::{Code, Error, Result, abbreviate};

/// Whether a character is white space to PostgreSQL, which counts only ASCII.
pub(crate) fn is_space(next: char) -> bool {
    next.is_ascii_whitespace() || next == '\x0b'
}

/// Writes an array from the texts of its elements. If it `is_nested`, the elements are arrays, and are not quoted.
pub(crate) fn write(elements: Vec<Option<String>>, is_nested: bool, out: &mut String) {
    let is_special = |next: char| is_space(next) || "{},\"\\".contains(next);
    let needs_quotes = |text: &str| text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special);
    out.push('{');
    for (index, element) in elements.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        match element {
            None => out.push_str("NULL"),
            Some(text) if !is_nested && needs_quotes(&text) => {
                out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
            }
            Some(text) => out.push_str(&text),
        }
    }
    out.push('}');
}

/// Returns the texts of the elements of a one-dimensional array, or `None` if the text is not one.
pub(crate) fn split(text: &str) -> Option<Vec<Option<String>>> {
    read(text, false).ok()
}

/// Returns the texts of the elements, which are arrays themselves if it `is_nested`.
pub(super) fn read(text: &str, is_nested: bool) -> Result<Vec<Option<String>>> {
    let trimmed = text.trim_matches(is_space);
    if trimmed.starts_with('[') && trimmed.contains("]=") {
        return Err(Code::Unsupported.error("array bounds are not supported: every array begins at 1"));
    }
    let items = items(trimmed).ok_or_else(|| malformed(text))?;
    if !items.is_empty() && items.iter().all(|item| item.starts_with('{') != is_nested) {
        return Err(Code::Unsupported
            .error(format!("the array \"{}\" does not have as many dimensions as its type", abbreviate(text)))
            .with_hint("Write a pair of brackets for each dimension, as in INT[][]."));
    }
    let element = |item: &str| match is_nested {
        true => (!self::items(item)?.is_empty()).then(|| Some(item.into())),
        false if item.eq_ignore_ascii_case("null") => Some(None),
        false => unquote(item).map(Some),
    };
    items.into_iter().map(element).collect::<Option<_>>().ok_or_else(|| malformed(text))
}

pub(super) fn malformed(text: &str) -> Error {
    Code::InvalidText.error(format!("malformed array literal: \"{}\"", abbreviate(text)))
}

/// Splits an array literal at its outermost commas. Each item keeps its quotes, and loses the white space around it.
fn items(text: &str) -> Option<Vec<&str>> {
    let inside = text.strip_prefix('{')?.strip_suffix('}')?;
    let (mut items, mut item, mut depth, mut in_quotes) = (Vec::new(), None::<Range<usize>>, 0_usize, false);
    let mut characters = inside.char_indices();
    while let Some((at, next)) = characters.next() {
        match next {
            '\\' => _ = characters.next()?,
            '"' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '{' => depth += 1,
            '}' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => {
                items.push(&inside[item.take()?]);
                continue;
            }
            _ if is_space(next) => continue,
            _ => {}
        }
        item.get_or_insert(at..at).end = characters.offset();
    }
    if item.is_some() || !items.is_empty() {
        items.push(&inside[item?]);
    }
    (depth == 0 && !in_quotes).then_some(items)
}

/// Resolves the quotes and escapes of an element. Returns `None` if only a part of it is quoted.
fn unquote(item: &str) -> Option<String> {
    let is_quoted = item.starts_with('"');
    let mut characters = if is_quoted { item.strip_prefix('"')?.strip_suffix('"')? } else { item }.chars();
    let mut text = String::with_capacity(item.len());
    while let Some(next) = characters.next() {
        text.push(match next {
            '\\' => characters.next()?,
            '"' => return None,
            '{' | '}' if !is_quoted => return None,
            _ => next,
        });
    }
    Some(text)
}

/// How many dimensions the arrays of a type have, or 0 if it is no array.
pub(crate) fn depth(data_type: &DataType) -> usize {
    if let DataType::List(element) = data_type { 1 + depth(element.data_type()) } else { 0 }
}

/// Where the elements of a row are in the values of `lists`.
pub(crate) fn range(lists: &ListArray, row: usize) -> Range<usize> {
    lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize
}

/// The length of each dimension of a row. An array that is empty or NULL has no dimensions.
///
/// `None` if its inner arrays differ in length, as those of a file may.
pub(crate) fn dimensions(lists: &ListArray, row: usize) -> Option<Vec<usize>> {
    let elements = if lists.is_valid(row) { range(lists, row) } else { 0..0 };
    match lists.values().as_list_opt::<i32>() {
        _ if elements.is_empty() => Some(Vec::new()),
        None => Some(vec![elements.len()]),
        Some(inner) => {
            let first = dimensions(inner, elements.start)?;
            let is_regular = elements.clone().skip(1).all(|next| dimensions(inner, next).as_ref() == Some(&first));
            is_regular.then(|| if first.is_empty() { first } else { [vec![elements.len()], first].concat() })
        }
    }
}

/// Returns the same arrays with one dimension, and without values that belong to no row.
pub(crate) fn flatten(lists: &ListArray) -> Result<ListArray> {
    let lists = compact(lists)?;
    let Some(inner) = lists.values().as_list_opt::<i32>() else { return Ok(lists) };
    let (element, inner_offsets, values, _) = flatten(inner)?.into_parts();
    let offsets = OffsetBuffer::new(lists.offsets().iter().map(|&offset| inner_offsets[offset as usize]).collect());
    Ok(ListArray::try_new(element, offsets, values, lists.nulls().cloned())?)
}

/// Returns the same arrays without the values that lie outside a slice or under a NULL.
pub(crate) fn compact(lists: &ListArray) -> Result<ListArray> {
    let ranges = (0..lists.len()).map(|row| if lists.is_valid(row) { range(lists, row) } else { 0..0 });
    let offsets = OffsetBuffer::from_lengths(ranges.clone().map(|range| range.len()));
    if offsets[lists.len()] as usize == lists.values().len() {
        return Ok(lists.clone());
    }
    let used = arrow::array::UInt32Array::from_iter_values(ranges.flatten().map(|index| index as u32));
    let values: ArrayRef = arrow::compute::take(lists.values(), &used, None)?;
    Ok(ListArray::try_new(element_field(lists.data_type())?.clone(), offsets, values, lists.nulls().cloned())?)
}

/// The field of the elements of an array type.
pub(crate) fn element_field(array: &DataType) -> Result<&FieldRef> {
    let DataType::List(element) = array else { return Err(Error::internal(format!("{array} is no array type"))) };
    Ok(element)
}

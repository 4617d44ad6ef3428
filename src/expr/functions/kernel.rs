//! What the kernels of several families share, to read their arguments and to make their results.
//!
//! The functions that append enforce the limits on the size of a result while it grows.

use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, ArrayRef, Int32Builder, ListArray, ListBuilder, StringBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::types::size::{check_column_size, check_value_size};
use crate::types::{Type, array};

pub(super) const TEXTS: Type = Type::Array(&Type::Text);

/// Where the value of a row is in an argument, which may be a constant.
pub(super) fn position(column: &dyn Array, row: usize) -> usize {
    if column.len() == 1 { 0 } else { row }
}

/// A cache of the last text that was parsed. A unit, a zone or a template is nearly always the same in every row.
pub(super) struct LastParsed<'a, T>(Option<(&'a str, T)>);

impl<'a, T> LastParsed<'a, T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn get(&mut self, text: &'a str, parse: impl FnOnce(&'a str) -> Result<T>) -> Result<&T> {
        self.0.take_if(|(last, _)| !std::ptr::eq(*last, text) && *last != text);
        match &mut self.0 {
            Some((_, parsed)) => Ok(parsed),
            empty => Ok(&empty.insert((text, parse(text)?)).1),
        }
    }
}

/// Returns the suffix that makes an ordinal of the number that `digits` end with, such as `st`.
pub(super) fn ordinal_suffix(digits: &str, is_upper: bool) -> &'static str {
    let suffixes = match digits.as_bytes() {
        [.., b'1', _] => ["th", "TH"],
        [.., b'1'] => ["st", "ST"],
        [.., b'2'] => ["nd", "ND"],
        [.., b'3'] => ["rd", "RD"],
        _ => ["th", "TH"],
    };
    suffixes[usize::from(is_upper)]
}

/// Cuts `values` into arrays of the type `to`. Each row has its length in `lengths`, or `None` if it is NULL.
pub(super) fn array_column(to: &DataType, lengths: &[Option<usize>], values: ArrayRef) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.contains(&None).then(|| NullBuffer::from_iter(lengths.iter().map(Option::is_some)));
    Ok(Arc::new(ListArray::try_new(array::element_field(to)?.clone(), offsets, values, nulls)?))
}

/// Converts a count that is given in SQL. A negative one counts as zero.
pub(super) fn count(value: i64) -> usize {
    usize::try_from(value.max(0)).unwrap_or(usize::MAX)
}

/// Appends `text` to a value, and fails first if the value would become too large.
pub(super) fn append(out: &mut String, text: &str) -> Result<()> {
    check_value_size(out.len() + text.len()).map(|()| out.push_str(text))
}

/// Makes a column of arrays. `rule` appends the elements of a row, or appends none and returns `false` for NULL.
pub(super) fn arrays<B: ArrayBuilder + Default>(
    rows: usize,
    mut rule: impl FnMut(usize, &mut B) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut arrays = ListBuilder::new(B::default());
    for row in 0..rows {
        let is_valid = rule(row, arrays.values())?;
        arrays.append(is_valid);
    }
    Ok(Arc::new(arrays.finish()))
}

/// Appends an element to arrays of text, and fails first if their column would become too large.
pub(super) fn push_text(elements: &mut StringBuilder, text: Option<&str>) -> Result<()> {
    let bytes = size_of_val(elements.offsets_slice()) + elements.values_slice().len() + text.map_or(0, str::len);
    check_column_size(bytes).map(|()| elements.append_option(text))
}

/// Appends the elements of a row to arrays of integers, and returns `false` if there is no array.
pub(super) fn push_integers(elements: &mut Int32Builder, array: Option<impl Iterator<Item = i32>>) -> Result<bool> {
    let is_valid = array.map(|array| elements.extend(array.map(Some))).is_some();
    check_column_size(size_of_val(elements.values_slice())).map(|()| is_valid)
}

//! What the kernels of several families share, to read their arguments and to make their results.
//!
//! The builders of texts enforce the limits on the size of a result while it grows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, ListBuilder, StringBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};

use crate::error::{Error, Result};
use crate::expr::function::Args;
use crate::types::size::{ColumnSize, check_column_size, check_value_size};
use crate::types::{ColumnText, Type};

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

/// An argument, written as JSON or as it would be sent to a client. Unlike a cast to text, the latter has `t` for true
/// and keeps the padding of a `CHAR`.
pub(super) struct ArgumentText {
    pub texts: ColumnText,
    is_constant: bool,
}

impl ArgumentText {
    pub fn new(args: &Args<'_>, index: usize) -> Result<Self> {
        let texts = ColumnText::of_field(&args.columns[index], &args.fields[index], 9, args.zone)?;
        Ok(Self { texts, is_constant: args.columns[index].len() == 1 })
    }

    /// Returns the arguments from the one at `first` on.
    pub fn all(args: &Args<'_>, first: usize) -> Result<Vec<Self>> {
        (first..args.columns.len()).map(|index| Self::new(args, index)).collect()
    }

    /// Where the value of a row is in [`Self::texts`], or `None` for NULL.
    pub fn position(&self, row: usize) -> Option<usize> {
        Some(if self.is_constant { 0 } else { row }).filter(|&at| !self.texts.is_null(at))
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

/// The field of the elements of an array type.
pub(super) fn element_field(array: &DataType) -> Result<&FieldRef> {
    let DataType::List(element) = array else { return Err(Error::internal(format!("{array} is no array type"))) };
    Ok(element)
}

/// Cuts `values` into arrays of the type `to`. Each row has its length in `lengths`, or `None` if it is NULL.
pub(super) fn array_column(to: &DataType, lengths: &[Option<usize>], values: ArrayRef) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.contains(&None).then(|| NullBuffer::from_iter(lengths.iter().map(Option::is_some)));
    Ok(Arc::new(ListArray::try_new(element_field(to)?.clone(), offsets, values, nulls)?))
}

/// Converts a count that is given in SQL. A negative one counts as zero.
pub(super) fn count(value: i64) -> usize {
    usize::try_from(value.max(0)).unwrap_or(usize::MAX)
}

/// Makes a column of text with no allocation for a row. `rule` writes a row's value, or returns `false` for NULL.
pub(super) fn write_rows(
    args: &Args<'_>,
    mut rule: impl FnMut(usize, &mut String) -> Result<bool>,
) -> Result<ArrayRef> {
    let (mut texts, mut value) = (StringBuilder::with_capacity(args.rows, 0), String::new());
    let mut size = ColumnSize::new(args.columns);
    for row in 0..args.rows {
        value.clear();
        let is_valid = rule(row, &mut value)?;
        size.add(value.len())?;
        texts.append_option(is_valid.then_some(&value));
    }
    Ok(Arc::new(texts.finish()))
}

/// Like [`write_rows`], for a function of one text that returns NULL for NULL.
pub(super) fn rewrite(args: &Args<'_>, rule: impl Fn(&str, &mut String)) -> Result<ArrayRef> {
    let text = args.get::<&str>(0)?;
    write_rows(args, |row, out| Ok(text(row).map(|text| rule(text, out)).is_some()))
}

/// Appends `text` to a value, and fails first if the value would become too large.
pub(super) fn append(out: &mut String, text: &str) -> Result<()> {
    check_value_size(out.len() + text.len()).map(|()| out.push_str(text))
}

/// Builds a column of arrays of text.
#[derive(Default)]
pub(super) struct TextArrays {
    arrays: ListBuilder<StringBuilder>,
    bytes: usize,
}

impl TextArrays {
    /// Adds an element to the array that is being built.
    pub fn push(&mut self, element: Option<&str>) -> Result<()> {
        self.bytes += size_of::<i32>() + element.map_or(0, str::len);
        check_column_size(self.bytes).map(|()| self.arrays.values().append_option(element))
    }

    /// Ends the array that is being built.
    pub fn end(&mut self, is_valid: bool) {
        self.arrays.append(is_valid);
    }

    pub fn finish(mut self) -> ArrayRef {
        Arc::new(self.arrays.finish())
    }

    /// `rule` pushes the elements of a row's array, or returns `false` for NULL.
    pub fn for_rows(args: &Args<'_>, mut rule: impl FnMut(usize, &mut Self) -> Result<bool>) -> Result<ArrayRef> {
        let mut arrays = Self::default();
        for row in 0..args.rows {
            let is_valid = rule(row, &mut arrays)?;
            arrays.end(is_valid);
        }
        Ok(arrays.finish())
    }
}

//! The builders that text kernels share. They enforce the limits on the size of a result while it grows.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringBuilder};

use crate::error::Result;
use crate::expr::function::Args;
use crate::types::Type;
use crate::types::size::{ColumnSize, check_column_size, check_value_size};

pub(super) const TEXTS: Type = Type::Array(&Type::Text);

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
